"""Accuracy and speed of `depthrig calibrate extrinsics` on simulated captures.

python benchmarks/calibrate.py accuracy [--first-seed 100] [--seeds 10]
python benchmarks/calibrate.py speed
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from depthrig.calibrate.board import Board
from depthrig.calibrate.views import add_cloud, extrinsic_from_views, view_image
from depthrig.core.camera import Rig
from depthrig.sim.boards import FAULTS, captures, projection_error_px, write_captures
from depthrig.sim.rig import default_rig
from measure import depthrig

BOARD, VIEWS = Board(7, 5, 0.08), 18


def accuracy(seeds: range) -> None:
    truth = default_rig()
    print("case                mean px  worst px  stated px  covered  bad rejected  good used")
    for held, shaky in ((False, False), (True, False), (False, True), (True, True)):
        rows = []
        for seed in seeds:
            views = []
            for index, (image, cloud) in enumerate(captures(truth, seed, VIEWS, held, FAULTS, shaky)):
                views.append(view_image(str(index), image[..., 0].copy(), BOARD))
                if not views[-1].fault:
                    add_cloud(views[-1], cloud, truth.camera, BOARD)
            camera_from_lidar, evidence = extrinsic_from_views(views, truth.camera, BOARD)
            rejected = [bool(view.reason) for view in views]
            error_px = projection_error_px(Rig(truth.camera, camera_from_lidar), truth)
            rows.append((error_px, evidence["uncertainty_px"], sum(rejected[VIEWS:]), sum(rejected[:VIEWS])))
        error, stated, bad, lost = np.array(rows).T
        name, good = ("hand-held" if held else "pole") + (", shaky" if shaky else ""), VIEWS * len(seeds)
        print(
            f"{name:18}{error.mean():9.3f}{error.max():10.3f}{stated.mean():11.3f}"
            f"{(error <= stated).sum():6}/{len(seeds)}{bad.sum():11.0f}/{len(FAULTS) * len(seeds)}"
            f"{good - lost.sum():7.0f}/{good}",
            flush=True,
        )


def opencv_corners(folder: Path) -> None:
    """The least that a tool built on OpenCV's detector does: read the files, find the image corners."""
    for image in sorted(folder.glob("images/*.png")):
        np.load(folder / "pcds" / f"{image.stem}.npy")
        cv2.findChessboardCornersSB(cv2.imread(str(image), cv2.IMREAD_GRAYSCALE), (BOARD.columns, BOARD.rows))


def speed(seed: int, held: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_captures(folder, seed, VIEWS, held)
        print(f"{VIEWS} views, {'hand-held' if held else 'pole'}:")
        for step in "extrinsics", "intrinsics":
            costs = [depthrig("calibrate", step, folder, "--out", folder / "out.yaml") for _ in range(3)]
            print(f"  {step}: {sorted(costs)[1]}")
        start = time.perf_counter()
        opencv_corners(folder)
        print(f"  OpenCV's image corners alone: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("accuracy", "speed"))
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    if args.what == "accuracy":
        accuracy(range(args.first_seed, args.first_seed + args.seeds))
    else:
        for held in False, True:
            speed(args.first_seed, held)
