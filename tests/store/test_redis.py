"""Workers share what they learn and hold, and lose no call when they cannot."""

import asyncio
import multiprocessing
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import redis
from helpers import bursts
from helpers.apis import ALL, MESSAGES, clock, on, prose
from helpers.bursts import PATIENCE, Caller, kinds, paused, results, sides, stays, until, warns_once
from helpers.sdks import SYSTEM, drained

import cachewrap
from cachewrap._call import keep_alive
from cachewrap._store import jobs
from cachewrap._store import redis as _redis

pytestmark = [
    pytest.mark.skipif(not shutil.which("redis-server"), reason="there is no redis-server on PATH"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
fake, caller = bursts.fake, bursts.caller
FORK = multiprocessing.get_context("fork")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder, *settings):
        self.port, self.settings = free_port(), settings
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}"
        self.db = redis.Redis.from_url(self.url, retry=None)
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self.settings]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(self._answers)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.db.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def new_worker(self):
        """The store of a process that has just started."""
        _redis.store_at.cache_clear()
        return _redis.store_at(self.url)

    def keys(self, pattern="*"):
        return self.db.keys(_redis.PREFIX + pattern)

    def waiting(self, processes):
        until(lambda: sum(map(self.db.scard, self.keys("hold:*:waiting"))) == processes)

    def claims(self):
        return [key for key in self.keys("hold:*") if key.count(b":") == 3]

    def lapse(self):
        self.db.delete(*self.claims())

    def scripts_run(self):
        return self.db.info("commandstats")["cmdstat_eval"]["calls"]


@pytest.fixture
def finish_jobs(monkeypatch):
    """Waits for the stores' background jobs. One that outlived its server would warn in the next test."""
    queues = []
    monkeypatch.setattr(_redis, "Jobs", lambda size: queues.append(made := jobs.Jobs(size)) or made)
    return lambda: until(lambda: not any(queue._queued for queue in queues))


@pytest.fixture
def server(tmp_path, monkeypatch, finish_jobs):
    monkeypatch.setattr(jobs, "TIMEOUT", PATIENCE)
    monkeypatch.setattr(jobs, "SLOW_SECONDS", PATIENCE)
    server = Server(tmp_path)
    try:
        yield server
        finish_jobs()
    finally:
        server.kill()
        _redis.store_at.cache_clear()


@pytest.fixture
def workers(fake, server, caller):
    """Starts a process that makes a burst of calls, and exits with 0 if all of them succeed."""
    started = []
    caller(MESSAGES, store=server.url).ask(system="The fork inherits this worker's threads and connections.")
    fake.requests.clear()

    def work(numbers, stream):
        results(Caller(fake, MESSAGES, store=server.url).burst(numbers, stream))

    def start(numbers, stream=True):
        started.append(process := FORK.Process(target=work, args=(numbers, stream), daemon=True))
        process.start()
        return process

    yield start
    for process in started:
        process.kill()


def exit_codes(processes):
    return [process.join(PATIENCE) or process.exitcode for process in processes]


@on(*ALL)
def test_a_new_worker_knows_its_route(server, caller, api):
    def ask(minute):
        return caller(api, store=server.new_worker()).ask(minute, system=f"{clock()}\n\n{SYSTEM}")

    ask(1), ask(2)
    assert ask(3).read_tokens >= 4096


def test_a_new_worker_cuts_a_text_where_others_did(server, fake):
    def ask(document, question):
        client = MESSAGES.client(fake, store=server.new_worker())
        return MESSAGES.ask(client, "Answer from the text.", [f"{prose(3000, document)}\nQuestion {question}?"])

    calls = [ask(document, question) for document in range(2) for question in range(3)]
    assert [call.read_tokens > 3000 for call in calls] == [False, False, True, False, True, True]


def test_a_route_has_the_same_name_in_every_process(fake, server):
    """A forked worker would not show this, since it has its parent's hash seed and addresses."""
    script = f"""if True:
        import cachewrap
        from helpers import apis
        from cachewrap.testing._clients import make_client
        for api in apis.ALL:
            client = make_client(api.kind, "{fake.url}", {{}})
            cachewrap.wrap(client, provider=api.provider, store="{server.url}")
            api.ask(client, apis.prose(5000), tools=["a"])
    """
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True, timeout=6 * PATIENCE)
    known = [api.ask(api.client(fake, store=server.url), SYSTEM, tools=["a"]).prompt.stable_end >= 5000 for api in ALL]
    assert known == [True] * len(ALL)


def test_a_new_worker_knows_the_conversation(server, caller, wait):
    caller(MESSAGES, store=server.new_worker(), ttl="5m").ask()
    wait(400)
    client = caller(MESSAGES, store=server.new_worker())
    assert client.run(client.call(MESSAGES.request(SYSTEM, ["Question 0?", "Yes.", "Why?"]))).miss.reason == "expired"


