"""One plain conversation, as each SDK sends it. Each SDK is imported only when its client is made."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import cycle
from typing import Any, Literal

from cachewrap._base.data import Json

OUTPUT_CAP = 16
"""The least that every API accepts. Replies are never used."""


class Sdk(ABC):
    name: Literal["anthropic", "openai", "gemini", "bedrock"]
    """Also the name of its extra, and of its provider in the rules."""
    package: str
    api: str
    model: str
    keys: tuple[str, ...] = ()
    """Environment variables, of which the client needs one."""

    @property
    def is_installed(self) -> bool:
        try:
            return find_spec(self.package) is not None
        except ModuleNotFoundError:  # the parent package is missing too
            return False

    @property
    def has_key(self) -> bool:
        return any(map(os.environ.get, self.keys))

    @abstractmethod
    def connect(self) -> Any:
        """A client configured by the environment."""

    @abstractmethod
    def request(self, model: str, system: str, turns: Sequence[str]) -> Json:
        """The SDK's arguments. `turns` alternate, starting from the user's."""

    @abstractmethod
    def stream(self, client: Any, request: Json) -> Any:
        """Starts a streamed call."""

    def send(self, client: Any, request: Json) -> Any:
        """Makes a streamed call and reads it to its end."""
        result = self.stream(client, request)
        list(result["stream"] if isinstance(result, dict) else result)
        return result


class Anthropic(Sdk):
    name = package = "anthropic"
    api, model, keys = "messages", "claude-sonnet-5-5", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")

    def connect(self) -> Any:
        import anthropic

        return anthropic.Anthropic()

    def request(self, model: str, system: str, turns: Sequence[str]) -> Json:
        return {"model": model, "max_tokens": OUTPUT_CAP, "system": system, "messages": messages(turns)}

    def stream(self, client: Any, request: Json) -> Any:
        return client.messages.create(**request, stream=True)


class OpenAI(Sdk):
    name = package = "openai"
    api, model, keys = "responses", "gpt-6.1-sol", ("OPENAI_API_KEY",)

    def connect(self) -> Any:
        import openai

        return openai.OpenAI()

    def request(self, model: str, system: str, turns: Sequence[str]) -> Json:
        items = [{"type": "message", **turn} for turn in ({"role": "system", "content": system}, *messages(turns))]
        return {"model": model, "max_output_tokens": OUTPUT_CAP, "store": False, "input": items}

    def stream(self, client: Any, request: Json) -> Any:
        return client.responses.create(**request, stream=True)


class Gemini(Sdk):
    name = api = "gemini"
    package, model = "google.genai", "gemini-3.8-flash"
    keys = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI")

    def connect(self) -> Any:
        from google import genai

        return genai.Client()

    def request(self, model: str, system: str, turns: Sequence[str]) -> Json:
        contents = [{"role": turn["role"], "parts": [{"text": turn["content"]}]} for turn in messages(turns, "model")]
        config = {"system_instruction": system, "max_output_tokens": OUTPUT_CAP}
        return {"model": model, "contents": contents, "config": config}

    def stream(self, client: Any, request: Json) -> Any:
        return client.models.generate_content_stream(**request)


class Bedrock(Sdk):
    """It lists no `keys`, since AWS credentials have many sources."""

    name = "bedrock"
    package, api, model = "boto3", "converse", "global.anthropic.claude-sonnet-4-6"

    def connect(self) -> Any:
        import boto3

        return boto3.Session().client("bedrock-runtime")

    def request(self, model: str, system: str, turns: Sequence[str]) -> Json:
        return {
            "modelId": model,
            "inferenceConfig": {"maxTokens": OUTPUT_CAP},
            "system": [{"text": system}],
            "messages": [turn | {"content": [{"text": turn["content"]}]} for turn in messages(turns)],
        }

    def stream(self, client: Any, request: Json) -> Any:
        return client.converse_stream(**request)


SDKS: dict[str, Sdk] = {sdk.name: sdk for sdk in (Anthropic(), OpenAI(), Gemini(), Bedrock())}


def messages(turns: Sequence[str], replier: str = "assistant") -> list[Json]:
    return [{"role": role, "content": text} for role, text in zip(cycle(("user", replier)), turns)]
