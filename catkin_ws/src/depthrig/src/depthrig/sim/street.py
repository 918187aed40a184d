"""A seeded street, as a camera, a Livox Horizon and its IMU see it, and the exact truth behind all three.

Times are seconds from the drive's start, and so are the stamps (in nanoseconds) of what is returned.
"""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from depthrig.core.camera import Camera
from depthrig.core.scan import Imu, Scan
from depthrig.sim import raycast, shading
from depthrig.sim.horizon_pattern import POINTS_PER_SECOND, directions
from depthrig.sim.lens import pixel_rays
from depthrig.sim.route import MARGIN_M, Route, Scenario
from depthrig.sim.scenery import GROUND_ID, Scenery
from depthrig.sim.truth import Truth

SCAN_POINTS = 24_000
IMU_HZ = 200
_GRAVITY = 9.80665
_IMU_IN_LIDAR_M = np.array([-0.05512, -0.02226, 0.0297])
_BEAM_DEG = np.array([0.03, 0.28])  # its width and height
_RANGE_NOISE_M, _ANGLE_NOISE_DEG = 0.02, 0.03
_ECHO_TAG, _TRAIL_TAG, _DUST_TAG = 0x10, 0x11, 0x14
_CHUNK = 4800  # rays that are cast against one placing of the traffic


