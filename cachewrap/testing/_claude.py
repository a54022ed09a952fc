"""Claude's rules, whichever API carries the prompt. Nova follows the same rules for breakpoints."""

import re
from itertools import groupby, pairwise

from cachewrap.testing._call import Call, Part, Plan
from cachewrap.testing._prompt import Block, Prefix, Prompt, bound_prefixes, dig, json_block
from cachewrap.testing._wire import Json, Refusal

MAX_MARKERS = 4
LOOKBACK = 20
NOVA_CACHE_LIMIT = 20_000
BINDING_BETA = "thinking-binding-controls-2026-08-01"
INLINE_BETA = "inline-tools-2026-09-15"
TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
EFFORT_BETA = "mid-conversation-output-config-2026-07-01"


def assemble(call: Call, blocks: list[Block], fields: Json) -> Prompt:
    """Check the blocks, and add the settings that are part of the prompt. Stating a default changes nothing."""
    check_markers(call, blocks)
    roles = [role for role, _ in groupby(block.role for block in blocks if block.role != "effort")]
    for before, after in pairwise(["", *roles]):
        if after == "system" and not call.model.takes_system_messages:
            raise Refusal("messages: role 'system' is not supported on this model")
        if (after == "system" and before != "user") or (before == "system" and after != "assistant"):
            raise Refusal("messages: a 'system' message must follow a user turn and be last or precede a reply")
    choice = fields.get("tool_choice") or {"type": "auto"}
    settings = {
        "system": fields.get("speed") or "standard",
        "messages": [
            sorted(item for item in choice.items() if item[1] is not False),
            dig(fields, "thinking", "type") or "disabled",
            dig(fields, "thinking", "budget_tokens"),
            dig(fields, "output_config", "effort") or "high",
            dig(fields, "output_config", "format"),
            any("image" in item or item.get("type") == "image" for block in blocks for item in block.media),
        ],
    }
    return Prompt(call.model, blocks, settings)


def answer(call: Call, prompt: Prompt, fields: Json, cap: int | None) -> tuple[list[Part], list[str]]:
    """Bill the prompt. Give the reply, and the signatures of the thinking that was dropped."""
    signature, dropped = settle_thinking(call, prompt, fields)
    thinks = _thinks(call, prompt, fields)
    call.prefill(prompt, plan(call, prompt))
    return call.generate(cap, signature if thinks else ""), dropped


def has_beta(call: Call, fields: Json, beta: str) -> bool:
    """Bedrock's own APIs take betas only in the body."""
    return beta in (fields.get("anthropic_beta") or () if call.on_bedrock else call.betas)


# Changes in mid-conversation


def tool_change(call: Call, fields: Json, declared: dict[str, Json], tool: Json, is_added: bool) -> Block:
    """Read a tool's addition or removal. An addition is billed for the whole definition, even if it only names it."""
    is_inline = has_beta(call, fields, INLINE_BETA) and "model" not in call.path  # The clouds put it in the path.
    definition = tool.get("definition")
    if not is_inline and (definition or not has_beta(call, fields, TOOL_CHANGES_BETA)):
        raise Refusal("messages.content: this kind of tool change needs a beta that the request does not have")
    name = (definition or tool).get("name", "")
    if definition:
        declared[name] = definition
    elif name not in declared and not str(tool.get("type")).startswith("mcp_"):
        raise Refusal(f"Tool reference '{name}' is not defined at this position", code="tool_reference_unresolved")
    return json_block("system", "other", declared.get(name, tool) if is_added else tool, "defer_loading")


def effort_change(call: Call, fields: Json, effort: str) -> Block:
    """It has no tokens and may stand anywhere, but is part of the prefix."""
    if not (call.model.takes_effort_messages and has_beta(call, fields, EFFORT_BETA)):
        raise Refusal("messages.output_config: Extra inputs are not permitted")
    if dig(fields, "thinking", "type") in ("disabled", "between_tools"):
        raise Refusal("messages.output_config: effort cannot change while thinking is off")
    return Block("effort", "other", detail=effort)


# Breakpoints


def markable(block: Block) -> bool:
    return block.kind != "thinking" and (block.kind != "text" or bool(block.text.strip()))


def mark(block: Block, marker: Json | None, marker_type: str = "ephemeral") -> Block:
    """Put a breakpoint on the block, if there is a marker."""
    if marker is None:
        return block
    ttl = marker.get("ttl") or "5m"
    if marker.get("type") != marker_type or ttl not in ("5m", "1h"):
        raise Refusal(f"cache_control: type should be '{marker_type}', and ttl should be '5m' or '1h'")
    if not markable(block):
        raise Refusal(f"cache_control cannot be set for {'empty text' if block.kind == 'text' else 'thinking'} blocks")
    block.marks += (ttl,)
    return block


