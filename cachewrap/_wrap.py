"""Wraps and unwraps a client."""

from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar, Unpack

from cachewrap._base.guard import warn_once
from cachewrap._base.rule_table import table
from cachewrap._call.options import Given, Options, checked
from cachewrap._sdks.adapter import Seam
from cachewrap._sdks.patch import SeamChanged
from cachewrap._stats.prices import snapshot

Client = TypeVar("Client")
_SEAMS = {"anthropic.": "anthropic", "openai.": "openai", "google.genai.": "gemini", "botocore.": "bedrock"}


def seam_for(client: Any) -> Seam:
    modules = [base.__module__ + "." for base in getattr(client.__class__, "__mro__", ())]
    for package, name in _SEAMS.items():
        if any(module.startswith(package) for module in modules):
            seam: Seam = import_module(f"{__package__}._sdks.{name}").SEAM
            if seam.accepts(client):
                return seam
    if isinstance(client, type):
        fix = f"Pass an instance: wrap({client.__name__}())."
    elif modules[0].startswith("aiobotocore."):
        fix = "Wrap the client that `async with session.create_client('bedrock-runtime')` gives."
    else:
        fix = (
            "Pass a client of the anthropic, openai or google-genai SDK, or boto3.client('bedrock-runtime'). "
            "With a framework, wrap the SDK client that it uses."
        )
    raise TypeError(f"cachewrap does not know {client.__class__.__module__}.{client.__class__.__qualname__}. {fix}")


def wrap(client: Client, **options: Unpack[Given]) -> Client:
    """Makes the provider's prompt cache hit for this client's calls, and gives every response `cache_stats`.

    The client is changed in place and returned; copies made afterwards are wrapped too. Wrapping it again replaces
    its options, which docs/reference.md lists. An unknown client or a bad option raises here, never during a call.
    """
    settings = Options(**checked(options))
    table()
    snapshot()  # or some call, or the first to read a cost, would stall while the price list loads
    try:
        seam_for(client).cover(client, settings)
    except (SeamChanged, ImportError, AttributeError) as error:
        sdk = client.__class__.__module__.replace("google.genai", "google-genai").partition(".")[0]
        warn_once((sdk, "seam"), f"this version of {sdk} is not supported ({error}), so the client was left unwrapped.")
    return client


def unwrap(client: Client) -> Client:
    """Undoes `wrap` for this client. Copies made while it was wrapped stay wrapped."""
    with suppress(ImportError, AttributeError):  # an unsupported version, which was never wrapped
        if patch := seam_for(client).patch_of(client):
            patch.undo()
    return client
