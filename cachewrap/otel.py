"""Sends each call's cache stats to OpenTelemetry: `wrap(client, on_call=cachewrap.otel.hook())`."""

from collections.abc import Callable
from typing import Any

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
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_PLACES = ("route", "site", "step")
_TOKEN_BUCKETS = [4**power for power in range(14)]


def hook(
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    standard_usage: bool | None = None,
) -> Callable[[CacheStats], None]:
    """Makes an `on_call` hook that records a span and metrics for each call, by default with the global providers.

    Backends add up `gen_ai.usage.*` and `gen_ai.client.token.usage` whoever reports them. So for a call made inside
    another instrumentation's model span, usage goes under `cachewrap.usage.*` instead. `standard_usage` overrides that.
    """
    tracer = trace.get_tracer("cachewrap", tracer_provider=tracer_provider)
    count = _counter(metrics.get_meter("cachewrap", meter_provider=meter_provider))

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


def _counter(meter: metrics.Meter) -> Callable[[CacheStats, dict[str, Any], bool], None]:
    requests = meter.create_counter("cachewrap.requests", "{request}", "Calls and upkeep requests.")
    tokens = meter.create_counter("cachewrap.input_tokens", "{token}", "Input tokens, by what the cache did.")
    cost = meter.create_counter("cachewrap.cost", "{USD}", "Cost as billed, or else at list prices.")
    saved = meter.create_up_down_counter("cachewrap.saved", "{USD}", "Saving against no caching.")
    could_save = meter.create_up_down_counter("cachewrap.could_save", "{USD}", "Further saving seen in observe mode.")
    lost = meter.create_counter("cachewrap.miss.cost", "{USD}", "Paid above the read price because of misses.")
    held = meter.create_counter("cachewrap.held", "s", "Time spent waiting for another call's cache entry.")
    usage = meter.create_histogram(
        "gen_ai.client.token.usage",
        "{token}",
        "Number of input and output tokens used.",
        explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
    )

    def count(stats: CacheStats, labels: dict[str, Any], standard_usage: bool) -> None:
        reason = {"cachewrap.miss.reason": stats.miss.reason} if stats.miss else {}
        amounts: list[tuple[Callable[..., None], float | None, dict[str, Any]]] = [
            (requests.add, 1, reason),
            (tokens.add, stats.read_tokens, {"cachewrap.cache": "read"}),
            (tokens.add, stats.write_tokens, {"cachewrap.cache": "write"}),
            (tokens.add, stats.uncached_tokens, {"cachewrap.cache": "uncached"}),
            (cost.add, stats.cost, {}),
            (saved.add, stats.saved, {}),
            (could_save.add, stats.could_save, {}),
            (lost.add, stats.miss.cost if stats.miss else None, reason),
            (held.add, stats.held, {}),
        ]
        if standard_usage:
            amounts.append((usage.record, stats.input_tokens, {"gen_ai.token.type": "input"}))
            amounts.append((usage.record, stats.output_tokens, {"gen_ai.token.type": "output"}))
        for add, amount, extra in amounts:
            if amount is not None:
                add(amount, labels | extra)

    return count


def _labels(stats: CacheStats, standard_usage: bool) -> dict[str, Any]:
    """The attributes that take few enough values for a metric."""
    return _known(
        {
            # Backends count a span that names an operation as a model call.
            "gen_ai.operation.name": "chat" if standard_usage else None,
            "gen_ai.provider.name": stats.provider and _PROVIDERS.get(stats.provider, stats.provider),
            "gen_ai.request.model": stats.model,
            "cachewrap.mode": stats.mode,
            "cachewrap.purpose": stats.purpose,
        }
    )


def _facts(stats: CacheStats, usage_prefix: str) -> dict[str, Any]:
    facts: dict[str, Any] = {
        f"{usage_prefix}.usage.input_tokens": stats.input_tokens,
        f"{usage_prefix}.usage.output_tokens": stats.output_tokens,
        f"{usage_prefix}.usage.cache_read.input_tokens": stats.read_tokens,
        f"{usage_prefix}.usage.cache_write.input_tokens": stats.write_tokens,
    }
    for name in ("hit_rate", "cost", "saved", "could_save", "held", "changes", "partial", "failed", *_PLACES):
        facts[f"cachewrap.{name}"] = getattr(stats, name)
    for name in ("reason", "place", "detail", "fix", "tokens", "cost"):  # Not `text`, which is the prompt's.
        facts[f"cachewrap.miss.{name}"] = getattr(stats.miss, name, None)
    return _known(facts)


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
