"""Work on several cores, with results in order and in memory that does not grow."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import cv2

Item = TypeVar("Item")
Result = TypeVar("Result")
THREAD_LIMIT = 8  # for work that holds the interpreter's lock part of the time


def usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    return cv2.getNumberOfCPUs()


def in_order(
    executor: Executor, work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], ahead: int
) -> Iterator[Result]:
    """`work(*task)` for each task. No more than `ahead` tasks are drawn beyond the one that is awaited."""
    pending: deque[Future[Result]] = deque()
    for task in tasks:
        pending.append(executor.submit(work, *task))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_parallel(job: Callable[[Item], Result], items: Iterable[Item], workers: int = 0) -> Iterator[Result]:
    """`map` on threads."""
    workers = workers or min(usable_cores(), THREAD_LIMIT)
    with ThreadPoolExecutor(workers) as pool:
        yield from in_order(pool, job, zip(items), workers)
