import copy
import gc
import pickle

import pytest
import wrapt
from helpers.apis import ALL, CHAT, CONVERSE, GEMINI, MESSAGES, RESPONSES, on
from helpers.sdks import SYSTEM, Host, assert_billed, chunk, completion, counts, message, message_events

import cachewrap
from cachewrap import CacheStats
from cachewrap._stats import attach as _attach
from cachewrap._stats import prices as _prices


def dollars(per_million):
    return pytest.approx(per_million / 1e6)


def claude(reply, **options):
    return MESSAGES.ask(Host(reply).anthropic(**options), model=reply["model"])


@on(*ALL)
def test_the_parts_add_up_to_the_whole_prompt(fake, api):
    client = api.client(fake)
    for question in ("One?", "Two?"):
        stats = api.ask(client, SYSTEM, [question])
        assert stats.uncached_tokens + sum(counts(stats)[1:]) == stats.input_tokens == 5001
    assert_billed(fake, stats)
    assert stats.hit_rate == stats.read_tokens / 5001
    assert f"read {stats.read_tokens:,} of 5,001 tokens ({int(stats.hit_rate * 100)}%)" in str(stats)


def test_the_providers_usage_is_unchanged(fake):
    assert MESSAGES.open(MESSAGES.client(fake), MESSAGES.request(SYSTEM)).usage.input_tokens == 0


@on(*ALL)
def test_a_stream_counts_once_and_like_a_plain_call(fake, api):
    fake.reply("one two three four", times=None)
    seen = []
    for stream in (False, True):
        fake.advance(100_000)
        api.ask(api.client(fake, store=cachewrap.MemoryStore(), on_call=seen.append), SYSTEM, stream=stream)
    plain, streamed = ((*counts(one), one.output_tokens, one.writes_by_ttl, one.cost, one.partial) for one in seen)
    assert plain == streamed


def test_each_lifetime_has_its_price():
    split = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    usage = {"input_tokens": 10, "cache_read_input_tokens": 400, "cache_creation_input_tokens": 3000}
    stats = claude(message(**usage, cache_creation=split, output_tokens=20))
    assert (stats.write_tokens, stats.writes_by_ttl) == (3000, {"5m": 1000, "1h": 2000})
    assert stats.cost == dollars(10 * 5 + 400 * 0.5 + 1000 * 6.25 + 2000 * 10 + 20 * 25)


@pytest.mark.parametrize(
    ("api", "ttl", "rate", "premium", "output"),
    [(RESPONSES, "12h", 2, 2.5, 10), (CHAT, "30m", 2, 1.25, 10), (CONVERSE, "1h", 3.3, 2, 16.5)],
)
def test_lifetimes_on_the_other_apis(fake, api, ttl, rate, premium, output):
    stats = api.ask(api.client(fake, ttl=ttl), SYSTEM, ["Hi"])
    assert stats.writes_by_ttl == {ttl: stats.write_tokens}
    assert stats.cost == dollars(rate * (stats.write_tokens * premium + stats.uncached_tokens) + output)


@pytest.mark.parametrize(("read", "rate"), [(99_000, 0.1), (100_000, 0.5)])
def test_the_whole_prompt_chooses_the_tier_for_every_part(read, rate):
    usage = {"input_tokens": 10, "cache_read_input_tokens": read, "cache_creation_input_tokens": 100}
    assert claude(message("claude-haiku-5-5", **usage)).cost == dollars(rate * (10 + read * 0.1 + 100 * 1.25))


def test_a_reported_speed_or_service_tier_sets_the_price():
    assert claude(message(input_tokens=100, speed="fast")).cost == dollars(100 * 10)
    flex = Host(completion("gpt-6.1-sol") | {"service_tier": "flex"})
    assert CHAT.ask(flex.openai()).cost == dollars(100 * 1)

    def gemini(tier):
        host = Host({"usageMetadata": {"promptTokenCount": 100, "serviceTier": tier}})
        return GEMINI.ask(host.gemini(), model="gemini-4-argon").cost

    assert gemini("flex") == pytest.approx(gemini("standard") / 2)


def test_an_unknown_price_is_unknown_and_so_is_a_sum_with_it():
    known, unknown = claude(message(input_tokens=100)), claude(message("claude-unheard-of", input_tokens=100))
    assert (unknown.cost, unknown.saved) == (None, None)
    assert ((known + unknown).cost, (known + unknown).input_tokens) == (None, 200)


@pytest.mark.parametrize("usage", [None, {}, "text", [1], 7, {"input_tokens": "many", "prompt_tokens": -1}], ids=repr)
@pytest.mark.parametrize("stream", [False, True])
@on(MESSAGES, CHAT, RESPONSES)
def test_odd_usage_is_not_reported_and_harms_nothing(fake, api, stream, usage):
    fake.garble(usage)
    stats = api.ask(api.client(fake), SYSTEM, stream=stream)
    assert (stats.input_tokens, stats.read_tokens, stats.hit_rate, stats.cost) == (None,) * 4
    assert "no usage reported" in str(stats)


@pytest.mark.parametrize("stream", [False, True])
@on(CONVERSE, GEMINI)
def test_absent_usage_is_not_reported(fake, api, stream):
    fake.garble(None)
    assert api.ask(api.client(fake), SYSTEM, stream=stream).input_tokens is None


