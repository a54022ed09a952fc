"""Every log format, and every way of saving one, gives the same figures. Whatever cannot be used is named."""

import base64
import gzip
import json
import shlex
from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path

import pytest
import yaml
from helpers.apis import prose

import cachewrap
from cachewrap._cli import main

CASSETTES = Path(__file__).parents[2] / "cassettes"
URL, MODEL = "https://api.anthropic.com/v1/messages", "claude-sonnet-4-6"
SYSTEM = [{"type": "text", "text": prose(2000) + " é", "cache_control": {"type": "ephemeral"}}]
BODY = {"model": MODEL, "max_tokens": 9, "system": SYSTEM, "messages": [{"role": "user", "content": "Hi."}]}
# When each call is made, and what it reads and writes. The last comes after the entry has lapsed.
CALLS = [
    (datetime(2027, 1, 4, 9, minute, tzinfo=UTC), read, 3000 - read) for minute, read in ((0, 0), (1, 3000), (9, 0))
]


def answer(read, written):
    counts = {"input_tokens": 1, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"type": "message", "usage": counts | {"output_tokens": 1}}


def stream(*counts):
    return f"event: message_start\r\ndata: {json.dumps({'type': 'message_start', 'message': answer(*counts)})}\r\n\r\n"


def plain(at, *counts):
    return {"time": at.isoformat(), "url": URL, "request": BODY, "response": answer(*counts)}


def bedrock(at, read, written):
    counts = {"inputTokenCount": 1, "cacheReadInputTokenCount": read, "cacheWriteInputTokenCount": written}
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": f"{at:%Y-%m-%dT%H:%M:%SZ}",
        "region": "us-east-1",
        "operation": "InvokeModel",
        "modelId": f"global.anthropic.{MODEL}",
        "accountId": "1",
        "input": {"inputBodyJson": {name: BODY[name] for name in ("system", "messages")}, **counts},
    }


def litellm(at, read, written, call_type="acompletion"):
    details = {"cached_tokens": read, "cache_write_tokens": written}
    return {
        "call_type": call_type,
        "startTime": at.timestamp(),
        "model": MODEL,
        "custom_llm_provider": "anthropic",
        "messages": [{"role": "system", "content": SYSTEM}, *BODY["messages"]],
        "response": {"usage": {"prompt_tokens": 3001, "prompt_tokens_details": details}},
    }


def har(at, *counts):
    content = {"encoding": "base64", "text": base64.b64encode(stream(*counts).encode()).decode()}
    return {
        "startedDateTime": at.isoformat(),
        "request": {"method": "POST", "url": f"{URL}?beta=true", "postData": {"text": json.dumps(BODY)}},
        "response": {"status": 200, "content": content},
    }


def cassette(at, *counts):
    body, headers = gzip.compress(stream(*counts).encode()), {"Date": [format_datetime(at, usegmt=True)]}
    return {
        "request": {"method": "POST", "uri": URL, "body": json.dumps(BODY)},
        "response": {"status": {"code": 200}, "headers": headers, "body": {"string": body}},
    }


def go_cassette(at, *counts):
    headers = {"Date": [format_datetime(at, usegmt=True)]}
    return {
        "request": {"method": "POST", "url": URL, "body": json.dumps(BODY)},
        "response": {"status": "200 OK", "code": 200, "headers": headers, "body": stream(*counts)},
    }


def ruby_cassette(*call):
    entry = cassette(*call)
    return entry | {"request": {"method": "post", "uri": URL, "body": {"string": json.dumps(BODY)}}}


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(inner)} for key, inner in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(typed, value))}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def span(at, attributes, **more):
    start = int(at.timestamp()) * 10**9
    times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**9)}
    one = {"spanId": f"{at.minute:016}", "attributes": typed(attributes)["kvlistValue"]["values"], **times, **more}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [one]}]}]}


