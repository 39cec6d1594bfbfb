"""The technical log: one rotating file that all of a workspace's processes write to."""

import contextlib
import logging
import time
import traceback
from pathlib import Path

from concurrent_log_handler import ConcurrentRotatingFileHandler

FILE = Path("logs", "fabsleuth.log")
MOST_BYTES = 5_000_000
OLDER_FILES = 4


class _Handler(ConcurrentRotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not cost an answer, or bury it in tracebacks."""


def open_log(root: Path) -> logging.Logger:
    """A logger outside the process-wide tree, so that each open workspace has only its own lines."""
    with contextlib.suppress(OSError):
        (root / FILE.parent).mkdir(exist_ok=True)
    handler = _Handler(
        root / FILE, maxBytes=MOST_BYTES, backupCount=OLDER_FILES, encoding="utf-8", keep_file_open=False
    )
    form = logging.Formatter("%(asctime)s %(levelname)s %(process)d %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    form.converter = time.gmtime
    handler.setFormatter(form)
    log = logging.Logger("fabsleuth", logging.INFO)
    log.addHandler(handler)
    return log


def bare_traceback(error: BaseException) -> str:
    """The traceback, causes first, without the exceptions' messages, which may quote the lab's data."""
    parts: list[str] = []
    link: traceback.TracebackException | None = traceback.TracebackException.from_exception(error)
    raised: BaseException | None = error
    while link and raised:
        frames = "".join(link.stack.format())
        parts.insert(0, f"Traceback (most recent call last):\n{frames}{type(raised).__qualname__}")
        link = link.__cause__ or link.__context__
        raised = raised.__cause__ or raised.__context__
    return "\n".join(parts)
