"""Finding faces and number plates, and making them unreadable.

Both networks are convolutional up to their last layers. Cutting those off lets each run on the whole frame at
its own resolution, where shrinking it to the network's square would lose every small face and plate.
"""

import threading
from typing import Any

import cv2
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import usable_cores
from depthrig.dataset import detectors
from depthrig.formats.openvino import import_openvino

# A miss costs far more than a needless blur, so the thresholds are under the makers' own.
SMALL_FACE_THRESHOLD, LARGE_FACE_THRESHOLD = 0.25, 0.45
PLATE_THRESHOLD = 0.01
FACE_LEVEL_STEP = 3  # the face network sees faces of 12 to 90 px; smaller copies bring larger ones into range
FACE_STRIDE = 4
PLATE_STRIDES = (8, 16, 32)
SMALLEST_LEVEL_PX = 32
PLATE_LIMIT = 0.4  # of the frame's width; wider boxes are shop fronts and whole cars
_LIFT_SHADOWS = (255 * np.linspace(0, 1, 256) ** 0.6).astype(np.uint8)


class Finder:
    """Finds faces and plates in BGR images. One instance serves many threads, each on one core."""

    def __init__(self) -> None:
        self._ov = import_openvino()
        for detector in (detectors.FACES, detectors.PLATES):
            if not detector.installed:
                raise DepthrigError(
                    f"cannot blur: {detector.path} is missing or damaged; "
                    "run scripts/setup, or `python -m depthrig.dataset.detectors`"
                )
        self._core = self._ov.Core()
        self._compiled: dict[str, Any] = {}
        self._calling = threading.Lock()
        self._thread = threading.local()

    def faces(self, image: np.ndarray) -> np.ndarray:
        """(N, 4) boxes (left, top, right, bottom) around whole heads."""
        found, scale = [np.empty((0, 4))], 1
        while min(image.shape[:2]) >= SMALLEST_LEVEL_PX:
            logits, shapes = self._run(self._face_model, image)
            threshold = SMALL_FACE_THRESHOLD if scale == 1 else LARGE_FACE_THRESHOLD
            rows, columns = np.nonzero(logits[0] > _logit(threshold))
            centres = (np.c_[columns, rows] + 0.5) * FACE_STRIDE + shapes[:2, rows, columns].T
            reach = shapes[2:4, rows, columns].T * (0.75, 0.9)
            boxes = np.c_[centres - reach, centres + reach]
            found.append(_strongest(boxes, logits[0, rows, columns]) * scale)
            image = cv2.resize(image, None, None, 1 / FACE_LEVEL_STEP, 1 / FACE_LEVEL_STEP, cv2.INTER_AREA)
            scale *= FACE_LEVEL_STEP
        return np.concatenate(found)

    def plates(self, image: np.ndarray) -> np.ndarray:
        """(N, 4) boxes around plates, with a margin."""
        outputs = self._run(self._plate_model, cv2.LUT(image, _LIFT_SHADOWS))
        found, scores = [], []
        for stride, sides, logits in zip(PLATE_STRIDES, outputs[::2], outputs[1::2], strict=True):
            rows, columns = np.nonzero(logits[0] > _logit(PLATE_THRESHOLD))
            # Each side's distance from the cell is a distribution over 16 whole strides.
            odds = np.exp(sides[:, rows, columns].T.reshape(-1, 4, 16).astype(float))
            distances = odds @ np.arange(16) / odds.sum(axis=2)
            found.append((np.c_[columns, rows, columns, rows] + 0.5 + distances * (-1, -1, 1, 1)) * stride)
            scores.append(logits[0, rows, columns])
        boxes = _strongest(np.concatenate(found), np.concatenate(scores))
        boxes = boxes[boxes[:, 2] - boxes[:, 0] < PLATE_LIMIT * image.shape[1]]
        margin = 0.12 * (boxes[:, 2:] - boxes[:, :2]) + 2
        return boxes + np.c_[-margin, margin]

    def _run(self, build: Any, image: np.ndarray) -> list[np.ndarray]:
        padding = (0, -image.shape[0] % 32, 0, -image.shape[1] % 32)
        image = cv2.copyMakeBorder(image, *padding, cv2.BORDER_CONSTANT, value=(114, 114, 114))
        key = f"{build.__name__} {image.shape}"
        requests = vars(self._thread)
        # OpenVINO's bindings deadlock if two threads first use them at once, so only the waiting is shared.
        with self._calling:
            if key not in self._compiled:
                cores = usable_cores()
                settings = {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores, "ENABLE_CPU_PINNING": False}
                self._compiled[key] = self._core.compile_model(build(*image.shape[:2]), "CPU", settings)
            if key not in requests:
                requests[key] = self._compiled[key].create_infer_request()
            requests[key].start_async(image[None])
        requests[key].wait()
        with self._calling:
            return [tensor.data[0] for tensor in requests[key].output_tensors]

    def _face_model(self, height: int, width: int) -> Any:
        """BlazeFace (full range), ending in a map of logits and a map of box offsets and sizes."""
        model = self._core.read_model(detectors.FACES.path)
        layers = model.get_ordered_ops()
        for layer in layers:
            if layer.get_type_name() == "Interpolate":
                twice = np.array([2, 2], np.float32)
                doubled = self._ov.opset13.interpolate(
                    layer.input_value(0), twice, "linear_onnx", "scales", axes=[2, 3]
                )
                layer.output(0).replace(doubled.output(0))
        heads = [layer for layer in layers if layer.get_type_name() == "DepthToSpace"]
        return self._for_frames(model, heads, [1, height, width, 3], "NHWC", mean=127.5, scale=127.5)

    def _plate_model(self, height: int, width: int) -> Any:
        """YOLOv8s, ending in a map of box sides and a map of logits for each stride."""
        model = self._core.read_model(detectors.PLATES.path)
        layers = {layer.get_friendly_name(): layer for layer in model.get_ordered_ops()}
        heads = [
            layers[f"/model.22/cv{k}.{level}/cv{k}.{level}.2/Conv"] for level in range(3) for k in (2, 3)
        ]
        return self._for_frames(model, heads, [1, 3, height, width], "NCHW", mean=0.0, scale=255.0)

    def _for_frames(
        self, model: Any, heads: list[Any], shape: list[int], layout: str, mean: float, scale: float
    ) -> Any:
        """Cut a model at `heads` and make it take 8-bit BGR frames of one size."""
        ov = self._ov
        model = ov.Model([head.output(0) for head in heads], model.get_parameters())
        model.reshape(shape)
        steps = ov.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
        steps.input().preprocess().reverse_channels().convert_element_type(ov.Type.f32).mean(mean).scale(
            scale
        )
        steps.input().model().set_layout(ov.Layout(layout))
        for index in range(len(heads)):
            steps.output(index).tensor().set_element_type(ov.Type.f32)
        return steps.build()


def blur(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """A copy in which each box holds only a smooth blend of 4 x 3 mean colours."""
    result = image.copy()
    for left, top, right, bottom in np.clip(boxes.round(), 0, image.shape[1::-1] * 2).astype(int):
        if right > left and bottom > top:
            means = cv2.resize(result[top:bottom, left:right], (4, 3), interpolation=cv2.INTER_AREA)
            result[top:bottom, left:right] = cv2.resize(means, (right - left, bottom - top))
    return result


def _logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


def _strongest(boxes: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Drop each box that nearly repeats a likelier one."""
    rectangles = np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]
    return boxes[np.array(cv2.dnn.NMSBoxes(rectangles.tolist(), np.exp(logits).tolist(), 0, 0.6), int)]