def gen_ai(at, read, written, encode=json.dumps, **more):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": MODEL,
        "gen_ai.system_instructions": encode([{"type": "text", "content": SYSTEM[0]["text"]}]),
        "gen_ai.input.messages": encode([{"role": "user", "parts": [{"type": "text", "content": "Hi."}]}]),
        "gen_ai.usage.input_tokens": 3001,
        "gen_ai.usage.cache_read.input_tokens": read,
        "gen_ai.usage.cache_write.input_tokens": written,
    }
    return span(at, attributes, **more)


def open_inference(at, read, written):
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": MODEL,
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.contents.0.message_content.text": "Hi.",
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": SYSTEM[0]["text"],
        "llm.token_count.prompt": 3001,
        "llm.token_count.prompt_details.cache_read": read,
        "llm.token_count.prompt_details.cache_write": written,
    }
    return span(at, attributes)


def langfuse(at, read, written):
    return {
        "id": f"{at.minute:016}",
        "type": "GENERATION",
        "startTime": at.isoformat(),
        "model": MODEL,
        "input": [{"role": "system", "content": SYSTEM}, *BODY["messages"]],
        "usageDetails": {"input": 1, "input_cache_read": read, "input_cache_creation": written, "total": 3002},
    }


def langfuse_blob(at, *counts):
    seen = langfuse(at, *counts)
    return {
        "id": seen["id"],
        "type": "GENERATION",
        "start_time": f"{at:%Y-%m-%d %H:%M:%S.%f}",
        "provided_model_name": MODEL,
        "input": json.dumps(seen["input"]),
        "usage_details": seen["usageDetails"],
    }


def every(entry, *more):
    return [entry(*call, *more) for call in CALLS]


def lines(entries):
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)


