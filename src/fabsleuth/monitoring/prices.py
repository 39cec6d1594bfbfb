"""What models cost, as the lab has entered it."""

from pydantic import ConfigDict, Field

from fabsleuth.core.settings import Section, Settings


class Price(Section):
    """`[prices."PROVIDER:NAME"]`, for a million tokens, in the lab's own currency.

    Attributes:
        cached: For input that the server read from its cache. By default that of other input.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)

    def of(self, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        """`cached_tokens` are among the `input_tokens`."""
        cached = self.input if self.cached is None else self.cached
        fresh_tokens = input_tokens - cached_tokens
        return (fresh_tokens * self.input + cached_tokens * cached + output_tokens * self.output) / 1e6


def prices(settings: Settings) -> dict[str, Price]:
    """By the model's name in lower case, which is how the environment gives it."""
    return {model.lower(): price for model, price in settings.sections("prices", Price).items()}
