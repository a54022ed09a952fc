"""The reasons for a miss, the usual fix for each, and what a provider itself says of one."""

from dataclasses import replace

from cachewrap._base.stats import Miss, Reason

FIXES: dict[Reason, str] = {
    "first_use": "Nothing is wrong; call cachewrap.prewarm beforehand if the first call must hit too.",
    "below_minimum": "Put more of the shared text in the prompt, or use a model with a lower minimum.",
    "expired": "No lifetime here covers such a pause; keep_alive=True does, inside a step.",
    "tools_changed": "Send the same tools in the same order every time, and restrict them with tool_choice.",
    "system_changed": "Keep the system prompt the same, and put what changes on the newest turn.",
    "message_changed": "Append to the history rather than editing it.",
    "out_of_order": "Put the text that stays the same first.",
    "reasoning_dropped": "Send everything ahead of a turn's reasoning exactly as it was sent then.",
    "key_order": "Store the history and tools in a form that keeps the order of JSON keys.",
    "history_trimmed": "Trim rarely and in large steps, so that the start stays the same for many turns.",
    "setting_changed": "Keep that setting the same for the whole conversation.",
    "beyond_lookback": "Mark the end of the previous request too, or leave cachewrap a free breakpoint slot.",
    "too_early": "Raise hold, or call cachewrap.prewarm before the burst.",
    "route_switched": "Keep a conversation on one model, key and endpoint.",
    "unsupported": "If this model does cache, name what is behind it with model= or provider=.",
    "unmarked": 'With mode="on", cachewrap writes a prefix once it is seen to come back.',
    "provider_miss": "Nothing in the request needs fixing; check that no gateway spreads calls over accounts.",
    "unknown": "Turn on diagnostics=True to ask the provider, where it has that.",
}
CHANGES: set[Reason] = {
    *("tools_changed", "system_changed", "message_changed", "key_order", "history_trimmed"),
    *("setting_changed", "route_switched", "out_of_order", "reasoning_dropped"),
}
"""The reasons that mean the caller changed something."""
_DIAGNOSED: dict[str, Reason] = {
    "model_changed": "route_switched",
    "tools_changed": "tools_changed",
    "system_changed": "system_changed",
    "messages_changed": "message_changed",
    "input_changed": "message_changed",
    "context_compacted": "history_trimmed",
}


def miss(reason: Reason, detail: str, tokens: float = 0, place: str | None = None, fix: str = "") -> Miss:
    return Miss(reason=reason, detail=detail, fix=fix or FIXES[reason], tokens=round(tokens), place=place)


def with_diagnosis(found: Miss, verdict: str) -> Miss:
    """The provider's own verdict decides where we have none, and is quoted beside ours otherwise."""
    reason = _DIAGNOSED.get(verdict) or ("setting_changed" if verdict.endswith("_changed") else None)
    if reason and found.reason in ("unknown", "provider_miss"):
        return miss(reason, f"the provider reports {verdict}", found.tokens)
    return replace(found, detail=f"{found.detail}; the provider reports {verdict}") if reason else found


def with_dropped_reasoning(found: Miss | None, count: int) -> Miss:
    """Lost reasoning changes the answer as well as the bill, so it comes before the change that caused it."""
    detail = f"the provider dropped {count} earlier reasoning item{'s' * (count > 1)}"
    if found and found.reason in CHANGES:
        return replace(found, reason="reasoning_dropped", detail=f"{found.detail}, and {detail}")
    return miss("reasoning_dropped", detail, found.tokens if found else 0)
