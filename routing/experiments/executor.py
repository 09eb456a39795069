"""Running an experiment's jobs on threads or on a Dask cluster.

Jobs with the same loss model and seed are batched into tasks, which generate their losses once.
"""

from __future__ import annotations

import logging
import math
import pickle
import queue
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from types import ModuleType
from typing import Any

from graphs.io.files import File
from routing.adversaries.custom import is_user_module
from routing.concurrency import count_workers
from routing.experiments.cache import FingerprintError, Store, compute_package_digest
from routing.experiments.plan import Job, Plan
from routing.experiments.records import Progress, Summary

CONNECT_SECONDS = 10
WORKER_SECONDS = 60

CLUSTER_WORKER_COUNT = 64
"""The number of workers that a cluster's tasks are sized for, as it may grow during the run."""
TASKS_PER_WORKER = 2
MAX_THREAD_BATCH_SIZE = 512
MAX_CLUSTER_BATCH_SIZE = 16
"""A cluster returns a task's jobs together, so an interrupted run repeats its unfinished tasks."""

Task = list[Job]
Finished = Generator[tuple[Job, list[Summary]], None, None]


def execute_jobs(
    plan: Plan,
    jobs: list[Job],
    workers: int | None = None,
    scheduler: str | None = None,
    out: File | None = None,
    progress: Progress = None,
) -> dict[Job, list[Summary]]:
    """Every job's summaries, in the jobs' order whatever the order in which they finished."""
    store = None if out is None else _open_store(out, plan)
    done = store.read_summaries(jobs) if store else {}
    missing = [job for job in jobs if job not in done]
    active = len(plan.policies) - len(plan.skipped)
    rounds_a_job = max(plan.rounds * active * (2 if plan.timeline else 1), 1)
    share = len(done) / len(jobs)

    def advance_progress(rounds: float) -> None:
        nonlocal share
        share += rounds / rounds_a_job / len(jobs)
        if progress:
            progress(min(share, 1.0))

    if not all(model.is_pure for model in plan.models):
        workers, scheduler = 1, None  # a user's function may keep state from call to call
    if scheduler is None:
        worker_count = count_workers(workers)
        tasks = _batch_jobs(plan, missing, worker_count, MAX_THREAD_BATCH_SIZE)
        finished = _run_on_threads(plan, tasks, worker_count, advance_progress)
    else:
        tasks = _batch_jobs(plan, missing, CLUSTER_WORKER_COUNT, MAX_CLUSTER_BATCH_SIZE)
        finished = _run_on_cluster(plan, tasks, scheduler)
    with closing(finished):
        for job, summaries in finished:
            done[job] = summaries
            if store:
                store.write_summaries(job, summaries)
            if scheduler:
                advance_progress(rounds_a_job)
    return {job: done[job] for job in jobs}


def _batch_jobs(plan: Plan, jobs: list[Job], worker_count: int, max_size: int) -> list[Task]:
    """Batch the jobs that can share losses, leaving enough tasks to occupy every worker."""
    groups = defaultdict(list)
    for job in jobs:
        groups[job.model, job.seed].append(job)
    balanced_size = math.ceil(len(jobs) / (TASKS_PER_WORKER * worker_count))
    tasks = []
    for (model, _), group in groups.items():
        can_share = plan.scope.can_share_losses(plan, model, worker_count)
        batch_size = min(balanced_size, max_size) if can_share else 1
        task_count = math.ceil(len(group) / batch_size)
        tasks += [group[index::task_count] for index in range(task_count)]
    return tasks


def _run_on_threads(
    plan: Plan, tasks: list[Task], worker_count: int, advance: Callable[[float], None]
) -> Finished:
    """Yield each job with its summaries as soon as it finishes, so that it can be stored."""
    stopping = threading.Event()
    outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def watch_progress(rounds: float, seconds: float) -> None:
        if stopping.is_set():
            raise CancelledError
        advance(rounds)

    def run_task(task: Task) -> None:
        try:
            for outcome in zip(task, plan.scope.run_task(plan, task, watch_progress), strict=True):
                outcomes.put(outcome)
        except BaseException as error:  # it is raised again on the caller's thread
            outcomes.put(error)

    pool = ThreadPoolExecutor(worker_count)
    try:
        for task in tasks:
            pool.submit(run_task, task)
        for _ in range(sum(map(len, tasks))):
            outcome = outcomes.get()
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def _open_store(out: File, plan: Plan) -> Store | None:
    try:
        if not all(model.is_pure for model in plan.models):
            raise FingerprintError("a function for losses may keep state")
        return Store(out, plan.list_dependencies())
    except FingerprintError as reason:
        warnings.warn(f"runs are neither kept in {out} nor reused, as {reason}", stacklevel=4)
        return None


def _run_on_cluster(plan: Plan, tasks: list[Task], address: str) -> Finished:
    """Yield each job with its summaries, as its task finishes."""
    if not tasks:
        return
    with _connect_client(address) as client:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, not scattered data: the scheduler can then restore it if its worker dies.
            shared = client.submit(_return_value, _serialise_plan(plan), pure=False)
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        digest = compute_package_digest()
        futures = {}
        for task in tasks:
            future = client.submit(_run_task, shared, digest, pickle.dumps(task), pure=False)
            future.add_done_callback(finished.put)
            futures[future] = task
        while futures:
            future = _wait_for_future(finished, client, address)
            yield from zip(futures.pop(future), future.result(), strict=True)
            future.release()


@contextmanager
def _connect_client(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise ValueError(
            '--scheduler needs Dask: in the project\'s directory, pip install ".[cluster]"'
        ) from None
    with ExitStack() as stack:
        logger = logging.getLogger("distributed.client")  # it logs a lost connection's traceback
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError as error:
            raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None
        stack.enter_context(client)
        try:
            yield client
        except distributed.KilledWorker:
            raise ValueError(
                "every Dask worker that tried one job died, perhaps for lack of memory"
            ) from None
        except ImportError as error:
            raise ValueError(f"the Dask cluster lacks a module; install it: {error}") from None
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ValueError(f"the Dask scheduler at {address} was lost") from None


def _wait_for_future(finished: queue.SimpleQueue[Any], client: Any, address: str) -> Any:
    """The next future to finish. A cluster that grows on demand gets some time to do so."""
    deadline = None
    while True:
        try:
            return finished.get(timeout=1)
        except queue.Empty:
            if client.nthreads():
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + WORKER_SECONDS
                warnings.warn(f"{address} has no workers; waiting {WORKER_SECONDS} s", stacklevel=2)
            elif time.monotonic() > deadline:
                raise ValueError(f"the Dask scheduler at {address} has no workers") from None


def _serialise_plan(plan: Plan) -> bytes:
    """The user's own modules are sent with the plan, as the workers may lack them or differ."""
    import cloudpickle  # type: ignore[import-untyped]

    with ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            real = isinstance(module, ModuleType) and module.__name__ == name
            if real and name not in registered and is_user_module(module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(plan)
        except (TypeError, pickle.PicklingError) as error:
            raise ValueError(f"the experiment cannot be sent to a cluster: {error}") from None


def _return_value(value: bytes) -> bytes:
    return value


@lru_cache(maxsize=1)
def _deserialise_plan(content: bytes, digest: str) -> Plan:
    if digest != compute_package_digest():
        raise ValueError("a Dask worker has another version of ftpl-routing; install the same")
    return pickle.loads(content)


def _run_task(plan_content: bytes, digest: str, task_content: bytes) -> list[list[Summary]]:
    plan = _deserialise_plan(plan_content, digest)
    return list(plan.scope.run_task(plan, pickle.loads(task_content)))
