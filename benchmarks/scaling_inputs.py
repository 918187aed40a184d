"""The inputs of scaling.py. Each is made at a given size when it is first asked for."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path

import numpy as np
from rosbags.rosbag1 import Reader

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import miniature
from dataset import grow
from depthrig.core.view import make_view
from depthrig.dataset.drive import open_drives
from depthrig.formats.bag_writer import write_mcap
from depthrig.formats.messages import Message
from depthrig.formats.png import encode_png
from depthrig.formats.rig import save_rig
from depthrig.learn.spec import CHECKPOINT_NAME, Geometry
from depthrig.sim.boards import write_captures
from depthrig.sim.devices.loop import load_loop
from depthrig.sim.recording import write_bag
from depthrig.sim.rig import default_rig
from livox_files import write_recordings
from measure import depthrig, timed

SEED = 4100  # none of the product's settings was chosen on it
KITTI_DRIVE = "kitti-raw-0048/2011_09_26/2011_09_26_drive_0048_sync"
_KITTI_FRAMES, _START_NS = 22, miniature.START_NS


_Make = Callable[["Inputs", Path, object], object]


def _made_in(part: str, make: _Make) -> Callable[["Inputs", object], Path]:
    """Turns a function that fills a folder into one that returns the folder, and fills it only once."""

    @wraps(make)
    def folder(self: "Inputs", size: object = "") -> Path:
        path = self.home / part / f"{make.__name__}-{size}"
        if not (path / ".made").exists():
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
            make(self, path, size)
            (path / ".made").touch()
        return path

    return folder


_kept, _bulky = partial(_made_in, "kept"), partial(_made_in, "bulky")


class Inputs:
    def __init__(self, home: Path) -> None:
        self.home, self._kitti = home, Path(os.environ["DEPTHRIG_TEST_DATA"], KITTI_DRIVE).resolve()

    def make_room(self) -> None:
        shutil.rmtree(self.home / "bulky", ignore_errors=True)

    @_kept
    def boards(self, folder: Path, views: int) -> None:
        write_captures(folder, SEED, views, held=True)

    @_kept
    def drive(self, folder: Path, seconds: int) -> None:
        depthrig("simulate", folder / "drive.bag", "--seconds", seconds, "--seed", SEED, "--turns")

    @_bulky
    def ros2(self, folder: Path, seconds: int) -> None:
        bag = self.drive(seconds) / "drive.bag"
        timed(sys.executable, "-m", "rosbags.convert", "--src", bag, "--dst", folder / "bag")

    @_bulky
    def mcap(self, folder: Path, seconds: int) -> None:
        with Reader(self.drive(seconds) / "drive.bag") as bag:
            stream = (
                (link.topic, Message(link.msgtype.replace("/msg/", "/"), data, time_ns))
                for link, time_ns, data in bag.messages()
            )
            write_mcap(folder / "drive.mcap", stream)

    @_kept
    def street(self, folder: Path, _: object) -> None:
        """What the simulated devices play."""
        load_loop(folder)

    @_bulky
    def livox(self, folder: Path, seconds: int) -> None:
        write_recordings(load_loop(self.street()), folder, seconds)

    @_bulky
    def ingested(self, folder: Path, seconds: int) -> None:
        drive = self.drive(seconds)
        depthrig("ingest", drive / "drive.bag", "--rig", drive / "drive.rig.yaml", "--out", folder)

    @_kept
    def kitti(self, folder: Path, frames: int) -> None:
        """The real drive, there and back again."""
        for file in self._kitti.parent.glob("calib_*.txt"):
            shutil.copy(file, folder)
        for part, ending in ("image_02", "png"), ("velodyne_points", "bin"):
            (folder / part / "data").mkdir(parents=True)
            for frame in range(frames):
                real = abs((frame + _KITTI_FRAMES - 1) % (2 * _KITTI_FRAMES - 2) - _KITTI_FRAMES + 1)
                link = folder / part / f"data/{frame:010}.{ending}"
                link.symlink_to(self._kitti / part / f"data/{real:010}.{ending}")
        times = (np.datetime64(_START_NS + frame * 10**8, "ns") for frame in range(frames))
        (folder / "image_02/timestamps.txt").write_text("".join(f"{t}\n".replace("T", " ") for t in times))

    @_bulky
    def city(self, folder: Path, frames: int) -> None:
        """One of the report's folders, of KITTI's images and the points ahead."""
        kitti = self.kitti(frames)
        depthrig("calibrate", "import", kitti, "--out", folder / "rig.yaml")
        for frame in range(frames):
            name = folder / f"{frame}_{_START_NS + frame * 10**8}"
            name.with_suffix(".png").symlink_to(kitti / f"image_02/data/{frame:010}.png")
            cloud = np.fromfile(kitti / f"velodyne_points/data/{frame:010}.bin", "<f4").reshape(-1, 4)
            np.save(name, cloud[cloud[:, 0] > np.abs(cloud[:, 1])].astype(float))

    @_kept
    def real(self, folder: Path, _: object) -> None:
        depthrig("ingest", self._kitti, "--city", "karlsruhe", "--out", folder)

    @_kept
    def data(self, folder: Path, pairs: int) -> None:
        grow(open_drives(self.real())[0], folder, pairs, link=True)

    @_bulky
    def tar(self, folder: Path, pairs: int) -> None:
        depthrig("pack", self.data(pairs), "--no-blur", "--out", folder / "pairs.tar")

    @_bulky
    def small_drive(self, folder: Path, frames: int) -> None:
        write_bag(folder / "drive.bag", miniature.drive(SEED, frames))
        save_rig(folder / "rig.yaml", miniature.RIG)

    @_bulky
    def small_city(self, folder: Path, frames: int) -> None:
        save_rig(folder / "rig.yaml", miniature.RIG)
        moments = miniature.moments(SEED)
        names = [folder / f"{frame}_{_START_NS + frame * miniature.FRAME_NS}" for frame in range(frames)]
        for name, (image, scan, _) in zip(names, moments, strict=False):
            name.with_suffix(".png").write_bytes(encode_png(image))
            np.save(name, np.c_[scan.xyz, scan.reflectivity].astype(float))
        for frame in range(len(moments), frames):
            for ending in ".png", ".npy":
                names[frame].with_suffix(ending).hardlink_to(names[frame % len(moments)].with_suffix(ending))

    @_kept
    def small_seed(self, folder: Path, _: object) -> None:
        """Images this small are all rated as blurred, so they are given the figures of good ones."""
        bag = self.small_drive(len(miniature.moments(SEED))) / "drive.bag"
        depthrig("ingest", bag, "--rig", bag.with_name("rig.yaml"), "--geometry", "full", "--out", folder)
        (drive,) = open_drives(folder)
        drive.save_rows(replace(row, sharpness=0.8, speed_mps=10.0, window_ms=100.0) for row in drive.rows())

    @_kept
    def small_data(self, folder: Path, pairs: int) -> None:
        grow(open_drives(self.small_seed())[0], folder, pairs, link=True, cities=("berkeley",))

    @_bulky
    def small_tar(self, folder: Path, pairs: int) -> None:
        depthrig("pack", self.small_data(pairs), "--no-blur", "--out", folder / "pairs.tar")

    @_kept
    def small_model(self, folder: Path, _: object) -> None:
        _random_checkpoint(folder / CHECKPOINT_NAME, Geometry(64, 32, 33.0, 31.5, 15.5), "light")
        depthrig("convert", folder / CHECKPOINT_NAME, "--out", folder / "model")

    @_kept
    def checkpoint(self, folder: Path, preset: str) -> None:
        view = make_view(default_rig(), "paper")
        _random_checkpoint(
            folder / CHECKPOINT_NAME, Geometry(*view.size, view.focal[0], *view.centre), preset
        )

    @_kept
    def model(self, folder: Path, _: object) -> None:
        depthrig("convert", self.checkpoint("light") / CHECKPOINT_NAME, "--out", folder)


def _random_checkpoint(path: Path, geometry: Geometry, preset: str) -> None:
    import toy_models
    from depthrig.learn.checkpoint import save_checkpoint

    encoder = {"encoder": "tf_efficientnet_b5"} if preset == "pixelbins" else {}
    save_checkpoint(path, toy_models.network(geometry, preset, **encoder))
