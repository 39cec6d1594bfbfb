"""A whole evaluation: the cases or the built-in benchmark, in each arm of a grid, with its report."""

import json
import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from fabsleuth.core import versions
from fabsleuth.core.errors import FabsleuthError, UsageError
from fabsleuth.core.wording import count, listing
from fabsleuth.evaluation import copies, versioning
from fabsleuth.evaluation.cases import Case, read_cases
from fabsleuth.evaluation.grid import Variant, variants
from fabsleuth.evaluation.hiding import Hidden, hidden_from, hide
from fabsleuth.evaluation.judge import judge_of
from fabsleuth.evaluation.report import write_report
from fabsleuth.evaluation.results import Result, digest
from fabsleuth.evaluation.runner import Progress, asking, run_cases
from fabsleuth.evaluation.scoring import Answer
from fabsleuth.evaluation.statistics import Agreement, Arm, agreement, summarise
from fabsleuth.lab import Lab
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.monitoring.redaction import shown_settings
from fabsleuth.store import source_list
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.database import now
from fabsleuth.workspace import Workspace

FOLDER = "evaluations"
_SCRATCH, _LOCK = ".scratch", ".lock"
# Mending one of these after an outage does not make the earlier rows stale.
_NO_BEARING = {"model_url", "model_key", "url", "timeout", "key_variable", "database", "trino", "monitoring"}
_SIMULATED = "The lab is simulated, with planted causes, and the questions are model-written."


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        cases: A file of cases about the lab's own data. Without it, the built-in benchmark of this `seed`.
        limit: How many of the first cases to run.
        vary: The grid, as AXIS or AXIS=A,B.
    """

    cases: Path | None = None
    seed: int = 1
    limit: int | None = None
    vary: Sequence[str] = ()
    judge: bool = True


class Evaluation(BaseModel):
    """`unfinished` counts the runs that an outage spoilt or kept from starting."""

    cases: list[Result]
    arms: list[Arm]
    judge: Agreement | None
    unfinished: int
    notices: list[str]
    folder: Path
    csv: Path
    report: Path

    def shortfalls(self, at_least: float | None, wrong_at_most: float | None) -> list[str]:
        """Where it is incomplete, or an arm misses these percentages."""
        found = []
        if self.unfinished:
            cause = next(row.outage for row in self.cases if row.outage)
            found.append(
                f"An outage left {count(self.unfinished, 'run')} undone. {cause.rstrip('.')}. "
                f"To finish, repeat the command with --out {self.folder}"
            )
        for arm in self.arms:
            if at_least is not None and arm.right_pct < at_least:
                found.append(f"{arm.arm}: {arm.right_pct:.1f} % right is under {at_least:g} %.")
            if wrong_at_most is not None and 100 * arm.wrong > wrong_at_most * arm.cases:
                found.append(f"{arm.arm}: {arm.wrong} wrong of {arm.cases} is over {wrong_at_most:g} %.")
        return found


def new_folder(workspace: Workspace) -> Path:
    return workspace.lab.root / FOLDER / f"{now():%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"


def evaluate(
    workspace: Workspace, plan: Plan, folder: Path, progress: Progress = lambda what, done, total: None
) -> Evaluation:
    """Run whatever the folder does not hold yet. Nothing else of the workspace is written."""
    lab, folder = replace(workspace.lab, notices=[]), folder.expanduser().resolve()
    arms, notes = variants(lab.settings, plan.vary)
    own = read_cases(plan.cases)[: plan.limit] if plan.cases else None
    with _taken(lab, folder) as scratch, ExitStack() as stack:
        notes += _check_setup(lab, plan, folder)
        if own is None:
            base, cases = _benchmark(
                stack.enter_context(copies.empty_like(workspace, scratch)), plan, scratch, progress
            )
        else:
            # Several arms start from one copy, so that a load meanwhile favours none.
            base = stack.enter_context(copies.copy_of(workspace, scratch)) if len(arms) > 1 else workspace
            cases = own
        hidden, rows = hidden_from(base.lab, cases), []
        judge = judge_of(lab) if plan.judge and any(case.gold for case in cases) else None
        for arm in arms:
            with ExitStack() as held:
                agent = _Candidate(base, arm, hidden, scratch, held)
                rows += run_cases(cases, {arm.name: agent}, folder, judge, progress)
        notes += [*lab.notices, *_unused_prompts(arms, rows)]
        if hiding := sum(bool(hidden[digest(case)]) for case in cases):
            notes.append(f"What would give the answer away was hidden from {count(hiding, 'case')}.")
        write_report(
            rows, folder / "report.html", _facts(lab, plan, arms), [*([] if own else [_SIMULATED]), *notes]
        )
    return Evaluation(
        cases=rows,
        arms=summarise(rows),
        judge=agreement(rows),
        unfinished=len(cases) * len(arms) - sum(not row.outage for row in rows),
        notices=notes,
        folder=folder,
        csv=folder / "runs.csv",
        report=folder / "report.html",
    )


@dataclass
class _Candidate:
    """fabsleuth in one arm. It answers in a copy, made anew whenever something else must be hidden."""

    base: Workspace
    arm: Variant
    hidden: dict[str, Hidden]
    scratch: Path
    held: ExitStack
    current: tuple[Hidden, Workspace] | None = None

    def __call__(self, case: Case) -> Answer:
        hidden = self.hidden[digest(case)]
        if self.current is None or self.current[0] != hidden:
            self.held.close()
            self.current = hidden, hide(self._copy(), hidden)
        return asking(self.current[1])(case if self.arm.memory else case.model_copy(update={"after": []}))

    def _copy(self) -> Workspace:
        copied = self.held.enter_context(copies.copy_of(self.base, self.scratch))
        for name, version in self.arm.prompts.items():
            versioning.switch(copied.lab.root, name, version, "an evaluation")
        if not self.arm.memory:
            copies.forget(copied)
        return copied.using(**self.arm.changes)


def _benchmark(
    empty: Workspace, plan: Plan, scratch: Path, progress: Progress
) -> tuple[Workspace, list[Case]]:
    from fabsleuth.evaluation import suite

    progress("Simulating a lab", 0, 1)
    built = suite.build(scratch / "lab", plan.seed)
    report = empty.ingest(*built.files, progress=progress)
    if failed := [file.message for file in report.files if file.status == "failed"]:
        raise FabsleuthError(f"The simulated lab could not be loaded: {failed[0]}")
    return empty, built.cases[: plan.limit]


@contextmanager
def _taken(lab: Lab, folder: Path) -> Iterator[Path]:
    """The folder for this process alone, and an empty place in it for the copies."""
    for left in (lab.root / FOLDER).glob(f"*/{_SCRATCH}"):
        with suppress(Timeout), FileLock(left.with_name(_LOCK), timeout=0):
            shutil.rmtree(left, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise UsageError(f"Another evaluation is writing to {folder}.") from None
        shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
        stack.callback(shutil.rmtree, folder / _SCRATCH, ignore_errors=True)
        yield folder / _SCRATCH


def _check_setup(lab: Lab, plan: Plan, folder: Path) -> list[str]:
    """Refuse to add to rows that were made in another way."""
    loaded = sorted(row["id"] for row in source_list.list_sources(lab.database)) if plan.cases else []
    setup = {
        "release": metadata.version("fabsleuth"),
        "seed": None if plan.cases else plan.seed,
        "settings": _bearing(shown_settings(lab.settings)),
        "prompts": _own_prompts(lab),
        "data": versions.digest(str(loaded)),
    }
    file = folder / "setup.json"
    if not (folder / "runs.jsonl").exists() or not file.exists():
        with whole_file(file) as partial:
            partial.write_text(json.dumps(setup, indent=1), "utf-8")
    earlier = json.loads(file.read_bytes())
    changed = [key for key in setup if setup[key] != earlier.get(key)]
    if binding := [key for key in changed if key != "data"]:
        raise UsageError(f"The runs in {folder} differ in their {listing(binding)}. Give another --out.")
    return ["Files were loaded or removed since the first of these runs."] if changed else []


def _bearing(table: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if key not in _NO_BEARING}
    inner = {key: _bearing(value) if isinstance(value, dict) else value for key, value in kept.items()}
    return {key: value for key, value in inner.items() if value != {}}


def _own_prompts(lab: Lab) -> dict[str, str]:
    ledger = versions.read_ledger(lab.root)
    return {name: history.active for name, history in ledger.items() if history.active != versions.BUILT_IN}


def _unused_prompts(arms: list[Variant], rows: list[Result]) -> list[str]:
    varied = {name for arm in arms for name in arm.prompts} - {versions.AGENT}
    used = {name for row in rows for name in row.prompts}
    return [
        f"No run used the prompt {name}, so its versions were not compared." for name in sorted(varied - used)
    ]


def _facts(lab: Lab, plan: Plan, arms: list[Variant]) -> dict[str, str]:
    models = dict.fromkeys(str(endpoint_for(arm.settings, "planner") or "none") for arm in arms)
    return {
        "Cases": plan.cases.name if plan.cases else f"built-in, seed {plan.seed}",
        "Model": listing(models),
        "Prompts": listing(f"{name} {version}" for name, version in _own_prompts(lab).items()) or "built-in",
        "fabsleuth": f"{metadata.version('fabsleuth')}, on {now():%Y-%m-%d}",
        "Machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} processors",
    }
