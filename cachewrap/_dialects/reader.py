"""What the collector needs from a wire format, and the pairing of a format's two halves."""

from math import inf
from typing import Any, ClassVar, NamedTuple

from cachewrap._base.data import Json, dig, fields
from cachewrap._base.usage import Evidence, Usage
from cachewrap._core.editor import Editor

# Gateways mix the formats' fields, so each of these is looked for in all of them.
ABOUT = frozenset(
    [
        "id",
        "model",
        "provider",
        "service_tier",
        "serviceTier",
        "speed",
        "performanceConfig",
        "inference_geo",
        "input_transformations",
        "context_management",
        "diagnostics",
        "prompt_cache_diagnostics",
    ]
)
_TOOL_USES = frozenset(
    [
        "server_tool_use",
        "server_tool_use_details",
        "serverToolUsage",
        "toolUsePromptTokenCount",
        "total_tool_use_tokens",
        "num_server_side_tools_used",
    ]
)
_TERMS = (
    ("service_tier", "service_tier"),
    ("service_tier", "serviceTier"),
    ("service_tier", "serviceTier", "type"),
    ("service_tier", "trafficType"),
    ("speed", "speed"),
    ("speed", "performanceConfig", "latency"),
    ("inference_geo", "inference_geo"),
)


class Reader:
    """Reads responses and stream events, as dicts or as an SDK's models."""

    announces_end: ClassVar[bool] = False
    """A whole stream ends in an event for which `is_last` holds."""

    def envelope(self, event: Any) -> Any:
        """The object in a response or a stream event that holds `usage`, `id` and `model`."""
        return event

    def counters(self, envelope: Any) -> Any:
        return dig(envelope, "usage")

    def usage(self, counters: Json) -> Usage:
        raise NotImplementedError

    def remarks(self, event: Json) -> Json:
        """Whatever else in a response or an event `usage` needs. It gets them among the counters."""
        return {}

    def has_passes(self, envelope: Json, counters: Json) -> bool:
        """Whether the counters cover more than one pass over the prompt, or a server tool's tokens."""
        if isinstance(passes := counters.get("iterations"), list) and len(passes) > 1:
            return True
        uses = [counters[name] for name in _TOOL_USES.intersection(counters)]
        return any(use if type(use) is int else any(fields(use).values()) for use in uses)

    def is_routine(self, event: Any) -> bool:
        """A quick test for the bulk of a stream's events, which report nothing."""
        return False

    def is_output(self, event: Any) -> bool:
        """Whether this event shows that the prompt has been processed."""
        return True

    def is_last(self, event: Any) -> bool:
        return False

    def is_interim(self, envelope: Any) -> bool:
        """Whether these counters are those of one pass, and the next pass will count from zero."""
        return False

    def is_usage_only(self, event: Any) -> bool:
        return False


def evidence(about: Json, has_waited: bool) -> Evidence:
    """What a response, in any format, says that the provider did to the prompt, and why it missed."""
    listed = about.get("input_transformations") or ()
    edits = dig(about, "context_management", "applied_edits") or ()
    verdict = dig(about, "diagnostics", "cache_miss_reason", "type") or dig(about, "prompt_cache_diagnostics", "reason")
    return Evidence(
        dropped=[str(dig(one, "reason")) for one in listed if dig(one, "type") in ("thinking_dropped", "reasoning")],
        cleared=sum(dig(edit, "cleared_input_tokens") or 0 for edit in edits),
        verdict=str(verdict or ""),
        has_waited=has_waited,
    )


def terms(said: Json) -> dict[str, str]:
    """The service tier, speed and region that a call was served on, as far as its response says."""
    found = ((term, dig(said, *path)) for term, *path in _TERMS)
    return {term: value for term, value in found if value and type(value) is str}


def stated_cost(counters: Json) -> tuple[float | None, float | None]:
    """What a gateway or xAI says that a call cost, and the prompt's part of that, in any format."""
    if (ticks := _amount(counters.get("cost_in_usd_ticks"))) is not None:
        return ticks / 1e10, None
    cost, details = _amount(counters.get("cost")), fields(counters.get("cost_details"))
    if counters.get("is_byok"):  # then `cost` is only the gateway's fee, and the upstream bills the rest
        upstream = _amount(details.get("upstream_inference_cost"))
        cost = upstream + (cost or 0) if upstream else None
    prompt = details.get("upstream_inference_prompt_cost") or details.get("upstream_inference_input_cost")
    return cost, min(part, cost) if cost and (part := _amount(prompt)) else None


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < inf else None


class Dialect(NamedTuple):
    editor: Editor
    reader: Reader
