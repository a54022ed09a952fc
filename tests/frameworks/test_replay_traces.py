"""`cachewrap replay` on what real tracers write, against what the fake provider bills for the same calls."""

import io
import json
from datetime import UTC, datetime

import anthropic
import openai
import pytest
from helpers.apis import prose
from langchain_anthropic import ChatAnthropic
from langfuse import Langfuse
from langfuse.api import ObservationV2
from langfuse.langchain import CallbackHandler
from openinference.instrumentation import anthropic as inference_anthropic
from openinference.instrumentation import openai as inference_openai
from opentelemetry.exporter.otlp.json.file import FileSpanExporter
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import cachewrap
from cachewrap._cli import main

CLAUDE, GPT = "claude-sonnet-4-6", "gpt-6.1-sol"
SYSTEM = prose(4000)
TOOL = {"name": "look_up", "description": prose(300), "input_schema": {"type": "object"}}
CALLS = 6


def claude_agent(client, system=SYSTEM):
    messages = [{"role": "user", "content": "Where is my parcel?"}]
    for n in range(CALLS):
        client.messages.create(model=CLAUDE, max_tokens=64, system=system, tools=[TOOL], messages=messages)
        use = {"type": "tool_use", "id": f"toolu_{n}", "name": "look_up", "input": {"depot": n}}
        result = {"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": prose(800, n)}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def gpt_chat(client):
    for n in range(CALLS):
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prose(1500, n)}]
        client.chat.completions.create(model=GPT, messages=messages)


def gpt_responses(client):
    for n in range(CALLS):
        client.responses.create(model=GPT, instructions=SYSTEM, input=prose(1500, n))


@pytest.fixture
def spans():
    """The text that the OTLP file exporter writes, and a tracer provider that writes to it."""
    text, provider = io.StringIO(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(stream=text)))
    return text, provider


@pytest.fixture
def replay(tmp_path, capsys):
    def run(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.json").write_text(text)
        assert main(["replay", str(tmp_path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def check(fake, wait):
    """Checks a report against the calls just made, and against sending them again through a wrapped client."""

    def run(report, send_wrapped):
        uncached = report["arms"]["uncached"]
        price = uncached["cost"] / uncached["input_tokens"]
        assert (uncached["calls"], report["covered"]) == (CALLS, 1)
        assert uncached["input_tokens"] == sum(request.input_tokens for request in fake.requests)
        assert report["arms"]["as_sent"]["cost"] / price == pytest.approx(sum(r.bill for r in fake.requests))
        wait(100_000)
        send_wrapped()
        wrapped = sum(request.bill for request in fake.requests[CALLS:])
        assert report["arms"]["default"]["cost"] / price == pytest.approx(wrapped, rel=0.03)

    return run


def wrap(client):
    return cachewrap.wrap(client, store=cachewrap.MemoryStore())


def without_attribute(text, name):
    return text.replace(f'"{name}"', '"removed"')


@pytest.mark.parametrize("keeps_request", [True, False], ids=["whole", "numbered"])
@pytest.mark.parametrize(
    ("instrumentor", "kind", "send"),
    [
        (inference_anthropic.AnthropicInstrumentor, anthropic.Anthropic, claude_agent),
        (inference_openai.OpenAIInstrumentor, openai.OpenAI, gpt_chat),
    ],
)
def test_openinference(spans, replay, check, instrumentor, kind, send, keeps_request):
    text, provider = spans
    instrumentor().instrument(tracer_provider=provider)
    try:
        send(kind())
    finally:
        instrumentor().uninstrument()
    report = replay(text.getvalue() if keeps_request else without_attribute(text.getvalue(), "input.value"))
    assert report["sources"] == {"client" if keeps_request else "trace": CALLS}
    check(report, lambda: send(wrap(kind())))


def test_openinference_keeps_the_shape_of_a_responses_request(spans, replay, check):
    text, provider = spans
    inference_openai.OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        gpt_responses(openai.OpenAI())
    finally:
        inference_openai.OpenAIInstrumentor().uninstrument()
    check(replay(text.getvalue()), lambda: gpt_responses(wrap(openai.OpenAI())))


@pytest.mark.parametrize(
    "system",
    [SYSTEM, [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]],
    ids=["unmarked", "marked"],
)
def test_the_genai_conventions(spans, replay, check, system):
    text, provider = spans
    AnthropicInstrumentor().instrument(tracer_provider=provider)
    try:
        claude_agent(anthropic.Anthropic(), system)
    finally:
        AnthropicInstrumentor().uninstrument()
    check(replay(text.getvalue()), lambda: claude_agent(wrap(anthropic.Anthropic()), system))


def test_the_anthropic_sdks_own_spans(spans, replay, check):
    text, provider = spans
    claude_agent(
        anthropic.Anthropic(open_telemetry={"tracer_provider": provider, "traces": {"content_mode": "content"}})
    )
    check(replay(text.getvalue()), lambda: claude_agent(wrap(anthropic.Anthropic())))


def exported(text):
    """Stands in for Langfuse's server, which lists each generation that its SDK sent as an observation."""
    observations = []
    for line in text.splitlines():
        for scope in json.loads(line)["resourceSpans"][0]["scopeSpans"]:
            for span in scope["spans"]:
                said = {
                    pair["key"].removeprefix("langfuse.observation."): pair["value"].get("stringValue")
                    for pair in span["attributes"]
                }
                if said.get("type") == "generation":
                    observation = ObservationV2(
                        id=span["spanId"],
                        project_id="depot",
                        type="GENERATION",
                        start_time=datetime.fromtimestamp(int(span["startTimeUnixNano"]) / 1e9, UTC),
                        end_time=datetime.fromtimestamp(int(span["endTimeUnixNano"]) / 1e9, UTC),
                        model=said["model.name"],
                        input=said["input"],
                        usage_details=json.loads(said["usage_details"]),
                    )
                    observations.append(json.loads(observation.json()))
    return json.dumps({"data": observations, "meta": {}})


def test_langfuse_around_langchain_counts_once_beside_the_sdks_spans(fake, replay, check):
    def chat(callbacks):
        model, messages = ChatAnthropic(model=CLAUDE, max_tokens=64).bind_tools([TOOL]), [("system", SYSTEM)]
        for n in range(CALLS):
            messages.append(("user", prose(800, n)))
            messages.append(model.invoke(messages, {"callbacks": callbacks}))

    def chat_wrapped():
        cachewrap.instrument(store=cachewrap.MemoryStore())
        chat([])

    text = io.StringIO()
    exporter = FileSpanExporter(stream=text)
    langfuse = Langfuse(
        public_key="dummy",
        secret_key="dummy",
        base_url=fake.url,
        span_exporter=exporter,
        tracer_provider=TracerProvider(),
    )
    chat([CallbackHandler(public_key="dummy")])
    langfuse.shutdown()
    check(replay(exported(text.getvalue()), text.getvalue()), chat_wrapped)
