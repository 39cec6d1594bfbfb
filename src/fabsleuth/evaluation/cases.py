"""Cases for `fabsleuth eval`: a question, and what a right answer holds."""

import json
import re
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from fabsleuth.core.errors import InputError
from fabsleuth.core.table import decode
from fabsleuth.core.tool import describe_invalid

_EXPECTATIONS = ("expect", "cause", "rivals", "figures", "forbid", "gold", "answerable", "tools", "hide")


class Expected(BaseModel):
    """A figure. A percentage has the unit "%" and runs to 100; any other value is in base units.

    Attributes:
        tolerance: How far off it may be, in the value's own unit, beyond the answer's rounding.
    """

    value: float = Field(allow_inf_nan=False)
    unit: str = ""
    tolerance: float = Field(0, ge=0, allow_inf_nan=False)

    @field_validator("unit")
    @classmethod
    def _is_a_base_unit(cls, unit: str) -> str:
        if found := re.fullmatch(r"[GMkmµμunpf](V|A|s|Hz|[Oo]hms?|Ω|F|W|H|m)", unit):
            raise ValueError(f"give the value in {found[1]}, not in {unit}")
        return unit

    def __str__(self) -> str:
        return f"{self.value:.7g} {self.unit}".strip()


class Case(BaseModel):
    """A question and what a right answer holds. In any text, "a|b" takes either. Other keys are passed over.

    Attributes:
        expect: Texts that must all stand somewhere in the answer.
        names: Names that must all stand in its conclusion.
        cause: The cause, which the conclusion must name.
        rivals: Wrong candidates. The conclusion may not name one ahead of `names` or `cause`.
        figures: Figures that must be among the conclusion's first.
        forbid: Texts that must not stand in the conclusion.
        gold: An answer in prose. With nothing else expected, its figures and identifiers are.
        answerable: False where the right answer is that the data cannot tell.
        tools: The answer must rest on one of these.
        after: Earlier questions of the same conversation.
        hide: Jobs and documents, by id or file name, that would give the answer away.
    """

    id: str = ""
    category: str = ""
    question: str = Field(min_length=1, pattern=r"\S")
    expect: list[str] = []
    names: list[str] = []
    cause: str | None = None
    rivals: list[str] = []
    figures: list[Expected] = []
    forbid: list[str] = []
    gold: str | None = None
    answerable: bool = True
    tools: list[str] = []
    after: list[str] = []
    hide: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _has_no_slip(cls, given: object) -> object:
        """A key that was meant as an expectation must not be passed over."""
        keys = list(given) if isinstance(given, dict) else []
        for key in keys:
            stem = re.sub("(s|ed)$", "", str(key).strip().lower())
            meant = [name for name in _EXPECTATIONS if name.removesuffix("s") == stem and name != key]
            if meant and meant[0] not in keys:
                raise ValueError(f'write the key "{key}" as "{meant[0]}"')
        return given

    @field_validator("expect", "names", "rivals", "forbid", "tools", "after", "hide", mode="before")
    @classmethod
    def _as_texts(cls, value: object) -> list[str]:
        items = value if isinstance(value, list) else [value]
        return [str(item) for item in items if item is not None and str(item).strip("| ")]

    @field_validator("id", "category", "gold", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, int | float) else value

    @field_validator("figures", mode="before")
    @classmethod
    def _as_figures(cls, value: object) -> list[object]:
        items = value if isinstance(value, list) else [value]
        return [{"value": item} if isinstance(item, int | float) else item for item in items]

    @property
    def has_key(self) -> bool:
        """Whether it says what the answer holds, other than in prose."""
        return bool(self.expect or self.names or self.cause or self.figures or not self.answerable)


def read_text(path: Path) -> str:
    """A file as an editor or a shell saved it, with plain line ends."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    return re.sub(r"\r+\n?", "\n", decode(path.read_bytes()))


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            case = Case.model_validate(json.loads(line))
        except ValidationError as error:
            raise InputError(f"{path.name}, line {number}: {describe_invalid(error)}") from None
        except ValueError as error:
            raise InputError(
                f"{path.name}, line {number}: not JSON ({error}). Write one object a line."
            ) from None
        if not (case.has_key or case.gold or case.tools):
            raise InputError(
                f"{path.name}, line {number}: a case needs expect, names, cause, figures, gold, tools "
                "or answerable: false."
            )
        cases.append(case)
    if not cases:
        raise InputError(f"{path.name} holds no cases.")
    return cases
