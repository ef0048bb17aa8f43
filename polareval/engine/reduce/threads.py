"""Share work among one pool of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import polars as pl

T = TypeVar("T")
R = TypeVar("R")
_FEWEST_ROWS = 200_000  # on fewer, threads lose more in waiting for each other than they gain


def in_parallel(work: Callable[[T], R], items: Iterable[T], size: int) -> list[R]:
    """NumPy and Polars release the interpreter lock, so threads share out work on `size` rows.

    The caller works too, and waits for no thread that has yet to start, so calls can nest. Work that `pe.expr`
    reaches must run no Polars query, as all of Polars' threads may be waiting for it.
    """
    items = list(items)
    if size < _FEWEST_ROWS or len(items) == 1:
        return list(map(work, items))
    waiting, results = enumerate(items), dict[int, R]()

    def take_turns() -> None:
        for i, item in waiting:
            results[i] = work(item)

    others = [_pool(os.getpid()).submit(take_turns) for _ in range(min(len(items), pl.thread_pool_size()) - 1)]
    try:
        take_turns()
    finally:
        deque(waiting, 0)  # after an error or an interrupt, no further item is begun
    for other in others:
        if not other.cancel():
            other.result()
    return [results[i] for i in range(len(items))]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so gets its own."""
    return ThreadPoolExecutor(pl.thread_pool_size(), "polareval")
