"""Redis in all its forms, and that workers lose no call when it fails."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from helpers.apis import ALL, MESSAGES, on, prose
from helpers.bursts import PATIENCE, Caller, kinds, paused, results, sides, stays, until, warns_once
from helpers.sdks import SYSTEM
from helpers.stores import FORK, Server, exit_codes, free_port

import cachewrap
from cachewrap._store import jobs
from cachewrap._store import store as _store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def server(redis_server):
    return redis_server


def burst_through_an_outage(fake, holder, stores, caller, kill):
    """Kills a server while three workers wait for a fourth's claim, which `holder` has. Then lets that claim lapse."""
    with paused(fake.first_tokens):
        calls = []
        for first, store in enumerate(stores):
            calls += caller(MESSAGES, store=store).burst(range(first, 16, 4), stream=True)
            fake.arrived(1)
        holder.waiting(3)
        until(lambda: all(store._elsewhere for store in stores[1:]))
        kill()
        until(lambda: holder.process.returncode is None or all(store._jobs._retry_at for store in stores[1:]))
        stays(lambda: len(fake.requests) == 1)
    if holder.process.returncode is not None:
        calls[0].result(PATIENCE)
        for store in stores:
            store._elsewhere = dict.fromkeys(store._elsewhere, time.monotonic())
    results(calls)
    assert (len(fake.requests), len(fake.writers)) == (16, 1)


def test_killing_redis_in_mid_burst_loses_no_call_and_makes_one_write(fake, server, caller):
    with pytest.warns(cachewrap.CacheWarning, match="Redis store failed"):
        burst_through_an_outage(fake, server, [server.new_worker() for _ in range(4)], caller, server.kill)


class Node(Server):
    def __init__(self, folder, others):
        self.bus = free_port()
        settings = f"--cluster-enabled yes --cluster-port {self.bus} --cluster-config-file {self.bus}.conf"
        super().__init__(folder, *settings.split(), "--repl-diskless-sync-delay", "0")
        self.tell("SET-CONFIG-EPOCH", len(others) + 1)
        for other in others:
            self.tell("MEET", "127.0.0.1", other.port, other.bus)

    def tell(self, *command):
        return self.db.execute_command("CLUSTER", *command)


