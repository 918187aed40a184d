"""How right, how dense and how fast the labels are, through `depthrig ingest` and `depthrig label`.

.venv/bin/python benchmarks/labels.py accuracy [--seed 100] [--only stops]
.venv/bin/python benchmarks/labels.py speed [--seconds 30] [--geometry full]
.venv/bin/python benchmarks/labels.py kitti DAY_FOLDER
.venv/bin/python benchmarks/labels.py picture docs/labels.jpg
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from depthrig.core.colour import overlay
from depthrig.core.projection import render_depth
from depthrig.dataset.drive import open_drives
from depthrig.formats.png import read_depth, read_image
from depthrig.sim.recording import Recording, Sensors
from depthrig.sim.street import Scenario, Street
from measure import depthrig
from recordings import run
from scoring import Kitti, ingested, score_drive, score_one_scan, truths

DRIVES = {
    "14 m/s": ({}, {}),
    "stops": ({"stops": True, "speed_mps": 10, "duration_s": 9}, {}),
    "turns": ({"turns": True, "speed_mps": 10}, {}),
    "30 m/s": ({"speed_mps": 30}, {}),
    "stamps +150 ms": ({"turns": True}, {"camera_offset_ms": 150}),
    "stamps -150 ms": ({"speed_mps": 30}, {"camera_offset_ms": -150}),
    "no IMU": ({}, {"imu": False}),
    "tunnel": ({"setting": "tunnel"}, {}),
    "open road": ({"setting": "open"}, {}),
    "knocked 0.5 deg": ({}, {"knock_deg": 0.5}),
}


def quietly(work, *args):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return work(*args)


def label(drive, *words):
    quietly(run, "label", drive.root, *words)
    drive.reload()


def figures(score):
    wrong, moving_wrong = score.share("wrong", "labels"), score.share("moving_wrong", "moving")
    labels, moving = score.per_frame("labels"), score.per_frame("moving")
    return f"{labels:7,.0f} {wrong:6.2%}, on moving cars {moving:5,.0f} {moving_wrong:5.1%}"


def accuracy(args, scratch):
    """Labels a frame and the share that is wrong, overall and on moving cars, at full geometry."""
    for seed, (name, (scenario, sensors)) in enumerate(DRIVES.items(), args.seed):
        if not any(word in name for word in args.only):
            continue
        street = Street(Scenario(**{"seed": seed, "duration_s": 6, "city": f"city {seed}"} | scenario))
        recording = Recording(street, Sensors(**sensors))
        drive = quietly(ingested, scratch / str(seed), recording, "--geometry", "full")
        truth = truths(drive, recording, every=3)
        print(f"{name}\n  one scan   {figures(score_one_scan(recording, truth))}")
        print(f"  first pass {figures(score_drive(drive, truth))}")
        label(drive, "--surfaces")
        score, found, exposures = score_drive(drive, truth), drive.info["labels"], recording.exposures()
        print(f"  label      {figures(score)}")
        print(
            f"  offset {found['time_offset_ms']} ms, rig off by {found['misalignment_deg']} deg, "
            f"knocked: {found['knocked']}, {drive.info['counts']['pairs']} pairs of {len(exposures)}"
        )
        if len(errors := score.normal_errors_deg):
            print(
                f"  normals {score.per_frame('normals'):,.0f}, median {np.median(errors):.2f} deg, "
                f"{(errors < 11.25).mean():.1%} under 11.25; edge pixels {score.per_frame('found'):,.0f}, "
                f"F {score.boundary_f:.3f}, right side {score.share('right_side', 'both'):.1%}",
                flush=True,
            )


def speed(args, scratch):
    """The whole command, start-up included, once the kernels have been compiled."""
    street = Street(Scenario(args.seed, args.seconds, turns=True))
    drive = quietly(ingested, scratch, Recording(street, Sensors()), "--geometry", args.geometry)
    for words in [], ["--surfaces"]:
        cost = depthrig("label", drive.root, *words)
        print(
            f"label {' '.join(words):10} {cost}; {args.seconds / cost.wall_s:.1f}x real time, "
            f"{100 * cost.cpu_s / args.seconds:.0f} ms of CPU a frame"
        )


def kitti(args, scratch):
    data = Kitti(args.day)
    found, true = data.distances_m()
    print(f"distance: {found:.2f} m, GPS/INS {true:.2f} m, {abs(found / true - 1):.1%} apart")
    pairs = [data.held_out(number) for number in range(3, len(data.scans) - 3, 3)]
    gathered, own = (np.concatenate(column) for column in zip(*pairs, strict=True))
    errors = np.abs(gathered - own)
    print(
        f"held-out scans: {len(errors):,} pixels, median {100 * np.median(errors):.1f} cm, "
        f"{(errors < 0.05 + 0.01 * own).mean():.1%} within 5 cm + 1%, "
        f"{(errors < 0.05 * own).mean():.1%} within 5%"
    )
    run("ingest", data.folder, "--city", "karlsruhe", "--out", scratch, "--geometry", "full")
    run("label", scratch, "--surfaces")
    print(f"road normals: median {np.median(data.road_tilts_deg(open_drives(scratch)[0])):.2f} deg from up")


def picture(args, scratch):
    """One scan as it is, the first pass and `label`. Wrong labels are white."""
    recording = Recording(Street(Scenario(args.seed, 3, city="berkeley")), Sensors())
    drive = quietly(ingested, scratch, recording, "--geometry", "full")
    row, pose = drive.rows()[14], recording.sensors.rig.camera_from_lidar
    t = recording.exposures()[row.stamp_ns]
    truth, image = recording.street.truth(drive.view, pose, t), read_image(drive.path(row)) // 2
    depths = {"one scan": render_depth(drive.view, pose, recording.street.scan(int(t * 10) / 10).xyz)}
    depths["first pass"] = read_depth(drive.path(row, "depth"))
    label(drive)
    depths["depthrig label"] = read_depth(drive.path(row, "depth"))
    panels = []
    for name, depth in depths.items():
        panel, wrong = overlay(image, depth), truth.wrong(depth)
        panel[cv2.dilate(np.uint8(wrong), np.ones((2, 2))) > 0] = 255
        text = (
            f"{name}: {np.count_nonzero(depth):,} labels, {wrong.sum() / np.count_nonzero(depth):.1%} wrong"
        )
        panels.append(cv2.putText(panel[290:660], text, (12, 355), 0, 0.8, (255, 255, 255), 2, cv2.LINE_AA))
    cv2.imwrite(str(args.out), np.vstack(panels), [cv2.IMWRITE_JPEG_QUALITY, 80])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    verbs = parser.add_subparsers(required=True)
    made = {work: verbs.add_parser(work.__name__) for work in (accuracy, speed, kitti, picture)}
    for work, verb in made.items():
        verb.set_defaults(work=work)
        verb.add_argument("--seed", type=int, default=100)
    made[accuracy].add_argument(
        "--only", nargs="+", default=[""], help="drives with these words in their names"
    )
    made[speed].add_argument("--seconds", type=float, default=30)
    made[speed].add_argument("--geometry", default="paper")
    made[kitti].add_argument("day", type=Path, help="the folder with calib_*.txt and one drive")
    made[picture].add_argument("out", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.work(args, Path(scratch))


if __name__ == "__main__":
    main()
