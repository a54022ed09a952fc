"""Wraps and unwraps a client."""

from contextlib import suppress
from typing import Any

from cachewrap._base.guard import warn_once
from cachewrap._base.rules import table
from cachewrap._call.options import Options
from cachewrap._call.steps import typed_as
from cachewrap._sdks import package_of
from cachewrap._sdks.adapter import Adapter, Patch, adapter_of
from cachewrap._stats.prices import price_list


def adapter_for(client: Any) -> Adapter:
    package = package_of(client)
    if package and (adapter := adapter_of(package)).accepts(client):
        return adapter
    if isinstance(client, type):
        fix = f"Pass an instance: wrap({client.__name__}())."
    elif package == "aiobotocore":
        fix = "Wrap the client that `async with session.create_client('bedrock-runtime')` gives."
    elif package == "litellm":
        fix = "Pass the module, which covers every Router too: wrap(litellm)."
    else:
        fix = (
            "Pass a client of the anthropic, openai or google-genai SDK, boto3.client('bedrock-runtime') or litellm. "
            "With a framework, call cachewrap.instrument() before it makes its clients."
        )
    raise TypeError(f"cachewrap does not know {client.__class__.__module__}.{client.__class__.__qualname__}. {fix}")


@typed_as.wrap
def wrap[Client](client: Client, **options: Any) -> Client:
    """Makes the provider's prompt cache hit for this client's calls, and gives every response `cache_stats`.

    The client is changed in place and returned; copies made afterwards are wrapped too. Wrapping it again replaces
    its options, which docs/reference.md lists. An unknown client or a bad option raises here, never during a call.
    """
    wrap_with(client, Options.of(options))
    return client


def wrap_with(client: Any, settings: Options) -> None:
    table()
    price_list()  # or some call, or the first to read a cost, would stall while the price list loads
    try:
        adapter_for(client).cover(client, settings)
    except (ImportError, AttributeError) as error:
        sdk = package_of(client)
        warn_once(
            (sdk, "adapter"), f"this version of {sdk} is not supported ({error}), so the client was left unwrapped."
        )


def patch_of(client: Any) -> Patch | None:
    """Returns None unless the client is wrapped."""
    with suppress(ImportError, AttributeError):  # an unsupported version is never wrapped
        return adapter_for(client).patch_of(client)
    return None


def options_of(client: Any) -> Options | None:
    patch = patch_of(client)
    return patch.options if patch else None


def unwrap[Client](client: Client) -> Client:
    """Undoes `wrap` for this client. Copies made while it was wrapped stay wrapped."""
    if patch := patch_of(client):
        patch.undo()
    return client
