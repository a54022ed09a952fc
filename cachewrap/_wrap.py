"""Wraps and unwraps a client."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from cachewrap._base.guard import warn_once
from cachewrap._base.rules import table
from cachewrap._call.options import Options, checked
from cachewrap._sdks.adapter import Adapter
from cachewrap._sdks.patch import SdkChanged
from cachewrap._stats.prices import price_list

_ADAPTERS = {
    "anthropic.": "anthropic",
    "openai.": "openai",
    "google.genai.": "gemini",
    "botocore.": "bedrock",
    "litellm.": "litellm",
}


def _modules_of(client: Any) -> list[str]:
    if isinstance(client, ModuleType):
        return [client.__name__ + "."]
    return [base.__module__ + "." for base in client.__class__.__mro__]


def adapter_for(client: Any) -> Adapter:
    modules = _modules_of(client)
    for package, name in _ADAPTERS.items():
        if any(module.startswith(package) for module in modules):
            adapter: Adapter = import_module(f"{__package__}._sdks.{name}").ADAPTER
            if adapter.accepts(client):
                return adapter
    if isinstance(client, type):
        fix = f"Pass an instance: wrap({client.__name__}())."
    elif modules[0].startswith("aiobotocore."):
        fix = "Wrap the client that `async with session.create_client('bedrock-runtime')` gives."
    elif modules[0].startswith("litellm."):
        fix = "Pass the module, which covers every Router too: wrap(litellm)."
    else:
        fix = (
            "Pass a client of the anthropic, openai or google-genai SDK, boto3.client('bedrock-runtime') or litellm. "
            "With a framework, call cachewrap.instrument() before it makes its clients."
        )
    raise TypeError(f"cachewrap does not know {client.__class__.__module__}.{client.__class__.__qualname__}. {fix}")


class _TakesOptions[**P](Protocol):
    def __call__[Client](self, client: Client, *args: P.args, **options: P.kwargs) -> Client: ...


def _typed_by[**P](options: Callable[P, Options]) -> Callable[[Any], _TakesOptions[P]]:
    """Gives a function's `**options` the names and types of the fields of `Options`."""
    return lambda function: function


@_typed_by(Options)
def wrap[Client](client: Client, **options: Any) -> Client:
    """Makes the provider's prompt cache hit for this client's calls, and gives every response `cache_stats`.

    The client is changed in place and returned; copies made afterwards are wrapped too. Wrapping it again replaces
    its options, which docs/reference.md lists. An unknown client or a bad option raises here, never during a call.
    """
    wrap_with(client, Options(**checked(options)))
    return client


def wrap_with(client: Any, settings: Options) -> None:
    table()
    price_list()  # or some call, or the first to read a cost, would stall while the price list loads
    try:
        adapter_for(client).cover(client, settings)
    except (SdkChanged, ImportError, AttributeError) as error:
        sdk = _modules_of(client)[0].replace("google.genai", "google-genai").partition(".")[0]
        warn_once(
            (sdk, "adapter"), f"this version of {sdk} is not supported ({error}), so the client was left unwrapped."
        )


def options_of(client: Any) -> Options | None:
    """None unless the client is wrapped."""
    with suppress(ImportError, AttributeError):  # an unsupported version
        if patch := adapter_for(client).patch_of(client):
            return patch.options
    return None


def unwrap[Client](client: Client) -> Client:
    """Undoes `wrap` for this client. Copies made while it was wrapped stay wrapped."""
    with suppress(ImportError, AttributeError):  # an unsupported version, which was never wrapped
        if patch := adapter_for(client).patch_of(client):
            patch.undo()
    return client
