"""Every log format, and every way of saving one, gives the same figures. Whatever cannot be used is named."""

import base64
import gzip
import json
from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path

import pytest
import yaml
from helpers.apis import prose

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
    assert report["arms"]["as_sent"] == pytest.approx(report["calibration"]["billed"], rel=0.001)
    assert (report["left_out"], report["untimed"]) == ({}, None)
    assert report["period"] == [CALLS[0][0].timestamp(), CALLS[-1][0].timestamp()]


def test_batch_files_are_replayed_as_ordinary_calls(replay):
    claude = [{"custom_id": str(n), "params": BODY} for n in range(3)]
    body = {"model": "gpt-6.1-sol", "messages": [{"role": "user", "content": prose(2000)}]}
    gpt = [{"custom_id": str(n), "method": "POST", "url": "/v1/chat/completions", "body": body} for n in range(3)]
    for log in (lines(claude), json.dumps({"requests": claude}, indent=1), lines(gpt)):
        report = replay(log)
        assert report["arms"]["as_sent"]["read_tokens"] == pytest.approx(4000, abs=5)
        assert report["untimed"] == {"calls": 3, "spacing": 1}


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
