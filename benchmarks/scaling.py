"""Every command and node on a small input, a usual one and one ten times as large, as a Markdown table.

    DEPTHRIG_TEST_DATA=... python benchmarks/scaling.py [NAME ...] [--inputs FOLDER]

A NAME picks the cases that start with it, such as `ingest`, `"node gpsd"` or `miniature`. `--inputs` keeps
the inputs, about 13 GB, for the next run; 25 GB more are needed meanwhile. Each figure is of a fresh process,
start-up included.
"""

import argparse
import io
import json
import re
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from depthrig.dataset.drive import open_drives
from depthrig.dataset.reader import Dataset
from depthrig.formats.messages import IMAGE, POINT_CLOUD, TOPICS
from harness import DEVEL, REPOSITORY, Ros, wait_for
from measure import Cost, cost_so_far, depthrig, node_pid, timed
from scaling_inputs import SEED, Inputs

RIG = REPOSITORY / "launch" / "simulated_rig.yaml"
CITY_PAIRS = 37_002
CALIBRATING = "calibrator", "board_holder"
DRIVING = "collector", "camera", "lidar", "rig_tf", "simulated_horizon", "pixelbins"
PLAYING = "collector", "pixelbins"
Case = Callable[[Inputs, Path, object], Cost]  # given an empty folder and the size


def command(text: str) -> Case:
    """In `text`, {n} is the size, {out} the empty folder, and any other {name} the input of that name."""

    def run(inputs: Inputs, out: Path, size: object) -> Cost:
        given = {"n": size, "out": out, "rig": RIG}
        for name in set(re.findall(r"{(\w+)}", text)) - given.keys():
            given[name] = inputs.model() if name == "model" else getattr(inputs, name)(size)
        return depthrig(*(word.format(**given) for word in text.split()))

    return run


def reader(inputs: Inputs, out: Path, pairs: int) -> Cost:
    code = "import sys; from depthrig.dataset.reader import Dataset; Dataset(sys.argv[1], split='train')[0]"
    return timed(sys.executable, "-c", code, inputs.data(pairs))


def withdraw(inputs: Inputs, out: Path, pairs: int) -> Cost:
    """One pair in a hundred, named as the review sheet names them."""
    found = Dataset(data := inputs.data(pairs), keep_poor=True)
    ticked = [f"{city}/{name}" for city, name in zip(found.cities[::100], found.names[::100], strict=True)]
    cost = depthrig("withdraw", data, *ticked)
    depthrig("withdraw", data, f"0..{found.names.max()}", "--undo")
    return cost


def move(inputs: Inputs, out: Path, pairs: int) -> Cost:
    """One of the six drives, there or back."""
    city = "saratoga" if ((data := inputs.data(pairs)) / "albany").exists() else "albany"
    return depthrig("move", data, "--drive", "saratoga", "--city", city)


@contextmanager
def master(out: Path) -> Iterator[Ros]:
    try:
        with redirect_stdout(logs := io.StringIO()), Ros(out / "ros") as ros:
            yield ros
    except Exception:
        print(logs.getvalue(), file=sys.stderr)
        raise


def replay(inputs: Inputs, out: Path, seconds: int) -> Cost:
    bag = inputs.drive(seconds) / "drive.bag"
    words = f"bag:={bag}", f"rig:={bag.with_suffix('.rig.yaml')}", f"out:={out / 'data'}"
    with master(out) as ros:
        cost = timed("roslaunch", "--skip-log-check", "depthrig", "replay.launch", *words, env=ros.env)
    assert len(Dataset(out / "data", keep_poor=True)) > 9 * seconds  # roslaunch exits with 0 whatever happens
    return cost


def health(inputs: Inputs, out: Path, statuses: int) -> Cost:
    report = [{"name": f"other {number}"} for number in range(1, statuses)] + [
        {"name": "depthrig: collector"}
    ]
    with master(out) as ros:
        kind = "diagnostic_msgs/DiagnosticArray"
        ros.start("rostopic", "pub", "--latch", "/diagnostics", kind, json.dumps({"status": report}))
        wait_for(lambda: "/diagnostics" in dict(ros.master.getSystemState("/benchmark")[2][0]), "the reports")
        return timed(DEVEL / "lib/depthrig/health", env=ros.env)


