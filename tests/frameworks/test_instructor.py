import pytest
from pydantic import BaseModel

from .common import QUESTIONS, SYSTEM, cached_and_counted, own_caching, recipe, streaming

vendors = pytest.mark.parametrize("vendor", ["Anthropic", "OpenAI"])


class Parcel(BaseModel):
    weight: int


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
    client = recipe(f"instructor with {vendor}")["client"]
    fake.reply(tool="Parcel", arguments={"weight": 3}, times=None)
    with cached_and_counted(fake, len(QUESTIONS), stream):
        for question in QUESTIONS:
            given = request(vendor, question, own_caching)
            parcel = list(client.create_partial(**given))[-1] if stream else client.create(**given)
            assert parcel.weight == 3


@vendors
@own_caching
def test_each_attempt_is_counted_and_the_completion_has_the_last_ones_stats(fake, vendor, own_caching):
    client = recipe(f"instructor with {vendor}")["client"]
    fake.reply(tool="Parcel", arguments={"weight": "heavy"}, times=2)
    fake.reply(tool="Parcel", arguments={"weight": 3})
    with cached_and_counted(fake, 3, stream=False):
        parcel, completion = client.create_with_completion(**request(vendor, QUESTIONS[0], own_caching), max_retries=3)
    assert parcel.weight == 3
    stats, last = completion.cache_stats, fake.requests[-1]
    assert (stats.input_tokens, stats.read_tokens) == (last.input_tokens, last.read_tokens)
