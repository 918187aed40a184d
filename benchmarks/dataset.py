"""`check` from a cold disk, beside `cat`, on real photographs.

    python benchmarks/dataset.py KITTI_DRIVE

KITTI_DRIVE is a KITTI raw drive; its pairs are repeated to make datasets of any size.
"""

import argparse
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthrig.dataset.drive import CLOSED, Drive, open_drives
from depthrig.dataset.frames import read_files
from measure import depthrig

CITIES = ("berkeley", "campbell", "cupertino", "los-gatos", "palo-alto", "saratoga")


def grow(seed: Drive, root: Path, pairs: int, *, link: bool, cities: tuple[str, ...] = CITIES) -> Path:
    """A drive for each city, of the seed's pairs over and over, as copies or as hard links."""
    rng, originals = np.random.default_rng(0), [row for row in seed.rows() if row.name]
    contents = [read_files(seed, row) for row in originals]
    for number, city in enumerate(cities):
        drive = Drive.create(
            root, city, city=city, geometry=seed.info["geometry"], simulated=False, source="benchmark"
        )
        drive.info.update(state=CLOSED, rig=seed.info["rig"], view=seed.info["view"])
        (root / city).mkdir()
        route = np.array([37.3 + number / 50, -122.0]) + np.cumsum(
            rng.normal(0, 2e-5, (pairs // len(cities), 2)), axis=0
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        depthrig("ingest", args.kitti, "--city", "karlsruhe", "--out", Path(folder, "seed"))
        disk(open_drives(Path(folder, "seed"))[0], Path(folder))


if __name__ == "__main__":
    main()