def test_32_calls_in_4_processes_make_one_write(fake, server, workers):
    with paused(fake.first_tokens):
        processes = [workers(range(first, 32, 4)) for first in range(4)]
        server.waiting(3)
        fake.arrived(1)
        stays(lambda: len(fake.requests) == 1)
    assert exit_codes(processes) == [0] * 4
    assert (len(fake.requests), len(fake.writers)) == (32, 1)


def test_a_plain_burst_in_several_workers_sends_one_warm_up(fake, server, caller):
    stores = [server.new_worker() for _ in range(3)]
    with paused(fake.whole_answers):
        calls = []
        for number, store in enumerate(stores):
            calls += caller(MESSAGES, store=store).burst(range(number, 12, 3))
            bursts.waiting(3, store)
            fake.arrived(1)
        server.waiting(2)
        with paused(fake.first_tokens):
            server.lapse()
            bursts.lapse(stores[0])
            fake.arrived(2)
            stays(lambda: len(fake.requests) == 2)
        fake.arrived(13)
    results(calls)
    assert (len(fake.writers), sum(not request.generated for request in fake.requests)) == (1, 1)


def test_a_warm_up_that_fails_is_not_sent_again_by_another_worker(fake, server, caller, monkeypatch):
    def slow_to_release(client, script, *args, run=_redis._run):
        time.sleep(0.03 * (script is _redis._RELEASE))  # it must not undo a claim that is made after it
        return run(client, script, *args)

    monkeypatch.setattr(_redis, "_run", slow_to_release)
    first, second = (server.new_worker() for _ in range(2))
    with warns_once("warm-up failed"), paused(fake.whole_answers):
        calls = caller(MESSAGES, store=first).burst([0])
        fake.arrived(1)
        calls += caller(MESSAGES, store=second).burst([1, 2])
        server.waiting(1)
        fake.fail(503)
        server.lapse()
        fake.arrived(3)
        stays(server.claims)
        calls += caller(MESSAGES, store=server.new_worker()).burst([3, 4])
        server.waiting(1)
        server.lapse()
        fake.arrived(4)
    results(calls)
    assert [request.body["max_tokens"] for request in fake.requests].count(0) == 1


@sides
def test_other_workers_go_at_the_first_output_of_a_stream_that_is_not_read(fake, server, caller, is_async):
    leader, follower = (caller(MESSAGES, is_async, store=server.new_worker()) for _ in range(2))
    with paused(fake.first_tokens):
        stream = leader.run(leader.open(leader.question(), stream=True))
        [held] = follower.burst([1])
        server.waiting(1)
    assert held.result(PATIENCE).read_tokens == 5000
    leader.run(drained(stream))


def test_a_leader_that_fails_hands_over_to_one_other_worker(fake, server, caller):
    first, *others = (caller(MESSAGES, store=server.new_worker()) for _ in range(3))
    fake.fail(500)
    with paused(fake.headers):
        [leader] = first.burst([0], stream=True)
        fake.arrived(1)
        rest = [client.burst([number], stream=True)[0] for number, client in enumerate(others, 1)]
        server.waiting(2)
    assert leader.exception(PATIENCE).status_code == 500
    assert sorted(stats.read_tokens for stats in results(rest)) == [0, 5000]


def test_killing_the_leaders_process_loses_no_other_call(fake, server, workers):
    fake.hang(300)
    leader = workers([0])
    until(lambda: fake.requests)
    others = [workers(range(first, 25, 3)) for first in (1, 2, 3)]
    server.waiting(3)
    leader.kill()
    assert all(server.db.pttl(key) > 0 for key in server.keys("hold:*"))
    server.lapse()
    assert exit_codes(others) == [0] * 3
    assert (len(fake.requests), len(fake.writers)) == (25, 1)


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
        nodes.insert(0, nodes.pop(nodes[0].tell("KEYSLOT", _redis.PREFIX) * 3 // 16384))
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


def test_work_that_waits_for_redis_is_bounded():
    queue, release, ran = jobs.Jobs(max_bytes=100_000), threading.Event(), []
    for _ in range(500):
        queue.start(lambda: ran.append(release.wait(PATIENCE)), weight=9000)
    release.set()
    queue._pool.shutdown()
    assert len(ran) == 10


def test_workers_share_one_budget_of_pings(fake, server, caller, wait, monkeypatch):
    monkeypatch.setattr(keep_alive, "LOOK_EVERY", 0.005)
    clients = [caller(MESSAGES, store=server.new_worker(), ttl="5m").client for _ in range(3)]
    kept = [cachewrap.prewarm(client, keep_alive=True, **MESSAGES.request(SYSTEM, ())) for client in clients]
    for pings in range(1, 4):
        wait(280)
        fake.arrived(3 + pings)
        stays(lambda: len(fake.requests) == 3 + pings)  # noqa: B023
    for one in kept:
        one.close()
