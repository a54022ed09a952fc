"""The small application that `cachewrap demo` and `cachewrap confirm` try things on: a parcel depot's assistant.

Here are its made-up prompts, how each SDK sends them, and the user's consent before money is spent.
"""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from importlib.util import find_spec
from itertools import cycle, islice, product
from string import ascii_lowercase
from typing import Any, Literal

from cachewrap._base.data import Json
from cachewrap._base.rules import Rules, rules_for
from cachewrap._base.stats import CacheStats, dollars
from cachewrap._call.options import environment_mode
from cachewrap._call.steps import step
from cachewrap._cli import Stop
from cachewrap._core.prompt import BYTES_PER_TOKEN
from cachewrap._stats.attach import stats
from cachewrap._wrap import wrap
from cachewrap.testing import FakeProvider

FIRST_TOKEN_SECONDS = 0.1
"""Long enough for the calls of a burst to overlap at the fake provider, as they would at a real one."""
OUTPUT_CAP = 16
"""The least that every API accepts. Replies are never used."""
CLOCK = r"^Current time: .*"
_GOODS = ("fragile", "chilled", "oversized", "insured", "perishable", "unlabelled")
_EVENTS = ("arrives late", "is refused at the door", "misses its van", "is found damaged", "is held at customs")
_ACTIONS = ("tell the sender", "refund the postage", "book the next van", "call the depot manager")


def handbook(tokens: int, depot: str | None = None) -> str:
    """A system prompt of about this size. Unless `depot` is given it opens like no other, so no cache holds it."""
    depot = depot or "".join(random.choices(ascii_lowercase, k=10)).title()
    rules = (
        f"When a parcel that is {goods} {event}, {action} and note it in the ledger."
        for action, event, goods in cycle(product(_ACTIONS, _EVENTS, _GOODS))
    )
    text = f"{depot} is a parcel depot, and you are its assistant. Answer in one sentence, by the rules below."
    while len(text) < tokens * BYTES_PER_TOKEN:
        text += "\n\n" + " ".join(islice(rules, 3))
    return text


def with_clock(system: str, now: datetime | None = None) -> str:
    """The commonest way to break a cache: a line at the top that changes on every turn."""
    return f"Current time: {now or datetime.now()}\n\n{system}"


def question(number: int) -> str:
    return f"Parcel {number} is {_GOODS[number % len(_GOODS)]} and {_EVENTS[number % len(_EVENTS)]}. What do I do?"


def history(turn: int) -> list[str]:
    """An agent's conversation at this turn, from 0. Its replies are scripted, so every run sends the same."""
    turns = ["Find out why the morning's parcels were late."]
    for van in range(1, turn + 1):
        scans = (f"Van {van}, stop {stop}: delivered {van * stop % 17} minutes late." for stop in range(1, 31))
        turns += [f"Show me the scans of van {van}.", "\n".join(scans)]
    return turns


def messages(turns: Sequence[str], replier: str = "assistant") -> list[Json]:
    """Gives turns their roles, which alternate from the user's."""
    return [{"role": role, "content": text} for role, text in zip(cycle(("user", replier)), turns)]


def _anthropic_request(model: str, system: str, turns: Sequence[str]) -> Json:
    return {"model": model, "max_tokens": OUTPUT_CAP, "system": system, "messages": messages(turns)}


def _openai_request(model: str, system: str, turns: Sequence[str]) -> Json:
    items = [{"type": "message"} | turn for turn in ({"role": "system", "content": system}, *messages(turns))]
    return {"model": model, "max_output_tokens": OUTPUT_CAP, "store": False, "input": items}


def _gemini_request(model: str, system: str, turns: Sequence[str]) -> Json:
    contents = [{"role": turn["role"], "parts": [{"text": turn["content"]}]} for turn in messages(turns, "model")]
    config = {"system_instruction": system, "max_output_tokens": OUTPUT_CAP}
    return {"model": model, "contents": contents, "config": config}


def _bedrock_request(model: str, system: str, turns: Sequence[str]) -> Json:
    return {
        "modelId": model,
        "inferenceConfig": {"maxTokens": OUTPUT_CAP},
        "system": [{"text": system}],
        "messages": [turn | {"content": [{"text": turn["content"]}]} for turn in messages(turns)],
    }


@dataclass(frozen=True)
class Sdk:
    name: Literal["anthropic", "openai", "gemini", "bedrock"]
    """This is also the name of its extra, and of its provider in the rules."""
    package: str
    api: str
    model: str
    keys: tuple[str, ...]
    """The client needs one of these environment variables, if any are listed."""
    client: Callable[[Any], Any]
    """This makes a client from the imported package."""
    request: Callable[[str, str, Sequence[str]], Json]
    """This gives the arguments for a model, a system prompt and some turns."""
    stream: Callable[[Any, Json], Any]
    """This starts a streamed call on a client."""

    @property
    def is_installed(self) -> bool:
        with suppress(ModuleNotFoundError):  # the parent package may be missing too
            return find_spec(self.package) is not None
        return False

    @property
    def has_key(self) -> bool:
        return any(map(os.environ.get, self.keys))

    def connect(self) -> Any:
        """Makes a client that the environment configures."""
        return self.client(import_module(self.package))

    def send(self, client: Any, request: Json) -> Any:
        """Makes a streamed call and reads it to its end."""
        result = self.stream(client, request)
        list(result["stream"] if isinstance(result, dict) else result)
        return result


