"""Points to a depth image."""

import numba
import numpy as np

from depthrig.core.camera import Camera

DEPTH_UNITS_PER_M = 256


def render_depth(view: Camera, camera_from_lidar: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Project (N, 3) points into a pinhole view: uint16, metres x 256 along z, 0 where there is no label.

    The nearest point wins a pixel. Points behind the camera, or too far for 16 bits, are left out.
    """
    depth = np.zeros((view.height, view.width), np.uint16)
    _splat(depth, view.matrix @ camera_from_lidar[:3], np.ascontiguousarray(xyz, np.float32))
    return depth


@numba.njit(cache=True, nogil=True)
def _splat(depth: np.ndarray, p: np.ndarray, xyz: np.ndarray) -> None:
    height, width = depth.shape
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        distance = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
        units = distance * DEPTH_UNITS_PER_M + 0.5
        if not 1 <= units < 65536:
            continue
        u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / distance + 0.5
        v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / distance + 0.5
        if 0 <= u < width and 0 <= v < height:
            old = depth[int(v), int(u)]
            if old == 0 or int(units) < old:
                depth[int(v), int(u)] = int(units)
