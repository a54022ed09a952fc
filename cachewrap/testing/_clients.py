"""Real SDK clients for a given URL. Each SDK is imported only when asked for.

Every client is given credentials, so that none goes looking for real ones.
"""

from typing import Any, Literal, get_args

ClientKind = Literal[
    "anthropic", "async-anthropic", "openai", "async-openai", "gemini", "vertex", "bedrock", "async-bedrock"
]

_KEY = "fake-key"
_REGION = "us-east-1"


def make_client(kind: ClientKind, url: str, options: dict[str, Any]) -> Any:
    keyed = {"api_key": _KEY, "max_retries": 0, "base_url": url}
    match kind:
        case "anthropic" | "async-anthropic":
            from anthropic import Anthropic, AsyncAnthropic

            make: Any = Anthropic if kind == "anthropic" else AsyncAnthropic
            return make(**keyed | options)
        case "openai" | "async-openai":
            from openai import AsyncOpenAI, OpenAI

            make = OpenAI if kind == "openai" else AsyncOpenAI
            return make(**keyed | {"base_url": f"{url}/v1"} | options)
        case "gemini" | "vertex":
            return _google(url, options, vertex=kind == "vertex")
        case "bedrock" | "async-bedrock":
            return _bedrock(url, options, asynchronous=kind != "bedrock")
    raise ValueError(f"Unknown kind of client {kind!r}; choose from {', '.join(get_args(ClientKind))}")


def environment(url: str) -> dict[str, str]:
    return {
        "ANTHROPIC_API_KEY": _KEY,
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_API_KEY": _KEY,
        "OPENAI_BASE_URL": f"{url}/v1",
        "GOOGLE_API_KEY": _KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _KEY,
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
    }


def _google(url: str, options: dict[str, Any], *, vertex: bool) -> Any:
    from google.genai import Client, types
    from google.oauth2.credentials import Credentials

    defaults: dict[str, Any] = {"api_key": _KEY}
    if vertex and "api_key" not in options:
        credentials = Credentials(_KEY)  # type: ignore[no-untyped-call]
        defaults = {"project": "fake-project", "location": "us-central1", "credentials": credentials}
    http = types.HttpOptions.model_validate(options.get("http_options") or {})
    update = {
        "base_url": http.base_url or url,
        "retry_options": http.retry_options or types.HttpRetryOptions(attempts=1),
    }
    return Client(**{"vertexai": vertex, **defaults, **options, "http_options": http.model_copy(update=update)})


def _bedrock(url: str, options: dict[str, Any], *, asynchronous: bool) -> Any:
    if asynchronous:
        from aiobotocore.config import AioConfig as Config
        from aiobotocore.session import get_session

        create = get_session().create_client
    else:
        from boto3 import Session
        from botocore.config import Config

        create = Session().client
    # The "auto" defaults mode, which the environment could select, asks the instance metadata service for its region.
    config = Config(retries={"total_max_attempts": 1}, defaults_mode="legacy", max_pool_connections=1024)
    if given := options.get("config"):
        config = config.merge(given)
    defaults = {"region_name": _REGION, "aws_access_key_id": _KEY, "aws_secret_access_key": _KEY}
    return create("bedrock-runtime", **{"endpoint_url": url, **defaults, **options, "config": config})
