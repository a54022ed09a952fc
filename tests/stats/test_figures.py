"""Dollars follow the bill: its stated cost, its tier and region, each attempt, and tokens wherever they are counted."""

import anthropic
import pytest
from helpers.apis import CHAT, CONVERSE, GATEWAY, GEMINI, MESSAGES, RESPONSES, prose
from helpers.sdks import SYSTEM, Host, completion, message, message_events

import cachewrap

OPENROUTER, XAI = "https://openrouter.ai/api/v1", "https://api.x.ai/v1"
FABLE, OPUS = "claude-fable-5", "claude-opus-5"  # $10 and $5 for input, $50 and $25 for output


def dollars(per_million):
    return pytest.approx(per_million / 1e6)


def routed(url=OPENROUTER, model=GATEWAY.model, options=None, **usage):
    """100 tokens of a model listed at $3, and at $0.30 when read."""
    return CHAT.ask(Host(completion(model, **usage)).openai(url, **options or {}), model=model)


def claude(reply, asked=OPUS, stream=False):
    if stream:
        blocks = [{"type": "content_block_start", "index": 0, "content_block": part} for part in reply["content"]]
        start, end, stop = message_events(message(asked, input_tokens=1, output_tokens=1), **reply["usage"])
        end["delta"] = {name: reply.get(name) for name in ("stop_reason", "stop_details")}
        reply = [start, *blocks, end, stop]
    return MESSAGES.ask(Host(reply).anthropic(), model=asked, stream=stream)


def test_a_stated_cost_wins_and_the_saving_follows_it():
    stats = routed(cached_tokens=50, cost=2 * (50 * 3 + 50 * 0.3) / 1e6)
    assert (stats.cost, stats.saved) == (dollars(330), dollars(2 * 50 * 2.7))


def test_the_cost_of_input_is_told_from_that_of_output():
    listed = routed(cached_tokens=50, completion_tokens=10)
    assert (listed.input_cost, listed.cost) == (dollars(165), dollars(165 + 10 * 15))
    doubled = routed(cached_tokens=50, completion_tokens=10, cost=2 * listed.cost)
    stated = routed(cost=0.01, cost_details={"upstream_inference_prompt_cost": 100 / 1e6})
    assert (listed + doubled + stated).input_cost == dollars(165 + 330 + 100)
    assert (listed + routed(model="unlisted", cost=0.01)).input_cost is None


def test_a_fee_within_a_stated_cost_does_not_swell_the_saving():
    itemized = {"cost_details": {"upstream_inference_prompt_cost": 165 / 1e6}}
    for extra in (itemized, {"server_tool_use_details": {"web_search_requests": 1}}):
        stats = routed(cached_tokens=50, cost=0.01, **extra)
        assert (stats.cost, stats.saved) == (0.01, dollars(50 * 2.7))


def test_a_cache_price_that_the_list_lacks_shows_in_the_saving():
    prompt = 50 * 3 + 50 * 1  # reads at $1
    itemized = {"upstream_inference_prompt_cost": prompt / 1e6}
    stats = routed(cached_tokens=50, completion_tokens=10, cost=(prompt + 10 * 15) / 1e6, cost_details=itemized)
    assert stats.saved == dollars(100)


def test_a_stated_cost_shows_which_lifetime_was_written():
    stats = routed(prompt_tokens_details={"cache_write_tokens": 100}, cost=600 / 1e6)
    assert (stats.writes_by_ttl, stats.saved) == ({"1h": 100}, dollars(-300))


def test_a_loss_follows_the_stated_cost():
    def loss(**usage):
        client = Host(completion(GATEWAY.model, prompt_tokens=5001, cached_tokens=0, **usage)).openai(
            OPENROUTER, store=cachewrap.MemoryStore()
        )
        return [GATEWAY.ask(client, SYSTEM) for _ in range(2)][-1].miss.cost

    assert loss(cost=5001 * 6 / 1e6) == pytest.approx(2 * loss())
    assert loss() > loss(cost=0) == 0


def test_with_ones_own_key_the_upstreams_bill_is_added():
    assert routed(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}).cost == pytest.approx(0.021)
    assert routed(cost=0, is_byok=True, cost_details={"upstream_inference_cost": None}).cost == dollars(300)


def test_a_stated_cost_needs_no_list_price():
    stats = routed(XAI, "unheard-of", cached_tokens=50, cost_in_usd_ticks=25_000_000)
    assert (stats.cost, stats.saved) == (0.0025, None)
    assert "cost $0.0025" in str(stats)


def test_a_stated_cost_yields_to_doubt_and_to_the_callers_prices():
    assert routed("https://llm.example.test/v1", cost=7).cost is None
    assert [routed(cost=odd).cost for odd in ("7", -1, True, {})] == [dollars(300)] * 4
    assert routed(options={"prices": {"claude": {"input": 1}}}, cost=7).cost == dollars(100)


@pytest.mark.parametrize(
    ("usage", "output"),
    [
        ({"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 40}}, 50),
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 4}}, 10),
        ({"total_tokens": 150}, 50),
        ({"total_tokens": 150, "prompt_tokens_details": {"audio_tokens": 40}}, 10),
    ],
    ids=["apart", "within", "not itemized", "audio"],
)
def test_reasoning_is_output_wherever_it_is_counted(usage, output):
    assert routed(XAI, "grok-4.7", completion_tokens=10, **usage).output_tokens == output


def test_what_a_gemini_tool_fetched_is_input():
    fetched, sent = (
        GEMINI.ask(Host({"usageMetadata": usage}).gemini())
        for usage in ({"promptTokenCount": 100, "toolUsePromptTokenCount": 900}, {"promptTokenCount": 1000})
    )
    assert (fetched.input_tokens, fetched.cost) == (1000, sent.cost)


