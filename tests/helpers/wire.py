"""Reads what the fake provider received, in one shape for every API."""

import json

MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


def rows(received):
    """Each (role, parts) of a request after its tools, the system prompt first."""
    body = received.body
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts")
    turns = body.get("messages") or body.get("input") or body.get("contents")
    found = [("system", system)] if system else []
    found += [(turn.get("role", "assistant"), turn.get("content") or turn.get("parts") or [turn]) for turn in turns]
    roles = {"developer": "system", "model": "assistant"}
    return [(roles.get(role, role), [{"text": parts}] if isinstance(parts, str) else parts) for role, parts in found]


def texts(received):
    """Each (role, text), with the pieces of a row joined."""
    return [(role, "".join(part.get("text", "") for part in parts)) for role, parts in rows(received)]


def lines(received):
    return [
        (role, line)
        for role, parts in rows(received)
        for part in parts
        for line in part.get("text", "").split("\n")
        if line.strip()
    ]


def tool_names(received):
    body = received.body
    tools = body.get("toolConfig", {}).get("tools") or body.get("tools") or []
    tools = [declared for tool in tools for declared in tool.get("functionDeclarations", [tool])]
    return [
        (tool.get("function") or tool.get("toolSpec") or tool)["name"] for tool in tools if "cachePoint" not in tool
    ]


def marker_count(received):
    return sum(json.dumps(received.body).count(f'"{marker}"') for marker in MARKERS)


def share_of_uncached(requests):
    """The input bill over what the same tokens cost with no caching."""
    return sum(request.bill for request in requests) / sum(request.input_tokens for request in requests)
