"""Finding a model and running it on images of any size. Exported models need no PyTorch."""

import importlib.util
import logging
import threading
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.formats.openvino import import_openvino
from depthrig.formats.rig import fit_rig
from depthrig.learn import spec as specs
from depthrig.learn.spec import Spec

DEVICES = ("cpu", "cuda", "intel-gpu")
MAX_PIXELS = 16_000_000
MAP_NAMES = {"depth", "normal", "far", "uncertainty", "boundary", "orientation"}
Maps = dict[str, np.ndarray]
HOW_TO_GET_WEIGHTS = (
    "depthrig ships no weights: train some with `depthrig train DATA --out RUN --preset light`, or download "
    "the report's from the links at github.com/khalilsarwari/depth and run `depthrig convert` on them"
)


class Runner(Protocol):
    spec: Spec

    def __call__(self, rgb: np.ndarray) -> Maps: ...


class OpenVinoRunner:
    """Takes bf16 where the processor has it. `threads` 0 means every core."""

    def __init__(self, path: Path, device: str, threads: int) -> None:
        specs.check_model_size(path)
        core = import_openvino().Core()
        try:
            model = core.read_model(path)
            self.spec = Spec.from_json(model.get_rt_info(["framework", specs.SPEC_KEY]).astype(str))
        except RuntimeError as error:
            raise DepthrigError(f"{path} is damaged, or was not exported by depthrig") from error
        if device == "cpu":
            compiled = core.compile_model(
                model, "CPU", {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
            )
        elif any(name.startswith("GPU") for name in core.available_devices):
            compiled = core.compile_model(model, "GPU")
        else:
            raise DepthrigError("OpenVINO finds no Intel GPU; install its OpenCL driver, or use the CPU")
        self._request = compiled.create_infer_request()

    def __call__(self, rgb: np.ndarray) -> Maps:
        results = self._request.infer([rgb[None]]).items()
        return {min(port.names & MAP_NAMES): value[0] for port, value in results}


def require_torch(purpose: str) -> None:
    for name in ("torch", "safetensors", "onnx"):
        if importlib.util.find_spec(name) is None:
            raise DepthrigError(
                f'{purpose} needs {name}; run `pip install ".[train]"` in the project\'s folder'
            )


def open_model(path: Path, device: str = "cpu", threads: int = 0) -> "Predictor":
    """A run's folder, an exported model or a checkpoint. One that was never trained is refused."""
    if device not in DEVICES:
        raise DepthrigError(f"the device must be one of {', '.join(DEVICES)}, not {device!r}")
    if path.is_dir():
        exported = device != "cuda" and (path / specs.EXPORT_NAME).exists()
        path = path / (specs.EXPORT_NAME if exported else specs.CHECKPOINT_NAME)
    if not path.is_file():
        raise DepthrigError(f"there is no model at {path}. {HOW_TO_GET_WEIGHTS}")
    runner: Runner
    if path.suffix.lower() == ".onnx":
        if device == "cuda":
            raise DepthrigError(
                f"cuda runs the checkpoint: give the run's folder or its {specs.CHECKPOINT_NAME}"
            )
        runner = OpenVinoRunner(path, device, threads)
    elif device == "intel-gpu":
        raise DepthrigError(f"intel-gpu runs exported models: run `depthrig convert` on {path}")
    else:
        require_torch(f"{path.name} is a checkpoint, not an exported model, and so")
        from depthrig.learn.checkpoint import load_checkpoint
        from depthrig.learn.network import choose_device
        from depthrig.learn.torch_runner import TorchRunner

        place = choose_device(device)
        runner = TorchRunner(load_checkpoint(path).to(place), place)
    if runner.spec.steps == 0:
        raise DepthrigError(f"{path} was never trained. {HOW_TO_GET_WEIGHTS}")
    if runner.spec.simulated:
        logging.warning("%s was trained on simulated streets: its depth means nothing on real roads", path)
    if runner.spec.geometry.focal_px is None:
        logging.warning(
            "%s has no focal length, so metres are right only for the camera it was trained with", path
        )
    return Predictor(runner)


class Predictor:
    """Gives float32 maps of an image's size:

    `depth` in metres along z; with a normal head `normal` (x, y, z), `far` (the chance of sky, or of
    something out of range) and perhaps `uncertainty`, the normal's expected error in degrees; with
    a boundary head `boundary`, a score from 0 to 1, and `orientation`
    (x, y), which points from the surface in front to the one behind. Threads may share a predictor.
    """

    def __init__(self, runner: Runner) -> None:
        self.spec, self._runner, self._turn = runner.spec, runner, threading.Lock()

    def __call__(self, bgr: np.ndarray, camera: Camera | None = None) -> Maps:
        """Predict for a pinhole camera's image; with no camera, it must have the model's focal length."""
        geometry = self.spec.geometry
        scale = geometry.scale_from(camera)
        if scale == (1, 1) and bgr.shape[:2] == (geometry.height, geometry.width):
            return self._run(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
        scaled = rescale(bgr, scale)
        height, width = scaled.shape[:2]
        extra_y, extra_x = max(0, geometry.height - height), max(0, geometry.width - width)
        top, left = extra_y // 2, extra_x // 2
        rgb = cv2.copyMakeBorder(scaled, top, extra_y - top, left, extra_x - left, cv2.BORDER_CONSTANT)
        maps = self._tiled(cv2.cvtColor(rgb, cv2.COLOR_BGR2RGB))
        maps = {name: value[top : top + height, left : left + width] for name, value in maps.items()}
        if scaled.shape != bgr.shape:
            maps = {name: cv2.resize(value, bgr.shape[1::-1]) for name, value in maps.items()}
        if "normal" in maps:
            maps["normal"] = maps["normal"] / np.linalg.norm(maps["normal"], axis=-1, keepdims=True).clip(
                1e-9
            )
        return maps

    def _run(self, rgb: np.ndarray) -> Maps:
        with self._turn:
            return self._runner(np.ascontiguousarray(rgb))

    def _tiled(self, rgb: np.ndarray) -> Maps:
        """Cover an image with overlapping windows of the model's size, and cross-fade them."""
        height, width = self.spec.geometry.height, self.spec.geometry.width
        fade = np.outer(*(np.bartlett(side + 2)[1:-1] for side in (height, width))).astype(np.float32)
        total = np.zeros(rgb.shape[:2], np.float32)
        sums: Maps = {}
        for top in _starts(rgb.shape[0], height):
            for left in _starts(rgb.shape[1], width):
                window = np.s_[top : top + height, left : left + width]
                total[window] += fade
                for name, value in self._run(rgb[window]).items():
                    if name not in sums:
                        sums[name] = np.zeros(total.shape + value.shape[2:], np.float32)
                    sums[name][window] += value * (fade if value.ndim == 2 else fade[..., None])
        return {
            name: value / (total if value.ndim == 2 else total[..., None]) for name, value in sums.items()
        }


def _starts(length: int, window: int) -> list[int]:
    count = 1 + int(np.ceil((length - window) / (0.8 * window)))
    return np.linspace(0, length - window, count).round().astype(int).tolist()


def fit_lens(lens: Camera, width: int, height: int) -> Camera:
    """The lens for images of this size, or an error if it was calibrated at another."""
    return fit_rig(Rig(lens, np.eye(4)), width, height).camera


def rescale(image: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    if scale == (1, 1):
        return image
    size = [max(1, round(side * factor)) for side, factor in zip(image.shape[1::-1], scale, strict=True)]
    if size[0] * size[1] > MAX_PIXELS:
        raise DepthrigError(
            f"at the model's focal length the image would be {size[0]} x {size[1]}: too large"
        )
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale[0] < 1 else cv2.INTER_LINEAR)
