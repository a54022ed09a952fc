"""Gives a call its own value of a context variable, for as long as it runs and whichever thread or task resumes it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Self


class Binding:
    """A `with` block, to be entered any number of times, in which a variable has the value it last had there."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> Self:
        self._outer = self._variable.get()
        if self._outer is not self._value:
            self._variable.set(self._value)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._value = self._variable.get()
        if self._value is not self._outer:
            self._variable.set(self._outer)  # not a token, which would raise if a coroutine ends in another context

    def extend(self, result: Any, end: Callable[[], None] = lambda: None) -> Any:
        """Takes what a function returned, and runs it within the binding if it has yet to run; then calls `end`.

        The result decides, since other decorators hide what kind of function it came from.
        """
        if rest := _CONTINUATIONS.get(type(result)):
            return rest(self, result, end)
        end()
        return result


async def _await(binding: Binding, coroutine: Awaitable[Any], end: Callable[[], None]) -> Any:
    try:
        with binding:
            return await coroutine
    finally:
        end()


def _iterate(
    binding: Binding, generator: Generator[Any, Any, Any], end: Callable[[], None]
) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = generator.send
    value = None
    try:
        while True:
            with binding:
                item = resume(value)
            try:
                resume, value = generator.send, (yield item)
            except BaseException as thrown:  # GeneratorExit too, so that its clean-up runs within the binding
                resume, value = generator.throw, thrown
    except StopIteration as stop:
        return stop.value
    finally:
        del value  # a thrown exception and this frame would keep each other, and the generator's locals, alive
        end()


async def _iterate_async(
    binding: Binding, generator: AsyncGenerator[Any, Any], end: Callable[[], None]
) -> AsyncGenerator[Any, Any]:
    resume: Callable[[Any], Awaitable[Any]] = generator.asend
    value = None
    try:
        while True:
            with binding:
                item = await resume(value)
            try:
                resume, value = generator.asend, (yield item)
            except BaseException as thrown:
                resume, value = generator.athrow, thrown
    except StopAsyncIteration:
        return
    finally:
        del value
        end()


_CONTINUATIONS: dict[type, Callable[..., Any]] = {
    CoroutineType: _await,
    GeneratorType: _iterate,
    AsyncGeneratorType: _iterate_async,
}
