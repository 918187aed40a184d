"""A long drive through the car's own Docker services, on simulated devices.

    .venv/bin/python benchmarks/drive.py                       ten minutes, undisturbed
    .venv/bin/python benchmarks/drive.py --parts 7 --faults    one city's worth, with faults

Needs a Docker engine, root, and 1 GB of disk for each minute of a part. The drive runs on while each part is
moved out, checked and cleared. Faults hit the sensors and their drivers throughout, but the collector and its
container only in the last part, so that one collector lives through all the others. Exits 1 if a frame is
unaccounted for, `depthrig check` fails, a node's memory grows, or (with no faults) a frame is lost.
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

from depthrig.dataset.drive import CLOSED, Drive, count_frames, dataset_lock
from depthrig.dataset.index import PAIR
from depthrig.formats.rawlog import log_files, read_log
from depthrig.sim.devices.loop import Loop, load_loop
from docker_harness import Compose
from harness import free_port, wait_for
from measure import own_mb, process_figures
from sensors.simulated_drive import DEVICE_FAULTS, SimulatedDrive, act_out

NODES = ("camera", "lidar", "collector")
PROGRAMS = (*NODES, "simulated_horizon", "rig_tf", "rosmaster", "roslaunch")
LIGHT_FAULTS = (*DEVICE_FAULTS, "kill camera", "kill lidar")
HEAVY_FAULTS = ("kill roslaunch", "kill collector", "kill rosmaster")
SAMPLE_S, FAULT_EVERY_S = 5, 40
GROWTH_LIMIT_MB = 10


class Processes:
    """The container's processes, seen from the host."""

    def __init__(self, container: str) -> None:
        self._container = container
        self._used_s: dict[int, float] = {}
        self.cpu_s: Counter[str] = Counter()
        self.memory_mb: dict[str, list[float]] = defaultdict(list)
        self.resident_mb: Counter[str] = Counter()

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
                self.resident_mb[name] = max(self.resident_mb[name], megabytes)
                self.memory_mb[name].append(own_mb(pid))


def drive_part(compose: Compose, drive: SimulatedDrive, end: float, faults: list[str]) -> dict[str, float]:
    """Drive until a monotonic time. Returns each node's median memory."""
    processes = Processes(compose("ps", "--quiet", "collect").strip())
    started, to_come, recoveries = time.monotonic(), list(faults), defaultdict(list)
    while (now := time.monotonic()) < end or to_come:
        processes.sample()
        if to_come and now > end - (end - started) * len(to_come) / (len(faults) + 1):
            fault = to_come.pop(0)
            recoveries[fault].append(drive.flows_again(inject(fault, compose, processes)))
        time.sleep(SAMPLE_S)
    processes.sample()
    cores = {name: processes.cpu_s[name] / (time.monotonic() - started) for name in PROGRAMS}
    print(
        f"  cores      {sum(cores[name] for name in NODES):.3f} for the drivers and the collector:", end=" "
    )
    print(", ".join(f"{name} {share:.3f}" for name, share in cores.items()))
    medians = {name: float(np.median(processes.memory_mb[name])) for name in NODES}
    for name in NODES:
        own = f"its own {medians[name]:.1f} MB at the median and {max(processes.memory_mb[name]):.0f} at most"
        print(f"  memory     {name}: {own}; resident {processes.resident_mb[name]:.0f} at most")
    for fault, seconds_each in recoveries.items():
        print(f"  recovery   {fault}: {max(seconds_each):.1f} s")
    return medians


def move_out(drive: Drive, root: Path, taken: set[int], *, live: bool) -> None:
    """Make a dataset of a drive's finished log files and of their frames, except those `taken` before."""
    logs = log_files(drive.log_folder)[: -1 if live else None]
    last = max(message.frame for message in read_log(logs[-2:])) if live else np.inf
    with dataset_lock(drive.root):  # a pair is in the index a moment before it is in its city
        rows = [row for row in drive.rows() if row.frame <= last and row.frame not in taken]
    taken.update(row.frame for row in rows)
    folder = root / drive.folder.relative_to(drive.root)
    (folder / drive.log_folder.name).mkdir(parents=True)
    shutil.copy(drive.folder / "drive.json", folder)
    part = Drive(folder)
    part.info.update(state=CLOSED, counts=count_frames(Counter(), {}, 0))
    part.save_rows(rows)
    (root / drive.info["city"]).mkdir(exist_ok=True)
    for path in [*logs, *(drive.path(row, kind) for row in rows for kind in row.checksums())]:
        path.rename(root / path.relative_to(drive.root))


