"""The simulator agrees with OpenCV's geometry, with Livox's pattern, and with itself."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from depthrig.cli.main import main
from depthrig.core.camera import pinhole
from depthrig.core.errors import DepthrigError
from depthrig.formats.png import read_depth
from depthrig.formats.rig import save_rig
from depthrig.sim.horizon_pattern import directions
from depthrig.sim.lens import pixel_rays
from depthrig.sim.rig import default_rig, knocked
from depthrig.sim.street import Scenario, Street

POSE = default_rig().camera_from_lidar
VIEW = pinhole(640, 240, 333, 333, 320, 120)


@pytest.mark.parametrize(
    ("number", "angles"),
    [(0, (-40.91, 2.20)), (5, (-40.92, -2.26)), (1000, (15.73, 2.07)), (24000, (-9.22, 4.32))],
)
def test_the_pattern_is_the_horizons(number, angles):
    x, y, z = directions(number, 1)[0]
    assert np.degrees([np.arctan2(y, x), np.arcsin(z)]) == pytest.approx(angles, abs=0.02)


@pytest.mark.parametrize("fisheye", [False, True])
def test_opencv_projects_each_ray_back_to_its_pixel(fisheye):
    camera = default_rig(0.1).camera
    if fisheye:
        camera = replace(camera, distortion=np.array([0.02, -0.01, 0.003, 0]), model="equidistant")
    rays = pixel_rays(camera)
    lit = np.flatnonzero(rays[:, 2])
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    pixels = project(rays[lit, None], np.zeros(3), np.zeros(3), camera.matrix, camera.distortion)[0][:, 0]
    assert len(lit) > 0.9 * len(rays)
    assert np.abs(pixels - np.column_stack([lit % camera.width, lit // camera.width])).max() < 0.01


def test_the_road_lies_where_the_pose_says():
    street = Street(Scenario(setting="open", traffic=False))
    truth, world_from_camera = (
        street.truth(VIEW, POSE, 1.3),
        street.world_from_lidar(1.3) @ np.linalg.inv(POSE),
    )
    v, u = np.nonzero(truth.depth_m)
    points = np.column_stack([(u - 320) / 333, (v - 120) / 333, np.ones(len(u))]) * truth.depth_m[v, u, None]
    assert np.abs(points @ world_from_camera[2, :3] + world_from_camera[2, 3]).max() < 1e-3
    assert np.allclose(truth.normals[v, u] @ world_from_camera[:3, :3].T, [0, 0, 1], atol=1e-5)


def test_returns_moved_by_the_true_poses_lie_on_the_true_depth():
    street = Street(Scenario(3, turns=True, traffic=False))
    scan = street.scan(2.0, noise=False).clean()
    camera_from_world = POSE @ np.linalg.inv(street.world_from_lidar(2.05))
    depth = np.zeros((240, 640), np.uint16)
    for point, offset_ns in zip(scan.xyz[::40], scan.offset_ns[::40], strict=True):
        x, y, z, _ = camera_from_world @ street.world_from_lidar(2 + offset_ns / 1e9) @ [*point, 1]
        depth[round(333 * y / z + 120), round(333 * x / z + 320)] = z * 256
    assert street.truth(VIEW, POSE, 2.05).wrong(depth).sum() < 0.02 * np.count_nonzero(depth)


def test_the_gyro_adds_up_to_the_turn():
    street, turned = Street(Scenario(1, turns=True, speed_mps=10)), Rotation.identity()
    samples = street.imu(2.0025, 1.0, noise=False)
    for sample in samples:
        turned = turned * Rotation.from_rotvec(np.array(sample.gyro) / 200)
    true = Rotation.from_matrix(street.world_from_lidar(2)[:3, :3].T @ street.world_from_lidar(3)[:3, :3])
    assert true.magnitude() > 0.05
    assert (true.inv() * turned).magnitude() < 1e-4
    assert np.mean([sample.accel[2] for sample in samples]) == pytest.approx(1, abs=0.03)


def test_a_scan_has_zeros_tags_and_the_same_values_each_time():
    first, again, other = (Street(Scenario(seed)).scan(0.5) for seed in (4, 4, 5))
    assert np.array_equal(first.xyz, again.xyz)
    assert not np.array_equal(first.xyz, other.xyz)
    assert len(first) == 24_000
    assert 200 < (~first.xyz.any(axis=1)).sum() < 8000
    assert {0, 0x10, 0x11} <= set(first.tag)


def test_a_periodic_drive_has_no_seam():
    street = Street(Scenario(2, period_s=2))
    before, after = (street.image(VIEW, POSE, t).astype(int) for t in (2 - 1e-6, 2))
    assert np.abs(before - after).mean() < 0.05
    assert np.array_equal(street.scan(0.3).xyz, street.scan(4.3).xyz)


def test_a_drive_with_stops_comes_to_rest_and_goes_on():
    street = Street(Scenario(stops=True, speed_mps=8))
    places = np.array([street.world_from_lidar(t)[:3, 3] for t in np.arange(0, 9, 0.5)])
    speeds = np.linalg.norm(np.diff(places, axis=0), axis=1) * 2
    assert (speeds[0], speeds.min(), speeds[-1]) == pytest.approx((8, 0, 8), abs=0.05)


def test_a_boundary_is_on_the_nearer_side_and_points_away_from_it():
    truth = Street(Scenario(1)).truth(VIEW, POSE, 1.0)
    edges = truth.boundaries()
    v, u = np.nonzero(edges.edge[1:-1, 1:-1])
    v, u = v + 1, u + 1
    angle = edges.angle[v, u]
    beyond = truth.depth_m[v + np.rint(np.sin(angle)).astype(int), u + np.rint(np.cos(angle)).astype(int)]
    assert len(v) > 1000
    assert ((beyond == 0) | (beyond > truth.depth_m[v, u])).mean() > 0.9


@pytest.mark.parametrize(
    "options",
    [{"speed_mps": -1}, {"speed_mps": np.nan}, {"duration_s": 0}, {"setting": "moon"}, {"seed": -1}],
)
def test_an_impossible_scenario_is_refused(options):
    with pytest.raises(DepthrigError):
        Scenario(**options)


def test_the_command_does_not_replace_a_users_rig(tmp_path, capsys):
    save_rig(tmp_path / "drive.rig.yaml", knocked(default_rig(), 1))
    assert main(["simulate", str(tmp_path / "drive.bag")]) == 1
    assert "another rig" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["drive.rig.yaml"]


def test_the_command_writes_a_bag_that_ingest_marks_as_simulated(tmp_path, capsys):
    bag, truth, data = tmp_path / "my drive.bag", tmp_path / "truth", tmp_path / "data"
    assert main(["simulate", str(bag), "--seconds", "0.6", "--truth", str(truth)]) == 0
    rig = str(tmp_path / "my drive.rig.yaml")
    assert main(["ingest", str(bag), "--rig", rig, "--city", "x", "--out", str(data)]) == 0
    assert '"simulated": true' in next(data.glob("drives/*/drive.json")).read_text()
    paths = sorted(data.glob("x/*_depth.png"))
    assert len(paths) == 5
    found, true = read_depth(paths[2]).astype(int), read_depth(truth / paths[2].name)
    assert np.median(np.abs(found - true)[found > 0]) < 0.1 * 256
    size = bag.stat().st_size
    assert main(["simulate", str(bag)]) == 1
    assert "exists" in capsys.readouterr().err
    assert bag.stat().st_size == size
