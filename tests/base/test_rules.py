import re
from datetime import date
from typing import get_args

import anthropic
import openai
import pytest
from google.genai import interactions

from cachewrap._base.rules import Rules, provider_at, rules_for, table
from cachewrap._call.options import checked


@pytest.mark.parametrize(
    ("model", "minimum", "read", "binds_thinking", "late_system"),
    [
        ("claude-opus-5-6", 512, 0.05, True, True),
        ("claude-sonnet-5-5", 512, 0.05, True, True),
        ("claude-haiku-5-5", 512, 0.1, True, True),
        ("claude-fable-5-1", 512, 0.025, True, True),
        ("claude-mythos-5-2", 512, 0.025, True, True),
        ("claude-fable-5", 512, 0.1, False, True),
        ("claude-opus-5", 512, 0.1, False, True),
        ("claude-opus-5-20260701", 512, 0.1, False, True),
        ("claude-sonnet-5", 1024, 0.1, False, False),
        ("claude-opus-4-8", 1024, 0.1, False, True),
        ("claude-opus-4-7", 2048, 0.1, False, False),
        ("claude-opus-4-6", 4096, 0.1, False, False),
        ("claude-opus-4-5@20251101", 4096, 0.1, False, False),
        ("claude-opus-4-1@20250805", 1024, 0.1, False, False),
        ("claude-sonnet-4.6", 1024, 0.1, False, False),
        ("claude-haiku-4-5-20251001", 4096, 0.1, False, False),
        ("claude-3-5-haiku-20241022", 2048, 0.1, False, False),
        ("claude-sonnet-5-10", 512, 0.1, True, False),
        ("claude-unheard-of-9", 512, 0.1, True, False),
    ],
)
def test_claude(model, minimum, read, binds_thinking, late_system):
    rules = rules_for("anthropic", "messages", model, None)
    assert (rules.caching, rules.lifetimes) == ("markers", {"5m": 1.25, "1h": 2})
    assert (rules.minimum, rules.read) == (minimum, read)
    assert (rules.binds_thinking, rules.late_system) == (binds_thinking, late_system)


@pytest.mark.parametrize(
    ("route", "caching", "minimum", "lifetimes"),
    [
        ("bedrock converse global.anthropic.claude-sonnet-5-5", "markers", 512, "5m 1h"),
        ("bedrock converse anthropic.claude-opus-4-6-v1", "markers", 4096, "5m 1h"),
        ("bedrock messages us.anthropic.claude-opus-4-7", "markers", 4096, "5m 1h"),
        ("bedrock converse eu.anthropic.claude-haiku-4-5-20251001-v1:0", "markers", 4096, "5m 1h"),
        ("bedrock converse us.anthropic.claude-opus-4-1-20250805-v1:0", "markers", 1024, "5m"),
        ("bedrock converse anthropic.claude-3-5-sonnet-20241022-v2:0", "markers", 1024, "5m"),
        ("bedrock converse anthropic.claude-3-haiku-20240307-v1:0", "none", 2048, "5m"),
        ("bedrock converse us.amazon.nova-2-lite-v1:0", "markers", 1000, "5m"),
        ("bedrock converse amazon.nova-canvas-v1:0", "unknown", 1024, "5m"),
        ("bedrock converse openai.gpt-6.1-sol", "unknown", 1024, "5m"),
        ("bedrock chat openai.gpt-6.1-sol", "unknown", 1024, "30m"),
        ("bedrock responses global.openai.gpt-6.1-sol", "markers", 1024, "30m"),
        ("bedrock responses openai.gpt-oss-120b", "unknown", 1024, "5m"),
        ("openai responses gpt-6-luna", "markers", 1024, "30m 12h"),
        ("azure responses gpt-5.6-sol", "markers", 1024, "30m 12h"),
        ("openai chat gpt-10", "markers", 1024, "30m"),
        ("openai chat gpt-5.5", "automatic", 1024, "30m"),
        ("openai responses gpt-4.1-2025-04-14", "automatic", 1024, "30m"),
        ("openai responses gpt-5.4-mini", "automatic", 1024, "5m"),
        ("openai chat gpt-5-nano-2025-08-07", "automatic", 1024, "5m"),
        ("openai chat ft:gpt-4o-mini:org::id", "automatic", 1024, "5m"),
        ("openai responses o3", "automatic", 1024, "5m"),
        ("openai chat gpt-4-turbo", "unknown", 1024, "5m"),
        ("azure chat gpt-35-turbo", "unknown", 1024, "5m"),
        ("litellm chat azure/gpt-6.1-sol", "markers", 1024, "30m"),
        ("openrouter responses openai/gpt-5.6-sol", "markers", 1024, "30m"),
        ("openrouter gateway anthropic/claude-opus-4.5", "markers", 4096, "5m 1h"),
        ("unknown chat gpt-6.1-sol", "unknown", 1024, "5m"),
        ("gemini gemini gemini-2.5-flash", "automatic", 2048, "5m"),
        ("vertex interactions gemini-4-argon", "automatic", 4096, "15m"),
        ("gemini gemini gemini-2.0-flash", "unknown", 1024, "5m"),
        ("deepseek chat deepseek-flash", "automatic", 128, "1h"),
        ("anthropic messages claude-mythos-preview", "markers", 2048, "5m 1h"),
        ("bedrock converse global.amazon.ergo-1.0", "markers", 1024, "30m"),
        ("alibaba gateway qwen3.6-plus", "automatic", 1024, "5m"),
        ("alibaba responses qwen4-max", "automatic", 1024, "5m"),
        ("minimax messages MiniMax-M3", "automatic", 512, "5m"),
        ("groq chat openai/gpt-oss-120b", "automatic", 1024, "2h"),
        ("groq chat llama-3.3-70b-versatile", "unknown", 1024, "5m"),
        ("databricks gateway databricks-claude-sonnet-4-6", "markers", 1024, "5m"),
    ],
)
def test_what_each_route_caches(route, caching, minimum, lifetimes):
    rules = rules_for(*route.split(), None)
    assert (rules.caching, rules.minimum, " ".join(rules.lifetimes)) == (caching, minimum, lifetimes)


