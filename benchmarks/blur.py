"""The share of faces and plates that `pack`'s image detectors cover, on real photographs.

    python benchmarks/blur.py RECORDINGS

RECORDINGS is the folder that DEPTHRIG_TEST_DATA names. blur_boxes.csv is model-labelled: a vision model read
the boxes off the photographs, for faces from 14 px wide and plates from 20 px. "held-out" plates were
labelled after the thresholds were chosen.
"""

import csv
import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

from depthrig.dataset.contribution.blur import Finder

COVERED = 0.9  # of a box's area


def measure(recordings: Path, width: int | None) -> None:
    labels = defaultdict(list)
    with Path(__file__).with_name("blur_boxes.csv").open() as file:
        for image, kind, *box in list(csv.reader(file))[1:]:
            labels[image].append((kind, np.array(box, float)))
    finder, missed, total, areas = Finder(), defaultdict(list), Counter(), []
    for name, boxes in labels.items():
        image = cv2.imread(str(recordings / name))
        scale = width / image.shape[1] if width else 1
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        mask = np.zeros(image.shape[:2], bool)
        for left, top, right, bottom in (
            np.r_[finder.faces(image), finder.plates(image)].round().clip(0).astype(int)
        ):
            mask[top:bottom, left:right] = True
        areas.append(mask.mean())
        for kind, box in boxes:
            left, top, right, bottom = (box * scale).round().astype(int)
            total[kind] += 1
            if mask[top:bottom, left:right].mean() < COVERED:
                missed[kind].append(int(right - left))
    print(f"{f'{width} px wide' if width else 'as taken'}: {np.mean(areas):.1%} of the picture is blurred")
    for kind, count in total.items():
        print(f"  {kind}: {count - len(missed[kind])} of {count}; widths missed {sorted(missed[kind])}")


if __name__ == "__main__":
    measure(Path(sys.argv[1]), None)
    measure(Path(sys.argv[1]), 704)
