"""rig.yaml, camera_info files and ACSC's folders, and the checks that every calibration must pass."""

import re
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from depthrig.core.camera import MODELS, Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.formats.files import TEXT_LIMIT_BYTES, check_size, read_text, write_atomic

MAX_SIDE_PX = 16384
MAX_BASELINE_M = 5.0
_MODEL_NAMES = {"fisheye": "equidistant", "radtan": "plumb_bob", "rational": "rational_polynomial"}


def load_rig(path: Path) -> Rig:
    """Read a rig.yaml or an ACSC folder. ACSC's files have no image size: see `fit_rig`."""
    if path.is_dir():
        return make_rig(load_camera(path), read_numbers(path / "parameter" / "extrinsic"), path)
    return rig_from_dict(read_yaml(path), path)


def load_camera(path: Path) -> Camera:
    """Read the lens alone, from a camera_info file, a rig.yaml or an ACSC folder."""
    if not path.is_dir():
        return camera_from_dict(read_yaml(path), path)
    if not (path / "intrinsic").exists():
        raise DepthrigError(f"{path} has no file 'intrinsic'; give a YAML file or an ACSC folder")
    return make_camera(0, 0, read_numbers(path / "intrinsic"), read_numbers(path / "distortion"), "", path)


def save_rig(path: Path, rig: Rig, **extra: Any) -> None:
    """Write rig.yaml. `extra` becomes further top-level keys, such as the calibration's evidence."""
    save_camera(path, rig.camera, camera_from_lidar=rig.camera_from_lidar.tolist(), **extra)


def save_camera(path: Path, camera: Camera, **extra: Any) -> None:
    document = camera_to_dict(camera) | extra
    write_atomic(path, yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120))


def rig_to_dict(rig: Rig) -> dict[str, Any]:
    return camera_to_dict(rig.camera) | {"camera_from_lidar": rig.camera_from_lidar.tolist()}


def camera_to_dict(camera: Camera) -> dict[str, Any]:
    def matrix(values: np.ndarray) -> dict[str, Any]:
        return {"rows": values.shape[0], "cols": values.shape[1], "data": values.ravel().tolist()}

    return {
        "image_width": int(camera.width),
        "image_height": int(camera.height),
        "camera_name": "camera",
        "camera_matrix": matrix(camera.matrix),
        "distortion_model": camera.model,
        "distortion_coefficients": matrix(camera.distortion[None]),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(camera.matrix @ np.eye(3, 4)),
    }


def rig_from_dict(document: dict[str, Any], source: object) -> Rig:
    camera = camera_from_dict(document, source)
    if "camera_from_lidar" not in document:
        raise DepthrigError(f"{source} has no camera_from_lidar; run 'depthrig calibrate extrinsics'")
    return make_rig(camera, document["camera_from_lidar"], source, document.get("evidence"))


def _figures(evidence: Any, depth: int = 3) -> dict[str, Any]:
    """The numbers and words of a rig's evidence, as plain JSON of a bounded size."""
    figures: dict[str, Any] = {}
    for key, value in islice(evidence.items(), 32) if isinstance(evidence, dict) and depth else ():
        if isinstance(value, dict):
            figures[str(key)] = _figures(value, depth - 1)
        elif isinstance(value, list):
            figures[str(key)] = [item for item in value[:32] if isinstance(item, int | float)]
        elif isinstance(value, int | float | str):
            figures[str(key)] = value
    return figures


def camera_from_dict(document: dict[str, Any], source: object) -> Camera:
    if "camera_matrix" not in document:
        raise DepthrigError(f"{source} has no camera_matrix; see 'depthrig calibrate --help' to import it")
    return make_camera(
        document.get("image_width", 0),
        document.get("image_height", 0),
        document["camera_matrix"],
        document.get("distortion_coefficients", document.get("dist_coeff")),
        str(document.get("distortion_model") or ""),
        source,
    )


def make_camera(width: Any, height: Any, matrix: Any, distortion: Any, model: str, source: object) -> Camera:
    """Build a camera from a file's values, refusing one that no real lens has."""
    k = _array(matrix, "camera_matrix", (9,), source).reshape(3, 3)
    d = _array(distortion, "distortion_coefficients", (0, 4, 5, 8, 12, 14), source)
    size = _array([width, height], "the image size", (2,), source)
    model = model.strip().lower() or "plumb_bob"
    model = _MODEL_NAMES.get(model, model)
    if model not in MODELS:
        raise DepthrigError(f"{source}: distortion_model {model!r} is not one of {', '.join(MODELS)}")
    count = 4 if model == "equidistant" else 8 if len(d) > 5 or model != "plumb_bob" else 5
    if d[count:].any():
        raise DepthrigError(f"{source}: the {model} model takes {count} coefficients, not {len(d)}")
    # A decimal comma splits each coefficient in two, which can pass for a longer list.
    if (d.any() and not (d % 1).any()) or (count > 4 and (np.abs(d[2:4]) > 0.5).any()):
        raise DepthrigError(f"{source}: implausible distortion {d.tolist()}; write it with decimal points")
    if k[1, 0] or k[2].tolist() != [0, 0, 1]:
        raise DepthrigError(f"{source}: camera_matrix must be fx 0 cx, 0 fy cy, 0 0 1, row by row")
    fx, fy = k[0, 0], k[1, 1]
    if min(fx, fy) < 10 or not 0.8 < fx / fy < 1.25:
        raise DepthrigError(f"{source}: implausible focal lengths fx = {fx:.0f}, fy = {fy:.0f}; recalibrate")
    if size.min() < 0 or size.max() > MAX_SIDE_PX or (size % 1).any() or size.any() != size.all():
        raise DepthrigError(f"{source}: implausible image size {width} x {height}")
    k[0, 1] = 0
    model = "rational_polynomial" if count == 8 else model
    camera = Camera(int(size[0]), int(size[1]), k, np.pad(d[:count], (0, max(count - len(d), 0))), model)
    if size.all() and not _centred(camera, *camera.size, tolerance=0.4):
        raise DepthrigError(f"{source}: implausible principal point {k[:2, 2]} for {width} x {height} images")
    if camera.max_radius() < 0.5 * float((camera.centre / camera.focal).min()):
        raise DepthrigError(f"{source}: implausible distortion, which folds the image over; recalibrate")
    return camera


