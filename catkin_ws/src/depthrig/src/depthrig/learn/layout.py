"""The classic surface layout, and a plane for each of its regions, from predicted depth and normals."""

from typing import Any

import cv2
import numpy as np

from depthrig.core.camera import Camera
from depthrig.learn.runtime import Maps

FAR, SUPPORT, VERTICAL = 0, 1, 2
CLASS_NAMES = ("sky or out of range", "support", "vertical")
CLASS_COLOURS = np.array([(235, 190, 120), (70, 170, 70), (60, 60, 200)], np.uint8)  # BGR
_UP = np.array([0, -1, 0], np.float32)
_SUPPORT_DEG, _SAME_PLANE_DEG, _DEPTH_JUMP = 40, 25, 1.1
_MIN_REGION_SHARE, _MAX_DIRECTIONS, _FIT_POINTS = 0.002, 8, 2000


def classify(maps: Maps) -> np.ndarray:
    """FAR, SUPPORT or VERTICAL at each pixel. Support faces within 40 degrees of the image's up."""
    level = maps["normal"] @ _UP > np.cos(np.radians(_SUPPORT_DEG))
    return np.where(maps["far"] > 0.5, FAR, np.where(level, SUPPORT, VERTICAL)).astype(np.uint8)


def find_planes(maps: Maps, classes: np.ndarray, camera: Camera) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """Number the connected regions that share a class and a direction (0 is none), and give each a plane.

    A plane holds the points p with normal . p + distance_m = 0, in the camera's frame.
    """
    depth, normals = cv2.medianBlur(np.ascontiguousarray(maps["depth"]), 5), maps["normal"]
    around = np.ones((3, 3), np.uint8)
    # Depth changes quickly on a distant road too, so only what stands up is cut at a jump.
    jump = (cv2.dilate(depth, around) > _DEPTH_JUMP * cv2.erode(depth, around)) & (classes == VERTICAL)
    regions = np.zeros(depth.shape, np.uint16)
    planes: list[dict[str, Any]] = []
    for kind in SUPPORT, VERTICAL:
        free = (classes == kind) & ~jump
        for _ in range(_MAX_DIRECTIONS):
            if np.count_nonzero(free) < _MIN_REGION_SHARE * free.size:
                break
            alike = free & (normals @ _commonest(normals[free]) > np.cos(np.radians(_SAME_PLANE_DEG)))
            free &= ~alike
            _, parts, stats, _ = cv2.connectedComponentsWithStats(alike.astype(np.uint8), connectivity=4)
            for part in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _MIN_REGION_SHARE * free.size):
                rows, columns = np.nonzero(parts == part)
                regions[rows, columns] = len(planes) + 1
                plane = {"region": len(planes) + 1, "class": CLASS_NAMES[kind], "pixels": len(rows)}
                stride = 1 + len(rows) // _FIT_POINTS
                planes.append(plane | _fit(maps, camera, rows[::stride], columns[::stride]))
    return regions, planes


def _commonest(normals: np.ndarray) -> np.ndarray:
    sample = normals[:: 1 + len(normals) // 300]
    close = sample @ sample.T > np.cos(np.radians(_SAME_PLANE_DEG / 2))
    middle = sample[close[close.sum(axis=1).argmax()]].mean(axis=0)
    return middle / np.linalg.norm(middle)


def _fit(maps: Maps, camera: Camera, rows: np.ndarray, columns: np.ndarray) -> dict[str, Any]:
    """The direction comes from the normals, which are far steadier than depth's slopes."""
    normal = np.median(maps["normal"][rows, columns], axis=0).astype(float)
    normal /= np.linalg.norm(normal)
    points = camera.unproject(np.column_stack([columns, rows])) * maps["depth"][rows, columns, None]
    distances = -points @ normal
    return {
        "normal": normal.round(4).tolist(),
        "distance_m": round(float(np.median(distances)), 3),
        "spread_m": round(float(np.median(np.abs(distances - np.median(distances)))), 3),
    }
