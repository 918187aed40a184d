"""Where the LiDAR saw something retro-reflective at a number plate's height.

The boxes go into the index when a pair is labelled, so that `pack` can blur plates that are too dark, too
slanted or too cut off for the image detector.
"""

import numba
import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.scan import Scan

RETRO_REFLECTIVE = 151  # Livox reports diffuse surfaces as 0 to 150 and retro-reflectors above
LEGIBLE_PX = 14  # no one reads a plate narrower than this
PLATE_WIDTH_M, PLATE_HEIGHT_M = 0.52, 0.16
MARGIN_M = 0.06
ABOVE_CAMERA_M = 0.3  # road signs hang higher, plates do not
POINTS_AT_10_M = 5  # a quarter of what a Horizon puts on a plate in 100 ms; fewer are a glint
MAX_PATCHES = 48


def reflector_boxes(view: Camera, camera_from_lidar: np.ndarray, scan: Scan) -> str:
    """Pixel boxes as "left top right bottom ...", nearest first, each at least as large as a plate."""
    bright = scan.xyz[np.flatnonzero(scan.reflectivity >= RETRO_REFLECTIVE)]
    points = bright @ camera_from_lidar[:3, :3].T + camera_from_lidar[:3, 3]
    return " ".join(map(str, _boxes(points, view.matrix, view.width, view.height).ravel().tolist()))


def parse_boxes(text: str) -> np.ndarray:
    """(N, 4) boxes from the index's text."""
    return np.array(text.split(), float).reshape(-1, 4)


@numba.njit(cache=True, nogil=True)
def _boxes(points: np.ndarray, matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    focal = matrix[0, 0]
    patches = np.zeros((MAX_PATCHES, 8))  # the nearest point's x, y, z; left, top, right, bottom; count
    used = 0
    for i in np.argsort(points[:, 2]):
        x, y, z = points[i]
        if not (1 < z < focal * PLATE_WIDTH_M / LEGIBLE_PX and y > -ABOVE_CAMERA_M):
            continue
        u, v = focal * x / z + matrix[0, 2], matrix[1, 1] * y / z + matrix[1, 2]
        if not (0 <= u < width and 0 <= v < height):
            continue
        for p in patches[:used]:
            if abs(x - p[0]) < 0.6 and abs(y - p[1]) < 0.2 and z - p[2] < 0.5:
                p[3], p[4], p[5], p[6], p[7] = (
                    min(p[3], u),
                    min(p[4], v),
                    max(p[5], u),
                    max(p[6], v),
                    p[7] + 1,
                )
                break
        else:
            if used < MAX_PATCHES:
                patches[used] = x, y, z, u, v, u, v, 1.0
                used += 1
    boxes = np.empty((used, 4), np.int64)
    kept = 0
    for _, _, z, left, top, right, bottom, count in patches[:used]:
        if count >= min(max(POINTS_AT_10_M * (10 / z) ** 2, 2), 10):
            across = max(PLATE_WIDTH_M * focal / z - (right - left), 0) / 2 + MARGIN_M * focal / z
            down = max(PLATE_HEIGHT_M * focal / z - (bottom - top), 0) / 2 + MARGIN_M * focal / z
            boxes[kept] = int(left - across), int(top - down), int(right + across + 1), int(bottom + down + 1)
            kept += 1
    return boxes[:kept]
