import asyncio
import contextvars
import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.apis import ALL, CHAT, GEMINI, MESSAGES, on
from helpers.sdks import SYSTEM, Host, both, counts, done, drained, entered, in_loop, message, wrapped

import cachewrap
from cachewrap import stats, step


@pytest.fixture
def ask():
    """Makes a call of ten tokens and returns its stats."""
    client = Host(message(input_tokens=10)).anthropic()
    return lambda: MESSAGES.ask(client)


@step
def at_module_level():
    pass


class Agent:
    def __init__(self):
        self.callback = self.run

    @step
    def run(self, ask):
        return self, ask().step

    @step
    @classmethod
    def above(cls, ask):
        return cls, ask().step

    @classmethod
    @step
    def below(cls, ask):
        return cls, ask().step

    @step
    @staticmethod
    def static(ask):
        return ask().step


@in_loop
async def test_all_four_kinds_of_function(ask):
    @step
    def plain(times: int = 1):
        """Kept."""
        return [ask()]

    @step
    async def coroutine():
        await asyncio.sleep(0)
        return [ask()]

    @step
    def generator():
        yield ask()

    @step(name="named")
    async def async_generator():
        await asyncio.sleep(0)
        yield ask()

    functions = {"plain": plain, "coroutine": coroutine, "generator": generator, "named": async_generator}
    for name, function in functions.items():
        assert stats(function).calls == 0
        for _ in range(2):
            assert [call.step for call in await drained(function())] == [name]
        assert ask().step is None
        assert stats(function) == function.cache_stats
        assert (stats(function).calls, stats(function).input_tokens) == (2, 20)
    assert inspect.iscoroutinefunction(coroutine)
    assert inspect.isgeneratorfunction(generator)
    assert inspect.isasyncgenfunction(async_generator)
    assert (plain.__name__, plain.__doc__, str(inspect.signature(plain))) == ("plain", "Kept.", "(times: int = 1)")


def test_a_generator_keeps_its_protocol_and_does_not_leak_its_step(ask):
    @step
    def generator():
        try:
            assert (yield) == "sent"
            yield
        except KeyError:
            yield "caught"
        finally:
            ask()
        return "returned"

    running = generator()
    next(running)
    assert ask().step is None
    running.send("sent")
    assert running.throw(KeyError()) == "caught"
    with pytest.raises(StopIteration, match="returned"):
        next(running)

    next(running := generator())
    contextvars.Context().run(running.close)
    assert stats(generator).calls == 2


@in_loop
async def test_an_async_generator_cleans_up_within_its_step(ask):
    @step
    async def generator():
        try:
            yield (yield)
        finally:
            ask()

    await anext(running := generator())
    assert await running.asend("sent") == "sent"
    await asyncio.create_task(running.aclose())
    assert stats(generator).calls == 1


def test_methods(ask):
    agent = Agent()
    assert agent.run(ask) == Agent.run(agent, ask) == (agent, "run")
    assert (agent.above(ask), Agent.below(ask), agent.static(ask)) == ((Agent, "above"), (Agent, "below"), "static")
    assert stats(agent.run).calls == Agent.run.cache_stats.calls == 2
    assert stats(Agent.above).calls == stats(Agent.below).calls == stats(Agent.static).calls == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_steps_can_be_copied_and_pickled_like_their_functions(clone):
    assert clone(at_module_level) is at_module_level
    twin = clone(Agent())
    assert twin.callback.__self__ is twin
    assert clone(Agent.run) == Agent.run


def test_nested_steps_roll_up_and_recursion_counts_once(ask):
    @step
    def inner(depth):
        return inner(depth - 1) if depth else ask().step

    with step("outer") as outer:
        ask()
        with step() as unnamed:
            assert inner(1) == "outer/inner/inner"
    assert (stats(outer).calls, stats(unnamed).calls, stats(inner).calls) == (2, 1, 1)


def test_an_error_leaves_the_step(ask):
    @step
    def failing():
        ask()
        raise KeyError

    with pytest.raises(KeyError), step("outer"):
        failing()
    assert (ask().step, stats(failing).calls) == (None, 1)


@in_loop
async def test_tasks_inherit_a_step_and_keep_their_own_apart(ask):
    async def work(name):
        async with step(name):
            await asyncio.sleep(0)
            return ask().step

    async with step("all") as everything:
        assert await asyncio.gather(work("a"), work("b")) == ["all/a", "all/b"]
    assert stats(everything).calls == 2


def test_bind_carries_a_step_and_its_options_into_a_pool(ask):
    with step("pool", mode="off") as pooled, ThreadPoolExecutor(4) as pool:
        calls = list(pool.map(pooled.bind(lambda _: ask()), range(140)))
        assert pool.submit(ask).result().step is None
    assert {(call.step, call.mode) for call in calls} == {("pool", "off")}
    assert (stats(pooled).calls, stats(pooled).input_tokens) == (140, 1400)
    assert len(pooled._self_totals._records) == 0


def test_the_innermost_option_wins_for_its_calls_only(fake):
    client = MESSAGES.client(fake, ttl="5m")
    with step(ttl="1h", mode="off"):
        assert MESSAGES.ask(client, SYSTEM).write_tokens == 0
        with step(mode="on"):
            assert set(MESSAGES.ask(client, SYSTEM).writes_by_ttl) == {"1h"}
    assert set(MESSAGES.ask(client, SYSTEM.upper()).writes_by_ttl) == {"5m"}


def test_a_steps_total_is_partial_until_its_streams_end(fake):
    with step() as streaming:
        stream = MESSAGES.open(MESSAGES.client(fake), MESSAGES.request(SYSTEM), stream=True)
    assert stats(streaming).partial
    list(stream)
    assert (counts(streaming), stats(streaming).partial) == (counts(stream), False)


@on(*ALL)
@both
async def test_a_stream_stays_in_the_step_that_opened_it(fake, api, is_async):
    async with wrapped(fake, api.kind, is_async, provider=api.provider) as client:
        with step() as opening:
            stream = await done(api.open(client, api.request(SYSTEM), stream=True))
        with step() as reading:
            await drained(api.events(stream))
    assert (counts(opening), stats(reading).calls) == (counts(fake.requests[0]), 0)


async def enter(manager):
    async with entered(manager):
        pass


DEFERRED = {
    "coroutine": (MESSAGES, lambda client, request: client.messages.create(**request), done),
    "stream": (MESSAGES, lambda client, request: client.messages.stream(**request), enter),
    "runner": (MESSAGES, lambda client, request: client.beta.messages.tool_runner(**request, tools=[]), drained),
    "raw": (CHAT, lambda client, request: client.chat.completions.with_streaming_response.create(**request), enter),
    "chat": (GEMINI, lambda client, _: client.chats.create(model=GEMINI.model).send_message_stream("Hi"), drained),
}


@pytest.mark.parametrize("name", DEFERRED)
@in_loop
async def test_a_call_that_the_sdk_puts_off_belongs_to_the_step_that_makes_it(fake, name):
    api, prepare, make = DEFERRED[name]
    async with wrapped(fake, api.kind, is_async=True) as client:
        with step() as preparing:
            deferred = prepare(client, api.request(SYSTEM))
        with step() as making:
            await make(deferred)
    assert (stats(preparing).calls, stats(making).calls) == (0, 1)


def test_mistakes_name_their_fix():
    with pytest.raises(TypeError, match="Did you mean 'scope'"):
        cachewrap.step(scop="a")
    with pytest.raises(TypeError, match="name is a string"):
        step(7)
    with step() as running, pytest.raises(RuntimeError, match="Call step"), running:
        pass
