"""What a remote caller may choose for a question. A model is picked by name from those configured."""

from typing import Any

from pydantic import BaseModel, Field

from fabsleuth.agent.executor import AgentSettings
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.core.wording import listing
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.workspace import Workspace


class Choices(BaseModel):
    planners: list[str]
    models: list[str]
    retrieval: bool = Field(description="Whether retrieval is on by default.")


def offered(settings: Settings) -> Choices:
    """The default model comes first."""
    return Choices(
        planners=list(PLANNERS),
        models=list(_models(settings)),
        retrieval=settings.section("agent", AgentSettings).retrieval,
    )


def chosen(workspace: Workspace, model: str | None, retrieval: bool | None) -> Workspace:
    models = _models(workspace.lab.settings)
    if model is not None and model not in models:
        raise UsageError(f"The model {model} is not configured here. Choose {listing(models, joiner='or')}.")
    agent = None if retrieval is None else {"retrieval": retrieval}
    return workspace.using(agent=agent, **(models[model] if model else {}))


def _models(settings: Settings) -> dict[str, dict[str, Any]]:
    """For each model, the settings that make it the planner. It keeps its own URL and key."""
    found: dict[str, dict[str, Any]] = {}
    for role in ("planner", *settings.roles):
        if endpoint := endpoint_for(settings, role):
            found.setdefault(str(endpoint), {"roles": {"planner": settings.roles.get(role, {})}})
        elif role == "planner":
            found["none"] = {}
    if settings.model.lower() != "none":
        main = {"model": settings.model, "url": None, "key_variable": None}
        found.setdefault(settings.model, {"roles": {"planner": main}})
    return found | {"none": {"model": "none", "roles": {role: {"model": "none"} for role in settings.roles}}}
