"""Reads the items of Anthropic's and OpenAI's Batch APIs, and says what is wrong with one that is neither."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cachewrap._base.data import MALFORMED, Json, digest
from cachewrap._base.rules import rules_for
from cachewrap._call.options import Options
from cachewrap._core.job.prompts import JobPrompt, read_prompt
from cachewrap._core.stages import Target
from cachewrap._dialects.choice import chat_dialect, responses_dialect
from cachewrap._dialects.messages import MESSAGES

_OPENAI_DIALECTS = {"/chat/completions": chat_dialect, "/responses": responses_dialect}


class BadItem(ValueError):
    """The message starts with the item's place."""


class Item(NamedTuple):
    given: Json
    field: str
    """The one that holds the request."""
    provider: str
    target: Target
    prompt: JobPrompt


def read_items(items: Iterable[tuple[str, Any]], options: Options) -> list[Item]:
    """Each item comes with a name for its place, such as `line 3`."""
    found: list[Item] = []
    places: dict[str, str] = {}
    for place, given in items:
        try:
            item = _read_item(given, options)
            if found and (item.field, given.get("url")) != (found[0].field, found[0].given.get("url")):
                raise BadItem("it is for another API than the first item is. A batch goes to one API.")
            if (first := places.setdefault(given["custom_id"], place)) != place:
                raise BadItem(f"its custom_id {given['custom_id']!r} is also that of {first}.")
        except BadItem as error:
            raise BadItem(f"{place}: {error}") from None
        found.append(item)
    return found


def _read_item(given: Any, options: Options) -> Item:
    if not isinstance(given, dict):
        raise BadItem(f"an item is an object with a custom_id, not a {type(given).__name__}.")
    if not isinstance(given.get("custom_id"), str) or not given["custom_id"]:
        raise BadItem("it needs a custom_id that is a string.")
    field, provider = ("params", "anthropic") if "params" in given else ("body", "openai")
    if not isinstance(body := given.get(field), dict):
        raise BadItem("it needs its request as an object, under params for Anthropic or under body for OpenAI.")
    if not isinstance(body.get("model"), str):
        raise BadItem(f"its {field} has no model.")
    provider, model = options.provider or provider, options.hinted_model(body["model"]) or body["model"]
    editor = MESSAGES.editor
    if field == "body":
        if not (dialect := _OPENAI_DIALECTS.get(str(given.get("url")).removeprefix("/v1"))):
            raise BadItem("its url must be /v1/chat/completions or /v1/responses. No other has a prompt cache.")
        editor = dialect(provider, model).editor
    rules = rules_for(provider, editor.name, model, options.rules)
    try:
        prompt = read_prompt(editor, rules, body["model"], body)
    except MALFORMED:
        raise BadItem(f"its {field} holds messages, tools or a system prompt of the wrong shape.") from None
    if not prompt.ends[-1] and not body.get("prompt"):  # which names one that OpenAI has stored
        raise BadItem(f"its {field} has no {editor.keys[-1]}.")
    target = options.target(editor, rules, model, digest(body["model"])).without_moves()
    return Item(given, field, provider, target._replace(scope=None, diagnostics=False), prompt)
