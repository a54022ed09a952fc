import shutil

import pytest
from helpers import bursts
from helpers.apis import MESSAGES
from helpers.bursts import PATIENCE, Caller, results, until
from helpers.stores import FORK, File, Server

from cachewrap._store import jobs
from cachewrap._store import store as _store

fake, caller = bursts.fake, bursts.caller


@pytest.fixture
def finish_jobs(monkeypatch):
    """Waits for the stores' background jobs. One that outlived its server would warn in the next test."""
    queues = []
    monkeypatch.setattr(_store, "Jobs", lambda *args: queues.append(made := jobs.Jobs(*args)) or made)
    return lambda: until(lambda: not any(queue._queued for queue in queues))


@pytest.fixture
def patient_jobs(monkeypatch):
    monkeypatch.setattr(jobs, "TIMEOUT", PATIENCE)
    monkeypatch.setattr(jobs, "SLOW_SECONDS", PATIENCE)
    yield
    _store.store_at.cache_clear()


@pytest.fixture
def file(tmp_path, patient_jobs, finish_jobs):
    yield File(tmp_path)
    finish_jobs()


@pytest.fixture
def redis_server(tmp_path, patient_jobs, finish_jobs):
    if not shutil.which("redis-server"):
        pytest.skip("there is no redis-server on PATH")
    server = Server(tmp_path)
    try:
        yield server
        finish_jobs()
    finally:
        server.kill()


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