SDKS = {
    "anthropic": Sdk(
        name="anthropic",
        package="anthropic",
        api="messages",
        model="claude-sonnet-5-5",
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        client=lambda anthropic: anthropic.Anthropic(),
        request=_anthropic_request,
        stream=lambda client, request: client.messages.create(**request, stream=True),
    ),
    "openai": Sdk(
        name="openai",
        package="openai",
        api="responses",
        model="gpt-6.1-sol",
        keys=("OPENAI_API_KEY",),
        client=lambda openai: openai.OpenAI(),
        request=_openai_request,
        stream=lambda client, request: client.responses.create(**request, stream=True),
    ),
    "gemini": Sdk(
        name="gemini",
        package="google.genai",
        api="gemini",
        model="gemini-3.8-flash",
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"),
        client=lambda genai: genai.Client(),
        request=_gemini_request,
        stream=lambda client, request: client.models.generate_content_stream(**request),
    ),
    "bedrock": Sdk(
        name="bedrock",
        package="boto3",
        api="converse",
        model="global.anthropic.claude-sonnet-4-6",
        keys=(),  # AWS credentials have many sources.
        client=lambda boto3: boto3.Session().client("bedrock-runtime"),
        request=_bedrock_request,
        stream=lambda client, request: client.converse_stream(**request),
    ),
}


@dataclass(frozen=True)
class Trial:
    """A wrapped client. Its options come from the step that a call is made in."""

    sdk: Sdk
    model: str
    client: Any

    @property
    def rules(self) -> Rules:
        return rules_for(self.sdk.name, self.sdk.api, self.model, None)

    def request(self, system: str, *turns: str) -> Json:
        return self.sdk.request(self.model, system, turns)

    def ask(self, system: str, *turns: str, **settings: object) -> CacheStats:
        with reaching(self.sdk):
            return stats(self.sdk.send(self.client, self.request(system, *turns) | settings))

    def ask_at_once(self, system: str, questions: Sequence[str]) -> list[CacheStats]:
        with step() as burst, ThreadPoolExecutor(len(questions)) as pool:
            return list(pool.map(burst.bind(lambda question: self.ask(system, question)), questions))


def choose(name: str | None, live: bool) -> Sdk:
    """The SDK named, or else the first one installed. For live calls, one whose key is set comes first."""
    if environment_mode():
        raise Stop("CACHEWRAP_MODE would override the modes that this command sets. Unset it.")
    installed = [sdk for sdk in SDKS.values() if name in (None, sdk.name) and sdk.is_installed]
    if not installed:
        lack = f"the {name} SDK is not" if name else f"none of the SDKs ({', '.join(SDKS)}) is"
        raise Stop(f'{lack} installed. In a clone of cachewrap, add its extra: pip install ".[{name or "anthropic"}]"')
    return max(installed, key=lambda sdk: live and sdk.has_key)


@contextmanager
def simulated(sdk: Sdk, model: str | None) -> Iterator[Trial]:
    with FakeProvider(first_token_delay=FIRST_TOKEN_SECONDS) as fake:
        yield Trial(sdk, model or sdk.model, wrap(fake.client(sdk.name)))


def approved(sdk: Sdk, model: str | None, work: Callable[[Trial], object], yes: bool) -> Trial:
    """A live client, once the user has accepted the cost of `work`, which a rehearsal against the fake gives."""
    if sdk.keys and not sdk.has_key:
        raise Stop(f"no key for {sdk.name}. Set {sdk.keys[0]}.")
    with reaching(sdk):
        trial = Trial(sdk, model or sdk.model, wrap(sdk.connect()))
    with simulated(sdk, model) as stand_in, step() as rehearsal:
        work(stand_in)
    total = stats(rehearsal)
    if not total.calls:
        raise Stop(f"no prompt cache is known for {trial.model}. Choose another with --model.")
    cost = "whose price is not known" if total.cost is None else f"about {dollars(total.cost)} at list prices"
    print(f"This makes {total.calls} calls to {trial.model}: some {total.input_tokens:,} input tokens, {cost}.")
    with suppress(EOFError):
        if yes or input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
            return trial
    raise Stop("nothing was sent. Answer y, or pass --yes.")


@contextmanager
def reaching(sdk: Sdk) -> Iterator[None]:
    """Makes one line of whatever an SDK raises. Their errors share no base class, even within one SDK."""
    try:
        yield
    except Exception as error:
        raise Stop(f"{sdk.name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}") from error
