"""`prepare_batch` and `cachewrap batch`, with the results submitted to the fake provider."""

import copy
import json
import re
from pathlib import Path

import pytest
from helpers.apis import BINDING, CHAT, MESSAGES, RESPONSES, Api, on, prose
from helpers.sdks import markers

import cachewrap
from cachewrap._call.batch import LIMITS
from cachewrap._cli import main

RULES = prose(2000)
DOCUMENTS = [f"{name} {prose(5000, name)}\n\n" for name in "ABC"]


def items(api=BINDING, system=RULES, questions=6):
    bodies = [api.request(system, [f"{document}Is {n} é?"]) for n in range(questions) for document in DOCUMENTS]
    if api.name == "messages":
        return [{"custom_id": str(n), "params": body} for n, body in enumerate(bodies)]
    url = "/v1/chat/completions" if api.name == "chat" else "/v1/responses"
    return [{"custom_id": str(n), "method": "POST", "url": url, "body": body} for n, body in enumerate(bodies)]


def submit(client, requests):
    """The total stats of a batch."""
    return sum(
        map(cachewrap.stats, client.messages.batches.results(client.messages.batches.create(requests=requests).id))
    )


def test_the_rest_reads_what_the_primer_wrote_and_the_saving_is_as_stated(fake):
    given, client = items(), BINDING.client(fake)
    prepared = primer, rest = cachewrap.prepare_batch(given, replays_thinking=False)
    assert given == items()
    assert [item["custom_id"] for item in primer + rest] == [item["custom_id"] for item in given]
    first = submit(client, primer)
    fake.advance(3000)
    second = submit(client, rest)
    assert (first.calls, first.read_tokens, first.writes_by_ttl) == (3, 0, {"1h": 3 * 7001})
    assert (second.read_tokens, second.write_tokens) == (15 * 7001, 0)
    assert [request.body["requests"] for request in fake.requests if request.body] == [primer, rest]
    assert prepared.saving == pytest.approx((first + second).saved, rel=0.01)
    assert f"about ${prepared.saving:.4f} (62%)" in str(prepared)
    assert copy.deepcopy(prepared).saving == prepared.saving


def test_the_documented_lines_give_every_result_once(fake):
    page = (Path(__file__).parents[2] / "docs" / "jobs.md").read_text("utf-8")
    code = page.partition("## Batch APIs")[2].partition("```python")[2].partition("```")[0]
    exec(
        code,
        {
            "cachewrap": cachewrap,
            "client": fake.client("anthropic"),
            "items": items(MESSAGES),
            "results": (found := []),
        },
    )
    assert sorted(int(one.custom_id) for one in found) == list(range(18))
    assert sum(one.result.message.usage.cache_read_input_tokens > 0 for one in found) == 15


def test_a_batch_that_has_markers_gets_no_more(fake):
    _, rest = cachewrap.prepare_batch(items(MESSAGES))
    twins = [{"custom_id": name, "params": MESSAGES.request(prose(900))} for name in "ab"]
    submit(MESSAGES.client(fake), twins + rest)
    assert fake.requests[0].body["requests"] == twins + rest


def test_a_cold_batch_reads_nothing_even_after_a_plain_pre_warm(fake):
    client = MESSAGES.client(fake)
    cachewrap.prewarm(client, model=MESSAGES.model, system=RULES)
    cold, again = submit(client, items(MESSAGES)), submit(client, items(MESSAGES))
    assert (cold.read_tokens, cold.writes_by_ttl, again.read_tokens) == (0, {"5m": 18 * 2000}, 18 * 2000)


@on(CHAT, RESPONSES, Api("chat", "openai", "gpt-5.4"))
def test_openais_items(fake, api):
    prepared = primer, rest = cachewrap.prepare_batch(items(api))
    for item in primer + rest:
        assert list(item) == ["custom_id", "method", "url", "body"]
        fake.client("openai").post(item["url"].removeprefix("/v1"), body=item["body"], cast_to=object)
    assert (len(primer), len(rest)) == (3, 15)
    assert all(request.read_tokens > 6900 and not request.write_tokens for request in fake.requests[3:])
    assert prepared.saving > 0


