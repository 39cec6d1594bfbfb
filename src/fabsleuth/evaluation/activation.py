"""Activates a version only once it has done as well as the active one."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from fabsleuth.core.versions import AGENT
from fabsleuth.evaluation import versioning
from fabsleuth.evaluation.experiment import Evaluation, Plan, evaluate
from fabsleuth.evaluation.runner import Progress
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.workspace import Workspace


class Decision(BaseModel):
    """`objections` are why it was not activated."""

    name: str
    old: str
    new: str
    activated: bool
    objections: list[str] = []
    comparison: Evaluation | None = None


def activate(
    workspace: Workspace,
    name: str,
    version: str,
    plan: Plan,
    folder: Path,
    force: bool = False,
    progress: Progress = lambda what, done, total: None,
) -> Decision:
    """With `force` there is no comparison. An earlier comparison's `folder` is carried on."""
    root = workspace.lab.root
    old, new = versioning.active_version(root, name), versioning.named(root, name, version)
    versioning.text_of(root, name, new)
    decision = Decision(name=name, old=old, new=new, activated=True)
    if old == new:
        return decision
    if force:
        versioning.switch(root, name, new, "forced")
        return decision
    settings = workspace.lab.settings
    if name != AGENT and not any(endpoint_for(settings, role) for role in ("planner", *settings.roles)):
        objections = ["No model is set, so nothing would use the prompt."]
        return decision.model_copy(update={"activated": False, "objections": objections})

    versioning.text_of(root, name, old)
    plan = replace(plan, vary=[f"prompt.{name}={old},{new}"])
    compared = evaluate(workspace, plan, folder, progress)
    objections = _objections(name, compared)
    if not objections:
        before, after = compared.arms
        basis = f"{after.right} right of {after.cases}, against {before.right} for {old}"
        versioning.switch(root, name, new, basis, replacing=old)
    return decision.model_copy(
        update={"activated": not objections, "objections": objections, "comparison": compared}
    )


def _objections(name: str, compared: Evaluation) -> list[str]:
    if compared.unfinished:
        return compared.shortfalls(None, None)
    before, after = compared.arms
    if not any(name in row.prompts for row in compared.cases):
        return [
            f"No case used {name}, so the comparison says nothing. Choose other cases or another planner."
        ]
    worse = {
        "Right answers fell": (before.right, after.right, after.right < before.right),
        "Wrong answers rose": (before.wrong, after.wrong, after.wrong > before.wrong),
        "Answers with unsupported figures rose": (
            before.unsupported,
            after.unsupported,
            after.unsupported > before.unsupported,
        ),
    }
    return [f"{what} from {old} to {new}." for what, (old, new, is_so) in worse.items() if is_so]