def mark_last(blocks: list[Block], marker: Json | None) -> None:
    """Put a top-level breakpoint, if there is one, on the last block that can take it."""
    last = next(filter(markable, reversed(blocks)), None)
    if marker and last and len(set(mark(last, marker).marks[-2:])) > 1:
        raise Refusal("The top-level cache_control has a different ttl from the last block's cache_control.")


def check_markers(call: Call, blocks: list[Block]) -> None:
    marks = [ttl for block in blocks for ttl in block.marks]
    if len(marks) > MAX_MARKERS:
        message = f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(marks)}."
        in_thread = dig(call.body, "thread", "type") == "continue"
        raise Refusal(message, code="thread_unsupported_request" if in_thread else None)
    if ("5m", "1h") in pairwise(marks):
        raise Refusal("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")


def plan(call: Call, prompt: Prompt) -> Plan:
    """Write at each breakpoint, and look for earlier writes a limited way back from each."""
    lookups = []
    writes = []
    positions: list[list[Prefix]] = []
    previous = ""
    for block, prefix in zip(prompt.blocks, prompt.prefixes(), strict=True):
        if call.model.family == "nova":
            prefix = Prefix(min(prefix.tokens, NOVA_CACHE_LIMIT), prefix.key)
        # A run of tool calls, or of their results, takes a single position, except on Bedrock.
        if call.on_bedrock or block.kind != previous or block.kind not in ("call", "result"):
            positions.append([])
        positions[-1].append(prefix)
        previous = block.kind
        if block.marks and prefix.tokens >= call.model.minimum:
            lookups += [each for position in positions[-LOOKBACK:] for each in position]
            writes.append((prefix, block.marks[0]))
    return Plan(lookups, writes)


# Thinking


def _thinks(call: Call, prompt: Prompt, fields: Json) -> bool:
    """Check the request's thinking settings, and say whether the reply opens with a thought."""
    mode = dig(fields, "thinking", "type")
    binding = dig(fields, "thinking", "block_binding")
    if binding and not has_beta(call, fields, BINDING_BETA):
        raise Refusal("thinking.block_binding: Extra inputs are not permitted")
    if mode not in ("disabled", "between_tools"):
        return bool(mode) or call.model.thinks_by_default
    if mode != call.model.thinking_off:
        raise Refusal(f"thinking.type '{mode}' is not supported on this model")
    if binding:
        raise Refusal("thinking.block_binding cannot be used with thinking off")
    if call.model.binds_thinking and dig(fields, "output_config", "effort") in ("xhigh", "max"):
        raise Refusal("Thinking can be off only at an effort of 'high' or lower")
    return mode == "between_tools" and any(block.kind == "tool" for block in prompt.blocks)


def settle_thinking(call: Call, prompt: Prompt, fields: Json) -> tuple[str, list[str]]:
    """Remove the thinking that the model will not see. Give the reply's signature, and the signatures dropped."""
    signature, stale = _check_signatures(prompt) if call.model.binds_thinking else ("unbound", [])
    behavior = dig(fields, "thinking", "block_binding", "prefix_mismatch_behavior")
    if stale and behavior != "drop_block" and call.request.api != "batches":
        raise Refusal("Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
    kept = []
    is_finished = False
    for block in reversed(prompt.blocks):
        if block.role == "user" and block.kind != "result":
            is_finished = not call.model.keeps_thinking
        if block.kind != "thinking" or not (is_finished or block.detail in stale):
            kept.append(block)
    prompt.blocks = kept[::-1]
    return signature, stale


def _check_signatures(prompt: Prompt) -> tuple[str, list[str]]:
    """Give the reply's signature, and the signatures that do not fit where they stand.

    A signature names its prefix, the thought before it and how many came before it. So the oldest or the newest
    thoughts may be left out, but none from the middle, and one that was left out must stay out. Tools may come in any
    order. Signatures that no binding model issued pass, so that tests can write histories by hand.
    """
    blocks = sorted(prompt.blocks, key=lambda block: (block.kind != "tool", block.text if block.kind == "tool" else ""))
    *thoughts, (_, reply_key) = bound_prefixes(prompt.model, blocks)
    previous = ""
    run = 0
    stale = []
    for thought, key in thoughts:
        if signed := re.fullmatch(r"fake\.(?P<key>\w*)\.(?P<follows>\w*)\.(?P<run>\d+)", thought.detail):
            if signed["key"] == key and previous in ("", signed["follows"]) and run <= int(signed["run"]):
                previous = key
                run += 1
            else:
                stale.append(thought.detail)
    return f"fake.{reply_key}.{previous}.{run}", stale