def test_only_what_pays_at_the_long_lifetimes_price_is_primed():
    pairs = items(MESSAGES, system=None, questions=2)
    prepared = cachewrap.prepare_batch(pairs)
    assert (prepared, prepared.saving) == (([], pairs), 0)
    assert "no saving is expected" in str(prepared)
    assert len(cachewrap.prepare_batch(pairs, ttl="5m").primer) == 3
    # Each further item of the primer would write the whole system prompt again.
    primer, rest = cachewrap.prepare_batch(items(MESSAGES, system=prose(50_000)))
    assert (len(primer), {path for item in rest for path in markers(item)}) == (1, {"params.system.0"})


def test_nothing_is_cut_where_reasoning_will_be_sent_back():
    primer, rest = cachewrap.prepare_batch(items(), replays_thinking=True)
    assert len(primer) == 1
    assert [item["params"]["messages"] for item in primer + rest] == [item["params"]["messages"] for item in items()]


def test_by_default_nothing_is_cut_and_a_warning_gives_what_the_word_would_save():
    with pytest.warns(cachewrap.CacheWarning, match=r"about \$([\d.]+)\. .* add replays_thinking=False") as caught:
        prepared = cachewrap.prepare_batch(items())
    assert all(isinstance(item["params"]["messages"][0]["content"], str) for item in prepared.primer + prepared.rest)
    with cachewrap.step(replays_thinking=False):
        saved = cachewrap.prepare_batch(items()).saving - prepared.saving
    assert float(re.search(r"\$(\d\.\d+)", str(caught[0].message))[1]) == pytest.approx(saved, rel=0.2)


def test_the_command_asks_for_the_word_by_its_own_flag(tmp_path, capsys):
    assert command(tmp_path, "\n".join(map(json.dumps, items())).encode()) == 0
    assert "add --no-replays-thinking" in capsys.readouterr().err
    assert main(["batch", str(tmp_path / "job.jsonl"), "-o", str(tmp_path / "out"), "--no-replays-thinking"]) == 0
    printed = capsys.readouterr()
    assert (printed.out[:15], printed.err) == ("3 in the primer", "")


def test_no_saving_is_stated_without_a_price():
    prepared = cachewrap.prepare_batch(items(Api("messages", "anthropic", "claude-unheard-of")), replays_thinking=False)
    assert (len(prepared.primer), prepared.saving) == (3, None)
    assert "cannot be estimated" in str(prepared)


def test_no_primer_is_asked_for_where_a_read_costs_no_less():
    primer, rest = cachewrap.prepare_batch(items(Api("chat", "openai", "gpt-4o")))
    assert (primer, len(rest)) == ([], 18)


def test_an_empty_batch_and_a_bad_one():
    assert cachewrap.prepare_batch([]) == ([], [])
    with pytest.raises(ValueError, match=r"requests\[18\]: its custom_id '0' is also that of requests\[0\]"):
        cachewrap.prepare_batch(items() * 2)
    with pytest.raises(TypeError, match="not one dict"):
        cachewrap.prepare_batch({"requests": items()})


def test_only_anthropic_takes_several_models_and_only_openai_any_custom_id():
    cachewrap.prepare_batch(items(MESSAGES)[:1] + items(BINDING)[1:2])
    cachewrap.prepare_batch([items(CHAT)[0] | {"custom_id": "a/b.pdf"}])
    with pytest.raises(ValueError, match=r"requests\[1\]: it is for another model"):
        cachewrap.prepare_batch(items(CHAT)[:1] + items(Api("chat", "openai", "gpt-4o"))[1:2])


def test_the_limits_hold_for_each_batch_as_it_is_marked(monkeypatch):
    rest = cachewrap.prepare_batch(items(CHAT)).rest
    size = sum(len(json.dumps(item, ensure_ascii=False, separators=(",", ":")).encode()) + 1 for item in rest)
    monkeypatch.setitem(LIMITS, "body", (15, size))
    assert cachewrap.prepare_batch(items(CHAT)).rest == rest
    for limits in ((14, size), (15, size - 1)):
        monkeypatch.setitem(LIMITS, "body", limits)
        with pytest.raises(ValueError, match="a batch has 15 items"):
            cachewrap.prepare_batch(items(CHAT))


