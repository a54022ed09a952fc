"""Prices an agent whose tools or effort change, beside pydantic-ai: `python benchmarks/changes.py`.

The agent makes 30 calls, and something changes at every fifth. Each figure is an input bill on the fake provider, as a
share of what the anthropic SDK's own requests would cost uncached. pydantic-ai has `cache=True`, and is left out unless
it is installed.
"""

import asyncio
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from _prompts import prose
from _rig import heading, row

import cachewrap
from cachewrap.testing import FakeProvider

MODEL = "claude-opus-5"
CALLS, CALLS_IN_PHASE = 30, 5
SYSTEM = prose(32_000, "system").decode()
SCHEMA = {"type": "object", "properties": {}}
TOOLS = [{"name": f"tool_{n}", "description": prose(600, n).decode(), "input_schema": SCHEMA} for n in range(11)]


class Workload(NamedTuple):
    title: str
    tools: Callable[[int], int] = lambda phase: 6
    efforts: tuple[str, ...] = ("high",)
    has_user: bool = False
    """Each phase ends in an answer, to which the user replies."""

    def settings(self, call: int) -> tuple[list[dict], str]:
        phase = call // CALLS_IN_PHASE
        return TOOLS[: self.tools(phase)], self.efforts[phase % len(self.efforts)]

    def script(self, fake: FakeProvider) -> None:
        for call in range(1, CALLS + 1):
            answers = call == CALLS or (self.has_user and call % CALLS_IN_PHASE == 0)
            fake.reply(tool=None if answers else "tool_0")


WORKLOADS = (
    Workload("Nothing changes"),
    Workload("A tool is added", tools=lambda phase: 6 + phase),
    Workload("A tool is removed", tools=lambda phase: 11 - phase),
    Workload("The effort changes when the user writes", efforts=("high", "low"), has_user=True),
    Workload("The effort changes after a tool's result", efforts=("high", "low")),
)


def text_after(fake: FakeProvider) -> str:
    """The tool's result, or the user's turn, that follows the latest reply."""
    return prose(3200, ("turn", len(fake.requests))).decode()


def with_sdk(fake: FakeProvider, workload: Workload, append_only: bool) -> None:
    client = cachewrap.wrap(fake.client("anthropic"), store=cachewrap.MemoryStore(), append_only=append_only)
    history = [{"role": "user", "content": text_after(fake)}]
    for call in range(CALLS):
        tools, effort = workload.settings(call)
        reply = client.messages.create(
            model=MODEL, max_tokens=500, system=SYSTEM, tools=tools, output_config={"effort": effort}, messages=history
        )
        content = text_after(fake)
        if reply.stop_reason == "tool_use":
            content = [{"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": content}]
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": content}]


async def with_pydantic_ai(fake: FakeProvider, workload: Workload) -> None:
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    def offered(context: object, definition: object) -> object:
        names = [tool["name"] for tool in workload.settings(len(fake.requests))[0]]
        return definition if definition.name in names else None

    def settings(context: object) -> dict:
        return {"cache": True, "max_tokens": 500, "thinking": workload.settings(len(fake.requests))[1]}

    tools = [
        Tool(lambda: text_after(fake), name=tool["name"], description=tool["description"], prepare=offered)
        for tool in TOOLS
    ]
    model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=fake.client("async-anthropic")))
    agent, history = Agent(model, instructions=SYSTEM, tools=tools, model_settings=settings), []
    while len(fake.requests) < CALLS:
        history = (await agent.run(text_after(fake), message_history=history)).all_messages()


def totals(workload: Workload, run: Callable[[FakeProvider, Workload], None]) -> tuple[float, int]:
    """Gives a run's bill and its input tokens."""
    with FakeProvider() as fake:
        workload.script(fake)
        run(fake, workload)
    assert [request.status for request in fake.requests] == [200] * CALLS
    return sum(one.bill for one in fake.requests), sum(one.input_tokens for one in fake.requests)


def main() -> None:
    warnings.simplefilter("error", cachewrap.CacheWarning)
    runs = {
        "cachewrap": lambda fake, workload: with_sdk(fake, workload, append_only=False),
        "`append_only=True`": lambda fake, workload: with_sdk(fake, workload, append_only=True),
    }
    if find_spec("pydantic_ai"):
        runs["pydantic-ai"] = lambda fake, workload: asyncio.run(with_pydantic_ai(fake, workload))
    heading(f"Simulated input bill on {MODEL}, as a share of uncached", "Every fifth call", *runs)
    for workload in WORKLOADS:
        results = [totals(workload, run) for run in runs.values()]
        _, uncached = results[0]
        row(workload.title, *(f"{bill / uncached:.3f}" for bill, _ in results))


if __name__ == "__main__":
    main()
