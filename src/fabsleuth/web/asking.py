"""Questions under way. Each has a thread of its own, so one that waits for a model holds up no other."""

import logging
import threading
from concurrent.futures import Future
from contextlib import suppress

from fastapi import HTTPException
from pydantic import BaseModel, Field

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.run import Run
from fabsleuth.lab import Lab
from fabsleuth.store.claims import Claims
from fabsleuth.web.choices import chosen
from fabsleuth.workspace import Workspace

MOST_AT_ONCE = 200

_log = logging.getLogger(__name__)


class Question(BaseModel, extra="forbid"):
    question: str
    conversation: str | None = Field(
        None, max_length=64, description="An earlier run's `conversation`, for a follow-up."
    )
    planner: str | None = None
    model: str | None = Field(None, description="One of those that /api/choices lists.")
    retrieval: bool | None = Field(None, description="Whether the opening also searches documents.")


class Asking:
    def __init__(self, _lab: Lab) -> None:
        self._places = threading.Semaphore(MOST_AT_ONCE)
        self._under_way: set[str] = set()

    def start(self, workspace: Workspace, asked: Question, by: str) -> tuple[Future[Run], Future[Run]]:
        """The run as it starts and as it ends. If it cannot start, both hold the error."""
        view = chosen(workspace, asked.model, asked.retrieval)
        if not self._places.acquire(blocking=False):
            busy = f"{MOST_AT_ONCE} questions are under way, which is the limit. Try again shortly."
            raise HTTPException(429, busy, {"Retry-After": "5"})
        started, ended = Future[Run](), Future[Run]()
        # A running future cannot be cancelled, so the run outlives a caller who goes away.
        started.set_running_or_notify_cancel()
        ended.set_running_or_notify_cancel()
        threading.Thread(target=self._answer, args=(view, asked, by, started, ended), daemon=True).start()
        return started, ended

    def hand_over(self, workspace: Workspace) -> None:
        """Leave the runs under way to another server, or to this one when it is back."""
        with suppress(Unavailable):
            for run_id in list(self._under_way):
                Claims(workspace.lab.database).hand_over("run", run_id)

    def _answer(
        self, workspace: Workspace, asked: Question, by: str, started: Future[Run], ended: Future[Run]
    ) -> None:
        def on_start(run: Run) -> None:
            self._under_way.add(run.id)
            started.set_result(run)

        try:
            ended.set_result(
                workspace.ask(
                    asked.question,
                    planner=asked.planner,
                    conversation=asked.conversation,
                    on_start=on_start,
                    by=by,
                )
            )
        except Exception as error:
            if started.done():
                _log.error("Run %s failed. The workspace's log has the traceback.", started.result().id)
            else:
                started.set_exception(error)
            ended.set_exception(error)
        finally:
            self._places.release()
            if started.exception() is None:
                self._under_way.discard(started.result().id)
