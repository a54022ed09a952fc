"""The options of `wrap` and `step`, checked when they are given rather than when a call is made."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache, cached_property
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, cast, get_args, get_type_hints

import msgspec

from cachewrap._base.data import digest, without
from cachewrap._base.guard import Guard, warn_once
from cachewrap._base.rules import Rules, rules_for, table
from cachewrap._base.stats import CacheStats
from cachewrap._core.editor import Editor
from cachewrap._core.pipeline import Target
from cachewrap._stats.prices import Pricing, is_regional, sellers_for
from cachewrap._store.store import PROCESS_STORE, MemoryStore, absolute, store_at

Mode = Literal["on", "observe", "off"]
Lifetime = Literal["auto", "5m", "30m", "1h", "12h"]
type Hook = Callable[[CacheStats], object]
type Pattern = str | re.Pattern[str]
MOST_DESTINATIONS = 64
PRICES = ("input", "output", "read", "write", "write_1h", "write_12h", "storage")
_SETTING = Guard("an option of `cachewrap run` cannot be used in this process, so it was left out")


def environment_mode() -> Mode | None:
    value = os.environ.get("CACHEWRAP_MODE", "").strip().lower()
    if value in ("", "on", "observe", "off"):
        return cast(Mode, value) if value else None
    # Whoever set it was most likely reaching for the off switch, and a typo there must not stop a service.
    warn_once("CACHEWRAP_MODE", f"CACHEWRAP_MODE={value!r} is not on, observe or off, so it counts as off.")
    return "off"


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options as `Options` holds them. Raises TypeError or ValueError with the fix."""
    checks = {spec.name: spec.metadata["check"] for spec in fields(Options) if spec.init}
    _known("option", given, list(checks))
    return {name: checks[name](name, value) for name, value in given.items()}


@cache
def _settings(text: str) -> dict[str, dict[str, Any]]:
    """Reads the options that `cachewrap run` has passed on, by their place. That of the whole program is empty."""
    settings: dict[str, dict[str, Any]] = {}
    for place, name, value in json.loads(text):
        with _SETTING:
            settings.setdefault(place, {}).update(checked({name: value}))
    return settings


def _known(what: str, names: Iterable[str], valid: list[str]) -> None:
    for name in names:
        if name not in valid:
            close = get_close_matches(str(name), valid, 1)
            fix = f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(valid)}."
            raise TypeError(f"Unknown {what} {name!r}. {fix}")


def _one_of(*choices: object) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if not any(value == choice and type(value) is type(choice) for choice in choices):
            raise ValueError(f"{name}={value!r} is not valid. Use one of: {', '.join(map(repr, choices))}.")
        return value

    return check


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < float("inf")


def _hold(name: str, value: Any) -> float:
    if not _is_amount(value):
        raise ValueError(f"hold={value!r} is not valid. Give the longest wait in seconds, or 0 for none.")
    return float(value)


def _several(value: Any) -> list[Any]:
    if value is None:
        return []
    return [value] if isinstance(value, str | bytes) or callable(value) or not isinstance(value, Iterable) else [*value]


def _pattern(name: str, value: Any) -> re.Pattern[str]:
    if not isinstance(getattr(value, "pattern", value), str):
        raise TypeError(f"{name} takes regular expressions as strings or compiled patterns, not {value!r}.")
    try:
        return re.compile(value, re.MULTILINE) if isinstance(value, str) else value
    except re.error as error:
        raise ValueError(f"{name} pattern {value!r} is not valid: {error}. Use re.escape for plain text.") from None


def _volatile(name: str, value: Any) -> tuple[re.Pattern[str], ...]:
    patterns = tuple(_pattern(name, one) for one in _several(value))
    for pattern in patterns:
        if pattern.fullmatch(""):
            raise ValueError(
                f"volatile pattern {pattern.pattern!r} matches empty text. Start it with the line's label."
            )
    return patterns


