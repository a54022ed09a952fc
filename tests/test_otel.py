import contextvars
import subprocess
import sys
from dataclasses import replace

import anthropic
import pytest
from helpers.apis import MESSAGES, RESPONSES, on, prose
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

import cachewrap
from cachewrap import otel
from cachewrap._base.stats import CacheStats, Miss

CALL = CacheStats(
    input_tokens=1000,
    uncached_tokens=100,
    read_tokens=600,
    write_tokens=300,
    output_tokens=50,
    cost=0.5,
    saved=-0.25,
    miss=Miss(reason="system_changed", detail="d", fix="f", place="system[0]", tokens=300, cost=0.125, text="SECRET"),
    mode="on",
    provider="bedrock",
    model="claude",
    route="r1",
    step="research",
    started=1_700_000_000.0,
)


class Telemetry:
    def __init__(self):
        self.exporter, self.reader, self.traces = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader])

    def hook(self, **options):
        return otel.hook(tracer_provider=self.traces, meter_provider=self.meters, **options)

    def spans(self):
        return self.exporter.get_finished_spans()

    def points(self):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points for metric in scope.metrics}


@pytest.fixture
def telemetry():
    return Telemetry()


def test_the_span_explains_the_call_without_its_text(telemetry):
    telemetry.hook(standard_usage=False)(CALL)
    (span,) = telemetry.spans()
    assert (span.name, span.start_time) == ("cachewrap claude", 1_700_000_000 * 10**9)
    assert span.attributes[conventions.GEN_AI_PROVIDER_NAME] == "aws.bedrock"
    assert span.attributes[conventions.GEN_AI_REQUEST_MODEL] == "claude"
    assert span.attributes["cachewrap.usage.cache_read.input_tokens"] == 600
    assert span.attributes["cachewrap.miss.place"] == "system[0]"
    assert span.attributes["cachewrap.step"] == "research"
    assert "SECRET" not in span.to_json()


def test_a_failed_call_has_its_status_or_else_its_exception(telemetry, fake):
    client = cachewrap.wrap(fake.client("anthropic", max_retries=0), on_call=telemetry.hook())
    MESSAGES.ask(client)
    fake.fail(429)
    with pytest.raises(anthropic.RateLimitError):
        MESSAGES.ask(client)
    fake.hang(1)
    with pytest.raises(anthropic.APITimeoutError):
        MESSAGES.ask(client, timeout=0.05)
    errors = [None, "429", "APITimeoutError"]
    assert [span.attributes.get("error.type") for span in telemetry.spans()] == errors
    assert [span.status.is_ok for span in telemetry.spans()] == [True, False, False]
    assert [point.attributes.get("error.type") for point in telemetry.points()["cachewrap.requests"]] == errors


def test_counters_add_up_and_savings_can_fall(telemetry):
    hook = telemetry.hook(standard_usage=False)
    hook(CALL)
    hook(replace(CALL, miss=None, saved=0.125, could_save=2.0, held=1.5))
    points = telemetry.points()
    tokens = {point.attributes["cachewrap.cache"]: point.value for point in points.pop("cachewrap.input_tokens")}
    assert tokens == {"read": 1200, "write": 600, "uncached": 200}
    reasons = {point.attributes.get("cachewrap.miss.reason"): point.value for point in points.pop("cachewrap.requests")}
    assert reasons == {"system_changed": 1, None: 1}
    assert {name: point.value for name, (point,) in points.items()} == {
        "cachewrap.cost": 1.0,
        "cachewrap.saved": -0.125,
        "cachewrap.could_save": 2.0,
        "cachewrap.miss.cost": 0.125,
        "cachewrap.held": 1.5,
    }


def test_nothing_is_reported_on_request_that_another_instrumentation_would_count(telemetry):
    telemetry.hook(standard_usage=False)(CALL)
    names = {*telemetry.spans()[0].attributes, *telemetry.points()}
    assert {name for name in names if not name.startswith("cachewrap.")} == {
        conventions.GEN_AI_PROVIDER_NAME,
        conventions.GEN_AI_REQUEST_MODEL,
    }


def test_standard_usage_follows_the_conventions(telemetry):
    telemetry.hook()(CALL)
    (span,) = telemetry.spans()
    assert (span.name, span.kind.name) == ("chat claude", "CLIENT")
    assert {name: value for name, value in span.attributes.items() if name.startswith("gen_ai.")} == {
        conventions.GEN_AI_OPERATION_NAME: "chat",
        conventions.GEN_AI_PROVIDER_NAME: "aws.bedrock",
        conventions.GEN_AI_REQUEST_MODEL: "claude",
        conventions.GEN_AI_USAGE_INPUT_TOKENS: 1000,
        conventions.GEN_AI_USAGE_OUTPUT_TOKENS: 50,
        conventions.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 600,
        "gen_ai.usage.cache_write.input_tokens": 300,
    }
    usage = {name: points[0] for name, points in telemetry.points().items() if name.startswith("gen_ai.")}
    assert {name: point.value for name, point in usage.items()} == {
        "gen_ai.client.inference.usage.input_tokens": 1000,
        "gen_ai.client.inference.usage.output_tokens": 50,
        "gen_ai.client.inference.usage.cache_read.input_tokens": 600,
        "gen_ai.client.inference.usage.cache_write.input_tokens": 300,
    }
    assert {point.attributes["gen_ai.token.modality"] for point in usage.values()} == {"unknown"}


@on(MESSAGES, RESPONSES)
@pytest.mark.parametrize("stream", [False, True])
def test_each_token_is_counted_once_whether_or_not_the_sdk_traces_the_call(telemetry, fake, api, stream):
    traced = {"open_telemetry": {"tracer_provider": telemetry.traces}} if api is MESSAGES else {}
    client = cachewrap.wrap(fake.client(api.kind, **traced), on_call=telemetry.hook())
    stats = api.ask(client, prose(2000), stream=stream)
    assert len(telemetry.spans()) == 1 + bool(traced)
    usage = [span.attributes.get(conventions.GEN_AI_USAGE_INPUT_TOKENS) for span in telemetry.spans()]
    assert list(filter(None, usage)) == [stats.input_tokens]


def test_provider_names_are_those_of_the_conventions():
    known = {name.value for name in conventions.GenAiProviderNameValues}
    assert set(otel._PROVIDERS.values()) - known == {"moonshot_ai"}  # It is newer than that package's list.


def test_routes_steps_and_places_make_no_new_series(telemetry):
    hook = telemetry.hook()
    for n in range(20):
        hook(replace(CALL, route=f"r{n}", step=f"s{n}", miss=replace(CALL.miss, place=f"messages[{n}]")))
    assert max(map(len, telemetry.points().values())) == 3


def test_unknown_is_not_recorded_as_zero(telemetry):
    telemetry.hook(standard_usage=True)(CacheStats())
    assert set(telemetry.points()) == {"cachewrap.requests", "cachewrap.held"}
    assert not [name for name in telemetry.spans()[0].attributes if "tokens" in name or "cost" in name]


def test_a_stream_that_outlives_the_callers_span_is_still_its_child(telemetry):
    with telemetry.traces.get_tracer("app").start_as_current_span("handler"):
        context = contextvars.copy_context()
    context.run(telemetry.hook(), CALL)
    caller, ours = telemetry.spans()
    assert ours.parent.span_id == caller.context.span_id


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['opentelemetry'] = None; import cachewrap.otel"
    assert "cachewrap[otel]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
