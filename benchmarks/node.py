"""The light preset's node beside the collector, while `rosbag play` gives 1280 x 960 Bayer at 10 Hz.

python benchmarks/node.py [--seconds 20]
"""

import argparse
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from depthrig.core.view import make_view
from depthrig.formats.rig import save_rig
from depthrig.learn.export import export
from depthrig.learn.spec import Geometry
from depthrig.sim.recording import Recording, Sensors, write_bag
from depthrig.sim.rig import default_rig
from depthrig.sim.street import Scenario, Street
from measure import node_pid, process_figures

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import toy_models
from harness import Ros
from inference_replay import SURFACE_TOPICS, TOPICS, Replay
from recordings import counts


def measure(name: str, folder: Path, bag: Path, rig: Path, topics: list[str]) -> None:
    with redirect_stdout(None), Ros(folder / "ros") as ros:
        replay = Replay(ros, folder, topics, rig, model=folder, rig=rig)
        before, _ = process_figures(pid := node_pid(ros.master, "/pixelbins"))
        replay.play(bag).wait()
        time.sleep(1)
        after, megabytes = process_figures(pid)
        ros.stop(replay.collector)
        arrivals, collected = [arrival for _, arrival in replay.heard("depth")], counts(replay.data)
        scored = len(replay.heard("error"))
    rate = 1 / np.diff(arrivals[20:]).mean()
    print(
        f"{name}: {len(arrivals)} depth images, at {rate:.2f} Hz after the first 20, and "
        f"{collected['pairs']} pairs of {collected['frames']} frames; {scored} live errors; "
        f"{1000 * (after - before) / len(arrivals):.0f} ms of CPU a frame, {megabytes:.0f} MB",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    rig = default_rig()
    view = make_view(rig, "paper")
    geometry = Geometry(704, 352, view.focal[0], *view.centre)
    with tempfile.TemporaryDirectory() as scratch:
        bag, rig_path = Path(scratch, "drive.bag"), Path(scratch, "rig.yaml")
        street = Street(Scenario(duration_s=parser.parse_args().seconds))
        write_bag(bag, Recording(street, Sensors(rig=rig)).messages())
        save_rig(rig_path, rig)
        for name, heads, topics in (
            ("depth alone", {}, TOPICS),
            ("all heads", {"normals": "angular", "boundaries": True}, TOPICS + SURFACE_TOPICS),
        ):
            (folder := Path(scratch, name)).mkdir()
            export(toy_models.network(geometry, **heads), folder / "model.onnx")
            measure(name, folder, bag, rig_path, topics)


if __name__ == "__main__":
    main()
