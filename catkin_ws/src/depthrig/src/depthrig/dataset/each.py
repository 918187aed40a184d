"""Doing something to every pair, on all cores, with progress and in memory that does not grow."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
from tqdm import tqdm

from depthrig.dataset.drive import Drive
from depthrig.dataset.frames import Frames
from depthrig.dataset.index import Row

Result = TypeVar("Result")


def each_pair(frames: Frames, work: Callable[[Drive, Row], Result]) -> Iterator[tuple[Drive, Row, Result]]:
    """Yield each pair with `work`'s result for it, in order."""
    workers = cv2.getNumberOfCPUs() + 1
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for position in tqdm(range(len(frames)), unit="pair", disable=None, leave=False):
            for ahead in range(position + len(pending), min(position + 2 * workers, len(frames))):
                pending.append(pool.submit(work, *frames[ahead]))
            yield *frames[position], pending.popleft().result()
