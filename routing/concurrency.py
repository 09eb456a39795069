"""Sharing work among threads, and locks that survive a fork."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from graphs.jit import Ints
from graphs.validation import validate_integer

RETRY_SECONDS = 0.1

_locks: dict[int, weakref.ref[threading.RLock]] = {}
_registry_lock = threading.RLock()
_fork_state = threading.local()


def create_lock() -> threading.RLock:
    lock = threading.RLock()
    key = id(lock)
    with _registry_lock:
        _locks[key] = weakref.ref(lock, lambda _: _locks.pop(key, None))
    return lock


def _acquire_all() -> None:
    """Acquire all locks. Back off on a timeout, as one's holder may be waiting for another."""
    _fork_state.held_locks = []
    while not (_try_acquire(_registry_lock) and all(map(_try_acquire, _list_locks()))):
        _release_all()
        time.sleep(RETRY_SECONDS / 10)


def _list_locks() -> list[threading.RLock]:
    return [lock for reference in list(_locks.values()) if (lock := reference()) is not None]


def _try_acquire(lock: threading.RLock) -> bool:
    is_acquired = lock.acquire(timeout=RETRY_SECONDS)
    if is_acquired:
        _fork_state.held_locks.append(lock)
    return is_acquired


def _release_all() -> None:
    while _fork_state.held_locks:
        _fork_state.held_locks.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )


PART_ARCS = 60_000
"""The minimum destinations times edges in a part, which amortises the dispatch to a thread."""
MOST_PARTS = 8

ForEach = Callable[[Callable[[int], object], int], None]
"""Calls a function with each index in `range(count)`."""


def count_workers(workers: int | None) -> int:
    """Return `workers` after validation or, if it is None, the number of available cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return validate_integer("workers", cores if workers is None else workers)


def partition_work(destinations: Ints, n_edges: int) -> list[Ints]:
    """Split `destinations` into parts. Their count is a power of two set by the work alone."""
    part_count = min(
        max(len(destinations) * n_edges // PART_ARCS, 1), MOST_PARTS, len(destinations)
    )
    return np.array_split(destinations, 2 ** (part_count.bit_length() - 1))


def run_serially(work: Callable[[int], object], count: int) -> None:
    for index in range(count):
        work(index)


@contextmanager
def create_parallel_runner(workers: int) -> Iterator[ForEach]:
    def for_each(work: Callable[[int], object], count: int) -> None:
        def run_shard(worker: int) -> None:
            for index in range(worker, count, workers):
                work(index)

        futures = [pool.submit(run_shard, worker) for worker in range(1, min(workers, count))]
        run_shard(0)
        for future in futures:
            future.result()

    with ThreadPoolExecutor(workers) as pool:
        yield for_each if workers > 1 else run_serially
