"""Checked by `mypy --strict`, never run: `map` gives a list of what the method gives."""

from typing import Any, assert_type

import anthropic
from anthropic.types import Message
from google import genai
from google.genai.types import GenerateContentResponse

import cachewrap


async def results_keep_their_type(requests: list[dict[str, Any]]) -> None:
    assert_type(cachewrap.map(anthropic.Anthropic().messages.create, requests), list[Message | Exception])
    assert_type(await cachewrap.map(anthropic.AsyncAnthropic().messages.create, requests), list[Message | Exception])
    replies = await cachewrap.map(genai.Client().aio.models.generate_content, requests)
    assert_type(replies, list[GenerateContentResponse | Exception])