def make_rig(camera: Camera, camera_from_lidar: Any, source: object, evidence: Any = None) -> Rig:
    """Build a rig from a file's values, refusing a transform that is not rigid or not in metres."""
    values = _array(camera_from_lidar, "camera_from_lidar", (12, 16), source)
    pose = np.append(values, [0, 0, 0, 1])[:16].reshape(4, 4)
    rotation, baseline = pose[:3, :3], np.linalg.norm(pose[:3, 3])
    if not np.allclose(pose[3], [0, 0, 0, 1]):
        raise DepthrigError(f"{source}: the last row of camera_from_lidar must be 0 0 0 1; is it transposed?")
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 5e-3 or np.linalg.det(rotation) < 0:
        raise DepthrigError(f"{source}: camera_from_lidar does not hold a rotation")
    if baseline > MAX_BASELINE_M:
        raise DepthrigError(f"{source}: the sensors are {baseline:.0f} m apart; the unit must be metres")
    figures = _figures(evidence)
    if rotation[0, 2] > 0.9 and rotation[1, 0] < -0.9 and "extrinsic" not in figures:
        raise DepthrigError(
            f"{source}: camera_from_lidar looks inverted; it must map LiDAR points to the camera. If the "
            "camera lies on its side and looks to the right, solve it with 'depthrig calibrate extrinsics'"
        )
    return Rig(camera, pose, figures)


def fit_rig(rig: Rig, width: int, height: int) -> Rig:
    """The rig for images of this size, or an error if it was made for another."""
    camera = rig.camera
    if camera.size == (width, height) or (not camera.width and _centred(camera, width, height, 0.09)):
        return rig.with_size(width, height)
    made_for = (
        "{}x{}".format(*camera.size) if camera.width else "about {:.0f}x{:.0f}".format(*2 * camera.centre)
    )
    raise DepthrigError(
        f"the rig is for {made_for} images but the camera's are {width}x{height}; recalibrate"
    )


def _centred(camera: Camera, width: int, height: int, tolerance: float) -> bool:
    return bool((np.abs(camera.centre / (width, height) - 0.5) < tolerance).all())


class _PlainLoader(yaml.SafeLoader):
    """Reads OpenCV's tagged matrices, and refuses repeated keys and aliases that blow the document up."""

    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def expanded(node: yaml.Node) -> int:
            if isinstance(node, yaml.ScalarNode):
                return 1 + len(node.value)
            parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            return 1 + sum(map(expanded, parts))

        check_size("with its aliases written out, it", expanded(node), TEXT_LIMIT_BYTES)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key appears twice below", problem_mark=node.start_mark)
        return mapping


def _opencv_matrix(loader: _PlainLoader, node: Any) -> dict[Any, Any]:
    return loader.construct_mapping(node, deep=True)


_PlainLoader.add_constructor("tag:yaml.org,2002:opencv-matrix", _opencv_matrix)


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML (or JSON) file of keys and values, in OpenCV's dialect too."""
    text = read_text(path).removeprefix("%YAML:1.0").expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
    try:
        # `rostopic echo` ends a message with a line of dashes.
        document = yaml.load(text.rstrip().removesuffix("\n---"), _PlainLoader)
    except (yaml.YAMLError, ValueError, RecursionError, DepthrigError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise DepthrigError(f"{path} is not valid YAML: {cause[:300]}") from None
    if not isinstance(document, dict):
        raise DepthrigError(f"{path} does not hold a calibration: it has no keys")
    return document


def read_numbers(path: Path) -> np.ndarray:
    """All the numbers in a text file, whatever separates them. `#` starts a comment."""
    words = re.findall(r"[^\s,;\[\]\"]+", re.sub("#.*", "", read_text(path)))
    if not words:
        raise DepthrigError(f"{path} holds no numbers")
    try:
        return np.array([float(word) for word in words])
    except ValueError as error:
        raise DepthrigError(f"{path} must hold only numbers: {str(error)[:100]}") from None


def _array(value: Any, key: str, sizes: tuple[int, ...], source: object) -> np.ndarray:
    value = value.get("data") if isinstance(value, dict) else value
    try:
        rows = [row if isinstance(row, list | np.ndarray) else [row] for row in value]
        numbers = np.array([float(number) for row in rows[:99] for number in row[:99]])
    except (TypeError, ValueError, OverflowError):
        raise DepthrigError(f"{source}: {key} is missing, or holds something other than numbers") from None
    if len(numbers) not in sizes or not np.isfinite(numbers).all():
        wanted = " or ".join(map(str, sizes))
        raise DepthrigError(f"{source}: {key} needs {wanted} finite numbers, written with decimal points")
    return numbers
