"""Other vendors and gateways through the openai client: what each is sent, and how its counters are read."""

import genai_prices
import pytest
from helpers.apis import CHAT, CONVERSE, GATEWAY, RESPONSES, prose
from helpers.sdks import SYSTEM, Host, assert_billed, chunk, completion, counts, markers

import cachewrap

DEEPSEEK, XAI, MISTRAL = "https://api.deepseek.com", "https://api.x.ai/v1", "https://api.mistral.ai/v1"
OPENROUTER, OWN = "https://openrouter.ai/api/v1", "https://llm.example.test/v1"
FIREWORKS, MOONSHOT = "https://api.fireworks.ai/inference/v1", "https://api.moonshot.ai/v1"
CLOUDFLARE = "https://api.cloudflare.com/client/v4/accounts/1/ai/v1"
ALIBABA, VERCEL = "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "https://ai-gateway.vercel.sh/v1"
DATABRICKS = "https://mine.cloud.databricks.com/serving-endpoints"
AZURE = "https://mine.services.ai.azure.com/models"


def added(host, request):
    """The fields and headers that the request gained, and whether its prompt went as given."""
    fields = host.body.keys() - request.keys() - {"stream"}
    headers = {"x-grok-conv-id", "x-bf-session-id", "x-session-affinity"} & set(host.requests[-1].headers)
    return fields | headers, all(host.body[name] == value for name, value in request.items())


@pytest.mark.parametrize(
    ("url", "hint", "model", "provider", "extras"),
    [
        (DEEPSEEK, None, "deepseek-v4-pro", "deepseek", set()),
        (XAI, None, "grok-4.7", "xai", {"x-grok-conv-id", "stream_options"}),
        (MISTRAL, None, "mistral-medium-latest", "mistral", {"prompt_cache_key"}),
        (OPENROUTER, None, "google/gemini-2.5-flash", "openrouter", {"session_id"}),
        (FIREWORKS, None, "kimi-k3", "fireworks", {"x-session-affinity", "prompt_cache_isolation_key"}),
        (CLOUDFLARE, None, "@cf/moonshotai/kimi-k2.6", "cloudflare", {"x-session-affinity"}),
        (ALIBABA, None, "qwen3.6-plus", "alibaba", set()),
        (MOONSHOT, None, "kimi-k3", "moonshot", set()),
        (OWN, "vllm", "qwen3", "vllm", {"stream_options", "cache_salt"}),
        (OWN, "llamacpp", "qwen3", "llamacpp", {"stream_options"}),
        (OWN, "litellm", "gemini/gemini-2.5-flash", "litellm", {"stream_options"}),
        (OWN, "bifrost", "deepseek/deepseek-flash", "bifrost", {"x-bf-session-id", "stream_options"}),
    ],
)
def test_each_host_gets_only_what_it_takes(url, hint, model, provider, extras):
    host, request = Host([chunk()]), CHAT.request(SYSTEM, model=model)
    stats = CHAT.call(host.openai(url, provider=hint, scope="tenant"), request, stream=True)
    assert added(host, request) == (extras, True)
    assert stats.provider == provider


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
        ("https://api.cerebras.ai/v1", "gpt-6.1-sol"),
        ("https://api.openai.com.example.test/v1", "gpt-6.1-sol"),
        ("https://api.anthropic.com/v1", "claude-opus-5"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3.8-flash"),
        (OWN, "claude-opus-5"),
        (AZURE, "mistral-large"),
    ],
)
def test_other_hosts_and_models_get_the_request_as_given(url, model):
    host, request = Host([chunk()]), CHAT.request(SYSTEM, model=model)
    stats = CHAT.call(host.openai(url, scope="tenant", ttl="1h", diagnostics=True), request, stream=True)
    assert added(host, request) == (set(), True)
    assert stats.changes == ()


def test_xai_takes_its_key_in_the_body_on_responses():
    host, request = Host({"id": "resp_1", "output": []}), RESPONSES.request(SYSTEM, model="grok-4.7")
    RESPONSES.call(host.openai(XAI), request)
    assert added(host, request) == ({"prompt_cache_key"}, True)


def test_the_callers_session_header_stays():
    host = Host(completion())
    client = host.openai(XAI)
    CHAT.ask(client, SYSTEM, model="grok-4.7", extra_headers={"X-Grok-Conv-Id": "call"})
    CHAT.ask(client.with_options(default_headers={"X-Grok-Conv-Id": "client"}), SYSTEM, model="grok-4.7")
    assert [request.headers["x-grok-conv-id"] for request in host.requests] == ["call", "client"]


def test_a_scope_salts_vllm_without_naming_the_tenant():
    host, salts = Host(completion()), []
    for scope in ("ann@example.test", "ann@example.test", "bob@example.test"):
        CHAT.ask(host.openai(OWN, provider="vllm", scope=scope), SYSTEM, model="qwen3")
        salts.append(host.body["cache_salt"])
    assert salts[0] == salts[1] != salts[2]
    assert "ann" not in salts[0]


@pytest.mark.parametrize(("url", "hint"), [(OPENROUTER, None), (VERCEL, None), (OWN, "litellm"), (OWN, "bifrost")])
def test_claude_behind_a_gateway_gets_cache_control(url, hint):
    host = Host(completion("anthropic/claude-sonnet-4.6"))
    stats = GATEWAY.ask(host.openai(url, provider=hint), SYSTEM)
    assert markers(host.body)["messages.0.content.0"] == {"type": "ephemeral"}
    assert stats.cost == pytest.approx(100 * 3 / 1e6)


