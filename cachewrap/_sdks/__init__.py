"""Each SDK has an adapter here, which only intercepts requests and attaches stats.

This module tells which SDK an object is of. It imports none, since `instrument` runs at the start of every program.
"""

from types import ModuleType

ADAPTERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "google.genai": "gemini",
    "botocore": "bedrock",
    "aiobotocore": "bedrock",
    "litellm": "litellm",
}
"""This names the adapter's module for each SDK's package."""


def package_of(thing: object) -> str | None:
    """Returns the package of the SDK that a client, a resource or a module is from."""
    if isinstance(thing, ModuleType):
        return thing.__name__ if thing.__name__ in ADAPTERS else None
    return next((package for package in ADAPTERS if _class_names(thing, package)), None)


def is_async(thing: object) -> bool:
    """Says whether the methods of a client or a resource are awaited."""
    return any(name.startswith(("Async", "Aio")) for package in ADAPTERS for name in _class_names(thing, package))


def _class_names(thing: object, package: str) -> list[str]:
    return [kind.__name__ for kind in thing.__class__.__mro__ if f"{kind.__module__}.".startswith(f"{package}.")]


def calls_models(client: object) -> bool:
    """Says False for the clients of other AWS services, which botocore makes from the same class as Bedrock's."""
    service = getattr(getattr(client, "meta", None), "service_model", None)
    return service is None or service.service_name == "bedrock-runtime"