@pytest.mark.parametrize(
    ("model", "stream", "counted", "total"),
    [
        ("us.openai.gpt-5.6-sol", True, 5000, 5000),
        ("us.openai.gpt-5.6-sol", True, 10, 5000),
        ("us.openai.gpt-5.6-sol", False, 5000, 9990),
        (CONVERSE.model, True, 5000, 9990),
    ],
)
def test_a_bedrock_stream_of_gpt_counts_cached_tokens_once(fake, model, stream, counted, total):
    fake.garble({"inputTokens": counted, "cacheReadInputTokens": 4990, "outputTokens": 1, "totalTokens": 0})
    assert CONVERSE.ask(CONVERSE.client(fake), model=model, stream=stream).input_tokens == total


def test_a_tier_with_no_listed_price_has_no_cost():
    def vertex(model, traffic):
        return GEMINI.ask(
            Host({"usageMetadata": {"promptTokenCount": 100, "trafficType": traffic}}).gemini(), model=model
        )

    assert vertex("gemini-4-argon", "ON_DEMAND_FLEX").cost == pytest.approx(
        vertex("gemini-4-argon", "ON_DEMAND").cost / 2
    )
    assert vertex("gemini-4-argon", "PROVISIONED_THROUGHPUT").cost is None
    assert claude(message(input_tokens=100, service_tier="priority")).cost is None
    assert claude(message(input_tokens=100, service_tier="batch")).cost == dollars(250)
    azure = Host(completion("gpt-6.1-sol") | {"service_tier": "priority"}).openai("https://mine.openai.azure.com/v1")
    assert CHAT.ask(azure).cost is None


def test_bedrock_names_its_tier_beside_the_counters(fake):
    def flex(parsed, **_):
        parsed["serviceTier"] = {"type": "flex"}

    client = CONVERSE.client(fake)
    assert CONVERSE.ask(client).cost
    client.meta.events.register("after-call", flex)
    assert CONVERSE.ask(client).cost is None


def test_us_only_inference_and_fast_mode_multiply_the_cache_prices():
    usage = {"input_tokens": 10, "cache_read_input_tokens": 1000, "inference_geo": "us"}
    assert claude(message(**usage)).cost == dollars(1.1 * 550)
    assert claude(message(**usage, speed="fast")).cost == dollars(2.2 * 550)


@pytest.mark.parametrize(("model", "premium"), [("gpt-6.1-sol", 1.1), ("gpt-5.2", 1)])
def test_openais_regional_hosts_cost_more_for_newer_models(model, premium):
    regional, usual = (routed(f"https://{host}api.openai.com/v1", model).cost for host in ("eu.", ""))
    assert regional == pytest.approx(usual * premium)


@pytest.mark.parametrize(("region", "price"), [("global", 5), ("us-east5", 5.5), ("eu", 5.5)])
def test_claude_costs_more_in_a_region_of_vertex(region, price):
    http = Host(message(input_tokens=100)).http()
    client = anthropic.AnthropicVertex(region=region, project_id="mine", access_token="key", http_client=http)
    assert MESSAGES.ask(cachewrap.wrap(client)).cost == dollars(100 * price)


@pytest.mark.parametrize(("options", "price"), [({}, 3), ({"prompt_cache_options": {"ttl": "1h"}}, 6)])
def test_kimi_writes_at_the_price_of_the_lifetime_asked_for(options, price):
    host = Host(completion("kimi-k3", prompt_tokens_details={"cache_write_tokens": 100}))
    stats = CHAT.ask(host.openai("https://api.moonshot.ai/v1"), SYSTEM, model="kimi-k3", extra_body=options)
    assert stats.cost == dollars(100 * price)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("category", "output", "cost"), [("cyber", 0, 0), (None, 0, 0), ("bio", 0, 1000), ("cyber", 2, 1100)]
)
def test_a_refusal_is_billed_by_its_category_and_output(stream, category, output, cost):
    refusal = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": category}}
    stats = claude(message(FABLE, input_tokens=100, output_tokens=output) | refusal, FABLE, stream)
    assert (stats.input_tokens, stats.cost, stats.saved) == (100, dollars(cost), 0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("category", "output", "declined"), [("cyber", 0, 0), ("bio", 0, 1000), ("cyber", 2, 1100)])
def test_each_attempt_is_billed_at_its_own_model(stream, category, output, declined):
    answer = {"input_tokens": 100, "output_tokens": 4}
    attempts = [
        answer | {"type": "message", "model": FABLE, "output_tokens": output},
        answer | {"type": "fallback_message", "model": OPUS},
    ]
    handover = {"type": "fallback", "from": {"model": FABLE}, "to": {"model": OPUS}, "trigger": {"category": category}}
    stats = claude(message(OPUS, **answer, iterations=attempts) | {"content": [handover]}, FABLE, stream)
    assert (stats.input_tokens, stats.cost) == (200, dollars(declined + 600))


@pytest.mark.parametrize(("api", "ttl", "extra"), [(MESSAGES, "1h", 10 - 0.5), (RESPONSES, "30m", 2.5 - 0.1)])
def test_a_loss_is_priced_at_the_lifetime_that_was_written_again(fake, wait, api, ttl, extra):
    client, turns = api.client(fake, ttl=ttl), [prose(100)]
    for _ in range(3):
        api.ask(client, SYSTEM, turns)
    wait(13 * 3600)
    stats = api.ask(client, SYSTEM, turns)
    assert stats.miss.cost == pytest.approx(stats.miss.tokens * extra / 1e6, rel=0.02)
