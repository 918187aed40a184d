"""Train, validation and test splits. Neighbouring frames are near copies, so none is drawn at random."""

import numpy as np

from depthrig.dataset.frames import Frames
from depthrig.dataset.quality import standing

GAP_FRAMES = 30  # three seconds of driving


def split(drives: np.ndarray, val: float = 0.1, test: float = 0.1) -> dict[str, np.ndarray]:
    """Positions for "train", "val" and "test", given each frame's drive with the frames in time order.

    Each drive is cut into three stretches, with a gap of unused frames before the second and the third.
    Adding a drive therefore moves no frame of another.
    """
    parts: dict[str, list[np.ndarray]] = {name: [np.empty(0, int)] for name in ("test", "val", "train")}
    for drive in np.unique(drives):
        rest = np.flatnonzero(drives == drive)
        total = len(rest)
        for name, share in ("test", test), ("val", val):
            if count := round(share * total):
                parts[name].append(rest[-count:])
                rest = rest[: -count - min(GAP_FRAMES, (count + 1) // 2)]
        parts["train"].append(rest)
    return {name: np.sort(np.concatenate(parts[name])) for name in ("train", "val", "test")}


def split_pairs(everything: Frames, chosen: Frames) -> dict[str, np.ndarray]:
    """Positions in `chosen`. Drives are cut whole, so no choice of cities or frames moves a pair across.

    A stop counts as one frame, or a car left parked would fill the test split.
    """
    moving = ~standing(everything)
    cut, wanted = ((frames.owner << 32) + frames.table["frame"] for frames in (everything, chosen))
    places = np.searchsorted(cut[moving], wanted, side="right") - 1
    return {
        name: np.flatnonzero(np.isin(places, part)) for name, part in split(everything.owner[moving]).items()
    }