def _store(name: str, value: Any) -> MemoryStore:
    if isinstance(value, MemoryStore | None):
        return value or PROCESS_STORE
    if isinstance(value, str) and re.match(r"(redis|rediss|valkey|valkeys|unix)://|sqlite:///", value):
        return store_at(absolute(value))
    # The value is left out of the message, since a URL may hold a password.
    raise ValueError("store takes a cachewrap.MemoryStore(), 'sqlite:///FILE' or a URL such as 'redis://localhost'.")


def _text(name: str, value: Any) -> Any:
    if not isinstance(value, str | None):
        raise TypeError(f"{name} takes a string, not {type(value).__name__}. Convert it with str().")
    return value


def _model(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_text(name, sent): _text(name, behind) for sent, behind in value.items()}
    return _text(name, value)


def _provider(name: str, value: Any) -> Any:
    return _one_of(None, *table()["providers"])(name, value)


def _by_model(name: str, value: Any, example: str, valid: list[str], fits: Callable[[str, Any], bool]) -> Any:
    if value is None:
        return None
    rows = value.items() if isinstance(value, Mapping) else [(None, None)]
    if not all(isinstance(pattern, str) and isinstance(row, Mapping) for pattern, row in rows):
        raise TypeError(f"{name} maps a string pattern for the model id to fields, as in {name}={example}.")
    for pattern, row in value.items():
        _pattern(name, pattern)
        _known(f"field of {name}", row, valid)
        for key, setting in row.items():
            if not fits(key, setting):
                raise ValueError(f"{name}[{pattern!r}][{key!r}]={setting!r} is not valid. See docs/reference.md.")
    return {pattern: deepcopy(dict(row)) for pattern, row in value.items()}


def _fits_rule(name: str, value: Any) -> bool:
    if name == "lifetimes":
        rows = value.items() if isinstance(value, dict) else ()
        return bool(rows) and all(re.fullmatch(r"[1-9]\d*[smh]", str(ttl)) and _is_amount(cost) for ttl, cost in rows)
    try:
        msgspec.convert(value, get_type_hints(Rules)[name])
    except msgspec.ValidationError:
        return False
    return isinstance(value, str | bool | dict) or _is_amount(value)


def _rules(name: str, value: Any) -> Any:
    return _by_model(name, value, "{'my-model': {'minimum': 2048}}", [spec.name for spec in fields(Rules)], _fits_rule)


def _prices(name: str, value: Any) -> Any:
    example = "{'my-model': {'input': 2, 'output': 10, 'read': 0.2}}"
    return _by_model(name, value, example, list(PRICES), lambda _, price: _is_amount(price))


def _hooks(name: str, value: Any) -> tuple[Hook, ...]:
    hooks = tuple(_several(value))
    if not all(callable(hook) and not iscoroutinefunction(hook) for hook in hooks):
        raise TypeError("on_call takes a plain function of one CacheStats, or a list of them; none may be async.")
    return hooks


def _log(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"log takes the path of a file, not {value!r}.")
    path = Path(value).expanduser().absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"log={os.fspath(value)!r} must name a file in a folder that exists.")
    return str(path)


_switch = _one_of(True, False)


def _option(default: Any, check: Callable[[str, Any], Any] = _switch) -> Any:
    return field(default=default, metadata={"check": check})


