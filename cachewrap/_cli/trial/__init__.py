"""What `cachewrap demo` and `cachewrap confirm` share: a client to try things on, and consent before money is spent."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cachewrap._base.data import Json
from cachewrap._base.rules import Rules, rules_for
from cachewrap._base.stats import CacheStats, dollars
from cachewrap._call.options import environment_mode
from cachewrap._call.steps import step
from cachewrap._cli.trial.sdks import SDKS, Sdk
from cachewrap._stats.attach import stats
from cachewrap._wrap import wrap
from cachewrap.testing import FakeProvider

FIRST_TOKEN_SECONDS = 0.1
"""Long enough for the calls of a burst to overlap at the fake provider, as they would at a real one."""


class Stop(Exception):
    """The command cannot go on. The message is one line for the user."""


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

    def ask(self, system: str, *turns: str) -> CacheStats:
        with reaching(self.sdk):
            return stats(self.sdk.send(self.client, self.request(system, *turns)))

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
    if not (yes or _agrees()):
        raise Stop("nothing was sent. Answer y, or pass --yes.")
    return trial


def _agrees() -> bool:
    try:
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


@contextmanager
def reaching(sdk: Sdk) -> Iterator[None]:
    """Makes one line of whatever an SDK raises. Their errors share no base class, even within one SDK."""
    try:
        yield
    except Exception as error:
        raise Stop(f"{sdk.name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}") from error
