"""The moments at which a depth model did worst against the LiDAR: the frames most worth contributing."""

import logging
import re
from pathlib import Path

import numpy as np

from depthrig.core.scan import MILLISECOND_NS
from depthrig.formats.files import read_text
from depthrig.formats.layout import DRIVES

MARKS = Path(DRIVES, "hard.csv")
MARKS_LIMIT_BYTES = 64 << 20
SLOP_NS = 50 * MILLISECOND_NS  # with a fast camera, the model and the collector take different frames
_MARK = re.compile(r"(\d{1,19}),(\d+(?:\.\d+)?)")

log = logging.getLogger(__name__)


def mark_hard(data: Path, stamp_ns: int, abs_rel: float) -> None:
    """Note that the image with this stamp had this error."""
    (data / DRIVES).mkdir(parents=True, exist_ok=True)
    with (data / MARKS).open("a") as file:
        file.write(("" if file.tell() else "stamp_ns,abs_rel\n") + f"{stamp_ns},{abs_rel:.4f}\n")


def hard_errors(data: Path, names: np.ndarray) -> np.ndarray:
    """For each frame, the error marked nearest to it; NaN if it is not marked."""
    errors = np.full(len(names), np.nan)
    lines = read_text(data / MARKS, MARKS_LIMIT_BYTES).split()[1:] if (data / MARKS).exists() else []
    marks = [match.groups() for line in lines if (match := _MARK.fullmatch(line))]
    if unread := len(lines) - len(marks):
        log.warning("%s: %d lines are cut off, or were changed by a spreadsheet", data / MARKS, unread)
    if marks and len(names):
        order = np.argsort(names)
        stamps = np.array([min(int(stamp), 2**63 - 1) for stamp, _ in marks])
        ordered = names[order]
        nearest = order[np.searchsorted(ordered[:-1] + np.diff(ordered) // 2, stamps)]
        close = np.abs(names[nearest] - stamps) <= SLOP_NS
        np.fmax.at(errors, nearest[close], np.array([float(error) for _, error in marks])[close])
    return errors
