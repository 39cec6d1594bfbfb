"""The public facade. Every interface is a thin layer over it."""

from __future__ import annotations

import copy
import getpass
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fabsleuth import ingest
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.loading import LoadReport
from fabsleuth.core.settings import Settings
from fabsleuth.core.tool import Tool, all_tools, find_tool
from fabsleuth.lab import Lab
from fabsleuth.store import source_list
from fabsleuth.store.accounts import Accounts
from fabsleuth.store.ratings import Ratings
from fabsleuth.store.reviews import Decision, NeedsReview, ReviewQueue

if TYPE_CHECKING:
    from fabsleuth.agent.replay import Replay
    from fabsleuth.agent.teaching.workflows import Workflows
    from fabsleuth.core.run import Run, Step
    from fabsleuth.monitoring.usage import UsageReport
    from fabsleuth.store.backup import Backup, Progress
    from fabsleuth.store.runs import Runs


class Workspace:
    """A folder that holds a lab's data and every answer given about it. It is created on first use.

    Args:
        path: The folder. By default `FABSLEUTH_WORKSPACE`, or `./fabsleuth-workspace`.
        settings: Values that outrank the environment and `fabsleuth.toml`, such as `model="ollama:qwen3:8b"`.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.lab = Lab.open(Settings.load(path, **settings))

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.lab.close()

    def ingest(
        self,
        *paths: str | os.PathLike[str],
        kind: str | None = None,
        progress: Callable[[str, float, float], None] | None = None,
    ) -> LoadReport:
        """Load files and folders of any supported kind. Returns when everything is searchable."""
        lab = replace(self.lab, notices=[], progress=progress or self.lab.progress)
        files = ingest.ingest(lab, [Path(path) for path in paths], kind)
        return LoadReport(files=files, notices=lab.notices)

    def sources(self, kind: str | None = None) -> list[Row]:
        """The loaded files."""
        return source_list.list_sources(self.lab.database, kind)

    def remove_sources(self, *names: str) -> list[Row]:
        """Take files, by name or id, out of the workspace. The files themselves are not touched."""
        removed = source_list.remove_named(self.lab.database, names)
        ingest.settle(self.lab, {row["kind"] for row in removed})
        return removed

    def backup(
        self, destination: str | os.PathLike[str] | None = None, *, progress: Progress | None = None
    ) -> Backup:
        """Write the whole workspace to a new file, or into a folder: by default its own `backups`."""
        from fabsleuth.store.backup import back_up

        path = Path(destination) if destination else None
        return back_up(self.lab.root, self.lab.database, path, progress or self.lab.progress)

    def restore(
        self, file: str | os.PathLike[str], *, replace: bool = False, progress: Progress | None = None
    ) -> Backup:
        """Verify a backup and restore it here. `replace` allows that over data, which is backed up first."""
        from fabsleuth.store.restore import restore

        lab = copy.copy(self.lab)
        lab.progress = progress or lab.progress
        done = restore(lab.root, lab.database, Path(file), replace, lab.progress)
        ingest.settle(lab, {row["kind"] for row in self.sources()})
        return done

    def ask(
        self,
        question: str,
        *,
        planner: str | None = None,
        model: str | None = None,
        conversation: str | None = None,
        dry_run: bool = False,
        on_step: Callable[[Step], None] | None = None,
        on_start: Callable[[Run], None] | None = None,
        by: str | None = None,
    ) -> Run:
        """Answer a question. Pass an earlier run's `conversation` to ask a follow-up.

        `by` is the account that may cancel the run.
        """
        from fabsleuth.agent import answering

        lab = replace(
            self.lab,
            settings=self.lab.settings.override(model=model, agent={"dry_run": True} if dry_run else None),
        )
        return answering.ask(lab, question, planner, conversation, on_step, on_start, by=by)

    def cancel(self, run_id: str) -> Run:
        """End a run that is under way in any process. `ask` gives its id to `on_start`."""
        from fabsleuth.agent import answering

        return answering.cancel(self.lab, run_id)

    def replay(self, run_id: str) -> Replay:
        """Make a run's tool calls again, but for those that write, and report each figure that changed."""
        from fabsleuth.agent.replay import replay

        return replay(self.lab, run_id)

    def usage(self, days: int = 30) -> UsageReport:
        """Tokens, cost and time by component, model and day."""
        from fabsleuth.monitoring.usage import report

        return report(self.lab.database, self.lab.settings, days)

    def sql(self, query: str) -> list[Row]:
        """The rows of one read-only SELECT on the test data."""
        from fabsleuth.testdata.tools.sql import query_rows

        return query_rows(self.lab, query)

    def tool(self, name: str, /, **arguments: Any) -> Finding:
        """Call one tool. What was unavailable is added to the finding's caveats."""
        lab = replace(self.lab, notices=[])
        try:
            finding = find_tool(name).call(lab, arguments)
        except NeedsReview as waiting:
            finding = waiting.finding
        return finding.model_copy(update={"caveats": list(dict.fromkeys(finding.caveats + lab.notices))})

    def request(self, name: str, /, **arguments: Any) -> Run:
        """Call a tool for an outside agent, as a run: one that writes waits for a person."""
        from fabsleuth.agent import answering

        return answering.request_call(self.lab, name, arguments)

    def confined(self) -> Workspace:
        """This workspace for a remote caller or a model, who may name no file outside it but `[access]`'s."""
        view = copy.copy(self)
        view.lab = replace(self.lab, readable=())
        return view

    def using(self, **settings: Any) -> Workspace:
        """This workspace with other settings, such as `agent={"few_shot": True}`."""
        view = copy.copy(self)
        view.lab = replace(self.lab, settings=self.lab.settings.override(**settings))
        return view

    @property
    def ratings(self) -> Ratings:
        return Ratings(self.lab.database)

    @property
    def accounts(self) -> Accounts:
        return Accounts(self.lab.database)

    def tools(self) -> list[Tool]:
        return sorted(all_tools().values(), key=lambda tool: tool.name)

    @property
    def runs(self) -> Runs:
        from fabsleuth.store.runs import Runs

        return Runs(self.lab.database)

    @property
    def workflows(self) -> Workflows:
        from fabsleuth.agent.teaching.workflows import Workflows

        return Workflows(self.lab)

    @property
    def reviews(self) -> ReviewQueue:
        return self.lab.reviews

    def resolve(self, ticket: int, decision: Decision, *, by: str | None = None, note: str = "") -> list[Run]:
        """Decide a ticket, and finish the runs that waited for it."""
        self.reviews.decide(ticket, decision, by or getpass.getuser(), note)
        return self.resume()

    def resume(self) -> list[Run]:
        """Finish every run whose ticket is decided. Of several processes, just one takes each run."""
        from fabsleuth.agent import answering

        return answering.resume_decided(self.lab)

    def take_over(self) -> list[Row]:
        """Finish the runs, loads and inspections whose process died, and say what came of each."""
        from fabsleuth import takeover

        return takeover.take_over(self.lab)
