"""Decides whether this node makes spans. If it does not, nothing of OpenTelemetry is imported."""

import asyncio
import atexit
import importlib.metadata
import logging
import os
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

log = logging.getLogger(__name__)

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_FLUSH_S = 2


def provider(node: str) -> "TracerProvider | None":
    """The one that the process has, as under `opentelemetry-instrument`, or one made from the OTEL_ variables."""
    if trace := sys.modules.get("opentelemetry.trace"):
        present: TracerProvider = trace.get_tracer_provider()
        if not isinstance(present, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return present
    exporters = _wanted_exporters()
    try:
        return _sdk_provider(node, exporters) if exporters else None
    except ImportError as error:
        log.warning(
            "There will be no traces: %s. Install opentelemetry-sdk and the exporter, such as "
            "opentelemetry-exporter-otlp-proto-http",
            error,
        )
        return None


async def flush(provider: "TracerProvider") -> None:
    """The SDK ignores the time limit that it is given, and at exit waits for its collector once more."""
    if not (force_flush := getattr(provider, "force_flush", None)):
        return
    sending = threading.Thread(target=force_flush, name="covey-spans", daemon=True)
    sending.start()
    await asyncio.to_thread(sending.join, _FLUSH_S)
    if sending.is_alive():
        log.warning("The trace collector did not answer within %d s, so the last spans may be lost", _FLUSH_S)
        atexit.unregister(provider.shutdown)  # type: ignore[attr-defined]


def _wanted_exporters() -> list[str]:
    """By the names of their entry points."""
    env = os.environ
    wanted = env.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(env.get, _ENDPOINTS)) else "none")
    protocol = env.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    otlp = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    return [otlp if name == "otlp" else name for name in wanted.replace(",", " ").split() if name != "none"]


def _sdk_provider(node: str, exporters: list[str]) -> "TracerProvider":
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    defaults = Resource.create({"service.name": "covey", "service.instance.id": node})
    made = TracerProvider(resource=defaults.merge(OTELResourceDetector().detect()))
    for name in exporters:
        found = importlib.metadata.entry_points(group="opentelemetry_traces_exporter", name=name)
        if not found:
            raise ImportError(f"there is no exporter {name}")
        made.add_span_processor(BatchSpanProcessor(found[name].load()()))
    # So that spans made by a worker's own code are exported too.
    trace.set_tracer_provider(made)
    return made
