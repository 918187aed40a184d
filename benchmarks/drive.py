"""A long drive through the car's own Docker services, on simulated devices.

    .venv/bin/python benchmarks/drive.py                                    ten minutes, undisturbed
    .venv/bin/python benchmarks/drive.py --minutes 64 --parts 6 --faults    one city's worth, with faults

Needs a Docker engine, root, and 1 GB of disk for each minute of a part. Each part is checked and then
cleared. Exits 1 if a frame is unaccounted for, `depthrig check` fails, or (with no faults) a frame is lost.
"""

import argparse
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from depthrig.sim.devices.loop import Loop, load_loop
from docker_harness import Compose
from harness import free_port, wait_for
from measure import process_figures
from sensors.simulated_drive import DEVICE_FAULTS, SimulatedDrive, act_out

NODES = ("camera", "lidar", "collector")
PROGRAMS = (*NODES, "simulated_horizon", "rig_tf", "rosmaster", "roslaunch")
LIGHT_FAULTS = (*DEVICE_FAULTS, "kill camera", "kill lidar")
# One a part, near its end, so that the collector first runs long enough to show any growth.
HEAVY_FAULTS = ("kill roslaunch", "kill collector", "kill rosmaster")
SAMPLE_S, FAULT_EVERY_S = 5, 40


class Processes:
    """The container's processes, seen from the host."""

    def __init__(self, container: str) -> None:
        self._container = container
        self._used_s: dict[int, float] = {}
        self.cpu_s: Counter[str] = Counter()
        self.memory_mb: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))

    def pids(self) -> dict[str, int]:
        table = subprocess.check_output(["docker", "top", self._container, "-o", "pid,args"], text=True)
        lines = [line.split() for line in table.splitlines()[1:]]
        named = {Path(words[2]).name: int(words[0]) for words in lines if len(words) > 2}
        return {name: pid for name, pid in named.items() if name in PROGRAMS}

    def sample(self) -> None:
        first = not self._used_s
        for name, pid in self.pids().items():
            with suppress(OSError):
                used_s, megabytes = process_figures(pid)
                self.cpu_s[name] += 0 if first else used_s - self._used_s.get(pid, 0)
                self._used_s[pid] = used_s
                self.memory_mb[name][pid].append(megabytes)


def run_part(compose: Compose, loop: Loop, seconds: float, faults: list[str]) -> tuple[Counter[str], bool]:
    """Drive, judge and clear. Returns the frames by outcome, and whether all was well."""
    drive = SimulatedDrive(compose.folder / "demo" / "data")
    compose("up", "--detach")
    wait_for(drive.pair_times, "the first pair", 120)
    processes = Processes(compose("ps", "--quiet", "collect").strip())
    started, to_come, recoveries = time.monotonic(), list(faults), defaultdict(list)
    while (elapsed := time.monotonic() - started) < seconds:
        processes.sample()
        if to_come and elapsed > seconds * (len(faults) - len(to_come) + 1) / (len(faults) + 1):
            fault = to_come.pop(0)
            recoveries[fault].append(drive.flows_again(inject(fault, compose, processes)))
        time.sleep(SAMPLE_S)
    processes.sample()
    ended = time.monotonic()
    compose("stop")

    outcomes: Counter[str] = Counter()
    for counts in (each.info["counts"] for each in drive.drives()):
        outcomes += Counter(counts["dropped"]) + Counter(pair=counts["pairs"])
    times = np.array(drive.pair_times())
    lost = int(np.rint(np.diff(times[(times > started) & (times < ended - 1)]) * 10 - 1).sum())
    unexplained, size = drive.unexplained_frames(), sum(f.stat().st_size for f in drive.root.rglob("*"))
    print(f"  frames     {dict(outcomes)} in {len(drive.drives())} drives")
    print(f"  disk       {size / len(times) / 1e6:.2f} MB a pair")
    print(f"  missing    {lost} pairs in mid-drive; {unexplained} frames unaccounted for")
    print(f"  gaps       {dict(Counter(gap['reason'] for gap in drive.gaps()))}")
    cores = {name: processes.cpu_s[name] / (ended - started) for name in PROGRAMS}
    print(
        f"  cores      {sum(cores[name] for name in NODES):.3f} for the drivers and the collector:", end=" "
    )
    print(", ".join(f"{name} {share:.3f}" for name, share in cores.items()))
    for name in NODES:
        life = max(processes.memory_mb[name].values(), key=len)
        fifths = " ".join(f"{part.max():.0f}" for part in np.array_split(np.array(life), min(5, len(life))))
        print(f"  memory     {name}: {fifths} MB, the peak in each fifth of its longest life")
    for fault, seconds_each in recoveries.items():
        print(f"  recovery   {fault}: {max(seconds_each):.1f} s")
    when, errors_ms = drive.stamp_errors_ms(loop).T
    median, p99, worst = np.percentile(errors_ms[when > when[0] + 5], [50, 99, 100])
    print(f"  stamps     off by {median:.2f} ms (median), {p99:.2f} (99th percentile), {worst:.2f} (worst)")
    try:
        verdict, whole = compose("run", "--rm", "--no-deps", "collect", "depthrig", "check", "data"), True
    except RuntimeError as error:
        verdict, whole = str(error), False
    print(f"  check      {verdict.strip()}", flush=True)
    shutil.rmtree(drive.root)
    return outcomes, whole and not unexplained and (bool(faults) or not lost)


def inject(fault: str, compose: Compose, processes: Processes) -> float:
    """Returns when recovery is counted from: the kill, or the device's being ready again."""
    if fault in DEVICE_FAULTS:
        uri = f"http://127.0.0.1:{compose.env['ROS_PORT']}"
        return act_out(uri, compose.folder / "demo" / "ros", fault) + DEVICE_FAULTS[fault]
    os.kill(processes.pids()[fault.removeprefix("kill ")], signal.SIGKILL)
    killed = time.monotonic()
    time.sleep(SAMPLE_S)  # without its master, a launch runs on for a moment
    return killed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10, help="in all")
    parser.add_argument("--parts", type=int, default=1)
    parser.add_argument("--faults", action="store_true", help="drop sensors; kill nodes and the container")
    args = parser.parse_args()
    seconds, light = args.minutes * 60 / args.parts, itertools.cycle(LIGHT_FAULTS)
    total, passed = Counter[str](), True
    files = "docker-compose.yml:docker/simulate.yml"
    variables = {"COMPOSE_FILE": files, "CITY": "benchmark", "ROS_PORT": free_port(), "PAGE_PORT": 0}
    with (
        tempfile.TemporaryDirectory() as folder,
        Compose(Path(folder), "depthrig-drive", **variables) as compose,
    ):
        loop = load_loop(compose.folder / "demo")
        compose("build")
        for part, heavy in zip(range(1, args.parts + 1), itertools.cycle(HEAVY_FAULTS)):
            print(
                f"part {part} of {args.parts}, {seconds / 60:.1f} minutes, from {time.strftime('%X')}",
                flush=True,
            )
            faults = [*itertools.islice(light, int(seconds / FAULT_EVERY_S)), heavy] if args.faults else []
            outcomes, well = run_part(compose, loop, seconds, faults)
            total, passed = total + outcomes, passed and well
    print(f"{'PASSED' if passed else 'FAILED'}: {total.total()} frames, {dict(total)}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
