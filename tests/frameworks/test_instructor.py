import anthropic
import instructor
import openai
import pytest
from pydantic import BaseModel

import cachewrap

from .common import QUESTIONS, SYSTEM, cached_and_counted, own_caching, streaming

vendors = pytest.mark.parametrize("vendor", ["Anthropic", "OpenAI"])


class Parcel(BaseModel):
    weight: int


def client_of(vendor):
    if vendor == "OpenAI":
        return instructor.from_openai(cachewrap.wrap(openai.OpenAI()), model="gpt-5.1")
    return instructor.from_anthropic(cachewrap.wrap(anthropic.Anthropic()), model="claude-opus-5", max_tokens=1024)


def request(vendor, question, own_caching):
    """instructor leaves prompt caching to its caller: a marker for Claude, a key for this OpenAI model."""
    marked = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]
    system = marked if own_caching and vendor == "Anthropic" else SYSTEM
    key = {"prompt_cache_key": "support"} if own_caching and vendor == "OpenAI" else {}
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return {"response_model": Parcel, "messages": messages, **key}


@vendors
@own_caching
@streaming
def test_extraction(fake, vendor, own_caching, stream):
    client = client_of(vendor)
    fake.reply(tool="Parcel", arguments={"weight": 3}, times=None)
    with cached_and_counted(fake, len(QUESTIONS), stream):
        for question in QUESTIONS:
            given = request(vendor, question, own_caching)
            parcel = list(client.create_partial(**given))[-1] if stream else client.create(**given)
            assert parcel.weight == 3


@vendors
@own_caching
def test_each_attempt_is_counted_and_the_completion_has_the_last_ones_stats(fake, vendor, own_caching):
    client = client_of(vendor)
    fake.reply(tool="Parcel", arguments={"weight": "heavy"}, times=2)
    fake.reply(tool="Parcel", arguments={"weight": 3})
    with cached_and_counted(fake, 3, stream=False):
        parcel, completion = client.create_with_completion(**request(vendor, QUESTIONS[0], own_caching), max_retries=3)
    assert parcel.weight == 3
    stats, last = completion.cache_stats, fake.requests[-1]
    assert (stats.input_tokens, stats.read_tokens) == (last.input_tokens, last.read_tokens)
