"""A store in a file is private and bounded, and whatever happens to the file costs no call."""

import asyncio
import os
import signal
import sqlite3
import time

import pytest
from helpers.apis import ALL, MESSAGES, on, prose
from helpers.bursts import PATIENCE, results, sides, until, warns_once
from helpers.sdks import SYSTEM
from helpers.stores import FORK, exit_codes

import cachewrap
from cachewrap._store import jobs, sqlite

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def server(file):
    return file


def knows_the_prompt(file, caller):
    return caller(MESSAGES, store=file.new_worker()).ask(99).prompt.stable_end >= 4900


@on(*ALL)
def test_the_files_are_their_owners_alone_and_hold_no_text_or_credential(file, caller, api):
    settings = {"aws_access_key_id" if api.kind == "bedrock" else "api_key": "secretkey"}
    client = caller(api, settings=settings, store=file.url, scope="secretscope", show_text=True)
    for number in range(3):
        turns = ["secret question", "secret answer", f"secret {number}"]
        client.run(client.call(api.request(f"{SYSTEM}\n\nsecret {prose(90, number)}", turns, tools=["secreta"])))
    assert file.keys("request:*")
    for path in file.path.parent.iterdir():
        assert path.stat().st_mode & 0o777 == 0o600
        assert not any(word in path.read_bytes() for word in (b"secret", b"parcel", b"127.0.0.1"))


def test_a_relative_path_is_from_where_the_client_was_wrapped(file, caller, monkeypatch):
    monkeypatch.chdir(file.path.parent)
    client = caller(MESSAGES, store="sqlite:///store.db")
    monkeypatch.chdir("..")
    client.ask()
    assert knows_the_prompt(file, caller)


@pytest.mark.parametrize("url", ["sqlite://store.db", "sqlite:///", "sqlite:///no/such/folder/store.db"])
def test_a_bad_url_raises_at_once(fake, url):
    with pytest.raises(ValueError, match=r"sqlite:///FILE|folder that exists"):
        cachewrap.wrap(fake.client("anthropic"), store=url)


def test_a_full_file_forgets_what_was_written_longest_ago(file, monkeypatch):
    monkeypatch.setattr(sqlite, "MOST_PAGES", 500)
    backend = sqlite.File(file.path)
    for number in range(300):
        rows = [(f"{number}:{part}", bytes(200), 60) for part in range(20)]
        assert backend.put([*rows, ("in use", b"%d" % number, 60)], {})
    assert backend.get(["0:0", "299:0", "in use"]) == [b"", bytes(200), b"299"]
    assert file.sql("PRAGMA page_count")[0][0] <= 500


def test_a_key_expires(file, wait):
    backend = sqlite.File(file.path)
    backend.put([("claim", b"ours", 5)], {})
    assert not backend.put([("claim", b"theirs", 5)], {"claim": b""})
    wait(6)
    assert backend.get(["claim"]) == [b""]
    assert backend.put([("claim", b"theirs", 5)], {"claim": b""})


def test_processes_that_make_and_change_a_file_at_once_lose_no_update(file):
    def count():
        backend = sqlite.File(file.path)
        for _ in range(100):
            while True:
                [seen] = backend.get(["count"])
                if backend.put([("count", seen + b"x", 600)], {"count": seen}):
                    break

    processes = [FORK.Process(target=count, daemon=True) for _ in range(4)]
    for process in processes:
        process.start()
    assert exit_codes(processes) == [0] * 4
    assert sqlite.File(file.path).get(["count"]) == [b"x" * 400]


def test_a_process_that_is_killed_in_mid_write_costs_the_others_nothing(fake, file, workers, caller):
    def write_half():
        backend = sqlite.File(file.path)
        backend.get(["connected"])
        backend._connection.execute("PRAGMA cache_size = 1")  # so that the half is on disk
        backend._connection.create_function("stop", 0, lambda: os.kill(os.getpid(), signal.SIGSTOP))
        backend._connection.execute(
            "CREATE TEMP TRIGGER half AFTER INSERT ON store WHEN new.key = '150' BEGIN SELECT stop(); END"
        )
        backend.put([(str(number), bytes(2000), 600) for number in range(300)], {})

    victim = FORK.Process(target=write_half, daemon=True)
    victim.start()
    os.waitpid(victim.pid, os.WUNTRACED)
    try:
        others = [workers(range(first, 32, 4)) for first in range(4)]
        time.sleep(0.2)
        assert fake.requests == []  # they are waiting for the file
    finally:
        victim.kill()
    assert exit_codes(others) == [0] * 4
    assert (len(fake.requests), len(fake.writers)) == (32, 1)
    assert file.sql("PRAGMA integrity_check") == [("ok",)]
    assert file.sql("SELECT key FROM store WHERE key = '0'") == []
    assert knows_the_prompt(file, caller)


