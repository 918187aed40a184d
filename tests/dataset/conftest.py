"""Two small simulated datasets, from rigs with different lenses. Their pairs have the same names."""

import heapq
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from depthrig.cli.main import main
from depthrig.core.scan import Fix
from depthrig.dataset.detectors import FACES, PLATES
from depthrig.dataset.drive import open_drives
from depthrig.dataset.writer import DriveWriter
from depthrig.formats import messages
from depthrig.formats.png import encode_png
from depthrig.formats.rig import save_rig
from depthrig.formats.surfaces import Boundaries, encode_boundaries, encode_normals
from depthrig.sim.recording import Recording, Sensors, write_bag
from depthrig.sim.rig import default_rig
from depthrig.sim.street import Scenario, Street
from harness import unavailable

DYING = """
import os, pathlib, sys
from depthrig.cli.main import main
left, rename = iter(range(int(sys.argv[1]))), pathlib.Path.rename
pathlib.Path.rename = lambda *paths: os._exit(9) if next(left, None) is None else rename(*paths)
main(sys.argv[2:])
"""


def collect(folder, seed, rig):
    """A drive through `ingest`, heading east from 37.8715 N, 122.273 W."""
    sensors = Sensors(rig=rig)
    times = [sensors.start_ns + step * 10**8 for step in range(20)]
    fixes = [Fix(time, 37.8715, -122.273 + step * 1e-4) for step, time in enumerate(times)]
    stream = heapq.merge(
        Recording(Street(Scenario(seed=seed, duration_s=2)), sensors).messages(),
        (messages.Message(messages.FIX, messages.fix_bytes(fix), fix.stamp_ns) for fix in fixes),
        key=lambda message: message.arrival_ns,
    )
    write_bag(bag := folder / "home-to-work.bag", stream)
    save_rig(folder / "rig.yaml", rig, evidence={"lens": {"rms_px": 0.21, "photographs": ["kitchen.png"]}})
    words = ["ingest", bag, "--rig", folder / "rig.yaml", "--city", "Berkeley", "--out", folder / "data"]
    assert main(list(map(str, words))) == 0
    return folder / "data"


def add_surfaces(root):
    """Every normal is (0, -0.6, -0.8); column 100 is a boundary whose front side is on the left."""
    (drive,) = open_drives(root)
    edge = np.zeros((352, 704), bool)
    edge[:, 100] = True
    normal = encode_normals(np.broadcast_to([0, -0.6, -0.8], (352, 704, 3)))
    boundary = encode_boundaries(Boundaries(np.ones_like(edge), edge, np.zeros(edge.shape)))
    with DriveWriter(drive) as writer:
        for row in drive.rows():
            if row.name:
                writer.add(row, {"normal": encode_png(normal), "boundary": encode_png(boundary)})


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    wide = default_rig(0.4)
    lens = replace(wide.camera, matrix=wide.camera.matrix * [[1.5, 1, 1], [1, 1.5, 1], [1, 1, 1]])
    narrow = replace(wide, camera=replace(lens, model="equidistant", distortion=np.array([0.05, 0, 0, 0])))
    first, second = (collect(tmp_path_factory.mktemp("rig"), *pair) for pair in enumerate((wide, narrow), 1))
    add_surfaces(first)
    return first, second


@pytest.fixture
def data(originals, tmp_path):
    """The first dataset, with surfaces, to change at will."""
    return shutil.copytree(originals[0], tmp_path / "my données")


@pytest.fixture
def run(capsys):
    """Runs a command, checks its exit status and returns what it printed."""

    def command(*words, status=0):
        capsys.readouterr()
        code = main(list(map(str, words)))
        output = "".join(capsys.readouterr())
        assert code == status, output
        return output

    return command


@pytest.fixture
def contents():
    """Reads every file under a folder."""
    return lambda root: {
        path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }


@pytest.fixture
def detectors():
    if not (FACES.installed and PLATES.installed and find_spec("openvino")):
        unavailable("the face and plate detectors are missing; run scripts/setup")


@pytest.fixture
def killed():
    """Runs a command that dies, with no clean-up, after so many renames."""

    def command(renames, *words):
        assert subprocess.run([sys.executable, "-c", DYING, str(renames), *words]).returncode == 9

    return command
