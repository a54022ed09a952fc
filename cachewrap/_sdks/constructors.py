"""Where each SDK makes its clients. It imports nothing, since `instrument` runs at the start of every program."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CLASSES = {
    "anthropic._base_client": ("SyncAPIClient", "AsyncAPIClient"),
    "openai._client": ("OpenAI", "AsyncOpenAI"),
    "google.genai.client": ("Client",),
    "botocore.client": ("BaseClient",),
}
"""By the module that defines them, the classes through whose `__init__` every client passes."""
MODULES = ("litellm",)
"""Libraries that have no client, and are wrapped themselves."""


def calls_models(client: Any) -> bool:
    """botocore has one class for every AWS service."""
    service = getattr(getattr(client, "meta", None), "service_model", None)
    return service is None or bool(service.service_name == "bedrock-runtime")
