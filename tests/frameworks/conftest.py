import os
import socket

import pytest

import cachewrap

_SETTINGS = ("ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "GEMINI_", "LANGCHAIN_", "LANGFUSE_", "LANGSMITH_", "OTEL_")


@pytest.fixture(autouse=True)
def only_the_fake_provider(fake, monkeypatch):
    """The recipes build their clients as users do, so the environment is what points them at the fake provider."""
    for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
        monkeypatch.delenv(name)
    for name, value in {
        "ANTHROPIC_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": fake.url,
        "OPENAI_API_KEY": "dummy",
        "OPENAI_BASE_URL": f"{fake.url}/v1",
        "OPENAI_AGENTS_DISABLE_TRACING": "true",
        "GOOGLE_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": fake.url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": fake.url,
    }.items():
        monkeypatch.setenv(name, value)

    resolve, strays = socket.getaddrinfo, []

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise socket.gaierror(f"{host} is not the fake provider")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    cachewrap.uninstrument()
    assert strays == []
