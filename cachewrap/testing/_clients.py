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
    if kind not in get_args(ClientKind):
        raise ValueError(f"Unknown kind of client {kind!r}; choose from {', '.join(get_args(ClientKind))}")
    sdk = kind.removeprefix("async-")
    if sdk in ("gemini", "vertex"):
        return _google(url, options, vertex=sdk == "vertex")
    if sdk == "bedrock":
        return _bedrock(url, options, asynchronous=sdk != kind)
    options = {"api_key": _KEY, "max_retries": 0, "base_url": f"{url}/v1" if sdk == "openai" else url, **options}
    if sdk == "openai":
        import openai

        return (openai.OpenAI if sdk == kind else openai.AsyncOpenAI)(**options)
    import anthropic

    return (anthropic.Anthropic if sdk == kind else anthropic.AsyncAnthropic)(**options)


def environment(url: str) -> dict[str, str]:
    keys = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GOOGLE_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    urls = ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    return {
        **dict.fromkeys(keys, _KEY),
        **dict.fromkeys(urls, url),
        "OPENAI_BASE_URL": f"{url}/v1",
        "AWS_DEFAULT_REGION": _REGION,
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
