"""Which frames are poor or repeated, judged from the index. Nothing is ever deleted for it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from depthrig.dataset.drive import REBUILDING, Drive
from depthrig.dataset.figures import PROBE_PATCHES
from depthrig.dataset.frames import Frames

MIN_SHARPNESS = 0.42  # road photographs score 0.7 to 0.9, and 0.4 under a Gaussian blur of 2 px
BRIGHTNESS = (20, 235)
MAX_CLIPPED = 0.5
MIN_LABELS, MIN_LABEL_SHARE = 2000, 0.01  # a frame needs one or the other
FULL_WINDOW_MS = 100  # labelling takes a shorter window when it cannot tell how the car moved
STILL_MPS = 0.3
SMEAR_MPS = 2.0  # 10 cm in half a sweep
STILL_LEVELS, STILL_LAG = 1.0, 5  # the probe's mean change over half a second; sensor noise gives 0.3

# These keep a frame out even when poor frames are asked for.
WITHDRAWN, UNFINISHED = "withdrawn", "label unfinished"


def faults(frames: Frames) -> dict[str, np.ndarray]:
    """A mask for each fault. A figure that was not recorded is no fault."""
    brightness = frames.column("brightness")
    pixels = frames.by_drive([view.width * view.height if (view := d.view) else 0 for d in frames.drives])
    knocks = frames.by_drive([knocked_from(drive) or np.inf for drive in frames.drives])
    untimed = frames.by_drive([bool(drive.info.get("clock", {}).get("smeared")) for drive in frames.drives])
    images = image_numbers(frames)
    masks = {
        WITHDRAWN: np.isin(images, images[frames.column("withdrawn") > 0]),
        UNFINISHED: frames.by_drive([drive.info["state"] == REBUILDING for drive in frames.drives]),
        "rig knocked": frames.column("frame") >= knocks,
        "labels in doubt": doubted(frames),
        "badly exposed": (brightness < BRIGHTNESS[0])
        | (brightness > BRIGHTNESS[1])
        | (frames.column("clipped") > MAX_CLIPPED),
        "blurred": frames.column("sharpness") < MIN_SHARPNESS,
        "too few labels": frames.column("labels") < np.minimum(MIN_LABELS, MIN_LABEL_SHARE * pixels),
        "standing still": standing(frames),
        "weak odometry": frames.column("window_ms") < FULL_WINDOW_MS,
        "smeared": untimed & (frames.column("speed_mps") > SMEAR_MPS),
    }
    repeated = ~np.any(list(masks.values()), axis=0)
    sound = np.flatnonzero(repeated)
    repeated[sound[np.unique(images[sound], return_index=True)[1]]] = False
    return masks | {"repeated": repeated}


def knocked_from(drive: Drive) -> int | None:
    """The frame from which `depthrig label` found that image and LiDAR no longer line up."""
    found = drive.info.get("labels") or {}
    return int(found.get("knocked_from_frame") or 1) if found.get("knocked") else None


def doubted(frames: Frames) -> np.ndarray:
    """The pairs in the spans that `depthrig label` could not vouch for."""
    numbers, mask = frames.column("frame"), np.zeros(len(frames), bool)
    for owner, drive in enumerate(frames.drives):
        for doubt in (drive.info.get("labels") or {}).get("doubts", ()):
            first, last = int(doubt["from_frame"]), float(doubt["to_frame"] or np.inf)
            mask |= (frames.owner == owner) & (first <= numbers) & (numbers <= last)
    return mask


def verdicts(frames: Frames, keep_poor: bool = False) -> np.ndarray:
    """For each pair, the first reason to leave it out, or "" for a good one."""
    reasons = np.full(len(frames), "", object)
    for reason, mask in reversed(faults(frames).items()):
        if not keep_poor or reason in (WITHDRAWN, UNFINISHED):
            reasons[mask] = reason
    return reasons


def choose(
    frames: Frames,
    cities: Sequence[str] | None = None,
    drives: Sequence[str] | None = None,
    keep_poor: bool = False,
) -> tuple[Frames, Counter[str]]:
    """The usable pairs of some cities and drives, and how many of theirs are left out for each reason."""
    wanted, reasons = frames.within(cities, drives), verdicts(frames, keep_poor)
    return frames.take(wanted & (reasons == "")), Counter(reasons[wanted & (reasons != "")])


def describe(left_out: Counter[str]) -> str:
    """Such as "12 left out (9 standing still, 3 blurred)"."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common() if count)
    return f"{left_out.total():,} left out ({reasons})" if reasons else "none left out"


def standing(frames: Frames) -> np.ndarray:
    """All but the first frame of each stop, by the odometry or by an unchanging picture."""
    position = np.arange(len(frames))
    first = np.searchsorted(frames.owner, frames.owner)
    slow = frames.column("speed_mps") < STILL_MPS
    blank = "00" * PROBE_PATCHES
    probes = [probe if len(probe) == len(blank) else blank for probe in frames.table["probe"]]
    levels = np.frombuffer(bytes.fromhex("".join(probes)), np.uint8).reshape(-1, PROBE_PATCHES)
    earlier = levels[np.maximum(position - STILL_LAG, first)]
    change = (np.maximum(levels, earlier) - np.minimum(levels, earlier)).mean(axis=1)
    return ((slow & np.roll(slow, 1)) | ((change < STILL_LEVELS) & levels.any(axis=1))) & (position > first)


def image_numbers(frames: Frames) -> np.ndarray:
    """The same number for copies of one image, as from a looped bag."""
    # Among 200,000 images a few CRC-32s agree by chance; with the probe as well, none do.
    keys = zip(frames.table["image_crc32"].tolist(), frames.table["probe"], strict=True)
    return np.unique(np.fromiter(map(hash, keys), np.int64, len(frames)), return_inverse=True)[1]
