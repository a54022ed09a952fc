"""The options of `wrap` and `step`, checked when they are given rather than when a call is made."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from difflib import get_close_matches
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args, get_origin, get_type_hints

from cachewrap._base.guard import warn_once
from cachewrap._base.rule_table import table
from cachewrap._base.rules import Rules
from cachewrap._base.stats import CacheStats
from cachewrap._store.store import PROCESS_STORE, MemoryStore

Mode = Literal["on", "observe", "off"]
Lifetime = Literal["auto", "5m", "30m", "1h", "12h"]
Hook = Callable[[CacheStats], object]
Pattern = str | re.Pattern[str]
PRICES = ("input", "output", "read", "write", "write_1h", "write_12h", "storage")


class Given(TypedDict, total=False):
    mode: Mode
    ttl: Lifetime
    reorder: bool | Literal["anywhere"]
    volatile: Pattern | Iterable[Pattern] | None
    replays_thinking: bool | Literal["auto"]
    hold: float
    keep_alive: bool
    stored_caches: bool
    store: MemoryStore | str | None
    scope: str | None
    model: str | Mapping[str, str] | None
    provider: str | None
    rules: Mapping[str, Mapping[str, Any]] | None
    prices: Mapping[str, Mapping[str, float]] | None
    on_call: Hook | Iterable[Hook] | None
    log: str | os.PathLike[str] | None
    show_text: bool
    diagnostics: bool


@dataclass(frozen=True)
class Options:
    mode: Mode = "on"
    ttl: str = "auto"
    reorder: bool | Literal["anywhere"] = True
    volatile: tuple[re.Pattern[str], ...] = ()
    replays_thinking: bool | Literal["auto"] = "auto"
    hold: float = 5.0
    keep_alive: bool = False
    stored_caches: bool = False
    store: MemoryStore = PROCESS_STORE
    scope: str | None = None
    model: str | Mapping[str, str] | None = None
    provider: str | None = None
    rules: Mapping[str, Mapping[str, Any]] | None = None
    prices: Mapping[str, Mapping[str, float]] | None = None
    on_call: tuple[Hook, ...] = ()
    log: str | None = None
    show_text: bool = False
    diagnostics: bool = False

    def hinted_model(self, requested: str) -> str | None:
        return self.model.get(requested) if isinstance(self.model, Mapping) else self.model


def environment_mode() -> Mode | None:
    value = os.environ.get("CACHEWRAP_MODE", "").strip().lower()
    if not value:
        return None
    for mode in ("on", "observe", "off"):
        if value == mode:
            return mode
    # Whoever set it was most likely reaching for the off switch, and a typo there must not stop a service.
    warn_once("CACHEWRAP_MODE", f"CACHEWRAP_MODE={value!r} is not on, observe or off, so it counts as off.")
    return "off"


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options as `Options` holds them. Raises TypeError or ValueError with the fix."""
    _known("option", given, list(_CHECKS))
    return {name: _CHECKS[name](name, value) for name, value in given.items()}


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
    if value is None or isinstance(value, MemoryStore):
        return PROCESS_STORE if value is None else value
    if isinstance(value, str) and re.match(r"(redis|rediss|valkey|valkeys|unix)://", value):
        from cachewrap._store.redis import store_at

        return store_at(value)
    # The value is left out of the message, since a URL may hold a password.
    raise ValueError("store takes a cachewrap.MemoryStore() or a URL such as 'redis://localhost:6379/0'.")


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
        for field, setting in row.items():
            if not fits(field, setting):
                raise ValueError(f"{name}[{pattern!r}][{field!r}]={setting!r} is not valid. See docs/reference.md.")
    return {pattern: deepcopy(dict(row)) for pattern, row in value.items()}


def _fits_rule(field: str, value: Any) -> bool:
    kind = get_type_hints(Rules)[field]
    if field == "lifetimes":
        rows = value.items() if isinstance(value, dict) else ()
        return bool(rows) and all(re.fullmatch(r"[1-9]\d*[smh]", str(ttl)) and _is_amount(cost) for ttl, cost in rows)
    if field == "resets":
        return isinstance(value, dict) and all(lost in ("tools", "system", "messages") for lost in value.values())
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    return _is_amount(value) and (kind is float or type(value) is int) if kind in (int, float) else type(value) is kind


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
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "mode": _one_of(*get_args(Mode)),
    "ttl": _one_of(*get_args(Lifetime)),
    "reorder": _one_of(True, False, "anywhere"),
    "volatile": _volatile,
    "replays_thinking": _one_of("auto", False, True),
    "hold": _hold,
    "keep_alive": _switch,
    "stored_caches": _switch,
    "store": _store,
    "scope": _text,
    "model": _model,
    "provider": _provider,
    "rules": _rules,
    "prices": _prices,
    "on_call": _hooks,
    "log": _log,
    "show_text": _switch,
    "diagnostics": _switch,
}
