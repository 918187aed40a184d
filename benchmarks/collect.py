"""CPU, memory and disk for each pair: `ingest` and the live node, beside the two baselines.

    DEPTHRIG_TEST_DATA=... .venv/bin/python benchmarks/collect.py [--seconds 20] [--encoding bgr8]

Images are real photographs, 1280 x 960. Scans, of 24,000 points, and the IMU come from a simulated drive,
so that the motion correction has real work to do. Start-up is left out for everyone.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from baselines import reports_recipe, vectorised_recipe
from depthrig.formats import messages
from depthrig.formats.images import image_bytes, parse_image
from depthrig.formats.rig import save_rig
from depthrig.sim.recording import Recording, Sensors, mosaic, write_bag
from depthrig.sim.rig import default_rig
from depthrig.sim.street import Scenario, Street
from harness import Ros, wait_for
from measure import process_figures
from recordings import counts, run


def photographs(data: Path) -> list[np.ndarray]:
    """Stacked and cropped to fill the frame: scaling them up would make them easy to compress."""
    pictures = []
    for pattern in (
        "livox-horizon-road/image/*/*.jpg",
        "kitti-depth-gt/rgb/*.png",
        "livox-mid40-mlcc/image/0/*.png",
    ):
        parts = [cv2.imread(str(path)) for path in sorted(data.glob(pattern))]
        stack = np.vstack(parts)
        stack = cv2.copyMakeBorder(stack, 0, 0, 0, max(1280 - stack.shape[1], 0), cv2.BORDER_REFLECT)
        pictures += [stack[:960, :1280], stack[-960:, -1280:]]
    return pictures


def make_drive(seconds: float, encoding: str, pictures: list[np.ndarray]) -> list[messages.Message]:
    street = Street(Scenario(seed=2021, duration_s=seconds))
    stream = list(Recording(street, Sensors(rig=default_rig(0.05), cloud="livox", boot_s=None)).messages())
    frames = [picture if encoding == "bgr8" else mosaic(picture) for picture in pictures]
    images = [i for i, message in enumerate(stream) if message.type == messages.IMAGE]
    for number, i in enumerate(images):
        data = image_bytes(parse_image(stream[i]).stamp_ns, frames[number % len(frames)], encoding)
        stream[i] = replace(stream[i], data=data)
    return stream


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def through_node(folder: Path, frames: int, rate: float) -> tuple[float, str]:
    out = folder / f"node-{rate}"
    with Ros(folder / f"ros-{rate}") as ros:
        node = ros.node("collector", rig=folder / "rig.yaml", out=out)
        wait_for(lambda: ros.subscribers(messages.SIMULATED_TOPIC), "the collector")
        player = ros.start("rosbag", "play", "-q", "-k", "-d", 1, "-r", rate, folder / "drive.bag")
        marks = []
        for share in 0.15, 0.5, 0.9:
            wait_for(lambda least=share * frames: counts(out)["frames"] >= least, "frames", frames / rate)
            marks.append((counts(out)["frames"], *process_figures(node.pid)))
        time.sleep(0.01 * frames / rate + 1.5)
        ros.stop(node)
        player.terminate()
    memory = ", ".join(f"{mark[2]:.0f}" for mark in marks)
    note = (
        f"{counts(out)['pairs']} of {frames} pairs {counts(out)['dropped']}; {memory} MB at 15, 50 and 90 %"
    )
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0]), note


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--encoding", choices=("bayer_grbg8", "bgr8"), default="bayer_grbg8")
    parser.add_argument("--rates", type=float, nargs="*", default=[1, 5], help="of the replays into the node")
    args = parser.parse_args()
    stream = make_drive(args.seconds, args.encoding, photographs(Path(os.environ["DEPTHRIG_TEST_DATA"])))
    images, clouds = (
        [bytes(m.data) for m in stream if m.type == t] for t in (messages.IMAGE, messages.POINT_CLOUD)
    )
    shots, rig, results = list(zip(images, clouds, strict=False)), default_rig(), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_rig(folder / "rig.yaml", rig)
        write_bag(folder / "drive.bag", stream)
        write_bag(folder / "short.bag", stream[:220])

        def ingest(name: str, out: str) -> tuple[float, int]:
            start = time.process_time()
            run("ingest", folder / name, "--rig", folder / "rig.yaml", "--out", folder / out)
            return time.process_time() - start, counts(folder / out)["pairs"]

        _, short, long = (
            ingest("short.bag", "warm"),
            ingest("short.bag", "short"),
            ingest("drive.bag", "long"),
        )
        results["ingest"] = (
            (long[0] - short[0]) / (long[1] - short[1]),
            f"{megabytes(folder / 'long') / long[1]:.2f} MB",
        )
        cv2.setNumThreads(1)
        for recipe in reports_recipe, vectorised_recipe:
            (out := folder / recipe.__name__).mkdir()
            start = time.process_time()
            recipe(some := shots[:60], rig, out)
            results[recipe.__name__] = (
                (time.process_time() - start) / len(some),
                f"{megabytes(out) / len(some):.2f} MB",
            )
        for rate in args.rates:
            results[f"node at {rate:g}x"] = through_node(folder, len(images), rate)
    print(
        f"\n{args.encoding}: CPU a pair, and how many times less than the report's and the vectorised recipe"
    )
    for name, (seconds, note) in results.items():
        ratios = (results[recipe][0] / seconds for recipe in ("reports_recipe", "vectorised_recipe"))
        print("{:20}{:6.1f} ms {:5.1f}x {:5.1f}x  {}".format(name, seconds * 1e3, *ratios, note))


if __name__ == "__main__":
    main()
