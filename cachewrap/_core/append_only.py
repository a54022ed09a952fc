"""Lets a conversation keep its first tools and effort, and says each later change in a message where it happened.

The messages always lead from the first settings to those of the present request. So what is remembered decides how
the caller's settings are spelled, and never what they are. In any doubt the conversation starts anew, as given.
"""

from itertools import islice
from typing import NamedTuple

from orjson import OPT_SORT_KEYS, dumps, loads
from xxhash import xxh3_64_hexdigest
from xxhash import xxh3_64_intdigest as xxh3

from cachewrap._base.data import Json, combine, digest
from cachewrap._base.rules import Rules
from cachewrap._core.draft import Draft, stand_in
from cachewrap._core.editor import FIRST_MESSAGE, TOOLS, Change
from cachewrap._core.head import Head
from cachewrap._core.layout import without_lines
from cachewrap._core.memory import Memory
from cachewrap._core.traffic import Endpoint

MOST_FORKS = 8
_TAKEN = {
    "none": set[str](),
    "additions": {"addition"},
    "removals": {"removal", "return"},
    "references": {"addition", "removal", "return"},
    "definitions": {"addition", "removal", "return", "redefinition"},
}
"""The changes that each of the rules' `tool_changes` can say."""

type Tools = dict[str | int, bytes]
"""Each function's JSON by its name. Any other tool may hold a credential, and is only a digest with no text."""


class Settings(NamedTuple):
    tools: Tools
    effort: str | None


class Conversation(NamedTuple):
    first: Settings
    current: Settings
    deferred: Tools
    """The tools that came later, where a message can only name them."""
    messages: tuple[tuple[int, bytes], ...] = ()
    """Each message of ours, and the caller's row ahead of which it goes."""
    appends_effort: bool | None = None
    """Its first change of effort decides this for good, since a message overrules the request's own field."""

    @property
    def weight(self) -> int:
        texts = [*self.first.tools.values(), *self.current.tools.values(), *self.deferred.values()]
        return 500 + sum(len(text) + 150 for text in [*texts, *dict(self.messages).values()])


class Forks(NamedTuple):
    """The conversations that have sent one history."""

    keys: dict[int, int]
    """The key of each in memory, by a digest of its settings at that turn. The latest is first."""

    @property
    def weight(self) -> int:
        return 400 + 100 * len(self.keys)


def applies(draft: Draft, rules: Rules) -> bool:
    """Whether the model has a form for changes, and the request has nothing that would be at odds with one."""
    has_forms = rules.tool_changes != "none" or rules.effort_changes != "none"
    return has_forms and draft.editor.takes_changes(draft.given) and not any(map(draft.editor.is_change, draft.rows))


def obstacle(changes: set[str], draft: Draft, rules: Rules) -> str | None:
    """Why no message at the end of this request can say these kinds of change, in words for the caller."""
    editor, body = draft.editor, draft.given
    if changes - {"effort"} - _TAKEN[rules.tool_changes] or ("effort" in changes and rules.effort_changes == "none"):
        return "no such message is known for this model, API and host"
    if draft.reply.stop == len(draft.rows):
        return "nothing may follow a partial answer"
    if "effort" in changes and not editor.effort(body):
        return "no message goes back to the default effort"
    if "effort" in changes and rules.effort_changes == "new input" and not editor.takes_effort(body, draft.rows[-1]):
        return "a new effort holds at once only where the user has just written and thinking is on"
    return None


