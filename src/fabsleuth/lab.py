"""What a tool is handed: the settings, the stores, the models and the run's evidence."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import PositiveInt

from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.core.settings import Section, Settings
from fabsleuth.store.artifacts import Artifacts
from fabsleuth.store.database import Database, DatabaseSettings
from fabsleuth.store.restores import last_restore
from fabsleuth.store.reviews import ReviewQueue

if TYPE_CHECKING:
    from fabsleuth.core.run import Evidence, Step
    from fabsleuth.models.chat import Chat
    from fabsleuth.monitoring.monitor import Monitor

T = TypeVar("T")


class AccessSettings(Section):
    """`[access]`.

    Attributes:
        folders: Those, beside the workspace, whose files a model or a remote caller may name.
        hosts: The names under which a server is reached. Giving any makes every caller log in.
        upload_megabytes: The largest upload.
        requests_per_minute: For each user, or each address that has not logged in, on each server.
    """

    folders: list[Path] = []
    hosts: list[str] = []
    upload_megabytes: int = 4096
    requests_per_minute: PositiveInt = 12_000


class _Shared:
    """Objects that are built once for an open workspace and used by all its runs."""

    def __init__(self) -> None:
        self.objects: dict[tuple[object, bytes], Any] = {}
        self.locks: dict[tuple[object, bytes], threading.Lock] = {}


@dataclass
class Lab:
    """One run's view of a workspace. `dataclasses.replace` gives another that shares the stores.

    Attributes:
        question: What the user asked, if a run is calling.
        evidence: What the run has found so far.
        notices: What was unavailable or left out, for the user to see.
        readable: Files that may be read beside the workspace and `[access] folders`. None means
            any file, which is for calls that the machine's own user makes.
        deadline: When the run must end, on the clock of `time.monotonic`.
        limit_reached: The limit of its budget that the run has reached, in words.
        record: Stores a step in the run's trace.
        progress: Reports long work as (what, done, total).
    """

    settings: Settings
    database: Database
    question: str = ""
    evidence: list[Evidence] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    readable: tuple[Path, ...] | None = None
    deadline: float = math.inf
    limit_reached: Callable[[], str | None] = lambda: None
    record: Callable[[Step], None] = lambda step: None
    progress: Callable[[str, float, float], None] = lambda what, done, total: None
    _shared: _Shared = field(default_factory=_Shared)

    @classmethod
    def open(cls, settings: Settings) -> Lab:
        try:
            settings.workspace.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{settings.workspace} cannot be a workspace: {error.strerror}.") from None
        return cls(settings, Database(settings.workspace, settings.section("database", DatabaseSettings)))

    def close(self) -> None:
        while self._shared.objects:
            _, built = self._shared.objects.popitem()
            if hasattr(built, "close"):
                built.close()
        self.database.close()

    @property
    def root(self) -> Path:
        return self.settings.workspace

    @property
    def artifacts(self) -> Artifacts:
        return Artifacts(self.root / "artifacts")

    @property
    def reviews(self) -> ReviewQueue:
        return ReviewQueue(self.database)

    @property
    def monitor(self) -> Monitor:
        from fabsleuth.monitoring.monitor import open_monitor

        return self.shared(open_monitor)

    def shared(self, build: Callable[[Lab], T]) -> T:
        """`build(lab)`, made once for the open workspace and anew after a restore. Threads share it."""
        key = build, last_restore(self.root)
        with self._shared.locks.setdefault(key, threading.Lock()):
            if key not in self._shared.objects:
                # It outlives the claim of the work that happens to build it.
                self._shared.objects[key] = build(replace(self, database=self.database.unguarded))
            return cast(T, self._shared.objects[key])

    def chat(self, role: str) -> Chat | None:
        """The chat model for a role such as "planner", or None if there is none."""
        from fabsleuth.models.endpoint import endpoint_for

        endpoint = endpoint_for(self.settings, role)
        if endpoint is None:
            return None
        from fabsleuth.models.chat import Chat

        return Chat(endpoint, role, self.record, self.deadline, self.limit_reached, self.monitor)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def file(self, name: str | Path) -> Path:
        """The path of a file or folder that a caller named, if that caller may read it."""
        outside = UsageError(f"{name} is outside the workspace and the folders under [access].")
        if self.is_strange_share(name):
            raise outside
        path = Path(name).expanduser().resolve()
        if self.readable is not None and not any(
            path.is_relative_to(place.resolve()) for place in self._places()
        ):
            raise outside
        if not path.exists():
            raise InputError(f"{name} does not exist.")
        return path

    def is_strange_share(self, name: str | Path) -> bool:
        """Whether it names a network share closed to this caller. On Windows, to look is to connect."""
        share = PureWindowsPath(str(name)).drive.casefold()
        if self.readable is None or not share.startswith("\\"):
            return False
        places = (form for place in self._places() for form in (place, place.resolve()))
        return share not in {PureWindowsPath(str(place)).drive.casefold() for place in places}

    def _places(self) -> list[Path]:
        folders = self.settings.section("access", AccessSettings).folders
        return [self.root, *(self.readable or ()), *(self.root / folder for folder in folders)]
