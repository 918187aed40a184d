"""Every command and node, on one input and on one ten times its size, as a Markdown table.

    DEPTHRIG_TEST_DATA=... python benchmarks/scaling.py [NAME ...] [--inputs FOLDER]

A NAME picks the cases that start with it, such as `ingest` or `"node gpsd"`. `--inputs` keeps the inputs,
about 8 GB, for the next run. Each figure is of a fresh process, start-up included.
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

from depthrig.dataset.reader import Dataset
from harness import DEVEL, REPOSITORY, Ros, wait_for
from measure import Cost, cost_so_far, depthrig, node_pid, timed
from scaling_inputs import SEED, Inputs

RIG = REPOSITORY / "launch" / "simulated_rig.yaml"
CITY_PAIRS = 37_002
CALIBRATING = "calibrator", "board_holder"
DRIVING = "collector", "camera", "lidar", "rig_tf", "simulated_horizon", "pixelbins"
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


def evaluate_predictions(inputs: Inputs, out: Path, pairs: int) -> Cost:
    """The labels themselves stand in for predictions."""
    data = inputs.data(pairs)
    return depthrig("evaluate", "--predictions", data, "--truth", data)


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


def node(name: str, launch: Callable[..., dict[str, Cost]], *arguments: object) -> Cost:
    return launch(*arguments)[name]


def tenfold(size: int, unit: str) -> list[tuple[object, str]]:
    return [(count, f"{count:,} {unit}") for count in (size, 10 * size)]


SECONDS, CITY, SOME, FEW = tenfold(3, "s"), *(tenfold(pairs, "pairs") for pairs in (CITY_PAIRS, 300, 30))
VIEWS, FRAMES, FIXED = tenfold(18, "views"), tenfold(30, "frames"), [(18, "one size")]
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
    "evaluate --model": (FEW, "evaluate --model {model} --truth {data}"),
    "evaluate --predictions": (SOME, evaluate_predictions),
    "convert": (
        [("light", "light"), ("pixelbins", "pixelbins")],
        "convert {checkpoint}/model.safetensors --out {out}",
    ),
    "predict": (FRAMES, "predict {kitti}/image_02/data --model {model} --focal 721.5 --out {out}"),
    "simulate": (SECONDS, SIMULATE + " {out}/drive.bag --seconds {n}"),
    "simulate --truth": (tenfold(1, "s"), SIMULATE + " {out}/drive.bag --seconds {n} --truth {out}/truth"),
    "simulate --boards": (FIXED, SIMULATE + " {out} --boards --held"),
    "node replay": (SECONDS, replay),
    "node health": (tenfold(4, "statuses"), health),
    "node gpsd": (tenfold(3600, "fixes"), gpsd),
    "node calibrator, both stages to the end": (FIXED, calibration),
    **{f"node {name}": (tenfold(6, "s"), partial(node, name, calibrating)) for name in CALIBRATING},
    **{f"node {name}": (tenfold(5, "s"), partial(node, name, driving)) for name in DRIVING},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--inputs", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if unknown := [name for name in args.names if not any(case.startswith(name) for case in CASES)]:
        parser.error(f"no case starts with {unknown[0]!r}; there is: {'; '.join(CASES)}")
    print("| |", " | ".join(["Input | Wall s | CPU s | Peak MB"] * 2), "|")
    print("|---|" + "---|---:|---:|---:|" * 2)
    with tempfile.TemporaryDirectory() as scratch:
        inputs, out = Inputs((args.inputs or Path(scratch, "inputs")).absolute()), Path(scratch, "out")
        for name, (sizes, case) in CASES.items():
            if name.startswith(tuple(args.names)):
                cells = []
                for size, label in sizes:
                    out.mkdir()
                    cost = (command(case) if isinstance(case, str) else case)(inputs, out, size)
                    cells += [label, f"{cost.wall_s:.1f}", f"{cost.cpu_s:.1f}", f"{cost.peak_mb:.0f}"]
                    shutil.rmtree(out)
                print(f"| {name} |", " | ".join(cells + [""] * (8 - len(cells))), "|", flush=True)


if __name__ == "__main__":
    main()