def test_gpt_behind_openrouter_gets_openais_markers():
    host = Host(completion())
    CHAT.ask(host.openai(OPENROUTER), SYSTEM, model="openai/gpt-5.6-sol")
    assert markers(host.body)["messages.0.content.0"] == {"mode": "explicit"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_through_a_gateway_keeps_its_session_and_its_shape(fake, stream):
    client, turns = GATEWAY.client(fake), [prose(200)]
    for turn in range(3):
        stats = GATEWAY.ask(client, SYSTEM, turns, stream=stream)
        turns += ["ok", prose(200, turn + 1)]
    assert len({request.body["session_id"] for request in fake.requests}) == 1
    assert all(isinstance(turn["content"], list) for request in fake.requests for turn in request.body["messages"])
    assert stats.read_tokens == fake.requests[-2].input_tokens
    assert_billed(fake, stats)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        pytest.param(completion(prompt_cache_hit_tokens=64, prompt_cache_miss_tokens=36), (64, 0), id="deepseek"),
        pytest.param(
            completion(num_cached_tokens=64, prompt_tokens_details={"cached_tokens": 0}), (64, 0), id="mistral"
        ),
        pytest.param(completion(cached_tokens=64, prompt_tokens_details=None), (64, 0), id="together"),
        pytest.param(completion() | {"timings": {"cache_n": 64}}, (64, 0), id="llamacpp"),
        pytest.param(
            completion(prompt_tokens_details={"cached_tokens": 64, "cache_write_tokens": 30}), (64, 30), id="openrouter"
        ),
        pytest.param(
            completion(prompt_tokens_details={"cached_tokens": 64}, cache_creation_input_tokens=30),
            (64, 30),
            id="litellm",
        ),
        pytest.param(
            completion(prompt_tokens_details={"cached_read_tokens": 64, "cached_write_tokens": 30}),
            (64, 30),
            id="bifrost",
        ),
        pytest.param(
            completion(prompt_tokens_details={"cached_tokens": 64, "cache_creation_input_tokens": 30}),
            (64, 30),
            id="qwen",
        ),
        pytest.param(completion(cache_read_input_tokens=64, cache_creation_input_tokens=30), (64, 30), id="databricks"),
    ],
)
def test_counters_are_read_from_any_host(reply, expected):
    assert counts(CHAT.ask(Host(reply).openai(OWN))) == (100, *expected)


def test_an_unknown_host_has_no_price_until_one_is_given():
    client = Host(completion("gpt-4o")).openai(OWN)
    assert CHAT.ask(client, model="gpt-4o").cost is None
    cachewrap.wrap(client, prices={"gpt": {"input": 1}})
    assert CHAT.ask(client, model="gpt-4o").cost == pytest.approx(100 / 1e6)


@pytest.mark.parametrize(
    ("url", "model"),
    [
        (FIREWORKS, "accounts/fireworks/models/kimi-k3"),
        (MOONSHOT, "kimi-k3"),
        (CLOUDFLARE, "@cf/moonshotai/kimi-k2.6"),
        (DATABRICKS, "databricks-kimi-k3"),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
        ("https://api.together.xyz/v1", "moonshotai/Kimi-K3"),
        ("https://api.z.ai/api/paas/v4", "glm-5.2"),
        ("https://api.minimax.io/v1", "MiniMax-M2.7"),
    ],
)
def test_a_host_is_priced_as_genai_prices_prices_its_url(url, model):
    stats = CHAT.ask(Host(completion(model, cached_tokens=64, completion_tokens=7)).openai(url), model=model)
    usage = genai_prices.Usage(input_tokens=100, cache_read_tokens=64, output_tokens=7)
    assert stats.cost == pytest.approx(float(genai_prices.calc_price(usage, model, provider_api_url=url).total_price))


@pytest.mark.parametrize(
    ("provider", "model"),
    [("alibaba", "qwen4-max"), ("vercel", "minimax/minimax-m2.7"), ("databricks", "databricks-claude-sonnet-4-6")],
)
def test_other_models_that_take_cache_control_read_their_system_prompt(fake, provider, model):
    client = CHAT.client(fake, provider=provider, ttl="1h")
    for question in ("One?", "Two?"):
        stats = CHAT.ask(client, SYSTEM, [question], model=model)
    assert markers(fake.requests[-1].body)["messages.0.content.0"] == {"type": "ephemeral"}
    assert (stats.read_tokens, stats.miss) == (5000, None)


def test_ergo_gets_a_breakpoint_on_its_system_prompt_alone(fake, wait):
    client = CONVERSE.client(fake)
    for turns in (["One?"], ["One?", "ok", prose(2000)]):
        stats = CONVERSE.ask(client, SYSTEM, turns, tools=["look"], model="global.amazon.ergo-1.0")
        wait(25 * 60)
    assert [markers(request.body) for request in fake.requests] == [{"system.1": {"type": "default"}}] * 2
    assert stats.read_tokens > 5000
    assert stats.cost == pytest.approx((fake.requests[-1].bill + 3 * stats.output_tokens) / 1e6)


def test_a_stream_may_give_its_usage_in_its_last_choice():
    going, last = chunk(), chunk("")
    going["choices"][0]["finish_reason"] = None
    last["choices"][0]["usage"] = {"prompt_tokens": 100, "completion_tokens": 5, "cached_tokens": 64}
    assert counts(CHAT.ask(Host([going, last]).openai(MOONSHOT), model="kimi-k3", stream=True)) == (100, 64, 0)