@pytest.mark.parametrize(
    ("route", "abilities"),
    [
        ("anthropic messages claude-opus-5", "zero_output diagnostics"),
        ("vertex messages claude-opus-5", ""),
        ("unknown messages claude-opus-5", ""),
        ("openai responses gpt-6.1-sol", "zero_output diagnostics"),
        ("azure responses gpt-6.1-sol", ""),
        ("azure chat gpt-4o", "stream_usage"),
        ("openai responses gpt-5.5", ""),
        ("gemini gemini gemini-3.8-flash", "storage_price"),
        ("gemini interactions gemini-3.8-flash", ""),
        ("gemini gemini gemini-4-neon", ""),
    ],
)
def test_extras_are_used_only_where_documented(route, abilities):
    rules = rules_for(*route.split(), None)
    names = ("zero_output", "diagnostics", "stream_usage", "storage_price")
    assert [name for name in names if getattr(rules, name)] == abilities.split()


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("eu.api.openai.com", "openai"),
        ("mine.services.ai.azure.com", "azure"),
        ("bedrock-mantle.us-east-1.api.aws", "bedrock"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "bedrock"),
        ("us-east5-aiplatform.googleapis.com", "vertex"),
        ("aiplatform.eu.rep.googleapis.com", "vertex"),
        ("aws-external-anthropic.us-east-1.api.aws", "anthropic"),
        ("api.anthropic.com.example.test", "unknown"),
        ("dashscope-intl.aliyuncs.com", "alibaba"),
        ("bucket.oss-cn-beijing.aliyuncs.com", "unknown"),
        ("adb-1.2.azuredatabricks.net", "databricks"),
        ("localhost", "unknown"),
    ],
)
def test_hosts(host, provider):
    assert provider_at(host) == provider


def test_every_row_is_valid_sourced_and_dated():
    for row in table()["rows"]:
        assert row["source"]
        assert isinstance(row["date"], date)
        assert set(row.get("provider", ())) <= table()["providers"].keys()
        assert set(row.get("api", ())) <= {
            "messages",
            "chat",
            "gateway",
            "gateway-responses",
            "responses",
            "converse",
            "gemini",
            "interactions",
        }
        fields = {name: row[name] for name in row.keys() - {"model", "provider", "api", "source", "date"}}
        Rules(**checked({"rules": {row.get("model", ""): fields}})["rules"].popitem()[1])


def listed(annotation):
    """The names in an SDK's `Literal` of models, however it is nested."""
    inner = get_args(getattr(annotation, "__value__", annotation))
    return [name for one in inner for name in ([one] if isinstance(one, str) else listed(one))]


NOT_TEXT = "audio|image|banana|tts|transcribe|lyria|omni|robotics|computer-use"
NO_DOCUMENTED_CACHE = r"^gpt-3\.5|^gpt-4($|-)|^gemma|^codex-mini|^gpt-rosalind"


@pytest.mark.parametrize(
    ("provider", "api", "models"),
    [
        ("anthropic", "messages", anthropic.types.Model),
        ("openai", "chat", openai.types.ChatModel),
        ("openai", "responses", openai.types.ResponsesModel),
        ("gemini", "interactions", interactions.Model),
    ],
)
def test_a_rule_fits_every_text_model_that_an_sdk_lists(provider, api, models):
    names = [name for name in listed(models) if not re.search(f"{NOT_TEXT}|{NO_DOCUMENTED_CACHE}", name)]
    assert len(names) > 10
    assert [name for name in names if rules_for(provider, api, name, None).caching == "unknown"] == []
