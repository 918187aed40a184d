"""The stored forms of surface normals (`_normal.png`) and occlusion boundaries (`_boundary.png`).

Encoded images are in OpenCV's channel order, ready for `encode_png`; so the file's red is the normal's x.
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import read_bytes
from depthrig.formats.png import IMAGE_LIMIT_BYTES, decode_image

UNKNOWN, NO_BOUNDARY, BOUNDARY = 0, 64, 128  # BOUNDARY + k has the direction k / 128 of a full turn
_DIRECTIONS = 128
EDGE_RATIO = 1.1  # a boundary: the surface behind is at least this many times as deep


class Boundaries(NamedTuple):
    """(H, W) maps. A boundary pixel is the last pixel of the surface in front."""

    known: np.ndarray  # bool
    edge: np.ndarray  # bool
    angle: (
        np.ndarray
    )  # float32; (cos, sin), x right and y down, points from the front surface to the back one


def encode_normals(normals: np.ndarray) -> np.ndarray:
    """(..., 3) unit normals, zero for none, to uint8 BGR."""
    pixels = np.rint((normals[..., ::-1] + 1) * 127.5).astype(np.uint8)
    return pixels * normals.any(axis=-1, keepdims=True)


def decode_normals(pixels: np.ndarray) -> np.ndarray:
    """uint8 BGR to float32 unit normals (x, y, z), zero for none."""
    normals = pixels[..., ::-1] / np.float32(127.5) - 1
    return normals * (pixels.any(axis=-1, keepdims=True) / np.linalg.norm(normals, axis=-1, keepdims=True))


def encode_boundaries(boundaries: Boundaries) -> np.ndarray:
    pixels = boundaries.known * np.uint8(NO_BOUNDARY)
    steps = np.rint(boundaries.angle[boundaries.edge] * (_DIRECTIONS / (2 * np.pi))).astype(int)
    pixels[boundaries.edge] = BOUNDARY + steps % _DIRECTIONS
    return pixels


def decode_boundaries(pixels: np.ndarray) -> Boundaries:
    angle = (pixels % _DIRECTIONS) * np.float32(2 * np.pi / _DIRECTIONS)
    return Boundaries(pixels != UNKNOWN, pixels >= BOUNDARY, angle * (pixels >= BOUNDARY))


def read_normals(path: Path) -> np.ndarray:
    return decode_normals(_read(path, 3, "a normal map: it must be an 8-bit RGB PNG"))


def read_boundaries(path: Path) -> Boundaries:
    return decode_boundaries(_read(path, 1, "a boundary map: it must be an 8-bit, one-channel PNG"))


def _read(path: Path, channels: int, wanted: str) -> np.ndarray:
    pixels = decode_image(read_bytes(path, IMAGE_LIMIT_BYTES), cv2.IMREAD_UNCHANGED, path)
    if pixels.dtype != np.uint8 or np.atleast_3d(pixels).shape[2] != channels:
        raise DepthrigError(f"{path} is not {wanted}")
    return pixels
