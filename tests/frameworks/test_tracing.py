import anthropic
import pytest
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import cachewrap

from .common import QUESTIONS, SYSTEM, cached_and_counted, recipe


def built_in_before(provider):
    return recipe("The anthropic SDK's own tracing", tracer_provider=provider)["client"]


def built_in_after(provider):
    return cachewrap.wrap(anthropic.Anthropic()).with_options(open_telemetry={"tracer_provider": provider})


def package_before(provider):
    return recipe("An instrumentation package", tracer_provider=provider)["client"]


def package_after(provider):
    client = cachewrap.wrap(anthropic.Anthropic())
    AnthropicInstrumentor().instrument(tracer_provider=provider)
    return client


def plain(client, request):
    return client.messages.create(**request)


def streamed(client, request):
    stream = client.messages.create(**request, stream=True)
    list(stream)
    return stream


def stream_helper(client, request):
    with client.messages.stream(**request) as stream:
        list(stream)
        return stream.get_final_message()


@pytest.fixture(autouse=True)
def uninstrumented_afterwards():
    yield
    if AnthropicInstrumentor().is_instrumented_by_opentelemetry:
        AnthropicInstrumentor().uninstrument()


@pytest.mark.parametrize("traced", [built_in_before, built_in_after, package_before, package_after])
@pytest.mark.parametrize("call", [plain, streamed, stream_helper])
def test_each_call_has_one_span_and_its_stats(fake, traced, call):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    client = traced(provider)
    request = {"model": "claude-sonnet-5-5", "max_tokens": 64, "system": SYSTEM}
    with cached_and_counted(fake, len(QUESTIONS), stream=call is not plain):
        results = [call(client, request | {"messages": [{"role": "user", "content": text}]}) for text in QUESTIONS]

    reads = [received.read_tokens for received in fake.requests]
    assert [cachewrap.stats(result).read_tokens for result in results] == reads
    spans = exporter.get_finished_spans()
    assert [span.attributes["gen_ai.usage.cache_read.input_tokens"] for span in spans] == reads
