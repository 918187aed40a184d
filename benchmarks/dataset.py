"""The speed of pack, check, report and the reader, on real photographs.

    python benchmarks/dataset.py KITTI_DRIVE [pack] [disk] [copying] [scale]

KITTI_DRIVE is a KITTI raw drive; its pairs are repeated to make datasets of any size.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthrig.dataset.drive import CLOSED, Drive, open_drives
from depthrig.dataset.frames import read_files

CITIES = ("berkeley", "campbell", "cupertino", "los-gatos", "palo-alto", "saratoga")


class Cost(NamedTuple):
    """Of a fresh Python process, start-up included."""

    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s ({self.cpu_s:.1f} s of CPU), {self.peak_mb:.0f} MB"


def timed(*command: object) -> Cost:
    # A child's peak memory starts at its parent's, so a small process of its own starts it.
    starter = (
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    start = time.perf_counter()
    used = subprocess.check_output([sys.executable, "-S", "-c", starter, sys.executable, *map(str, command)])
    return Cost(time.perf_counter() - start, *map(float, used.split()))


def depthrig(*words: object) -> Cost:
    return timed("-m", "depthrig", *words)


def grow(seed: Drive, root: Path, pairs: int, *, link: bool) -> Path:
    """Six drives of the seed's pairs over and over, as copies or as hard links."""
    rng, originals = np.random.default_rng(0), [row for row in seed.rows() if row.name]
    contents = [read_files(seed, row) for row in originals]
    for number, city in enumerate(CITIES):
        drive = Drive.create(root, city, city=city, geometry="paper", simulated=False, source="benchmark")
        drive.info.update(state=CLOSED, rig=seed.info["rig"], view=seed.info["view"])
        (root / city).mkdir()
        route = np.array([37.3 + number / 50, -122.0]) + np.cumsum(
            rng.normal(0, 2e-5, (pairs // 6, 2)), axis=0
        )
        rows = []
        for frame, (latitude, longitude) in enumerate(route.tolist()):
            original, stamp = originals[frame % len(originals)], 1_700_000_000 * 10**9 + frame * 10**8
            row = replace(original, frame=frame + 1, city=city, name=stamp, stamp_ns=stamp, time_ns=stamp)
            row.latitude, row.longitude, row.probe = latitude, longitude, rng.bytes(32).hex()
            for kind, content in contents[frame % len(originals)].items():
                if link:
                    drive.path(row, kind).hardlink_to(seed.path(original, kind))
                else:
                    drive.path(row, kind).write_bytes(content)
            rows.append(row)
        drive.save_rows(rows)
    return root


def pack(seed: Drive, scratch: Path) -> None:
    for pairs in 60, 600:
        root = grow(seed, scratch / f"pack{pairs}", pairs, link=True)
        cost = depthrig("pack", root, "--out", root / "c.tar", "--keep-poor")
        print(f"pack, {pairs} pairs: {cost}; {pairs / cost.wall_s:.1f} pairs/s")


def copying(seed: Drive, scratch: Path) -> None:
    for pairs in 300, 3000:
        root, out = grow(seed, scratch / f"copy{pairs}", pairs, link=True), scratch / "out"
        commands = {
            "pack --no-blur": ("pack", root, "--no-blur", "--out", root / "c.tar"),
            "merge": ("merge", root / "c.tar", out),
            "export kitti": ("export", root, "--format", "kitti", "--out", out),
            "export webdataset": ("export", root, "--format", "webdataset", "--out", out),
            "export bag, a sixth": ("export", root, "--drive", CITIES[0], "--out", out / "d.bag"),
            "export mcap, a sixth": ("export", root, "--drive", CITIES[0], "--out", out / "d.mcap"),
        }
        for title, words in commands.items():
            print(f"{title}, {pairs} pairs: {depthrig(*words)}")
            shutil.rmtree(out, ignore_errors=True)


def disk(seed: Drive, scratch: Path) -> None:
    root = grow(seed, scratch / "disk", 12_000, link=False)
    files = sorted(root.glob("*/*.png"))
    megabytes = sum(path.stat().st_size for path in files) / 1e6

    def forget() -> None:
        os.sync()
        for path in files:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    for readers in 1, 4:
        forget()
        start = time.perf_counter()
        with ThreadPoolExecutor(readers) as pool:
            batches = (["cat", *files[at : at + 500]] for at in range(0, len(files), 500))
            list(pool.map(lambda cat: subprocess.run(cat, stdout=subprocess.DEVNULL, check=True), batches))
        speed = megabytes / (time.perf_counter() - start)
        print(f"{readers} x cat, {megabytes:.0f} MB from the disk: {speed:.0f} MB/s")
    forget()
    print(f"check, the same files: {megabytes / depthrig('check', root).wall_s:.0f} MB/s")


def scale(seed: Drive, scratch: Path) -> None:
    """The pairs are hard links, so `check` reads them from memory: this is the most that it can do."""
    for pairs in 22_200, 222_000:
        root = grow(seed, scratch / f"scale{pairs}", pairs, link=True)
        opening = f"from depthrig.dataset.reader import Dataset; assert len(Dataset({str(root)!r})) > 20_000"
        print(f"open, {pairs} pairs: {timed('-c', opening)}")
        print(f"report: {depthrig('report', root)}")
        print(f"withdraw: {depthrig('withdraw', root, 1_700_000_000 * 10**9)}")
        print(f"move, a sixth: {depthrig('move', root, '--drive', CITIES[0], '--city', 'albany')}")
        print(f"check: {depthrig('check', root)}")


def main() -> None:
    parts = {part.__name__: part for part in (pack, disk, copying, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        depthrig("ingest", args.kitti, "--city", "karlsruhe", "--out", Path(folder, "seed"))
        for name in args.parts:
            parts[name](open_drives(Path(folder, "seed"))[0], Path(folder))


if __name__ == "__main__":
    main()