def gpsd(inputs: Inputs, out: Path, fixes: int) -> Cost:
    """A stand-in for gpsd sends them all at once. The node hangs up when it has read them."""
    line = json.dumps({"class": "TPV", "mode": 3, "lat": 37.87, "lon": -122.27, "altHAE": 20.0}) + "\n"
    with master(out) as ros, socket.create_server(("127.0.0.1", 0)) as server:
        ros.start("rostopic", "hz", "/fix")
        started_s, node = time.perf_counter(), ros.node("gpsd", port=server.getsockname()[1])
        server.settimeout(60)
        with server.accept()[0] as link:
            wait_for(lambda: ros.subscribers("/fix"), "the listener")
            link.sendall(line.encode() * fixes)
            link.shutdown(socket.SHUT_WR)
            while link.recv(1024):
                pass
        return cost_so_far(node.pid, started_s)


def watch(ros: Ros, names: tuple[str, ...], seconds: int) -> dict[str, Cost]:
    """The cost of nodes that have just been launched, this long after the last of them is up."""
    started_s = time.perf_counter()
    wait_for(lambda: all(ros.master.lookupNode("/benchmark", f"/{name}")[0] == 1 for name in names), names)
    time.sleep(seconds)
    return {name: cost_so_far(node_pid(ros.master, f"/{name}"), started_s) for name in names}


@cache
def calibrating(inputs: Inputs, out: Path, seconds: int) -> dict[str, Cost]:
    """With a wrong square no view is taken, so the session never ends and its views pile up."""
    with master(out) as ros:
        ros.launch("calibrate.launch", cwd=out, simulate="true", lens=RIG, square=0.09, page_port=0)
        return watch(ros, CALIBRATING, seconds)


def calibration(inputs: Inputs, out: Path, _: object) -> Cost:
    with master(out) as ros:
        started_s, launch = (
            time.perf_counter(),
            ros.launch("calibrate.launch", cwd=out, simulate="true", page_port=0),
        )
        wait_for(lambda: "Done." in launch.log.read_text(), "the calibration", 300)
        return cost_so_far(node_pid(ros.master, "/calibrator"), started_s)


@cache
def driving(inputs: Inputs, out: Path, seconds: int) -> dict[str, Cost]:
    model = inputs.model()
    with master(out) as ros:
        (ros.home / "depthrig").symlink_to(inputs.street())
        ros.master.setParam("/benchmark", "/run_id", "benchmark")  # or the two launches race to set it
        ros.launch("collect.launch", cwd=out, simulate="true", page_port="off")
        ros.launch("infer.launch", cwd=out, model=model, rig=RIG)
        ros.start("rostopic", "hz", "/pixelbins/depth")
        return watch(ros, DRIVING, seconds)


@cache
def small_hour(inputs: Inputs, out: Path, frames: int) -> dict[str, Cost]:
    drive = inputs.small_drive(frames)
    words = drive / "drive.bag", "--rig", drive / "rig.yaml", "--geometry", "full", "--out", out
    return {"ingest bag": depthrig("ingest", *words), "label": depthrig("label", out)}