def test_a_child_goes_on_sharing_after_its_parent_has_closed_the_file(file):
    """With its parent's connection it would hold no lock, and so write to a log that had been deleted."""
    backend, began, closed = sqlite.File(file.path), FORK.Event(), FORK.Event()
    backend.put([("parent", b"1", 600)], {})

    def child():
        backend.get(["parent"])
        began.set()
        closed.wait(PATIENCE)
        backend.put([("child", b"2", 600)], {})

    (process := FORK.Process(target=child, daemon=True)).start()
    began.wait(PATIENCE)
    backend._close()
    closed.set()
    assert exit_codes([process]) == [0]
    assert backend.get(["parent", "child"]) == [b"1", b"2"]


def test_a_lock_that_passes_is_silent_and_blocks_no_loop(fake, file, caller):
    client = caller(MESSAGES, is_async=True, store=file.url)
    client.ask(0)
    before = len(file.keys("request:*"))
    with file.connect() as other:
        other.execute("BEGIN IMMEDIATE")
        [call] = client.burst([1])
        fake.arrived(2)
        for _ in range(20):
            client.run(asyncio.sleep(0.001))
        assert not call.done()
    assert call.result(PATIENCE).read_tokens == 5000
    assert len(file.keys("request:*")) == before + 1


@sides
def test_a_file_that_stays_locked_costs_one_wait_and_one_warning(file, caller, monkeypatch, finish_jobs, is_async):
    monkeypatch.setattr(jobs, "RETRY_AFTER", 0)
    client = caller(MESSAGES, is_async, store=file.url)
    client.ask(0)
    before = len(file.keys("request:*"))
    with file.connect() as other, warns_once("store.db failed"):
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(jobs, "TIMEOUT", 0.05)
        client.ask(1)
        finish_jobs()
        monkeypatch.setattr(jobs, "TIMEOUT", 4 * PATIENCE)
        for number in range(2, 6):
            assert results(client.burst([number]))[0].read_tokens == 5000
            finish_jobs()
    until(lambda: client.ask(6) and len(file.keys("request:*")) > before)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("corrupt", "not a database"),
        ("damaged", "malformed"),
        ("newer", "newer release"),
        ("foreign", "another program"),
        ("read-only", "readonly"),
        ("full", "full"),
    ],
)
def test_a_file_that_cannot_be_used_costs_one_warning_and_is_left_alone(
    file, caller, monkeypatch, finish_jobs, fault, cause
):
    monkeypatch.setattr(jobs, "RETRY_AFTER", 0)
    (backend := sqlite.File(file.path)).get(["made"])
    backend._close()
    match fault:
        case "corrupt":
            file.path.write_bytes(b"Not a database. " * 99)
        case "damaged":
            file.path.write_bytes(file.path.read_bytes()[:1024] + b"\xff" * 2048)
        case "newer" | "foreign":
            file.sql(f"PRAGMA user_version = {sqlite.FORMAT + 1 if fault == 'newer' else 0}")
        case "read-only":  # permissions would not stop root
            connect = sqlite3.connect
            monkeypatch.setattr(
                sqlite3, "connect", lambda path, **how: connect(f"file:{path}?mode=ro", uri=True, **how)
            )
        case "full":
            monkeypatch.setattr(sqlite, "MOST_PAGES", 1)
    before = file.path.read_bytes()
    client = caller(MESSAGES, store=file.url, hold=0)
    with warns_once(cause):
        assert [client.ask(number).read_tokens for number in range(3)] == [0, 5000, 5000]
        finish_jobs()
    assert file.path.read_bytes() == before
