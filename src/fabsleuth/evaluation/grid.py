"""The axes of an ablation, and the arms that their values make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from fabsleuth.agent.executor import AgentSettings
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.agent.teaching.lessons import TeachingSettings
from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.core.wording import listing, unknown
from fabsleuth.evaluation import versioning
from fabsleuth.models.endpoint import endpoint_for

RETRIEVAL_TOOLS = ("search_documents", "search_wiki", "search_retrieval")
_PROMPT = "prompt."


@dataclass
class Variant:
    """One arm of the grid.

    Attributes:
        changes: To the lab's settings, which are the `base`.
        prompts: The version that stands in for the active one, by prompt.
        memory: Whether earlier turns, taught workflows and reviewed voids are remembered.
    """

    name: str
    base: Settings
    changes: dict[str, Any] = field(default_factory=dict)
    prompts: dict[str, str] = field(default_factory=dict)
    memory: bool = True

    @property
    def settings(self) -> Settings:
        return self.base.override(**self.changes)

    @property
    def agent(self) -> AgentSettings:
        return self.settings.section("agent", AgentSettings)

    @property
    def planner(self) -> str:
        """The one that will answer."""
        return (self.agent.planner or "react") if endpoint_for(self.settings, "planner") else "playbook"

    def change(self, **tables: dict[str, Any]) -> None:
        self.changes |= {name: self.changes.get(name, {}) | table for name, table in tables.items()}

    def offer(self, tools: Sequence[str], offered: bool) -> None:
        others = [name for name in self.agent.without_tools if name not in tools]
        self.change(agent={"without_tools": others if offered else [*others, *tools]})


@dataclass(frozen=True)
class Axis:
    """`values` is empty where any is allowed. Only the `planners` can be changed by it."""

    values: Sequence[str]
    apply: Callable[[Variant, str], None]
    planners: Sequence[str] = PLANNERS


def _model(variant: Variant, model: str) -> None:
    # A role's own model would outrank the main one.
    roles = {
        name: {key: value for key, value in role.items() if key in ("window", "timeout")}
        for name, role in variant.settings.roles.items()
        if name in ("default", "planner") and "model" in role
    }
    variant.changes |= {"model": model, "roles": roles}


def _switch(key: str, planners: Sequence[str] = PLANNERS) -> Axis:
    return Axis(_ON_OFF, lambda variant, value: variant.change(agent={key: value == "on"}), planners)


def _reasoning(kind: str) -> Axis:
    def apply(variant: Variant, value: str) -> None:
        variant.offer([f"{kind}_reasoning"], value != "off")
        if value != "off":
            variant.change(diagnosis={f"{kind}_prompt": value})

    return Axis(("off", "simple", "explanatory"), apply, _WITH_A_MODEL)


def _thought(variant: Variant, value: str) -> None:
    own = variant.settings.section("teaching", TeachingSettings).thoughts
    variant.change(teaching={"thoughts": (own or None) if value == "on" else 0})


_ON_OFF = ("on", "off")
_WITH_A_MODEL = [name for name in PLANNERS if name != "playbook"]
AXES = {
    "model": Axis((), _model),
    "planner": Axis(PLANNERS, lambda variant, value: variant.change(agent={"planner": value})),
    "opening": _switch("opening"),
    "few_shot": _switch("few_shot", ["replan"]),
    "intent": _switch("intent", _WITH_A_MODEL),
    "memory": Axis(_ON_OFF, lambda variant, value: setattr(variant, "memory", value == "on")),
    "abductive": _reasoning("abductive"),
    "practical": _reasoning("practical"),
    "retrieval_tool": Axis(
        _ON_OFF, lambda variant, value: variant.offer(RETRIEVAL_TOOLS, value == "on"), _WITH_A_MODEL
    ),
    "retrieval_opening": _switch("retrieval"),
    "thought": Axis(_ON_OFF, _thought, ["workflow"]),
}


def variants(settings: Settings, vary: Sequence[str]) -> tuple[list[Variant], list[str]]:
    """Every combination of the values, each given as AXIS or AXIS=A,B; and what would mislead about them."""
    axes: dict[str, tuple[Axis, list[str]]] = {}
    for given in vary:
        name, axis, values = _read(settings, given)
        if name in axes:
            raise UsageError(f"{name} is varied twice. Give its values together, as {name}=A,B.")
        axes[name] = axis, values
    arms = []
    for chosen in product(*(values for _, values in axes.values())):
        arm = Variant(", ".join(map("=".join, zip(axes, chosen, strict=True))), settings)
        for (axis, _), value in zip(axes.values(), chosen, strict=True):
            axis.apply(arm, value)
        if arm.agent.planner not in (None, *PLANNERS):
            raise UsageError(f"There is no planner {arm.agent.planner}. Planners: {', '.join(PLANNERS)}.")
        arm.name = arm.name or arm.planner
        arms.append(arm)

    notes = [
        f"{name} changes nothing without a model and the planner {listing(axis.planners, joiner='or')}."
        for name, (axis, _) in axes.items()
        if not any(arm.planner in axis.planners for arm in arms)
    ]
    if asked := [arm.agent.planner for arm in arms if arm.agent.planner not in (None, arm.planner)]:
        notes.append(
            f"Where no model is set, the playbook answered in place of {listing(dict.fromkeys(asked))}."
        )
    return arms, notes


def _read(settings: Settings, given: str) -> tuple[str, Axis, list[str]]:
    name, _, listed = (part.strip() for part in given.partition("="))
    name = name.lower().replace("-", "_")
    values = [value.strip() for value in listed.split(",") if value.strip()]
    if name.startswith(_PROMPT):
        prompt = name.removeprefix(_PROMPT)
        known = versioning.known_versions(settings.workspace, prompt)
        values = [versioning.named(settings.workspace, prompt, value) for value in values] or known
        axis = Axis((), lambda variant, version: variant.prompts.update({prompt: version}))
    elif name in AXES:
        axis = AXES[name]
        values = [value.lower() if axis.values else value for value in values] or list(axis.values)
    else:
        raise UsageError(unknown("axis", name, [*AXES, f"{_PROMPT}NAME"]))
    if not values:
        raise UsageError(f"Name the values to compare, as {name}=A,B.")
    if odd := [value for value in values if axis.values and value not in axis.values]:
        raise UsageError(f"{name} is {listing(axis.values, joiner='or')}, not {odd[0]}.")
    return name, axis, list(dict.fromkeys(values))
