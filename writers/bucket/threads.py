"""Threads for work that waits for the network. None of them can keep a process from ending."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

A = TypeVar("A")
T = TypeVar("T")

_AT_ONCE = 16


def started(action: Callable[[], T]) -> "Future[T]":
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=work, name="writers-bucket", daemon=True).start()
    except RuntimeError:  # no thread can start at interpreter exit
        work()
    return future


def in_parallel(action: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """After an error, no further item is begun."""
    waiting, results = list(enumerate(items))[::-1], dict[int, T]()
    failures: list[BaseException] = []

    def work() -> None:
        with suppress(IndexError):  # the others have taken the rest
            while not failures:
                place, item = waiting.pop()
                try:
                    results[place] = action(item)
                except BaseException as error:
                    failures.append(error)

    others = [started(work) for _ in range(min(len(waiting), _AT_ONCE) - 1)]
    work()
    wait(others)
    if failures:
        raise failures[0]
    return [results[place] for place in range(len(results))]


def requests_at_once() -> threading.Semaphore:
    """So that no request spends its time limit in a client's queue."""
    return _semaphore_of(os.getpid())


@cache
def _semaphore_of(_: int) -> threading.Semaphore:
    return threading.Semaphore(2 * _AT_ONCE)


def event_loop() -> Any:
    """For fsspec's asynchronous clients. Its own needs a thread pool, and so fails in `atexit`."""
    return _loop_of(os.getpid())


@cache
def _loop_of(_: int) -> Any:
    import asyncio

    class Loop(asyncio.SelectorEventLoop):
        def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
            return asyncio.wrap_future(started(lambda: func(*args)), loop=self)

    loop = Loop()
    threading.Thread(target=loop.run_forever, name="writers-network", daemon=True).start()
    return loop
