"""Predicted maps as files: in the dataset's own formats, with a picture for people beside them."""

import json
from pathlib import Path

import cv2
import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.colour import colourise
from depthrig.core.errors import DepthrigError
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.formats import surfaces
from depthrig.formats.png import encode_png, read_depth
from depthrig.learn import layout
from depthrig.learn.runtime import Maps
from depthrig.learn.surface_metrics import TOLERANCE_PX, thin

UNCERTAINTY_UNITS_PER_DEG = 256
NOT_IMAGES = ("_depth", "_normal", "_boundary", "_uncertainty", "_layout", "_regions", "_preview")


def stored_boundaries(maps: Maps, threshold: float) -> np.ndarray:
    """Thin boundaries and their direction, as in `_boundary.png`."""
    edge = thin(np.fmax(maps["boundary"], 0)) > threshold
    angle = np.zeros(edge.shape, np.float32)
    angle[edge] = np.arctan2(*maps["orientation"][edge].T[::-1])
    return surfaces.encode_boundaries(surfaces.Boundaries(~np.isnan(maps["boundary"]), edge, angle))


def encode_maps(maps: Maps, image: np.ndarray, threshold: float, camera: Camera | None) -> dict[str, bytes]:
    """Each file's content, by the end of its name. Given a camera, the layout and its planes too."""
    pixels = {"depth": np.rint(maps["depth"] * DEPTH_UNITS_PER_M).astype(np.uint16)}
    panels, files = [image, colourise(maps["depth"])], {}
    if "normal" in maps:
        pixels["normal"] = surfaces.encode_normals(maps["normal"])
        panels.append(pixels["normal"])
    if "uncertainty" in maps:
        pixels["uncertainty"] = np.rint(maps["uncertainty"] * UNCERTAINTY_UNITS_PER_DEG).astype(np.uint16)
        panels.append(
            cv2.applyColorMap(cv2.convertScaleAbs(maps["uncertainty"], alpha=255 / 45), cv2.COLORMAP_INFERNO)
        )
    if "boundary" in maps:
        pixels["boundary"] = stored_boundaries(maps, threshold)
        panels.append(image // 2)
        panels[-1][pixels["boundary"] >= surfaces.BOUNDARY] = 0, 255, 255
    if camera is not None:
        pixels["layout"] = layout.classify(maps)
        pixels["regions"], planes = layout.find_planes(maps, pixels["layout"], camera)
        files["planes.json"] = json.dumps(planes, indent=1).encode()
        panels.append(cv2.addWeighted(image, 0.4, layout.CLASS_COLOURS[pixels["layout"]], 0.6, 0))
        panels[-1][cv2.Laplacian(pixels["regions"], cv2.CV_32F) < 0] = 255
    files["preview.jpg"] = cv2.imencode(".jpg", np.vstack(panels))[1].tobytes()
    return files | {f"{kind}.png": encode_png(values) for kind, values in pixels.items()}


def read_maps(paths: dict[str, Path]) -> Maps:
    """The files of one prediction. A boundary's direction reaches as far as the metric's tolerance."""
    maps = {"depth": read_depth(paths["depth"]) / np.float32(DEPTH_UNITS_PER_M)}
    if "normal" in paths:
        maps["normal"] = surfaces.read_normals(paths["normal"])
    if "uncertainty" in paths:
        maps["uncertainty"] = read_depth(paths["uncertainty"]) / np.float32(UNCERTAINTY_UNITS_PER_DEG)
    if "boundary" in paths:
        _, edge, angle = surfaces.read_boundaries(paths["boundary"])
        maps["boundary"] = edge.astype(np.float32)
        vectors = np.dstack([np.cos(angle), np.sin(angle)]) * edge[..., None]
        maps["orientation"] = cv2.GaussianBlur(vectors, (2 * TOLERANCE_PX + 1,) * 2, 0)
    if len({value.shape[:2] for value in maps.values()}) > 1:
        raise DepthrigError(f"the maps beside {paths['depth']} differ from it in size")
    return maps