@cache
def small_playing(inputs: Inputs, out: Path, frames: int) -> dict[str, Cost]:
    """Images and clouds at twenty times their rate, without the IMU."""
    drive, model = inputs.small_drive(frames), inputs.small_model() / "model"
    with master(out) as ros:
        ros.master.setParam("/benchmark", "/run_id", "benchmark")
        ros.launch("collector.launch", cwd=out, rig=drive / "rig.yaml", geometry="full", page_port="off")
        ros.launch("infer.launch", cwd=out, model=model, rig=drive / "rig.yaml", threads=1)
        ros.start("rostopic", "hz", "--window=10", "/pixelbins/depth")
        started_s, topics = time.perf_counter(), [TOPICS[IMAGE], TOPICS[POINT_CLOUD]]
        wait_for(lambda: len(ros.subscribers(topics[0])) == len(PLAYING), "both nodes")
        play = "rosbag", "play", "--quiet", "--rate=20", "--queue=1000", drive / "drive.bag"
        timed(*play, "--topics", *topics, env=ros.env)
        costs = {name: cost_so_far(node_pid(ros.master, f"/{name}"), started_s) for name in PLAYING}
    counts = open_drives(out / "data")[0].info["counts"]
    print(f"the collector's frames, of {frames}: {counts}", file=sys.stderr)
    return costs


def one_of(name: str, launch: Callable[..., dict[str, Cost]], *arguments: object) -> Cost:
    return launch(*arguments)[name]


def sizes(unit: str, *counts: int) -> list[tuple[object, str]]:
    return [(count, f"{count:,} {unit}") for count in counts]


def tenfold(unit: str, *counts: int) -> list[tuple[object, str]]:
    """The last count is that of a usual job."""
    return sizes(unit, *counts, 10 * counts[-1])


