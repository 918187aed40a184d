"""Every reader refuses what is past its limit, with little memory, through the command that users call."""

import json
import shutil
import struct
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import mcap.reader
import mcap.writer
import numpy as np
import pytest

from depthrig.core.camera import pinhole
from depthrig.dataset.contribution.pack import PackConfig, pack
from depthrig.formats.png import encode_png
from depthrig.formats.rig import save_camera

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
DRIVE = "data/drives/20231114T221320Z"
HUGE = 8 << 30
CAPPED = """
import contextlib, io, json, os, resource, sys
from depthrig.cli.main import main
main(["check", "nothing"])  # it sets OpenCV's limit before OpenCV loads
import depthrig.calibrate.folder, depthrig.pipeline.ingest
with contextlib.suppress(ImportError):
    import depthrig.learn.checkpoint
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
results = {}
for folder, words in json.load(sys.stdin).items():
    os.chdir(folder)
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        try:
            results[os.path.basename(folder)] = main(words), said.getvalue()
        except Exception as error:
            results[os.path.basename(folder)] = None, repr(error)
print(json.dumps(results))
"""


def board_image():
    squares = np.indices((6, 8)).sum(axis=0) % 2 * 200 + 30
    return np.pad(np.kron(squares, np.ones((20, 20))), ((60,), (80,)), constant_values=230).astype(np.uint8)


def vast_png():
    png = encode_png(np.ones((2, 2), np.uint16))
    header = png[12:16] + struct.pack(">II", 30_000, 30_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def vast_mcap(path):
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file)
        writer.start()
        writer.add_message(writer.register_channel("/a", "ros1", 0), 0, bytes(600), 0)
        writer.finish()
    with path.open("rb") as file:
        size = mcap.reader.make_reader(file).get_summary().chunk_indexes[0].uncompressed_size
    path.write_bytes(path.read_bytes().replace(struct.pack("<Q", size), struct.pack("<Q", HUGE)))


def vast_tar():
    member = tarfile.TarInfo("header")
    member.type, member.size = tarfile.XHDTYPE, HUGE - 1
    return member.tobuf()


ALIASES = "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
PCD = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 300000000\nDATA binary_compressed\n"
IMPORT, INGEST = "calibrate import {} --out new.yaml", "ingest {} --rig rig.yaml --out new"
SCORE = "evaluate --truth data --predictions data/berkeley --keep-poor"
PACK = "pack data --simulated --keep-poor --no-blur --out city.tar"
SOLVE = "calibrate extrinsics . --board 7x5 --square 0.08 --camera lens.yaml --out new.yaml"
# The file, its content (None for HUGE zeros), the command, and its message if not "over the limit".
CASES = {
    "rig": ("big.yaml", None, IMPORT),
    "aliases": ("big.yaml", ALIASES.encode(), IMPORT),
    "endless rig": ("unused", b"", "ingest unused --rig /dev/zero"),
    "acsc": ("intrinsic", None, IMPORT),
    "kitti calibration": ("calib_cam_to_cam.txt", None, IMPORT),
    "kitti times": ("drive/image_02/timestamps.txt", None, "ingest drive --out new"),
    "geojson": ("city.geojson", None, "move data --drive 20231114T221320Z --cities {}"),
    "split list": ("list.txt", None, SCORE + " --list {}"),
    "drive.json": (f"{DRIVE}/drive.json", None, "check data"),
    "frames.csv": (f"{DRIVE}/frames.csv", None, "check data"),
    "image": ("truth/a.PNG", None, "evaluate --truth truth --predictions truth"),
    "pixels": ("truth/a.png", vast_png(), "evaluate --truth truth --predictions truth"),
    "pcd": ("pose.pcd", None, SOLVE),
    "points": ("pose.pcd", PCD, SOLVE),
    "npy": ("pose.npy", None, SOLVE),
    "bag": ("a.bag", None, INGEST, "not a ROS 1 bag"),
    "bag header": ("a.bag", b"#ROSBAG V2.0\n\xff\xff\xff\xff", INGEST),
    "ros 2 bag": ("bag/metadata.yaml", None, "ingest bag --out new"),
    "mcap": ("a.mcap", vast_mcap, INGEST),
    "lvx": ("a.lvx", None, INGEST, "not an LVX file"),
    "pcap": ("a.pcap", b"\xd4\xc3\xb2\xa1" + b"\xff" * 60, INGEST, "holds no Livox points"),
    "tar": ("city.tar", vast_tar(), "merge {} new"),
    "withdrawn.json": ("data/drives/withdrawn.json", None, "merge city.tar data"),
    "hard.csv": ("data/drives/hard.csv", None, PACK),
    "onnx": ("model.onnx", None, "evaluate --truth data --keep-poor --model {}"),
    "safetensors": ("model.safetensors", None, "convert {} --out new"),
    "state dict": ("model.pt", None, "convert {} --out new"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    """One capped process runs them all, since starting it takes longer than they do."""
    root, commands = tmp_path_factory.mktemp("limits"), {}
    for case, (name, content, command, *_) in CASES.items():
        folder = shutil.copytree(FIXTURE, root / case)
        for made in (folder / name).parent, folder / "drive" / "velodyne_points":
            made.mkdir(parents=True, exist_ok=True)
        if command == SOLVE:
            (folder / "pose.png").write_bytes(encode_png(board_image()))
            save_camera(folder / "lens.yaml", pinhole(320, 240, 300, 300, 160, 120))
        if case == "withdrawn.json":
            pack(folder / "data", folder / "city.tar", PackConfig(keep_poor=True, simulated=True, blur=False))
        if callable(content):
            content(folder / name)
        else:
            with (folder / name).open("wb") as file:
                file.truncate(HUGE) if content is None else file.write(content)
        commands[str(folder)] = command.format(name).split()
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], input=json.dumps(commands), capture_output=True, text=True, cwd=root
    )
    shutil.rmtree(root)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES)
def test_past_its_limit_a_file_is_refused_under_a_memory_cap(refusals, case):
    if case in ("safetensors", "state dict"):
        pytest.importorskip("torch")
    status, said = refusals[case]
    assert status == 1 and (*CASES[case], "over the limit")[3] in said, said
