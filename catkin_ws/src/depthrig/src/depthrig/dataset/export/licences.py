"""The terms of merged drives, which go wherever their pairs go."""

import shutil
from pathlib import Path

import numpy as np

from depthrig.dataset.contribution.archive import LICENCE
from depthrig.dataset.frames import Frames


def licences(frames: Frames) -> list[Path]:
    """The licence of each contributed drive among these pairs."""
    paths = (frames.drives[number].folder / LICENCE for number in np.unique(frames.owner))
    return [path for path in paths if path.exists()]


def copy_licences(frames: Frames, root: Path) -> None:
    for path in licences(frames):
        shutil.copyfile(path, root / f"{LICENCE}-{path.parent.name}")
