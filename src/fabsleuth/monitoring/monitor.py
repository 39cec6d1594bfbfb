"""What a workspace notes of its own work: a line in the log for each operation, and a span if they are on.

Names follow OpenTelemetry's semantic conventions for generative AI.
"""

from __future__ import annotations

import json
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import field_validator

from fabsleuth.core.errors import CannotAnswer, FabsleuthError
from fabsleuth.core.run import under_way
from fabsleuth.core.settings import Section, Settings
from fabsleuth.monitoring.log import bare_traceback, open_log
from fabsleuth.monitoring.redaction import without_secrets
from fabsleuth.monitoring.usage import Spent, count
from fabsleuth.store.database import Database
from fabsleuth.store.reviews import NeedsReview

if TYPE_CHECKING:
    from fabsleuth.core.finding import Finding
    from fabsleuth.core.tool import Tool
    from fabsleuth.monitoring.export import Exporter

_LOGGED = (
    "gen_ai.usage.", "gen_ai.tool.call.arguments", "error.", "fabsleuth.error.", "fabsleuth.status",
    "fabsleuth.role", "fabsleuth.cost",
)  # fmt: skip


class MonitoringSettings(Section):
    """`[monitoring]`.

    Attributes:
        spans: "off", "console" (stderr), or the URL of a receiver of OTLP over HTTP.
        content: Whether spans and the log hold questions, prompts, replies, arguments and error texts.
    """

    spans: str = "off"
    content: bool = False

    @field_validator("spans")
    @classmethod
    def _a_target(cls, target: str) -> str:
        url = urlsplit(target.strip())
        if target.strip().lower() in ("off", "console"):
            return target.strip().lower()
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError('must be "off", "console" or a URL like http://localhost:4318')
        if "@" in url.netloc or url.query:
            raise ValueError("must hold no password and no ?query. Use OTEL_EXPORTER_OTLP_HEADERS")
        return url.geturl()


class Span:
    """An operation under way."""

    def __init__(self, attributes: dict[str, Any], as_content: Callable[[Any], str] | None) -> None:
        self.attributes: dict[str, Any] = {}
        self._as_content = as_content
        self.set(attributes)

    def set(self, attributes: Mapping[str, Any]) -> None:
        self.attributes |= {name: value for name, value in attributes.items() if value is not None}

    def content(self, name: str, value: Any) -> None:
        """Something that may quote the lab's data, so that it is kept only on request."""
        if self._as_content:
            self.attributes[name] = self._as_content(value)


class Monitor:
    """Safe across threads."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._own = settings.section("monitoring", MonitoringSettings)
        self._log = open_log(settings.workspace)
        self._payer: Monitor | None = None
        self._exporter: Exporter | None = None
        if self._own.spans != "off":
            from fabsleuth.monitoring import export

            self._exporter = export.Exporter(self._own.spans)

    def evaluate_for(self, lab: Monitor) -> None:
        """This is a throw-away copy of a lab, whose usage must still show what its models cost here."""
        self._payer = lab._payer or lab

    def close(self) -> None:
        if self._exporter:
            self._exporter.close()
        for handler in self._log.handlers:
            with suppress(OSError):
                handler.close()

    @contextmanager
    def span(self, operation: str, subject: str, attributes: dict[str, Any]) -> Iterator[Span]:
        name, run, started = f"{operation} {subject}", under_way.get(), time.monotonic()
        own = {"gen_ai.operation.name": operation} | attributes
        if run:
            own |= {"fabsleuth.run.id": run.id, "gen_ai.conversation.id": run.conversation}
        span = Span(own, self._as_content if self._own.content else None)
        with ExitStack() as stack:
            if self._exporter:
                stack.enter_context(self._exporter.span(name, span.attributes))
            try:
                yield span
            except (CannotAnswer, NeedsReview) as answer:
                span.set(
                    {
                        "fabsleuth.status": "needs_review"
                        if isinstance(answer, NeedsReview)
                        else "cannot_answer"
                    }
                )
                raise
            except BaseException as error:
                span.attributes.setdefault("error.type", type(error).__qualname__)
                span.content("fabsleuth.error.message", str(error))
                if isinstance(error, Exception) and (
                    error.__cause__ or not isinstance(error, FabsleuthError)
                ):
                    self.failure(name, error)
                raise
            finally:
                self._note(name, span, time.monotonic() - started)

    def tool(self, tool: Tool, arguments: Mapping[str, Any], call: Callable[[], Finding]) -> Finding:
        """`call()`, in a span."""
        attributes = {
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": tool.headline,
        }
        with self.span("execute_tool", tool.name, attributes) as span:
            span.content("gen_ai.tool.call.arguments", dict(arguments))
            finding = call()
            span.content("gen_ai.tool.call.result", {"summary": finding.summary})
            return finding

    def failure(self, where: str, error: BaseException) -> None:
        """Put a traceback in the log."""
        if self._own.content:
            trace = self._as_content("".join(traceback.format_exception(error)).rstrip())
        else:
            trace = bare_traceback(error)
        self._log.error("%s%s failed\n%s", _in_run(), where, trace)

    def count(self, spent: Spent) -> None:
        """Add to what `fabsleuth usage` reports. A database that is full or locked costs no answer here."""
        try:
            if self._payer is None:
                count(self._database, spent)
            elif spent.kind == "model":
                count(self._payer._database, replace(spent, component=f"eval {spent.component}"))
        except Exception as error:
            self.failure("counting usage", error)

    def _note(self, name: str, span: Span, seconds: float) -> None:
        facts = [
            f"{key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in span.attributes.items()
            if key.startswith(_LOGGED)
        ]
        write = self._log.warning if "error.type" in span.attributes else self._log.info
        write("%s%s", _in_run(), " ".join([name, f"{seconds:.3f} s", *facts]))

    def _as_content(self, value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        return without_secrets(text, self._settings)


def _in_run() -> str:
    return f"run {run.id} " if (run := under_way.get()) else ""


def said(role: str, text: str) -> dict[str, Any]:
    """A message in the conventions' form."""
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def open_monitor(lab: Any) -> Monitor:
    return Monitor(lab.settings, lab.database)