def check_and_clear(part: SimulatedDrive, loop: Loop) -> int:
    """Returns how many pairs were found whole."""
    pairs, size = len(part.pair_times()), sum(file.stat().st_size for file in part.root.rglob("*"))
    print(f"  disk       {size / pairs / 1e6:.2f} MB a pair")
    when, errors_ms = part.stamp_errors_ms(loop).T
    median, p99, worst = np.percentile(errors_ms[when > when[0] + 5], [50, 99, 100])
    print(f"  stamps     off by {median:.2f} ms (median), {p99:.2f} (99th percentile), {worst:.2f} (worst)")
    print("  check     ", end=" ", flush=True)
    failed = subprocess.call([sys.executable, "-m", "depthrig", "check", part.root])
    shutil.rmtree(part.root)
    return 0 if failed else pairs


def judge(drive: SimulatedDrive, whole_pairs: int, memory: list[dict[str, float]], *, faults: bool) -> bool:
    outcomes: Counter[str] = Counter()
    for counts in (each.info["counts"] for each in drive.drives()):
        outcomes += Counter(counts["dropped"]) + Counter({PAIR: counts["pairs"]})
    lost = int(np.rint(np.diff(drive.pair_times()) * 10 - 1).sum())
    unexplained, left = drive.unexplained_frames(), len(list(drive.root.glob("*/*.png")))
    growth = {name: round(max(part[name] for part in memory) - memory[0][name], 1) for name in NODES}
    print(f"in all\n  frames     {outcomes.total()} in {len(drive.drives())} drives: {dict(outcomes)}")
    print(f"  missing    {lost} pairs in mid-drive; {unexplained} frames unaccounted for")
    print(f"  checked    {whole_pairs} pairs found whole; {left} files in no index")
    print(f"  gaps       {dict(Counter(gap['reason'] for gap in drive.gaps()))}")
    print(f"  growth     of the median from the first part to the highest, in MB: {growth}")
    flat = max(growth.values()) < GROWTH_LIMIT_MB
    return whole_pairs == outcomes[PAIR] and not unexplained and not left and flat and (faults or not lost)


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
    parser.add_argument("--minutes", type=float, default=10, help="of each part; at least 2")
    parser.add_argument("--parts", type=int, default=1)
    parser.add_argument("--faults", action="store_true", help="drop sensors; kill nodes and the container")
    args = parser.parse_args()
    seconds, light = args.minutes * 60, itertools.cycle(LIGHT_FAULTS)
    files = "docker-compose.yml:docker/simulate.yml"
    variables = {"COMPOSE_FILE": files, "CITY": "benchmark", "ROS_PORT": free_port(), "PAGE_PORT": 0}
    with (
        tempfile.TemporaryDirectory() as folder,
        Compose(Path(folder), "depthrig-drive", **variables) as compose,
    ):
        loop = load_loop(compose.folder / "demo")
        compose("build")
        compose("up", "--detach")
        drive = SimulatedDrive(compose.folder / "demo" / "data")
        wait_for(drive.pair_times, "the first pair", 120)
        started, whole_pairs, memory, taken = time.monotonic(), 0, [], defaultdict(set)
        for number in range(1, args.parts + 1):
            print(f"part {number} of {args.parts}, from {time.strftime('%X')}", flush=True)
            last, faults = number == args.parts, []
            for index in range(int(seconds / FAULT_EVERY_S) * args.faults):
                faults.append(HEAVY_FAULTS[index // 2 % 3] if last and index % 2 else next(light))
            memory.append(drive_part(compose, drive, started + number * seconds, faults))
            if last:
                compose("stop")
            part = SimulatedDrive(compose.folder / "demo" / "part")
            for each in drive.drives():
                move_out(each, part.root, taken[each.id], live=not last)
            whole_pairs += check_and_clear(part, loop)
        passed = judge(drive, whole_pairs, memory, faults=args.faults)
    print("PASSED" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
