"""Labels against the truth: the simulator's, and KITTI's GPS/INS. For the tests and the benchmark."""

from collections import Counter

import cv2
import numpy as np

from depthrig.cli.main import main
from depthrig.core.projection import render_depth
from depthrig.core.scan import Scan
from depthrig.core.view import make_view
from depthrig.dataset.drive import open_drives
from depthrig.formats.kitti import load_kitti_rig, read_timestamps
from depthrig.formats.png import read_depth
from depthrig.formats.rig import save_rig
from depthrig.formats.surfaces import read_boundaries, read_normals
from depthrig.labels.gather import Gatherer
from depthrig.labels.odometry import Odometry
from depthrig.sim.recording import write_bag

WITHIN_2_PX = np.uint8(np.hypot(*np.mgrid[-2:3, -2:3]) <= 2)


def ingested(folder, recording, *words, rig=True):
    """Write a recording as a bag, ingest it into folder/data, and return the drive."""
    folder.mkdir(exist_ok=True)
    write_bag(folder / "drive.bag", recording.messages())
    save_rig(folder / "rig.yaml", recording.sensors.rig)
    words = ["--out", folder / "data", "--city", "sim", *words, *["--rig", folder / "rig.yaml"] * rig]
    main(["ingest", str(folder / "drive.bag"), *map(str, words)])
    (folder / "drive.bag").unlink()
    return open_drives(folder / "data")[0]


class Score:
    """Sums over frames."""

    def __init__(self):
        self.sums, self.angles = Counter(), []

    def add_depth(self, depth, truth):
        labelled, wrong = depth > 0, truth.wrong(depth)
        self.sums.update(frames=1, labels=labelled.sum(), wrong=wrong.sum())
        self.sums.update(moving=(labelled & truth.moving).sum(), moving_wrong=(wrong & truth.moving).sum())
        return self

    def add_surfaces(self, normals, found, truth):
        given, true = normals.any(axis=-1), truth.boundaries()
        cosines = (normals[given] * truth.normals[given]).sum(axis=-1)
        self.angles.append(np.degrees(np.arccos(np.clip(cosines, -1, 1))))
        near_true, near_found = (
            cv2.dilate(np.uint8(edge), WITHIN_2_PX) > 0 for edge in (true.edge, found.edge)
        )
        wanted, both = true.edge & found.known, true.edge & found.edge
        self.sums.update(normals=given.sum(), found=found.edge.sum(), right=(found.edge & near_true).sum())
        self.sums.update(wanted=wanted.sum(), recalled=(wanted & near_found).sum(), both=both.sum())
        self.sums.update(right_side=(np.cos(found.angle - true.angle)[both] > 0).sum())

    def per_frame(self, name):
        return self.sums[name] / self.sums["frames"]

    def share(self, part, whole):
        return self.sums[part] / max(self.sums[whole], 1)

    @property
    def normal_errors_deg(self):
        return np.concatenate(self.angles)

    @property
    def boundary_f(self):
        precision, recall = self.share("right", "found"), self.share("recalled", "wanted")
        return 2 * precision * recall / (precision + recall)


def truths(drive, recording, every):
    """The truth in the drive's view for some of its frames, by stamp."""
    pose = recording.true_rig.camera_from_lidar
    times = list(recording.exposures().items())[every // 2 :: every]
    return {stamp_ns: recording.street.truth(drive.view, pose, t) for stamp_ns, t in times}


def score_drive(drive, truth_of):
    score = Score()
    for row in drive.rows():
        if row.status == "pair" and (truth := truth_of.get(row.stamp_ns)):
            score.add_depth(read_depth(drive.path(row, "depth")), truth)
            if row.normal_crc32 is not None:
                score.add_surfaces(
                    read_normals(drive.path(row, "normal")),
                    read_boundaries(drive.path(row, "boundary")),
                    truth,
                )
    return score


def score_one_scan(recording, truth_of):
    """The report's recipe, given a z-buffer: the scan nearest to the exposure, projected as it is."""
    score, exposures = Score(), recording.exposures()
    for stamp_ns, truth in truth_of.items():
        scan = recording.street.scan(int(exposures[stamp_ns] * 10) / 10)
        score.add_depth(render_depth(truth.view, recording.sensors.rig.camera_from_lidar, scan.xyz), truth)
    return score


class Kitti:
    def __init__(self, day):
        self.folder, self.rig = next(day.glob("*_sync")), load_kitti_rig(day)
        self.view = make_view(self.rig, "full")
        self.scans = []
        for number, stamp_ns in enumerate(read_timestamps(self.folder / "image_02/timestamps.txt")):
            rows = np.fromfile(self.folder / f"velodyne_points/data/{number:010}.bin", np.float32).reshape(
                -1, 4
            )
            shine = np.uint8(rows[:, 3] * 255)
            self.scans.append(Scan(stamp_ns, rows[:, :3].copy(), None, shine, 0 * shine))

    def gatherer(self, without=None):
        odometry = Odometry(self.rig.camera_from_lidar, self.view)
        for number, scan in enumerate(self.scans):
            if number != without:
                odometry.add_scan(scan)
        return Gatherer(odometry, self.view)

    def distances_m(self):
        """From the first frame to the last: by the odometry, and by the GPS/INS on the WGS 84 ellipsoid."""
        sweeps, fixes = self.gatherer().odometry.sweeps, sorted(self.folder.glob("oxts/data/*.txt"))
        first, last = (np.radians(np.loadtxt(path)[:2]) for path in (fixes[0], fixes[-1]))
        flattened = 1 - 0.00669438 * np.sin(first[0]) ** 2
        radii = 6378137 / np.sqrt(flattened) * np.array([(1 - 0.00669438) / flattened, np.cos(first[0])])
        return np.linalg.norm((sweeps[-1].pose - sweeps[0].pose)[:3, 3]), np.linalg.norm(
            (last - first) * radii
        )

    def held_out(self, number):
        """The depths, in metres, of the pixels that both a scan and the other scans' labels have."""
        gatherer, scan = self.gatherer(without=number), self.scans[number]
        gathered = gatherer.gather(gatherer.odometry.seconds(scan.stamp_ns)).label.depth
        own = render_depth(self.view, self.rig.camera_from_lidar, scan.xyz)
        both = (gathered > 0) & (own > 0)
        return gathered[both] / 256, own[both] / 256

    def road_tilts_deg(self, drive):
        """How far the stored normals of the lane ahead lean from the Velodyne's z axis."""
        tilts, pose = [], self.rig.camera_from_lidar
        for row in drive.rows():
            depth, normals = (
                read_depth(drive.path(row, "depth")) / 256,
                read_normals(drive.path(row, "normal")),
            )
            v, u = np.nonzero(normals.any(axis=-1))
            points = (drive.view.unproject(np.column_stack([u, v])) * depth[v, u, None] - pose[:3, 3]) @ pose[
                :3, :3
            ]
            road = (np.abs(points[:, 1]) < 1.2) & (points[:, 0] < 25) & (points[:, 2] < -1.4)
            tilts.append(np.degrees(np.arccos(np.clip(normals[v, u][road] @ pose[:3, 2], -1, 1))))
        return np.concatenate(tilts)