class Street:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._route = Route(scenario)
        self._scenery = Scenery(self._route)
        rng = np.random.default_rng([scenario.seed, 2])
        self._gyro_bias, self._accel_bias = rng.normal(0, 0.002, 3), rng.normal(0, 0.05, 3)

    def world_from_lidar(self, t: float) -> np.ndarray:
        """The LiDAR's true 4 x 4 pose. In a periodic drive it jumps back at the end of each period."""
        rotations, positions = self._route.pose(np.array([self._wrapped(t)]))
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotations[0], positions[0]
        return pose

    def image(self, camera: Camera, camera_from_lidar: np.ndarray, t: float) -> np.ndarray:
        """The BGR picture exposed at time t, through any lens or pinhole view."""
        solids, pose, rays, hits = self._look(camera, camera_from_lidar, t)
        colours = self._albedo(solids, self._wrapped(t), pose[None, :3, 3].copy(), rays, hits)
        style = self._scenery.style
        pixels = shading.light(colours, rays, *hits, style.sun, style.sky)
        pixels[pixel_rays(camera)[:, 2] == 0] = 0
        return cv2.GaussianBlur(pixels.reshape(camera.height, camera.width, 3), (3, 3), 0.6)

    def truth(self, camera: Camera, camera_from_lidar: np.ndarray, t: float) -> Truth:
        solids, pose, _, (distances, rows, normals) = self._look(camera, camera_from_lidar, t)
        shape = (camera.height, camera.width)
        depth_m = np.where(rows == raycast.SKY, 0, distances * pixel_rays(camera)[:, 2])
        ids = np.append(solids[:, raycast.OBJECT], [0, GROUND_ID]).astype(np.int32)  # rows -2 and -1
        moving = np.append(np.hypot(solids[:, raycast.VX], solids[:, raycast.VY]) > 0.05, [False, False])
        return Truth(
            camera,
            depth_m.astype(np.float32).reshape(shape),
            (normals @ pose[:3, :3].astype(np.float32)).reshape(*shape, 3),
            ids[rows].reshape(shape),
            moving[rows].reshape(shape),
        )

    def scan(self, t: float, noise: bool = True) -> Scan:
        """The 100 ms of returns from time t on, each in the LiDAR's frame of its own instant.

        As on the wire, a firing with no echo stays in, as (0, 0, 0).
        """
        first = round(self._wrapped(t) * POINTS_PER_SECOND)
        rng = np.random.default_rng([self.scenario.seed, 3, first % 2**62])
        reported = directions(first, SCAN_POINTS)
        aim, flank = reported.copy(), reported.copy()
        if noise:
            aim[:, 1:] += rng.normal(0, np.radians(_ANGLE_NOISE_DEG), (SCAN_POINTS, 2))
            aim /= np.linalg.norm(aim, axis=1, keepdims=True)
            flank[:, 1:] += rng.uniform(-0.5, 0.5, (SCAN_POINTS, 2)) * np.radians(_BEAM_DEG)
        chunks = [
            self._fire((first + k) / POINTS_PER_SECOND, aim[k : k + _CHUNK], flank[k : k + _CHUNK])
            for k in range(0, SCAN_POINTS, _CHUNK)
        ]
        ranges, brightness, facing, other = (np.concatenate(column) for column in zip(*chunks, strict=True))
        echo = ranges < 290 * np.sqrt(brightness * np.maximum(facing, 0.02))  # 90 m at 10 %, square on
        tags = np.full(SCAN_POINTS, _ECHO_TAG, np.uint8)
        if noise:
            luck = rng.random((3, SCAN_POINTS))
            mixed = (np.abs(other - ranges) > 0.3) & (luck[0] < 0.5)
            ranges = np.where(mixed, ranges + luck[1] * (other - ranges), ranges)
            tags[mixed & (luck[2] < 0.5)] = _TRAIL_TAG  # the sensor notices only half of them
            dust = luck[0] > 0.9999
            ranges[dust], tags[dust] = 1 + 5 * luck[1, dust], _DUST_TAG
            ranges += rng.normal(0, _RANGE_NOISE_M, SCAN_POINTS)
            echo &= luck[2] < 0.99
        xyz = np.round(reported * (ranges * echo)[:, None], 3).astype(np.float32)
        offset_ns = (np.arange(SCAN_POINTS) * (1e9 / POINTS_PER_SECOND)).astype(np.int64)
        return Scan(round(t * 1e9), xyz, offset_ns, (brightness * 150 * echo).astype(np.uint8), tags * echo)

    def imu(self, t: float, duration_s: float = 0.1, noise: bool = True) -> list[Imu]:
        """The 200 Hz samples from time t on: rad/s and g in the LiDAR's axes, with bias and noise."""
        elapsed, step_s = np.arange(round(duration_s * IMU_HZ)) / IMU_HZ, 2e-3
        poses = [self._route.pose(self._wrapped(t) + elapsed + d) for d in (-step_s, 0, step_s)]
        before, now, after = (position + rotation @ _IMU_IN_LIDAR_M for rotation, position in poses)
        force = (before - 2 * now + after) / step_s**2 + [0, 0, _GRAVITY]
        accel = np.einsum("nji,nj->ni", poses[1][0], force)
        turn = poses[0][0].transpose(0, 2, 1) @ poses[2][0]
        gyro = Rotation.from_matrix(turn).as_rotvec() / (2 * step_s)
        if noise:
            rng = np.random.default_rng([self.scenario.seed, 4, round(self._wrapped(t) * 1e6) % 2**62])
            gyro += self._gyro_bias + rng.normal(0, 0.003, gyro.shape)
            accel += self._accel_bias + rng.normal(0, 0.15, accel.shape)
        samples = zip(elapsed.tolist(), gyro.tolist(), (accel / _GRAVITY).tolist(), strict=True)
        return [Imu(round((t + e) * 1e9), tuple(g), tuple(a)) for e, g, a in samples]

    def _wrapped(self, t: float) -> float:
        period_s = self.scenario.period_s
        return round(t * 1e9) % round(period_s * 1e9) / 1e9 if period_s else t

    def _look(
        self, camera: Camera, camera_from_lidar: np.ndarray, t: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        pose = self.world_from_lidar(t) @ np.linalg.inv(camera_from_lidar)
        solids, rays = self._scenery.solids(self._wrapped(t)), _rotated(pose, pixel_rays(camera))
        return solids, pose, rays, raycast.cast(solids, pose[None, :3, 3].copy(), rays, np.zeros(1))

    def _albedo(
        self, solids: np.ndarray, t: float, origins: np.ndarray, rays: np.ndarray, hits: tuple
    ) -> np.ndarray:
        along_m = float(self._route.progress_m(np.array(t))) + MARGIN_M
        return shading.albedo(solids, self._route.line, along_m, self._scenery.tile_m, origins, rays, *hits)

    def _fire(self, t: float, aim: np.ndarray, flank: np.ndarray) -> tuple[np.ndarray, ...]:
        """Range, brightness and incidence along `aim`; and the range along `flank`, if to another object."""
        per_knot = 120  # the pose is held for half a millisecond, but for its position
        times = t + np.arange(len(aim)) / POINTS_PER_SECOND
        knots = times.reshape(-1, per_knot).mean(axis=1)
        rotations, _ = self._route.pose(knots)
        ticks = np.append(times[::per_knot], times[-1])
        _, positions = self._route.pose(ticks)
        origins = np.column_stack([np.interp(times, ticks, axis) for axis in positions.T])
        rays, flank = (
            (v.reshape(-1, per_knot, 3) @ rotations.transpose(0, 2, 1)).reshape(-1, 3) for v in (aim, flank)
        )
        middle = float(knots.mean())
        solids = self._scenery.solids(middle)
        ranges, rows, normals = hits = raycast.cast(solids, origins, rays, times - middle)
        other, other_rows, _ = raycast.cast(solids, origins, flank, times - middle)
        ids = np.append(solids[:, raycast.OBJECT], [0, GROUND_ID])
        split = (ids[rows] != ids[other_rows]) & (other_rows != raycast.SKY)
        brightness = np.clip(self._albedo(solids, middle, origins, rays, hits)[:, 2], 0, 1)
        return (
            ranges,
            brightness,
            np.abs(np.einsum("ij,ij->i", normals, rays)),
            np.where(split, other, ranges),
        )


def _rotated(pose: np.ndarray, rays: np.ndarray) -> np.ndarray:
    return cv2.transform(rays[None], pose[:3, :3])[0]
