"""Claude's rules, whichever API carries the prompt. Nova follows the same rules for breakpoints."""

from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from cachewrap.testing._cache import Plan
from cachewrap.testing._prompt import Block, Prefix, Prompt
from cachewrap.testing._wire import Json, Refusal

MAX_MARKERS = 4
LOOKBACK = 20
NOVA_CACHE_LIMIT = 20_000
BINDING_BETA = "thinking-binding-controls-2026-08-01"
_SIGNED = "fake"


def settings(fields: Json, blocks: list[Block]) -> dict[str, Json]:
    """Pick out the settings that are part of the prompt. Stating a default changes nothing."""
    thinking, output = fields.get("thinking") or {}, fields.get("output_config") or {}
    choice = fields.get("tool_choice") or {"type": "auto"}
    media = [item for block in blocks for item in block.media]
    return {
        "system": {
            "speed": fields.get("speed") or "standard",
            "citations": any(item.get("citations", {}).get("enabled") for item in media),
        },
        "messages": {
            "tool_choice": sorted(item for item in choice.items() if item[1] is not False),
            "thinking": [thinking.get("type", "disabled"), thinking.get("budget_tokens")],
            "effort": output.get("effort") or "high",
            "format": output.get("format"),
            "images": any("image" in item or item.get("type") == "image" for item in media),
        },
    }


def markable(block: Block) -> bool:
    return block.kind != "thinking" and (block.kind != "text" or bool(block.text.strip()))


def mark(block: Block, ttl: str | None) -> Block:
    if ttl not in (None, "5m", "1h"):
        raise Refusal("cache_control.ttl: Input should be '5m' or '1h'")
    if not markable(block):
        raise Refusal(f"cache_control cannot be set for {'empty text' if block.kind == 'text' else 'thinking'} blocks")
    return replace(block, marks=(*block.marks, ttl or "5m"))


def mark_last(blocks: list[Block], ttl: str | None) -> list[Block]:
    """Apply a top-level breakpoint to the last block that can take one."""
    for index, block in reversed(list(enumerate(blocks))):
        if markable(block):
            marked = mark(block, ttl)
            if block.marks and block.marks[-1] != marked.marks[-1]:
                raise Refusal("The top-level cache_control has a different ttl from the last block's cache_control.")
            return [*blocks[:index], marked, *blocks[index + 1 :]]
    return blocks


def check_markers(prompt: Prompt, *, limit_code: str | None = None) -> None:
    marks = [ttl for block in prompt.blocks for ttl in block.marks]
    if len(marks) > MAX_MARKERS:
        message = f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(marks)}."
        raise Refusal(message, code=limit_code)
    if ("5m", "1h") in pairwise(marks):
        raise Refusal("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")


def check_system_messages(prompt: Prompt) -> None:
    roles = [role for role, _ in groupby(block.role for block in prompt.blocks if block.section == "messages")]
    for before, role, after in zip(["", *roles], roles, [*roles[1:], "assistant"], strict=False):
        if role == "system" and not prompt.model.takes_system_messages:
            raise Refusal("messages: role 'system' is not supported on this model")
        if role == "system" and (before, after) != ("user", "assistant"):
            raise Refusal(
                "messages: a 'system' message must follow a user turn and be last or precede an assistant turn"
            )


def _thinks(prompt: Prompt, fields: Json, betas: str) -> bool:
    """Check the request's thinking settings, and say whether the reply opens with a thought."""
    model, thinking = prompt.model, fields.get("thinking") or {}
    mode = thinking.get("type")
    if "block_binding" in thinking and BINDING_BETA not in betas + str(fields.get("anthropic_beta")):
        raise Refusal("thinking.block_binding: Extra inputs are not permitted")
    if mode not in ("disabled", "between_tools"):
        return bool(mode) or model.thinks_by_default
    if mode != model.thinking_off:
        raise Refusal(f"thinking.type '{mode}' is not supported on this model")
    if "block_binding" in thinking:
        raise Refusal("thinking.block_binding cannot be used with thinking off")
    if model.binds_thinking and (fields.get("output_config") or {}).get("effort") in ("xhigh", "max"):
        raise Refusal(f"thinking.type '{mode}' needs an effort of 'high' or lower")
    return mode == "between_tools" and any(block.kind == "tool" for block in prompt.blocks)


def settle_thinking(prompt: Prompt, fields: Json, betas: str, *, drop: bool = False) -> tuple[str | None, list[Block]]:
    """Check replayed thinking and remove what the model will not see.

    Gives the signature for the reply's own thinking, if it has any, and the blocks dropped as mismatched.
    A signature names the prefix, the thought before it and how many came before it. So the oldest or the newest
    thoughts may be left out, but none from the middle, and one that was left out must stay out.
    Signatures that no binding model issued pass, so that tests can write histories by hand.
    """
    thinks = _thinks(prompt, fields, betas)
    binding = (fields.get("thinking") or {}).get("block_binding") or {}
    drop = drop or binding.get("prefix_mismatch_behavior") == "drop_block"
    tools = sorted((block for block in prompt.blocks if block.kind == "tool"), key=lambda block: block.text)
    said = Prompt(prompt.model, tools + [block for block in prompt.blocks if block.kind not in ("tool", "thinking")])
    keys = (prefix.key[:24] for prefix in said.prefixes())
    key = previous = ""
    run = 0
    kept, dropped = [], []
    for block in prompt.blocks:
        if block.kind != "thinking":
            key = next(keys)
        elif prompt.model.binds_thinking and block.detail.startswith(f"{_SIGNED}."):
            _, bound_to, follows, longest_run = block.detail.split(".")
            if bound_to == key and previous in ("", follows) and run <= int(longest_run):
                previous = bound_to
                run += 1
            elif drop:
                dropped.append(block)
                continue
            else:
                raise Refusal(
                    "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                )
        kept.append(block)
    if not prompt.model.keeps_thinking:
        asked = max((i for i, block in enumerate(kept) if block.role == "user" and block.kind != "result"), default=0)
        kept = [block for i, block in enumerate(kept) if i > asked or block.kind != "thinking"]
    prompt.blocks = kept
    signature = f"{_SIGNED}.{key}.{previous}.{run}" if prompt.model.binds_thinking else key
    return signature if thinks else None, dropped


def plan(prompt: Prompt, *, bedrock: bool = False) -> Plan:
    """Write at each breakpoint, and look for earlier writes a limited way back from each."""
    blocks, prefixes = prompt.blocks, list(prompt.prefixes())
    if prompt.model.family == "nova":
        prefixes = [Prefix(key, min(tokens, NOVA_CACHE_LIMIT)) for key, tokens in prefixes]
    runs = () if bedrock else ("call", "result")  # A run of these takes a single position.
    positions = list(accumulate((a.kind != b.kind or a.kind not in runs for a, b in pairwise(blocks)), initial=0))
    marked = [i for i, block in enumerate(blocks) if block.marks and prefixes[i].tokens >= prompt.model.minimum]
    return Plan(
        lookups=[prefixes[j] for i in marked for j in range(i + 1) if positions[i] - positions[j] < LOOKBACK],
        writes=[(prefixes[i], blocks[i].marks[0]) for i in marked],
    )