SECONDS, FRAMES, VIEWS = tenfold("s", 3, 60), tenfold("frames", 30, 300), tenfold("views", 18)
CITY, HOUR, TEST_SET = (
    tenfold("pairs", 300, CITY_PAIRS),
    tenfold("frames", CITY_PAIRS),
    tenfold("pairs", 30, 696),
)
SOME, FEW, FIXED = sizes("pairs", 300, 3000), sizes("pairs", 30, 300), [(18, "one size")]
SIMULATE = f"simulate --seed {SEED}"
TRAIN = "train {data} --out {out} --preset light --encoder none --batch 2 --device cpu"
CASES: dict[str, tuple[list[tuple[object, str]], str | Case]] = {
    "doctor": (CITY, "doctor --simulate --rig {rig} --out {data}"),
    "calibrate intrinsics": (VIEWS, "calibrate intrinsics {boards} --out {out}/lens.yaml"),
    "calibrate extrinsics": (VIEWS, "calibrate extrinsics {boards} --out {out}/rig.yaml"),
    "calibrate board": (
        [("7x5", "35 corners"), ("25x14", "350 corners")],
        "calibrate board --board {n} --out {out}/board.pdf",
    ),
    "calibrate import": (FIXED, "calibrate import {rig} --out {out}/rig.yaml"),
    "calibrate export": (FIXED, "calibrate export {rig} --out {out}"),
    "ingest ROS 1 bag": (SECONDS, "ingest {drive}/drive.bag --out {out} --rig {rig}"),
    "ingest ROS 2 bag": (SECONDS, "ingest {ros2}/bag --out {out} --rig {rig}"),
    "ingest MCAP": (SECONDS, "ingest {mcap}/drive.mcap --out {out} --rig {rig}"),
    **{
        f"ingest {kind}": (
            SECONDS,
            f"ingest {{livox}}/drive.{kind.lower()} --images {{livox}}/images --out {{out}} --rig {{rig}}",
        )
        for kind in ("LVX", "pcap", "pcapng")
    },
    "ingest KITTI": (FRAMES, "ingest {kitti} --out {out}"),
    "ingest city folder": (FRAMES, "ingest {city} --out {out} --rig {city}/rig.yaml"),
    "label": (SECONDS, "label {ingested} --surfaces"),
    "check": (CITY, "check {data} --scores {out}/scores.csv"),
    "report": (CITY, "report {data} --out {out}/report.html"),
    "move": (CITY, move),
    "withdraw": (CITY, withdraw),
    "Dataset": (CITY, reader),
    "pack": (FEW, "pack {data} --out {out}/pairs.tar"),
    "pack --no-blur": (SOME, "pack {data} --no-blur --out {out}/pairs.tar"),
    "merge": (SOME, "merge {tar}/pairs.tar {out}"),
    "export kitti": (SOME, "export {data} --format kitti --out {out}"),
    "export webdataset": (SOME, "export {data} --format webdataset --out {out}"),
    **{
        f"export {kind}, a sixth": (SOME, f"export {{data}} --drive berkeley --out {{out}}/drive.{kind}")
        for kind in ("bag", "mcap")
    },
    "train, an epoch at 96x64": (FEW, TRAIN + " --size 96x64 --epochs 1"),
    "train, one step": (CITY, TRAIN + " --steps 1 --validation 0 --test-city none"),
    "train --study": (FEW, TRAIN + " --size 96x64 --study --epochs 1 --cities campbell cupertino"),
    "evaluate --model": (TEST_SET, "evaluate --model {model} --truth {data}"),
    "evaluate --predictions": (TEST_SET, "evaluate --predictions {data} --truth {data}"),
    "convert": (
        [("light", "light"), ("pixelbins", "pixelbins")],
        "convert {checkpoint}/model.safetensors --out {out}",
    ),
    "predict": (
        tenfold("frames", 30, 696),
        "predict {kitti}/image_02/data --model {model} --focal 721.5 --out {out}",
    ),
    "simulate": (tenfold("s", 1, 10), SIMULATE + " {out}/drive.bag --seconds {n}"),
    "simulate --truth": (
        tenfold("s", 1, 10),
        SIMULATE + " {out}/drive.bag --seconds {n} --truth {out}/truth",
    ),
    "simulate --boards": (FIXED, SIMULATE + " {out} --boards --held"),
    "node replay": (SECONDS, replay),
    "node health": (tenfold("statuses", 4), health),
    "node gpsd": (tenfold("fixes", 3600), gpsd),
    "node calibrator, both stages to the end": (FIXED, calibration),
    **{f"node {name}": (sizes("s", 6, 450), partial(one_of, name, calibrating)) for name in CALIBRATING},
    **{f"node {name}": (sizes("s", 5, 300), partial(one_of, name, driving)) for name in DRIVING},
    **{f"miniature {name}": (HOUR, partial(one_of, name, small_hour)) for name in ("ingest bag", "label")},
    "miniature ingest city folder": (
        HOUR,
        "ingest {small_city} --out {out} --rig {small_city}/rig.yaml --geometry full",
    ),
    "miniature pack": (HOUR, "pack {small_data} --out {out}/pairs.tar"),
    "miniature merge": (HOUR, "merge {small_tar}/pairs.tar {out}"),
    **{
        f"miniature export {kind}": (HOUR, f"export {{small_data}} --format {kind} --out {{out}}")
        for kind in ("kitti", "webdataset")
    },
    **{
        f"miniature export {kind}": (HOUR, f"export {{small_data}} --out {{out}}/drive.{kind}")
        for kind in ("bag", "mcap")
    },
    "miniature evaluate --predictions": (HOUR, "evaluate --predictions {small_data} --truth {small_data}"),
    **{f"miniature node {name}": (HOUR, partial(one_of, name, small_playing)) for name in PLAYING},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--inputs", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if unknown := [name for name in args.names if not any(case.startswith(name) for case in CASES)]:
        parser.error(f"no case starts with {unknown[0]!r}; there is: {'; '.join(CASES)}")
    print("| | Input: wall s, CPU s, peak MB | | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        inputs, out = Inputs((args.inputs or Path(scratch, "inputs")).absolute()), Path(scratch, "out")
        for name, (inputs_of_case, case) in CASES.items():
            if name.startswith(tuple(args.names)):
                cells = []
                for size, label in inputs_of_case:
                    out.mkdir()
                    cost = (command(case) if isinstance(case, str) else case)(inputs, out, size)
                    cells.append(f"{label}: {cost.wall_s:.1f}, {cost.cpu_s:.1f}, {cost.peak_mb:.0f}")
                    shutil.rmtree(out)
                    inputs.make_room()
                print(f"| {name} |", " | ".join(cells + [""] * (3 - len(cells))), "|", flush=True)


if __name__ == "__main__":
    main()
