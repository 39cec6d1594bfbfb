"""Sending spans out through the OpenTelemetry SDK, which is imported only where spans are switched on."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

EXPORT_SECONDS = 2
LAST_EXPORT_SECONDS = 1


class Exporter:
    """Has a provider of its own, so that a program that embeds fabsleuth keeps the global one."""

    def __init__(self, target: str) -> None:
        version = metadata.version("fabsleuth")
        # What OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say outranks our own name.
        given = Resource.create({"service.version": version})
        unnamed = str(given.attributes["service.name"]).startswith("unknown_service")
        resource = given.merge(Resource({"service.name": "fabsleuth"})) if unnamed else given
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(_processor(target))
        self._tracer = self._provider.get_tracer("fabsleuth", version)

    @contextmanager
    def span(self, name: str, attributes: dict[str, Any]) -> Iterator[None]:
        """A span that ends with what `attributes` holds by then."""
        kind = SpanKind.CLIENT if attributes["gen_ai.operation.name"] == "chat" else SpanKind.INTERNAL
        with self._tracer.start_as_current_span(
            name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            finally:
                span.set_attributes(attributes)
                if "error.type" in attributes:
                    span.set_status(StatusCode.ERROR, attributes.get("fabsleuth.error.message"))

    def close(self) -> None:
        # The SDK takes no time limit here, and would wait half a minute for a collector that hangs.
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(LAST_EXPORT_SECONDS)


def _processor(target: str) -> SpanProcessor:
    if target == "console":
        lines = ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: f"{span.to_json(None)}\n")
        return SimpleSpanProcessor(lines)
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    url = urlsplit(target)
    endpoint = target if url.path.strip("/") else url._replace(path="/v1/traces").geturl()
    return BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=EXPORT_SECONDS))