@pytest.fixture
def cluster(server, tmp_path, finish_jobs):
    """Three masters: the one that has our slot, and then the others. Nodes that a test adds are killed with them."""
    nodes = []
    try:
        for number in range(3):
            nodes.append(node := Node(tmp_path, nodes))
            node.tell("ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
        until(lambda: all("state:ok" in str(node.tell("INFO")) for node in nodes))
        nodes.insert(0, nodes.pop(nodes[0].tell("KEYSLOT", _store.PREFIX) * 3 // 16384))
        yield nodes
        finish_jobs()
    finally:
        for node in nodes:
            node.kill()


def test_sharing_resumes_on_the_replica_that_takes_over(cluster, caller, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "RETRY_AFTER", 0)
    cluster.append(replica := Node(tmp_path, cluster))
    until(lambda: all(cluster[0].tell("MYID") in node.tell("NODES") for node in cluster))
    until(lambda: all(replica.tell("MYID") in node.tell("NODES") for node in cluster))
    replica.tell("REPLICATE", cluster[0].tell("MYID"))
    client = caller(MESSAGES, store=cluster[0].url)
    client.ask(0)
    until(lambda: replica.keys("request:*"))
    cluster[0].kill()
    with warns_once("Redis store failed"):
        client.ask(1)
        replica.tell("FAILOVER", "TAKEOVER")
        until(lambda: client.ask(2) and "cmdstat_eval" in replica.db.info("commandstats"))


def test_workers_share_a_cluster_through_any_of_its_nodes(fake, cluster, caller):
    caller(MESSAGES, store=cluster[1].url).ask(0)
    assert caller(MESSAGES, store=cluster[2].url + "/0").ask(1).prompt.stable_end >= 4900
    fake.requests.clear()

    def work(first):
        client = Caller(fake, MESSAGES, store=cluster[first % 3].url)
        results(client.burst(range(first, 32, 4), stream=True, system=prose(5000, "cold")))

    with paused(fake.first_tokens):
        processes = [FORK.Process(target=work, args=[first], daemon=True) for first in range(4)]
        for process in processes:
            process.start()
        cluster[0].waiting(3)
    assert exit_codes(processes) == [0] * 4
    assert (len(fake.requests), len(fake.writers)) == (32, 1)


def test_a_cold_burst_connects_to_a_cluster_once(cluster, caller):
    """Otherwise a call that is still connecting when the URL's node dies would report a healthy cluster as down."""

    def asked_for_slots(calls):
        cluster[1].db.config_resetstat()
        cluster[1].db.client_pause(200)  # so that every call begins before the first has connected
        results(caller(MESSAGES, store=cluster[1].new_worker()).burst(range(calls), stream=True))
        return cluster[1].db.info("commandstats")["cmdstat_cluster|slots"]["calls"]

    assert asked_for_slots(8) == asked_for_slots(1)


@pytest.mark.parametrize("killed", range(3), ids=["with_our_keys", "in_the_url", "neither"])
def test_killing_a_clusters_node_in_mid_burst_loses_no_call_and_makes_one_write(fake, cluster, caller, killed):
    stores = [cluster[1].new_worker() for _ in range(4)]
    with nullcontext() if killed else pytest.warns(cachewrap.CacheWarning, match="Redis store failed"):
        burst_through_an_outage(fake, cluster[0], stores, caller, cluster[killed].kill)


@pytest.mark.parametrize(
    "query",
    [
        "decode_responses=true",
        "encoding=utf-16&decode_responses=True&protocol=3",
        "socket_timeout=0.000001&max_connections=1&retry_on_timeout=true&health_check_interval=1",
        "pool_timeout=5&CLIENT_CLASS=myapp.Client",
    ],
)
def test_a_urls_options_for_the_applications_own_client_are_left_out(server, caller, query):
    server.db.config_set("requirepass", "p&ss")
    server.url += f"?{query}&db=3&password=p%26ss"
    results(caller(MESSAGES, store=server.new_worker()).burst(range(4), stream=True))
    assert caller(MESSAGES, store=server.new_worker()).ask(5).prompt.stable_end >= 4900
    assert list(server.db.info("keyspace")) == ["db3"]


@on(*ALL)
def test_every_key_expires_and_holds_no_text_or_credential(fake, server, caller, api):
    settings = {"aws_access_key_id" if api.kind == "bedrock" else "api_key": "secretkey"}
    client = caller(api, settings=settings, store=server.url, scope="secretscope", show_text=True, volatile="^Mood.*")
    for number in range(3):
        system = f"Secret time: 09:0{number}\n\nMood secret{number}\n\n{SYSTEM}\n\nsecret {prose(90, number)}"
        turns = ["secret question", "secret answer", f"secret {number}"]
        client.run(client.call(api.request(system, turns, tools=["secreta", "secretb"][:: (-1) ** number])))
    keys = server.db.keys()
    assert keys
    assert all(key.startswith(b"cachewrap:") and server.db.ttl(key) > 0 for key in keys)
    stored = b" ".join([*keys, *server.db.mget(keys)]).lower()
    assert not any(word in stored for word in (b"secret", b"parcel", b"09:0", b"127.0.0.1"))


@sides
@kinds
def test_a_warm_call_costs_one_round_trip_and_has_saved_when_it_ends(fake, server, caller, is_async, stream):
    client = caller(MESSAGES, is_async, store=server.url)
    client.ask(0)
    for count, turns in enumerate((["Another question?"], ["Question 0?", "Yes.", prose(3000)]), 2):
        before, visits = server.scripts_run(), set(server.keys("request:*"))
        with paused(fake.first_tokens):
            call = client.start(client.call(MESSAGES.request(SYSTEM, turns), stream))
            fake.arrived(count)
            assert server.scripts_run() == before + 1
            server.db.client_pause(50)  # so that a save that was not awaited would come late
        call.result(PATIENCE)
        assert server.scripts_run() == before + 2
        assert set(server.keys("request:*")) - visits


@sides
@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_an_outage_costs_one_short_wait_and_one_warning_and_sharing_resumes(
    server, caller, monkeypatch, is_async, fault
):
    monkeypatch.setattr(jobs, "RETRY_AFTER", 4 * PATIENCE)
    store = server.new_worker()
    client = caller(MESSAGES, is_async, store=store)
    client.ask(0)
    server.db.flushall()
    server.kill() if fault == "down" else server.process.send_signal(signal.SIGSTOP)
    with warns_once("Redis store failed"), monkeypatch.context() as patch:
        patch.setattr(jobs, "TIMEOUT", 0.05)  # the sockets' own stays long, as for a name lookup
        assert client.ask(1).read_tokens == 5000
        patch.setattr(jobs, "TIMEOUT", 4 * PATIENCE)
        assert results(client.burst([2]))[0].read_tokens == 5000
    server.start() if fault == "down" else server.process.send_signal(signal.SIGCONT)
    monkeypatch.setattr(jobs, "RETRY_AFTER", 0)
    store._jobs.fail("again")
    until(lambda: client.ask(3) and server.keys("request:*"))


def test_an_async_client_blocks_no_loop_and_needs_no_room_in_its_executor(fake, server, caller):
    client, ended = caller(MESSAGES, is_async=True, store=server.url), threading.Event()
    client.ask(0)
    client.loop.set_default_executor(full := ThreadPoolExecutor(1))
    full.submit(ended.wait, 2 * PATIENCE)
    server.process.send_signal(signal.SIGSTOP)
    [call] = client.burst([1])
    for _ in range(20):
        client.run(asyncio.sleep(0.001))
    assert len(fake.requests) == 1
    server.process.send_signal(signal.SIGCONT)
    assert call.result(PATIENCE).read_tokens == 5000
    ended.set()


@pytest.mark.parametrize("garbage", ["bytes", "json", "list", "truncated"])
def test_garbage_in_every_key_is_survived_and_replaced(server, caller, garbage):
    caller(MESSAGES, store=server.new_worker()).ask(0)
    for key in [*server.keys(), *(key + b":waiting" for key in server.keys("hold:*"))]:
        value = server.db.getdel(key) or b""
        if garbage == "list":
            server.db.rpush(key, "x")
        else:
            forged = b'{"key": 1, "calls": 99, "returns": "x"}'
            server.db.set(key, {"bytes": b"\xff\x00", "json": forged, "truncated": value[:-2]}[garbage])
    assert results(caller(MESSAGES, store=server.new_worker()).burst([1]))[0].held == 0
    assert caller(MESSAGES, store=server.new_worker()).ask(2).prompt.stable_end >= 4900


def test_valkey_urls_are_taken(server, caller):
    caller(MESSAGES, store=server.url.replace("redis", "valkey")).ask()
    assert server.keys("request:*")


def test_a_store_that_stays_slow_is_not_waited_for(server, caller, monkeypatch):
    monkeypatch.setattr(jobs, "RETRY_AFTER", 4 * PATIENCE)
    monkeypatch.setattr(jobs, "SLOW_SECONDS", 0)
    client = caller(MESSAGES, store=server.new_worker())
    with warns_once("slow answers"):
        client.ask(0), client.ask(1)
    before = server.scripts_run()
    assert (client.ask(2).read_tokens, server.scripts_run()) == (5000, before)