class Destination(NamedTuple):
    """All that follows from where a call goes, whatever its prompt."""

    target: Target
    provider: str
    pricing: Pricing
    trusts_reported_model: bool
    """The model that a response names is priced ahead of the one that was asked for."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The types are those that a caller may give. Each check gives one form of them, which the properties name."""

    mode: Mode = _option("on", _one_of(*get_args(Mode)))
    ttl: Lifetime = _option("auto", _one_of(*get_args(Lifetime)))
    breakpoints: Literal["keep", "replace"] = _option("keep", _one_of("keep", "replace"))
    reorder: bool | Literal["anywhere"] = _option(True, _one_of(True, False, "anywhere"))
    volatile: Pattern | Iterable[Pattern] | None = _option((), _volatile)
    replays_thinking: bool | Literal["auto"] = _option("auto", _one_of("auto", False, True))
    append_only: bool = _option(False)
    hold: float = _option(5.0, _hold)
    keep_alive: bool = _option(False)
    stored_caches: bool = _option(False)
    store: MemoryStore | str | None = _option(PROCESS_STORE, _store)
    scope: str | None = _option(None, _text)
    model: str | Mapping[str, str] | None = _option(None, _model)
    provider: str | None = _option(None, _provider)
    rules: Mapping[str, Mapping[str, Any]] | None = _option(None, _rules)
    prices: Mapping[str, Mapping[str, float]] | None = _option(None, _prices)
    on_call: Hook | Iterable[Hook] | None = _option((), _hooks)
    log: str | os.PathLike[str] | None = _option(None, _log)
    show_text: bool = _option(False)
    diagnostics: bool = _option(False)

    given: frozenset[str] = field(default=frozenset(), init=False)
    """The names of those that the program gave."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks the options that a program gives for a client."""
        options = cls(**checked(given))
        object.__setattr__(options, "given", frozenset(given))
        return options

    def at(self, site: str) -> Options:
        """Fills in what the program left out from `cachewrap run --set`, where the narrowest place wins."""
        if not (text := os.environ.get("CACHEWRAP_SET")):
            return self
        settings = _settings(text)
        places = [place for place in ("", site.rpartition(":")[0], site) if place in settings]
        if (key := (text, *places)) not in self._filled_in:
            added = {name: value for place in places for name, value in settings[place].items()}
            self._filled_in[key] = replace(self, **without(added, *self.given))
        return self._filled_in[key]

    @cached_property
    def _filled_in(self) -> dict[object, Options]:
        return {}

    @cached_property
    def hooks(self) -> tuple[Hook, ...]:
        return cast(tuple[Hook, ...], self.on_call)

    @cached_property
    def own_store(self) -> MemoryStore:
        return cast(MemoryStore, self.store)

    @cached_property
    def _destinations(self) -> dict[object, Destination]:
        return {}

    def behind(self, provider: str, model: str) -> tuple[str, str]:
        """The provider and the model that are really behind those that a client names."""
        named = self.model.get(model) if isinstance(self.model, dict) else self.model
        return self.provider or provider, str(named or model)

    def destination(
        self, editor: Editor, provider: str, model: str, address: str = "", url: str = "", maker_priced: bool = False
    ) -> Destination:
        """Resolves an endpoint's rules and prices once. `address` stands for its host, region and credential."""
        key = (editor, provider, model, address, url, maker_priced)
        if not (found := self._destinations.get(key)):
            if len(self._destinations) >= MOST_DESTINATIONS:
                self._destinations.clear()
            found = self._destinations[key] = self._resolve(*key)
        return found

    def _resolve(
        self, editor: Editor, provider: str, requested: str, address: str, url: str, maker_priced: bool
    ) -> Destination:
        provider, model = self.behind(provider, requested)
        is_named = model != requested
        rules = rules_for(provider, editor.name, model, self.rules)
        target = Target(
            editor=editor,
            rules=rules,
            model=model,
            endpoint=digest(address, requested, editor.name, self.scope),
            tenant=digest(editor.name, self.scope),
            scope=self.scope,
            ttl=self.ttl,
            breakpoints=self.breakpoints,
            reorder=self.reorder,
            volatile=cast(tuple[re.Pattern[str], ...], self.volatile),
            replays_thinking=self.replays_thinking,
            append_only=self.append_only,
            show_text=self.show_text,
            diagnostics=self.diagnostics,
        )
        sellers = sellers_for(provider, maker_priced, is_named)
        pricing = Pricing(sellers, (model,), rules, self.prices, when=0.0, regional=is_regional(provider, url))
        # Bedrock's answer leaves out the region, which may be a dearer one.
        return Destination(target, provider, pricing, trusts_reported_model=not is_named and provider != "bedrock")
