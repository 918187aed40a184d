"""Reading LVX files and packet captures, beside a reader that unpacks point by point.

.venv/bin/python benchmarks/livox_files.py [--seconds 6]
"""

import argparse
import struct
import sys
import tempfile
import time
from pathlib import Path

import cv2

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from depthrig.pipeline.sources.livox import read_sweeps
from depthrig.sim.devices.loop import FRAME_NS, FRAME_PHASE_NS, Loop, load_loop
from sensors.livox_wire import PACKET_NS, ethernet, lvx, pcap, pcapng, street_packets

START_NS = 1_800_000_000 * 10**9


def write_recordings(loop: Loop, folder: Path, seconds: int) -> list[Path]:
    (folder / "images").mkdir()
    photos = [cv2.imencode(".jpg", cv2.cvtColor(mosaic, cv2.COLOR_BayerGB2BGR))[1] for mosaic in loop.mosaics]
    for index in range(seconds * 10):
        name = START_NS + FRAME_PHASE_NS + index * FRAME_NS
        (folder / "images" / f"{name}.jpg").write_bytes(photos[index % len(photos)])
    payloads = street_packets(loop, START_NS, seconds * 2500, time_type=1)
    arrivals = [START_NS + (index + 1) * PACKET_NS for index in range(len(payloads))]
    (folder / "drive.lvx").write_bytes(lvx(payloads))
    (folder / "drive.pcap").write_bytes(pcap(map(ethernet, payloads), arrivals))
    (folder / "drive.pcapng").write_bytes(pcapng(map(ethernet, payloads), arrivals))
    return sorted(folder.glob("drive.*"))


def point_by_point(payloads: list[bytes]) -> list[tuple[float, ...]]:
    """The usual Python reader: one struct call for each point."""
    points = []
    for payload in payloads:
        for at in range(18, len(payload), 14):
            x, y, z, reflectivity, tag = struct.unpack_from("<iiiBB", payload, at)
            points.append((x / 1000, y / 1000, z / 1000, reflectivity, tag))
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=6)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch:
        loop = load_loop(Path(scratch))
        payloads, started = street_packets(loop, 0, 2500), time.process_time()
        point_by_point(payloads)
        print(f"point by point: {(time.process_time() - started) * 100:.1f} ms a sweep")
        for path in write_recordings(loop, Path(scratch), seconds):
            started = time.process_time()
            count = sum(1 for _ in read_sweeps(path))
            print(f"{path.suffix}: {(time.process_time() - started) * 1000 / count:.2f} ms a sweep")


if __name__ == "__main__":
    main()
