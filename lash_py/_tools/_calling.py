"""Calling a user's function, sync or async, from either kind of code."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

import anyio.from_thread
import anyio.to_thread

from ._context import SCOPE

T = TypeVar("T")


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling `function` certainly gives a coroutine."""
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


async def in_thread(function: Callable[[], T], *, abandon: bool = True) -> T:
    """Run blocking code off the event loop. The machine limits concurrency, so anyio need not."""
    limiter = anyio.CapacityLimiter(math.inf)
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=abandon, limiter=limiter)


async def call_async(function: Callable[..., Any], *args: Any) -> Any:
    """Return the function's result without blocking the event loop."""
    if is_async(function):
        return await function(*args)
    value = await in_thread(partial(function, *args))
    return await value if isawaitable(value) else value


def call_sync(function: Callable[..., Any], *args: Any) -> Any:
    """Return the function's result, blocking until it has one."""
    value = function(*args)
    return block_on(value) if isawaitable(value) else value


async def awaited(awaitable: Awaitable[T]) -> T:
    """For APIs that take an async function, not an awaitable."""
    return await awaitable


def block_on(awaitable: Awaitable[T]) -> T:
    """Wait for `awaitable` on the run's event loop, or else on one of its own."""
    if (scope := SCOPE.get()) is not None and scope.block_on is not None:
        result: T = scope.block_on(awaitable)
        return result
    with anyio.from_thread.start_blocking_portal() as portal:
        return portal.call(awaited, awaitable)
