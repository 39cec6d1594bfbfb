"""The `[imaging]` table of `fabsleuth.toml`, and the named rules."""

import re
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.settings import FILE_NAME, Section
from fabsleuth.core.tool import describe_invalid
from fabsleuth.core.wording import unknown
from fabsleuth.lab import Lab

Percent = Annotated[float, Field(ge=0, le=100)]
Polarity = Literal["auto", "dense_dark", "dense_bright"]
Denoising = Literal["none", "median", "gaussian"]


class Rule(Section):
    """Limits on the voids of one region, as percentages of its area.

    Attributes:
        region: What a region is called.
        acoustic: Whether the rule is for acoustic scans rather than X-rays.
        total_pct: All its voids together.
        single_pct: Any one void.
        corner_pct: One void that reaches a corner.
        across_pct: One void that runs from side to side.
    """

    name: str
    region: str = "region"
    acoustic: bool = False
    total_pct: Percent
    single_pct: Percent | None = None
    corner_pct: Percent | None = None
    across_pct: Percent | None = None
    source: str = "set by this lab"


class ImagingSettings(Section):
    """`[imaging]`, described in docs/inspection.md."""

    rule: str = "auto"
    rules: dict[str, dict[str, Any]] = {}
    review_margin: Percent = 2.5
    polarity: Polarity = "auto"
    pixel_size_um: float | None = Field(None, gt=0, allow_inf_nan=False)
    model: Path | None = None
    service_url: str | None = None
    service_key: SecretStr | None = None
    memory_similarity: float = Field(0.7, gt=0, le=1)
    mould: dict[
        Literal["acoustic", "top_side", "other_views", "unmoulded_packages"], list[re.Pattern[str]]
    ] = {}
    path_labels: list[re.Pattern[str]] = [
        re.compile(rf"(?i)(?<![a-z]){label}[-_= ](?P<{label}>[a-z0-9-]*\d[a-z0-9]*(?:\.\d+)?)")
        for label in ("lot", "machine", "product")
    ]


def imaging_settings(lab: Lab) -> ImagingSettings:
    return lab.settings.section("imaging", ImagingSettings)


def all_rules(settings: ImagingSettings) -> dict[str, Rule]:
    """The built-in rules with the lab's changes, and the lab's own."""
    tables = tomllib.loads((files(__package__) / "rules.toml").read_text("utf-8"))
    for name, changes in settings.rules.items():
        # A standard is no longer the source of a limit that the lab has changed.
        tables[_key(name)] = tables.get(_key(name), {}) | {"source": "set by this lab"} | changes
    rules = {}
    for name, table in tables.items():
        try:
            rules[name] = Rule.model_validate(table | {"name": name})
        except ValidationError as error:
            raise UsageError(f"{FILE_NAME}, [imaging.rules.{name}]: {describe_invalid(error)}") from None
    return rules


def candidate_rules(
    settings: ImagingSettings, name: str | None, total_pct: float | None
) -> tuple[Rule, Rule]:
    """The rule for round regions and the rule for others, which differ only under "auto"."""
    rules, key = all_rules(settings), _key(name or settings.rule)
    if key != "auto" and key not in rules:
        raise CannotAnswer(unknown("void rule", name or settings.rule, list(rules)))
    if total_pct is not None and not 0 <= total_pct <= 100:
        raise UsageError(f"The void limit is a percentage from 0 to 100, not {total_pct:g}.")
    change = {} if total_pct is None else {"total_pct": total_pct, "source": "given with the request"}
    for_round, for_others = ("bga", "thermal_pad") if key == "auto" else (key, key)
    return rules[for_round].model_copy(update=change), rules[for_others].model_copy(update=change)


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())
