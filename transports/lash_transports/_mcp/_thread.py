"""An event loop in a thread of its own, which any other thread or loop can give work to."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextvars import copy_context
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import sniffio

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Wait for blocking code, without using up the host's share of threads."""
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


class LoopThread:
    """Runs `main` as one task, until it returns or `stop` cancels it."""

    def __init__(self, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._run(main)), name="lash-py mcp", daemon=True
        )
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, anyio.CancelScope] | None = None
        self._stopped = False

    def start(self) -> None:
        """Begin, without waiting."""
        self._thread.start()

    def stop(self) -> None:
        """Cancel `main`, and block until it has cleaned up."""
        with self._lock:
            self._stopped = True
            if self._running:
                loop, scope = self._running
                loop.call_soon_threadsafe(scope.cancel)
        self._thread.join()

    async def run(self, function: Callable[..., Coroutine[Any, Any, T]], *args: object) -> T:
        """Await `function(*args)` on the loop. Cancelling the caller cancels it.

        Raises:
            CancelledError: The one of `concurrent.futures`, if the loop ends first.
        """
        context = copy_context()  # The work inherits the caller's trace, but not its library.
        context.run(sniffio.current_async_library_cvar.set, "asyncio")
        with self._lock:
            if not self._running:
                raise CancelledError
            future: Future[T] = context.run(
                asyncio.run_coroutine_threadsafe, function(*args), self._running[0]
            )
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        try:
            await in_thread(done.wait)
        finally:
            with self._lock:
                if self._running:
                    future.cancel()
        return future.result()

    async def _run(self, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            with anyio.CancelScope() as scope:
                with self._lock:
                    self._running = asyncio.get_running_loop(), scope
                    if self._stopped:
                        scope.cancel()
                await main()
        finally:
            with self._lock:
                self._running = None
            await asyncio.sleep(0)  # Work just handed in becomes a task, which `run` then cancels.