LOGS = {
    "plain": lines(every(plain)),
    "milliseconds": lines(plain(*call) | {"time": call[0].timestamp() * 1000} for call in CALLS),
    "bedrock": lines(every(bedrock)),
    "cloudwatch export": "".join(f"{entry['timestamp']} {json.dumps(entry)}\n" for entry in every(bedrock)),
    "cloudwatch query": json.dumps(
        {"events": [{"logStreamName": "s", "message": json.dumps(entry)} for entry in every(bedrock)]}, indent=4
    ),
    "litellm": lines(every(litellm)),
    "litellm messages": json.dumps(every(litellm, "anthropic_messages")),
    "litellm indented": "\n".join(json.dumps(entry, indent=2) for entry in every(litellm)),
    "har": json.dumps({"log": {"version": "1.2", "entries": every(har)}}, indent=2),
    "cassette": yaml.safe_dump({"interactions": every(cassette), "version": 1}),
    "go-vcr": yaml.safe_dump({"version": 2, "interactions": every(go_cassette)}, explicit_start=True),
    "ruby vcr": yaml.safe_dump({"http_interactions": every(ruby_cassette)}).replace("!!binary", "!binary"),
    "langfuse": json.dumps({"trace": {"id": "1"}, "observations": every(langfuse)}, indent=2),
    "langfuse blob": lines(every(langfuse_blob)),
    "spans": lines(every(gen_ai)),
    "spans structured": lines(every(gen_ai, list)),
    "spans openinference": lines(every(open_inference)),
}
SAVED = {
    "clean": str.encode,
    "windows": lambda text: (
        ("\n" + text.replace("\n", "\n\n" if text[0] == "{" else "\n")).replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def replay(tmp_path, capsys):
    """Gives the report, or the message if the command fails."""

    def run(log, *arguments):
        if not isinstance(log, Path):
            (tmp_path / "log").write_bytes(log if isinstance(log, bytes) else log.encode())
            log = tmp_path / "log"
        status, printed = main(["replay", str(log), *map(str, arguments), "--json"]), capsys.readouterr()
        assert printed.err.count("\n") == status
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_calls_however_it_was_saved(replay, name, saved):
    report = replay(SAVED[saved](LOGS[name]))
    billed = {"calls": 3, "input_tokens": 9003, "read_tokens": 3000, "write_tokens": 6000}
    assert report["calibration"]["billed"] == billed | {"cost": pytest.approx((3 + 300 + 7500) * 3e-6)}
    assert report["arms"]["as_sent"] == report["calibration"]["billed"]
    if not name.startswith("spans"):  # which lose the breakpoint
        assert report["calibration"]["simulated"] == pytest.approx(report["calibration"]["billed"], rel=0.001)
    assert report["arms"]["default"]["read_tokens"] == pytest.approx(3000, abs=2)
    assert (report["left_out"], report["untimed"]) == ({}, None)
    assert report["period"] == [CALLS[0][0].timestamp(), CALLS[-1][0].timestamp()]


@pytest.mark.parametrize("name", LOGS)
def test_a_request_counts_once_however_many_files_hold_it(replay, tmp_path, name):
    for file in "ab":
        (tmp_path / file).write_bytes(LOGS[name].encode())
    assert replay(tmp_path) == replay(tmp_path / "a") | {"left_out": {"copy": 3}}


def test_requests_that_are_alike_in_one_file_each_count(replay):
    assert replay(lines([plain(*CALLS[0])] * 3))["arms"]["as_sent"]["calls"] == 3


@pytest.mark.parametrize("order", [list, reversed])
def test_a_call_counts_once_across_tools_and_by_its_whole_copy(replay, order):
    inner = gen_ai(*CALLS[0], spanId="inner", parentSpanId=langfuse(*CALLS[0])["id"])
    without_text = langfuse(*CALLS[1]) | {"input": None}
    report = replay(lines(order([inner, langfuse(*CALLS[0]), without_text, gen_ai(*CALLS[1])])))
    assert (report["total"]["calls"], report["left_out"], report["covered"]) == (2, {"copy": 2}, 1)


def test_spans_under_one_parent_each_count(replay):
    siblings = [gen_ai(*CALLS[0], spanId=name, parentSpanId="agent") for name in "abc"]
    assert replay(lines(siblings))["total"]["calls"] == 3


def test_traces_say_what_is_assumed_and_what_was_cut(replay, tmp_path, capsys):
    cut = [
        gen_ai(*CALLS[0], spanId="dropped", droppedAttributesCount=4),
        gen_ai(*CALLS[0], lambda value: json.dumps(value)[:-9], spanId="shortened"),
    ]
    report = replay(LOGS["spans"] + lines([*cut, gen_ai(*CALLS[0], spanId="failed", status={"code": 2})]))
    assert (report["left_out"], report["covered"]) == ({"failed": 1, "truncated": 2}, 0.6)
    main(["replay", str(tmp_path / "log")])
    assert "3 calls came from traces" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["text", "tool_call_response"])
def test_a_traces_text_may_be_cut_but_not_its_tool_results(replay, kind):
    def asking(n):
        part = {"type": kind, "content": f"{prose(3000)}\n{prose(300, n)}"}
        return langfuse(*CALLS[0]) | {"id": n + 1, "input": [{"role": "user", "parts": [part]}], "usageDetails": {}}

    assert (replay(lines(map(asking, range(8))))["arms"]["default"]["read_tokens"] > 0) == (kind == "text")


@pytest.mark.parametrize(("model", "price"), [(f"anthropic/{MODEL}", 3e-6), (f"us.anthropic.{MODEL}", 3.3e-6)])
def test_where_a_trace_names_no_provider_its_model_does(replay, model, price):
    assert replay(LOGS["langfuse"].replace(MODEL, model))["arms"]["uncached"]["cost"] == pytest.approx(9003 * price)


def test_bedrocks_large_bodies_are_joined_from_the_folder(replay, tmp_path):
    (tmp_path / "data").mkdir()
    records = every(bedrock)
    for n, record in enumerate(records):
        body = json.dumps(record["input"].pop("inputBodyJson"))
        (tmp_path / "data" / f"{n}_input.json.gz").write_bytes(gzip.compress(body.encode()))
        record["input"]["inputBodyS3Path"] = f"s3://logs/09/data/{n}_input.json.gz"
    (tmp_path / "hour.json").write_text(lines(records))
    assert replay(tmp_path) == replay(LOGS["bedrock"])


def test_a_yaml_tag_is_read_as_its_text_and_nothing_is_run(replay, tmp_path):
    tagged = LOGS["cassette"].replace("Date:", "? !!python/object/apply:multidict.istr [Date]\n      :")
    made = tmp_path / "made"
    assert replay(f"{tagged}note: !!python/object/apply:os.mkdir ['{made}']\n") == replay(LOGS["cassette"])
    assert not made.exists()


def test_a_damaged_file_in_a_folder_is_named_and_costs_no_other(replay, tmp_path):
    damaged = {"a.yaml": b"interactions:\n- '", "b.json": b'{\n"log": [', "c.gz": gzip.compress(b"{}")[:-4]}
    for name, data in (damaged | {"d.jsonl": LOGS["plain"].encode()}).items():
        (tmp_path / name).write_bytes(data)
    report = replay(tmp_path)
    assert report["total"]["calls"] == 3
    assert [Path(path).name for path in report["damaged_files"]] == list(damaged)


def test_litellms_log_gets_the_line_that_wraps_litellm(replay):
    unmarked = {"messages": [{"role": "system", "content": prose(3000)}, *BODY["messages"]], "response": None}
    log = [litellm(*CALLS[0]) | unmarked | {"startTime": 1_799_000_000 + 9 * n} for n in range(5)]
    assert replay(lines(log))["wrap"] == "cachewrap.wrap(litellm)"


def claude_batch(model=MODEL):
    messages = ([{"role": "user", "content": f"{prose(3000)}\n{prose(200, n)}"}] for n in range(20))
    bodies = ({"model": model, "max_tokens": 9, "messages": one} for one in messages)
    return [{"custom_id": str(n), "params": body} for n, body in enumerate(bodies)]


def test_a_batch_file_is_priced_as_cachewrap_batch_would_prepare_it(replay, tmp_path):
    items = claude_batch()
    for log in (lines(items), json.dumps({"requests": items}, indent=1)):
        report = replay(log)
        uncached = report["arms"]["uncached"]
        assert uncached["cost"] == pytest.approx(uncached["input_tokens"] * 1.5e-6)
        assert report["saving"]["cost"] == pytest.approx(cachewrap.prepare_batch(items).saving, rel=0.01)
        assert shlex.split(report["wrap"]) == ["cachewrap", "batch", str(tmp_path / "log"), "-o", "prepared"]
    assert replay(lines(claude_batch("claude-sonnet-5-5")))["wrap"].endswith(" --no-replays-thinking")


def test_a_batch_that_the_provider_would_refuse_gets_the_cause(replay):
    assert "no stream in a batch" in replay(lines([{"custom_id": "1", "params": BODY | {"stream": True}}]))


def test_the_batches_of_two_providers_are_each_prepared(replay):
    body = {"model": "gpt-6.1-sol", "messages": [{"role": "user", "content": prose(2000)}]}
    gpt = [{"custom_id": str(n), "method": "POST", "url": "/v1/chat/completions", "body": body} for n in range(3)]
    apart = [replay(lines(items))["arms"]["default"]["cost"] for items in (claude_batch(), gpt)]
    assert replay(lines(claude_batch() + gpt))["arms"]["default"]["cost"] == pytest.approx(sum(apart))


@pytest.mark.parametrize("path", sorted(CASSETTES.glob("fake/*.yaml")), ids=lambda path: path.stem)
def test_our_own_cassettes_are_simulated_as_they_were_billed(replay, path):
    calibration = replay(path)["calibration"]
    assert calibration["billed"]["read_tokens"] > 0
    assert calibration["simulated"] == pytest.approx(calibration["billed"], rel=0.03)


def test_a_folder_is_read_in_order_of_time_with_each_file_once(replay, tmp_path):
    (folder := tmp_path / "logs" / "day").mkdir(parents=True)
    for name, entry in zip("cab", every(plain), strict=True):
        (folder / name).write_bytes(gzip.compress(lines([entry]).encode()))
    (folder / "README").write_text("Logs of the depot.\n")
    report = replay(folder.parent, folder / "a")
    assert report == replay(LOGS["plain"]) | {"other_files": 1}


def test_what_cannot_be_used_is_counted_by_kind_and_what_is_no_model_call_is_not(replay):
    call, cut = CALLS[0], [{"role": "user", "content": "Hel... (litellm_truncated skipped 9 chars) ...lo"}]
    stored = {"model": "gpt-6.1-sol", "input": "And?", "previous_response_id": "resp_1"}
    unusable = {
        "damaged": plain(*call) | {"request": BODY | {"messages": 7}},
        "unreadable_time": plain(*call) | {"time": "04/01/2027"},
        "truncated": litellm(*call) | {"messages": cut},
        "body_elsewhere": bedrock(*call) | {"input": {"inputBodyS3Path": "s3://logs/1_input.json.gz"}},
        "history_elsewhere": plain(*call) | {"url": "https://api.openai.com/v1/responses", "request": stored},
        "other_api": bedrock(*call) | {"modelId": "meta.llama3-8b-instruct-v1:0"},
        "failed": plain(*call) | {"status": 429},
    }
    no_url = {"time": 0, "request": BODY}
    scrubbed = plain(*call) | {"request": BODY | {"system": "(removed)"}}
    no_calls = [
        plain(*call) | {"url": f"{URL}/count_tokens"},
        litellm(*call, "aembedding"),
        litellm(*call) | {"cache_hit": True},
        bedrock(*call) | {"modelId": "amazon.titan-embed-text-v2:0"},
        {"level": "info"},
    ]
    report = replay(
        LOGS["plain"][:50] + "\n" + lines([*unusable.values(), *no_calls, no_url, scrubbed]) + LOGS["plain"]
    )
    assert report["left_out"] == dict.fromkeys(unusable, 1) | {"damaged": 3, "truncated": 2}
    assert report["arms"]["as_sent"] == replay(LOGS["plain"])["arms"]["as_sent"]
    assert "no model call to replay. Left out: 1 whose body is kept" in replay(lines([unusable["body_elsewhere"]]))


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("time,prompt\n1,Secret\n", "Bedrock invocation logs, LiteLLM"),
        ('{"prompt": "Secret"}\n', "Bedrock invocation logs, LiteLLM"),
        ("[INFO] Secret\n", "Bedrock invocation logs, LiteLLM"),
        (b"\x89PNG\r\n\x1a\n\0\xff", "Bedrock invocation logs, LiteLLM"),
        ("", "Bedrock invocation logs, LiteLLM"),
        ('{\n"log": {"entries": [{"Secret', "cut off or damaged at line 2"),
        ("interactions:\n- request: 'Secret", "the YAML is cut off"),
        (gzip.compress(LOGS["plain"].encode())[:-30], "not a whole gzip file"),
        (Path("absent.jsonl"), "No such file"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_gets_one_line_with_the_cause(replay, log, cause):
    message = replay(log)
    assert cause in message and "Secret" not in message


def test_bad_options_are_refused_and_no_log_is_overwritten(replay, tmp_path):
    assert "--rate" in replay(LOGS["plain"], "--rate", 0)
    assert "'anthropic'" in replay(LOGS["plain"], "--provider", "antropic")
    assert "is not a page" in replay(LOGS["plain"], "--html", tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == LOGS["plain"].encode()
