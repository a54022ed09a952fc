"""Wraps every client as it is made.

The rest of cachewrap loads with the first client, or to check an option, so a program that makes none pays nothing.
"""

import sys
from functools import partial, wraps
from weakref import WeakValueDictionary

from cachewrap._sdks import calls_models

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from cachewrap._call.options import Options

_CLIENTS = {
    "anthropic._base_client": ("SyncAPIClient", "AsyncAPIClient"),
    "openai._client": ("OpenAI", "AsyncOpenAI"),
    "google.genai.client": ("Client",),
    "botocore.client": ("BaseClient",),
    "litellm": (),
}
"""Every client passes through the `__init__` of one of these modules' classes. A module with none is itself wrapped."""


def instrument(**options: Any) -> None:
    """Wraps every SDK client that is made from now on, and LiteLLM, whether they are imported before or after.

    `options` are those of `wrap`, and a bad one raises here. Calling it again replaces them. A client that you `wrap`
    yourself keeps the options that you gave it.
    """
    global _current
    settings = _settings(options) if options else None
    if _current:
        _current.configure(settings)
    else:
        _current = _Instrumentation(settings)
        _current.start()


def uninstrument() -> None:
    """Undoes `instrument`, and unwraps the clients that it wrapped. Those that you wrapped yourself stay so."""
    global _current
    if ending := _current:
        _current = None
        ending.stop()


def _settings(options: dict[str, Any]) -> Options:
    from cachewrap._call.options import Options

    return Options.of(options)


class _Instrumentation:
    """It is also the import hook that waits for the SDKs."""

    def __init__(self, settings: Options | None) -> None:
        self._settings = [settings] if settings else []
        """The first is shared by its clients, which tells them from those that the caller has wrapped since."""
        self._clients: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._constructors: dict[Any, tuple[Any, Any]] = {}

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in _CLIENTS:
            if module := sys.modules.get(name):
                self._enter(name, module)

    def configure(self, settings: Options | None) -> None:
        clients = self._still_ours()
        self._settings = [settings] if settings else []
        for client in clients:
            self._wrap(client, again=True)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for kind, (original, ours) in self._constructors.items():
            if kind.__init__ is ours:  # otherwise another library has wrapped ours since, so ours stays, inactive
                kind.__init__ = original
        for client in self._still_ours():
            from cachewrap._wrap import unwrap

            unwrap(client)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _CLIENTS and self in sys.meta_path:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, partial(self._enter, name))  # type: ignore[assignment]
                    return spec
        return None

    def _enter(self, name: str, module: ModuleType) -> None:
        if not _CLIENTS[name]:
            self._wrap(module)
        for class_name in _CLIENTS[name]:
            kind = getattr(module, class_name, None)
            if isinstance(kind, type) and kind not in self._constructors:
                self._watch(kind)

    def _watch(self, kind: Any) -> None:
        original = kind.__init__

        @wraps(original)
        def construct(client: Any, /, *args: Any, **kwargs: Any) -> None:
            original(client, *args, **kwargs)
            self._wrap(client)

        kind.__init__ = construct
        self._constructors[kind] = (original, construct)

    def _wrap(self, client: Any, again: bool = False) -> None:
        try:
            if _current is self and calls_models(client):
                from cachewrap._wrap import options_of, wrap_with

                if again or not options_of(client):
                    if not self._settings:
                        self._settings.append(_settings({}))  # of several threads' appends, one is first
                    wrap_with(client, self._settings[0])
                    self._clients[id(client)] = client
        except Exception as error:
            from cachewrap._base.guard import Guard

            Guard("a client could not be wrapped, so it was left as it is").report(error)

    def _still_ours(self) -> list[Any]:
        clients = [client for held in self._clients.valuerefs() if (client := held()) is not None]
        if not (clients and self._settings):
            return []
        from cachewrap._wrap import options_of

        return [client for client in clients if options_of(client) is self._settings[0]]


class _Loader:
    """Stands in for a module's loader until the module runs, and then calls back."""

    def __init__(self, loader: Any, loaded: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._loaded = loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and getattr(module, "__loader__", None) is self:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._loaded(module)


_current: _Instrumentation | None = None