class Turn:
    """One request of a conversation."""

    def __init__(self, draft: Draft, head: Head, rules: Rules, endpoint: int, memory: Memory, is_sent: bool) -> None:
        """Unless the request `is_sent`, it is planned with stand-ins for its tools, and no definition is kept."""
        self._draft = draft
        self._editor = editor = draft.editor
        self._rules = rules
        self._endpoint = endpoint
        self._memory = memory
        self._is_sent = is_sent

        given = [editor.unmarked(tool) for tool in draft.parts(TOOLS)]
        self._ttls = [ttl for _, ttls in given for ttl in ttls]
        self._tools = self._by_name([tool for tool, _ in given if tool])
        kept = {name: text if isinstance(name, str) else b"" for name, text in self._tools.items()}
        self._settings = Settings(kept, editor.effort(draft.given))

        # A clock may move, but any other change of the system prompt loses the cache and the reasoning anyway.
        runs = [one.lines for one in head.movable]
        system = [without_lines(text, row, part, runs) for row, part, text in draft.system_texts()]
        history = [self._row_digest(row) for row in range(draft.head_rows, len(draft.rows))]
        root = digest(endpoint, draft.head_rows, system)
        self._key = combine(root, *history)
        self._previous_key = combine(root, *history[: draft.reply.start - draft.head_rows])

    def _by_name(self, tools: list[Json]) -> Tools:
        named: Tools = {}
        for tool in tools:
            name, text, is_deferred = self._editor.tool_name(tool), dumps(tool), self._editor.is_deferred(tool)
            if not self._is_sent:
                name = xxh3_64_hexdigest(name.encode())
                text = _stand_in(name, text, is_deferred)
            is_changeable = self._editor.is_function(tool) and not is_deferred and name not in named
            named[name if is_changeable else xxh3(text)] = text
        return named

    def _row_digest(self, row: int) -> int:
        """It leaves out the caller's breakpoints, which move on with each turn."""
        parts = (self._editor.unmarked(part)[0] for part in self._draft.parts(row))
        return xxh3(dumps(list(filter(None, parts)), stand_in, OPT_SORT_KEYS))

    # The conversation

    def start(self) -> Conversation:
        return Conversation(self._settings, self._settings, {})

    def earlier(self) -> Conversation:
        """The conversation as it was before the last reply, or else a new one."""
        forks = self._memory.recall(self._previous_key, Forks) if self._draft.reply else None
        keys = forks.keys if forks else {}
        only = next(iter(keys.values())) if len(keys) == 1 else 0
        return self._memory.recall(keys.get(self._settings_digest(), only), Conversation) or self.start()

    def remember(self, conversation: Conversation) -> None:
        key, settings = digest(self._endpoint, conversation), self._settings_digest()
        with self._memory.lock:
            forks = self._memory.recall(self._key, Forks) or Forks({})
            latest = {settings: key} | forks.keys | {settings: key}
            self._memory.keep(self._key, Forks(dict(islice(latest.items(), MOST_FORKS))))
            self._memory.keep(key, conversation)

    def _settings_digest(self) -> int:
        return digest(sorted(map(xxh3, self._tools.values())), self._settings.effort)

    def advance(self, earlier: Conversation) -> Conversation:
        """The conversation with this turn's changes, or a new one if they cannot be said."""
        now, before = self._settings, earlier.current
        added = {name: tool for name, tool in now.tools.items() if before.tools.get(name) != tool}
        removed = {name: tool for name, tool in before.tools.items() if name not in now.tools}
        if (added or removed) and not self._can_change_tools(earlier, added, removed):
            return self.start()

        effort, appends_effort = None, earlier.appends_effort
        if now.effort != before.effort:
            appends_effort = appends_effort is not False and self._can_say({"effort"})
            if earlier.appends_effort and not appends_effort:
                return self.start()
            effort = now.effort if appends_effort else None

        deferred, messages = earlier.deferred, earlier.messages
        if self._rules.tool_changes == "references":
            deferred = deferred | {name: tool for name, tool in added.items() if name not in earlier.first.tools}
        if added or removed or effort:
            message = self._editor.change(Change(_loaded(added), _loaded(removed), effort), self._rules)
            messages += ((len(self._draft.rows), dumps(message)),)
        return Conversation(earlier.first if messages else now, now, deferred, messages, appends_effort)

    def _can_change_tools(self, earlier: Conversation, added: Tools, removed: Tools) -> bool:
        known = earlier.first.tools | earlier.deferred | earlier.current.tools
        needed = {"removal"} if removed else set()
        for name, tool in added.items():
            needed.add("addition" if name not in known else "return" if known[name] == tool else "redefinition")
        has_names = all(isinstance(name, str) for name in added | removed)
        # A prompt that has no tools is laid out anew for its first one.
        return bool(earlier.first.tools) and has_names and self._can_say(needed)

    def _can_say(self, changes: set[str]) -> bool:
        """A stored history would carry our message forward unseen."""
        is_stored = self._editor.may_be_continued(self._draft.given)
        is_continued = is_stored and self._memory.learned(self._endpoint, Endpoint).continued_by_id
        return not (is_continued or obstacle(changes, self._draft, self._rules))

    # The request

    def body(self, conversation: Conversation) -> Json:
        """The request with the conversation's first settings and its messages. With none, it is the one given."""
        editor, body = self._editor, self._draft.given
        if self._is_sent and not conversation.messages:
            return body
        rows = list(self._draft.rows)
        for row, message in reversed(conversation.messages):
            rows.insert(row, loads(message))
        body = editor.with_section(body, FIRST_MESSAGE, rows[FIRST_MESSAGE:])
        if conversation.first.tools:
            body = editor.with_section(body, TOOLS, self._declared(conversation))
        return editor.with_effort(body, conversation.first.effort) if conversation.appends_effort else body

    def _declared(self, conversation: Conversation) -> list[Json]:
        """The request's tools. If the caller has marked theirs, the last that can take a breakpoint does."""
        texts = (text or self._tools.get(name) for name, text in conversation.first.tools.items())
        editor, tools = self._editor, [loads(text) for text in texts if text]
        for index in reversed(range(len(tools)) if self._ttls else ()):
            if editor.markable(self._draft.rows, TOOLS, tools[index], self._rules):
                tools[index : index + 1] = editor.marked(tools[index], self._ttls[0])
                break
        return tools + [loads(tool) | {"defer_loading": True} for tool in conversation.deferred.values()]


def _loaded(tools: Tools) -> dict[str, Json]:
    return {str(name): loads(tool) for name, tool in tools.items()}


def _stand_in(name: str, text: bytes, is_deferred: bool) -> bytes:
    """A tool that is made of digests, and has the size of the one with this text."""
    tool: Json = {"text": xxh3_64_hexdigest(text), "name": name, "defer_loading": is_deferred}
    return dumps(tool | {"text": tool["text"] + " " * (len(text) - len(dumps(tool)))})
