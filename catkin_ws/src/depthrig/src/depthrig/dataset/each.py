"""Doing something to every pair, on all cores, with progress and in memory that does not grow."""

from collections.abc import Callable, Iterator

from tqdm import tqdm

from depthrig.core.parallel import Result, in_parallel, usable_cores
from depthrig.dataset.drive import Drive
from depthrig.dataset.frames import Frames
from depthrig.dataset.index import Row


def each_pair(frames: Frames, work: Callable[[Drive, Row], Result]) -> Iterator[tuple[Drive, Row, Result]]:
    """Yield each pair with `work`'s result for it, in order."""

    def one(pair: tuple[Drive, Row]) -> tuple[Drive, Row, Result]:
        return *pair, work(*pair)

    pairs = (frames[at] for at in tqdm(range(len(frames)), unit="pair", disable=None, leave=False))
    return in_parallel(one, pairs, usable_cores() + 1)