def test_a_missing_counter_is_not_zero():
    absent = CHAT.ask(Host(completion(prompt_tokens_details=None) | {"choices": None}).openai())
    zero = CHAT.ask(Host(completion(prompt_tokens_details={"cached_tokens": 0})).openai())
    assert (absent.read_tokens, absent.hit_rate, zero.read_tokens, zero.hit_rate) == (None, None, 0, 0)
    assert ((absent + zero).read_tokens, (absent + zero).write_tokens) == (0, None)


def test_a_fault_in_pricing_loses_only_the_price(fake, monkeypatch):
    monkeypatch.setattr(_prices, "_listed", None)
    with pytest.warns(cachewrap.CacheWarning, match="pricing"):
        stats = MESSAGES.ask(MESSAGES.client(fake), SYSTEM)
    assert stats.cost is None
    assert_billed(fake, stats)


def test_savings_are_net_of_write_premiums(fake):
    client = MESSAGES.client(fake)
    cold, warm = (MESSAGES.ask(client, SYSTEM, ["Hi"]) for _ in range(2))
    assert (cold.saved, warm.saved) == (dollars(-5001 * 1.25), dollars(5001 * 4.5))
    assert sum([cold, warm]).saved == dollars(5001 * 3.25)
    assert "saved -$0.0063" in str(cold)


@on(MESSAGES, CHAT, RESPONSES, GEMINI)
def test_stats_leave_no_trace_on_a_response(fake, api):
    reply = api.open(api.client(fake), api.request(SYSTEM))
    stats = reply.cache_stats
    for form in (reply.model_dump_json(), repr(reply), repr(vars(reply)), repr(dict(reply)), repr(pickle.dumps(reply))):
        assert "cache_stats" not in form
        assert "cachewrap" not in form
    assert pickle.loads(pickle.dumps(reply)) == copy.deepcopy(reply) == reply
    assert pickle.loads(pickle.dumps(stats)) == copy.deepcopy(stats) == stats
    with pytest.raises(AttributeError):
        stats.cost = 0


def test_a_reply_is_sent_again_as_an_unwrapped_client_would_send_it(fake):
    for client in (fake.client("openai"), CHAT.client(fake, mode="observe")):
        reply = CHAT.open(client, CHAT.request())
        client.chat.completions.create(model=CHAT.model, messages=[reply.choices[0].message])
    assert fake.requests[1].body == fake.requests[3].body


def test_stats_are_right_when_ids_repeat():
    host, finals = Host(), []
    claude, gpt = host.anthropic(), host.openai()
    for tokens in (1, 2):
        host.reply = message(input_tokens=tokens)
        finals.append(claude.messages.create(**MESSAGES.request()).model_copy())
        host.reply = message_events(message(input_tokens=tokens), output_tokens=1)
        with claude.messages.stream(**MESSAGES.request()) as stream:
            finals.append(stream.get_final_message())
        host.reply = [chunk(), chunk(choices=[], usage={"prompt_tokens": tokens})]
        with gpt.chat.completions.stream(**CHAT.request()) as stream:
            finals.append(stream.get_final_completion())
    del stream
    gc.collect()
    assert [final.cache_stats.input_tokens for final in finals] == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("stream", [False, True])
@on(MESSAGES, RESPONSES, CONVERSE, GEMINI)
def test_stats_last_as_long_as_their_response_and_no_longer(fake, monkeypatch, api, stream):
    monkeypatch.setattr(_attach, "_anchored", {})
    monkeypatch.setattr(_attach, "_sweep_at", 64)
    client = api.client(fake)
    kept = api.open(client, api.request())
    linked = len(_attach._linked)
    for _ in range(70):
        api.ask(client, stream=stream)
    gc.collect()
    assert len(_attach._linked) <= linked
    assert len(_attach._anchored) < 64
    assert counts(kept) == (2, 0, 0)


@on(MESSAGES, CHAT, GEMINI)
def test_a_response_of_an_unwrapped_client_says_so(fake, api):
    api.client(fake)
    bare = fake.client(api.kind)
    reply = api.open(bare, api.request())
    with pytest.raises(cachewrap.NoStats, match=r"cachewrap\.wrap"):
        cachewrap.stats(reply)
    assert not hasattr(reply, "cache_stats")


def test_stats_are_found_through_a_tracing_proxy(fake):
    stream = MESSAGES.open(MESSAGES.client(fake), MESSAGES.request(SYSTEM), stream=True)
    list(stream)
    assert_billed(fake, wrapt.ObjectProxy(stream))


def test_a_call_that_was_not_awaited_says_so(fake):
    call = MESSAGES.open(cachewrap.wrap(fake.client("async-anthropic")), MESSAGES.request())
    with pytest.raises(cachewrap.NoStats, match="await"):
        cachewrap.stats(call)
    call.close()


def test_a_sum_keeps_only_the_labels_that_agree():
    one, two = (CacheStats(model=model, provider="openai", writes_by_ttl={"30m": 5}) for model in "ab")
    total = sum([one, two])
    assert (total.calls, total.model, total.provider, total.writes_by_ttl) == (2, None, "openai", {"30m": 10})