def test_the_items_hold_one_copy_of_the_text_that_they_share():
    rest = cachewrap.prepare_batch(items(MESSAGES)).rest
    assert len({id(item["params"]["messages"][0]["content"][0]["text"]) for item in rest}) == len(DOCUMENTS)


# The command


def command(tmp_path, content):
    (file := tmp_path / "job.jsonl").write_bytes(content)
    return main(["batch", str(file), "-o", str(tmp_path / "out")])


FORMS = {
    "lines": lambda given: "\n".join(map(json.dumps, given)).encode(),
    "as Windows saves them": lambda given: "\r\n\r\n".join(map(json.dumps, given)).encode("utf-8-sig"),
    "as PowerShell saves them": lambda given: "\r\n".join(map(json.dumps, given)).encode("utf-16"),
    "as jq prints them": lambda given: "\n".join(json.dumps(item, indent=2) for item in given).encode(),
    "an array": lambda given: json.dumps(given).encode(),
    "an indented array": lambda given: json.dumps(given, indent=2).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_command_writes_both_files_and_states_the_saving(tmp_path, capsys, form):
    given = items(MESSAGES)
    given[4]["params"]["metadata"] = {"big": 2**70, "half": "\ud83d", "separator": "\u2028"}
    assert command(tmp_path, FORMS[form](given)) == 0
    files = (tmp_path / "out" / name for name in ("primer.jsonl", "rest.jsonl"))
    prepared = cachewrap.prepare_batch(given)
    assert tuple([json.loads(line) for line in file.read_bytes().splitlines()] for file in files) == prepared
    assert str(prepared) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"custom_id": "x", ', "not JSON"),
        (b'{"temperature": NaN}', "only Python reads NaN"),
        (b'"caf\xe9"', "not UTF-8"),
        (b'"Hello."', "not a str"),
        ({"params": {}}, "needs a custom_id"),
        ({"custom_id": "x"}, "needs its request"),
        ({"custom_id": "x", "params": {"messages": []}}, "has no model"),
        ({"custom_id": "x", "params": {"model": "m"}}, "has no messages"),
        ({"custom_id": "x", "params": {"model": "m", "messages": [1]}}, "wrong shape"),
        ({"custom_id": "x", "url": "/v1/embeddings", "body": {"model": "m"}}, "its url must be"),
        (items(CHAT)[1], "another API"),
        *((items()[1] | {"custom_id": name}, "a custom_id of up to 64") for name in ("a/b.pdf", "x" * 65, "é", "a\n")),
        ({"custom_id": "x", "params": BINDING.request() | {"stream": True}}, "no stream"),
        ({"custom_id": "x", "params": BINDING.request() | {"speed": "fast"}}, "no speed"),
        ({"custom_id": "x", "params": BINDING.request() | {"thread": {"type": "create"}}}, "no thread"),
        ({"custom_id": "x", "params": BINDING.request() | {"max_tokens": 0}}, "no max_tokens of 0"),
        (items()[0], "also that of line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_nothing_is_written(tmp_path, capsys, line, words):
    line = line if isinstance(line, bytes) else json.dumps(line).encode()
    assert command(tmp_path, json.dumps(items()[0]).encode() + b"\n\n" + line) == 1
    assert words in capsys.readouterr().err.partition("job.jsonl, line 3: ")[2]
    assert not (tmp_path / "out").exists()


def test_a_bad_item_of_an_array_is_named(tmp_path, capsys):
    assert command(tmp_path, FORMS["an indented array"]([items()[0], []])) == 1
    assert "item 2 of the array at line 1: an item is an object" in capsys.readouterr().err


def test_a_file_that_is_empty_missing_or_in_the_way(tmp_path, capsys):
    (own := tmp_path / "rest.jsonl").write_text(text := json.dumps(items()[0]))
    assert command(tmp_path, b"\n") == 1
    assert main(["batch", str(tmp_path / "absent"), "-o", str(tmp_path)]) == 1
    assert main(["batch", str(own), "-o", str(tmp_path)]) == 1
    causes = ("has no batch items", "No such file", "would be overwritten")
    assert all(map(str.__contains__, capsys.readouterr().err.splitlines(), causes, strict=False))
    assert own.read_text() == text
