"""Tells the user about one call: its records go to its steps, its hooks and its log, and its troubles into warnings."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import lru_cache
from pathlib import Path
from types import FrameType

from cachewrap._base.guard import Guard, warn_once
from cachewrap._base.stats import Miss, dollars
from cachewrap._call.options import Options
from cachewrap._core.memory import Site
from cachewrap._core.pipeline import Planned
from cachewrap._core.traffic import Route
from cachewrap._stats import log
from cachewrap._stats.collector import Record, Totals

COSTLY_MISSES, COSTLY_TOKENS = 10, 100_000
"""A route warns once it has lately lost so many tokens, in so many calls."""
MISSES_BEFORE_ASKING = 5
"""By then a chat has usually had a second turn, and shown whether it sends its reasoning back."""
_HOOK = Guard("an on_call hook failed")
_LOG = Guard("the call log could not be written")
_LIBRARIES = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
known_site: ContextVar[str | None] = ContextVar("cachewrap.site", default=None)
"""`map` sets it, since the stack of its threads and tasks does not lead back to its caller."""


class Reporter:
    def __init__(self, totals: Sequence[Totals], options: Options, model: str, site: str | None) -> None:
        self.site = site
        self._totals = totals
        self._hooks = options.hooks
        self._paths = {options.log, os.environ.get("CACHEWRAP_LOG")}
        self._model = model
        self._context = copy_context() if options.hooks else None
        """The hooks run in the caller's context, whichever thread ends the call."""

    def count(self, record: Record) -> None:
        for totals in self._totals:
            totals.add(record)

    def publish(self, record: Record) -> None:
        if self._context is not None:
            for hook in self._hooks:
                with _HOOK:
                    self._context.copy().run(hook, record.stats)
        for path in filter(None, self._paths):
            with _LOG:
                log.append(os.fspath(path), record.stats)

    def report_own(self, record: Record) -> None:
        """Counts and publishes a request of our own, which has ended."""
        record.end(complete=True)
        self.count(record)
        self.publish(record)

    # Warnings

    @property
    def _calls(self) -> str:
        return f"calls to {self._model} from {self.site}" if self.site else f"calls to {self._model}"

    def warn_of_bound_reasoning(self, planned: Planned, site: Site) -> None:
        """Warns where an option is set aside because the model binds its reasoning to the prompt."""
        target = planned.target
        if not planned.arranged.is_bound:
            return
        if target.replays_thinking is False:
            if planned.traffic.route.has_sent_reasoning:
                warn_once(
                    ("false word", self.site),
                    f"{self._calls} send reasoning back, though replays_thinking=False says that they do not. Their "
                    "prompts are no longer moved or cut. Remove that option there.",
                )
        elif option := _set_aside(planned):
            fix = "Is no reply's reasoning ever sent back from there? Then add replays_thinking=False."
            if site.has_sent_reasoning or target.replays_thinking is True:
                fix = "Since reasoning is sent back from there, arrange the prompt yourself."
            elif target.rules.caching == "unknown":
                fix = f"If it does not, name it with model=. {fix}"
            why = "the model is taken to bind its reasoning to the prompt"
            warn_once(("set aside", self.site), f"{option} is set aside for {self._calls}, since {why}. {fix}")

    def warn_of_saving(self, site: Site, words: str) -> None:
        if site.misses >= MISSES_BEFORE_ASKING:
            amount = f"about {dollars(site.could_save)}" if site.could_save else "money"
            warn_once(
                ("saving", self.site),
                f"{self._calls} would have saved {amount} so far, in {site.misses} calls, had their prompts been "
                f"moved or cut. Is no reply's reasoning ever sent back from there? Then add {words} to wrap.",
            )

    def warn_of_dropped_reasoning(self, append_only: bool) -> None:
        cause = "replays_thinking=False is not true there."
        if append_only:
            cause = "Its conversation changed in a way that append_only=True cannot say, or in another process."
        warn_once(
            ("dropped", self.site),
            f"one of the {self._calls} was refused for reasoning that is bound to another prompt, and went through "
            f"without it. {cause}",
        )

    def warn_of_refusal(self, what: str) -> None:
        warn_once(
            (self._model, what),
            f"{self._model} refused a {what} request and took it as given. While that goes on, fewer are {what}. "
            "If it is not the model it seems, set model= or provider=.",
        )

    def warn_of_unread_writes(self) -> None:
        warn_once(
            (self._model, "unread"),
            f"{self._model} writes its cache and never reads it, so for a while no request is marked. Check that no "
            "gateway spreads calls over accounts.",
        )

    def warn_of_losses(self, route: Route, miss: Miss) -> None:
        if route.costly_misses >= COSTLY_MISSES and route.lost_tokens >= COSTLY_TOKENS and not miss.option:
            lost = f"calls to {self._model} keep losing the cache, {route.lost_tokens:,.0f} tokens lately"
            warn_once(route.key, f"{lost}. Most recently, {miss.detail}. {miss.fix}")


def _set_aside(planned: Planned) -> str | None:
    """The option that asks for an edit of this prompt, if one does."""
    target, draft = planned.target, planned.given.draft
    if target.reorder == "anywhere":
        return 'reorder="anywhere"'
    texts = draft.system_texts() + draft.texts([-1]) if target.volatile else []
    return "volatile=" if any(pattern.search(text) for _, _, text in texts for pattern in target.volatile) else None


def find_site() -> str | None:
    """Finds the line of the application that is making the call, past the frames of any installed library."""
    if site := known_site.get():
        return site
    frame: FrameType | None = sys._getframe(1)
    with suppress(OSError):  # the working directory has been deleted
        while frame:
            if name := _application_file(frame.f_code.co_filename):
                return f"{name}:{frame.f_lineno}"
            frame = frame.f_back
    return None


@lru_cache(2048)
def _application_file(filename: str) -> str | None:
    """Its path from the working directory, or else just its name, since a report may be passed on."""
    path = Path(os.path.normpath(filename))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if is_installed or filename.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES)):
        return None
    return path.relative_to(here).as_posix() if path.is_relative_to(here := os.getcwd()) else path.name
