"""Sends each call's cache stats to OpenTelemetry: `wrap(client, on_call=cachewrap.otel.hook())`."""

from collections.abc import Callable
from typing import Any

from cachewrap._base.data import Json
from cachewrap._base.stats import CacheStats

try:
    from opentelemetry import metrics, trace
except ImportError as error:
    raise ImportError("cachewrap.otel needs the extra cachewrap[otel]") from error

__all__ = ["hook"]

# Where the conventions' name for a provider differs from ours.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "moonshot": "moonshot_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
# The conventions' name for each of our token counts.
_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "read_tokens": "cache_read.input_tokens",
    "write_tokens": "cache_write.input_tokens",
}
_PLACES = ("route", "site", "step")


def hook(
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    standard_usage: bool | None = None,
) -> Callable[[CacheStats], None]:
    """Makes an `on_call` hook that records a span and metrics for each call, by default with the global providers.

    Backends add up usage under the `gen_ai.*` names whoever reports it. So for a call made inside another
    instrumentation's model span, usage goes under `cachewrap.usage.*` instead. `standard_usage` overrides that.
    """
    tracer = trace.get_tracer("cachewrap", tracer_provider=tracer_provider)
    meter = metrics.get_meter("cachewrap", meter_provider=meter_provider)
    requests = meter.create_counter("cachewrap.requests", "{request}", "Calls and upkeep requests.")
    tokens = meter.create_counter("cachewrap.input_tokens", "{token}", "Input tokens, by what the cache did.")
    lost = meter.create_counter("cachewrap.miss.cost", "{USD}", "Paid above the read price because of misses.")
    counters: dict[str, Any] = {
        "cost": meter.create_counter("cachewrap.cost", "{USD}", "Cost as billed, or else at list prices."),
        "saved": meter.create_up_down_counter("cachewrap.saved", "{USD}", "Saving against no caching."),
        "could_save": meter.create_up_down_counter(
            "cachewrap.could_save", "{USD}", "Further saving seen in observe mode."
        ),
        "held": meter.create_counter("cachewrap.held", "s", "Time spent waiting for another call's cache entry."),
    }
    usage = {
        field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
        for field, name in _USAGE.items()
    }

    def count(stats: CacheStats, labels: Json, standard: bool) -> None:
        reason = {"cachewrap.miss.reason": stats.miss.reason} if stats.miss else {}
        requests.add(1, labels | reason)
        if stats.miss and stats.miss.cost is not None:
            lost.add(stats.miss.cost, labels | reason)
        for name, counter in counters.items():
            if (amount := getattr(stats, name)) is not None:
                counter.add(amount, labels)
        for kind in ("read", "write", "uncached"):
            if (amount := getattr(stats, f"{kind}_tokens")) is not None:
                tokens.add(amount, labels | {"cachewrap.cache": kind})
        for field, counter in usage.items():
            if standard and (amount := getattr(stats, field)):  # The conventions take only positive counts.
                counter.add(amount, labels | {"gen_ai.token.modality": "unknown"})

    def record(stats: CacheStats) -> None:
        standard = not _is_instrumented() if standard_usage is None else standard_usage
        labels = _labels(stats, standard)
        count(stats, labels, standard)
        # A span of our own: the caller's may hold many calls or, by the end of a stream, have ended.
        span = tracer.start_span(
            f"{'chat' if standard else 'cachewrap'} {stats.model or ''}".strip(),
            kind=trace.SpanKind.CLIENT if standard else trace.SpanKind.INTERNAL,
            attributes=labels | _facts(stats, "gen_ai" if standard else "cachewrap"),
            start_time=None if stats.started is None else int(stats.started * 1e9),
        )
        if stats.failed:
            span.set_status(trace.StatusCode.ERROR)
        span.end()

    return record


def _is_instrumented() -> bool:
    """Hooks run in the call's own context, where the current span is the one around it."""
    attributes = getattr(trace.get_current_span(), "attributes", None) or {}
    return "gen_ai.provider.name" in attributes or "gen_ai.system" in attributes


def _labels(stats: CacheStats, standard_usage: bool) -> Json:
    """Gives the attributes that take few enough values for a metric."""
    return _known(
        {
            # Backends count a span that names an operation as a model call.
            "gen_ai.operation.name": "chat" if standard_usage else None,
            "gen_ai.provider.name": stats.provider and _PROVIDERS.get(stats.provider, stats.provider),
            "gen_ai.request.model": stats.model,
            "error.type": stats.error,
            "cachewrap.mode": stats.mode,
            "cachewrap.purpose": stats.purpose,
        }
    )


def _facts(stats: CacheStats, usage_prefix: str) -> Json:
    facts = {f"{usage_prefix}.usage.{name}": getattr(stats, field) for field, name in _USAGE.items()}
    for name in ("hit_rate", "cost", "saved", "could_save", "held", "changes", "partial", "failed", *_PLACES):
        facts[f"cachewrap.{name}"] = getattr(stats, name)
    for name in ("reason", "place", "detail", "fix", "tokens", "cost"):  # Not `text`, which is the prompt's.
        facts[f"cachewrap.miss.{name}"] = getattr(stats.miss, name, None)
    return _known(facts)


def _known(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}
