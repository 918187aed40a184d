"""The inference node's logic: frames to predictions, and predictions against the LiDAR."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.scan import Imu, Scan
from depthrig.core.view import Rectifier
from depthrig.formats.images import Photo
from depthrig.formats.messages import Message
from depthrig.labels.first_pass import FirstPass
from depthrig.learn.metrics import depth_scores
from depthrig.learn.runtime import Maps, Predictor, fit_lens
from depthrig.pipeline.events import Break, Pairing
from depthrig.pipeline.pairer import Pairer

CLOUD_POINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("rgb", "<f4")])
_WAITING, _MIN_LABELS = 30, 500


@dataclass(frozen=True, eq=False)
class Prediction:
    stamp_ns: int
    image: np.ndarray  # BGR, in the view
    maps: Maps  # NaN where the camera sees nothing, or where the model was never taught
    view: Camera

    def published_depth(self) -> np.ndarray:
        """As REP 117 has it, with +Inf for what the model takes to be sky or out of range."""
        depth = self.maps["depth"]
        return np.where(self.maps["far"] > 0.5, np.float32(np.inf), depth) if "far" in self.maps else depth

    def cloud(self) -> np.ndarray:
        """A coloured point, in the camera's frame, for each pixel with a finite depth."""
        depth = self.published_depth()
        (focal_x, focal_y), (centre_x, centre_y) = self.view.focal, self.view.centre
        points = np.empty(depth.shape, CLOUD_POINT)
        with np.errstate(invalid="ignore"):
            points["x"] = depth * ((np.arange(self.view.width) - centre_x) / focal_x).astype(np.float32)
            points["y"] = (
                depth * ((np.arange(self.view.height) - centre_y) / focal_y).astype(np.float32)[:, None]
            )
        points["z"] = depth
        points.view(np.uint8).reshape(*depth.shape, -1)[..., 12:] = cv2.cvtColor(
            self.image, cv2.COLOR_BGR2BGRA
        )
        return points.ravel().take(np.flatnonzero(np.isfinite(depth)))


class LiveModel:
    """Resamples one camera's images straight into the model's view."""

    def __init__(self, predictor: Predictor, lens: Camera, *, extrapolate: bool = False) -> None:
        self._trusted = predictor.spec.taught() | extrapolate
        self.lens, self._predictor = lens, predictor
        self.view = predictor.spec.geometry.view(float(lens.focal.mean()))
        self._size: tuple[int, ...] = ()

    def predict(self, photo: Photo) -> Prediction:
        bgr = photo.bgr()
        if bgr.shape[:2] != self._size:
            self._rectify = Rectifier(fit_lens(self.lens, bgr.shape[1], bgr.shape[0]), self.view)
            self._size, self._blind = bgr.shape[:2], ~(self._rectify.valid & self._trusted)
        image = self._rectify(bgr)
        maps = self._predictor(image)
        for values in maps.values():
            np.copyto(values, np.nan, where=self._blind if values.ndim == 2 else self._blind[..., None])
        return Prediction(photo.stamp_ns, image, maps, self.view)


class LiveError:
    """Labels the predicted frames as the collector does, and gives (stamp, AbsRel) for each."""

    def __init__(self, rig: Rig, view: Camera) -> None:
        self._rig, self._view, self._pairer = rig, view, Pairer()
        self._pass = FirstPass(rig, view)
        self._pairings: deque[Pairing] = deque(maxlen=_WAITING)
        self._predictions: deque[Prediction] = deque(maxlen=_WAITING)

    def add(self, item: Message | Prediction) -> Iterator[tuple[int, float]]:
        """A frame's prediction and its points may come in either order."""
        if isinstance(item, Prediction):
            self._predictions.append(item)
        for event in () if isinstance(item, Prediction) else self._pairer.add(item):
            if isinstance(event, Scan):
                self._pass.add_scan(event)
            elif isinstance(event, Imu):
                self._pass.add_imu(event)
            elif isinstance(event, Pairing):
                self._pairings.append(event)
            elif isinstance(event, Break):
                yield from self._matches()
                self._pass = FirstPass(self._rig, self._view)
                self._pairings.clear()
        yield from self._matches()

    def _matches(self) -> Iterator[tuple[int, float]]:
        pairings = {pairing.frame.photo.stamp_ns: pairing for pairing in self._pairings}
        for prediction in [one for one in self._predictions if one.stamp_ns in pairings]:
            self._predictions.remove(prediction)
            if pairing := pairings.pop(prediction.stamp_ns, None):
                self._pairings.remove(pairing)
                depth = prediction.maps["depth"]
                labels = self._pass.label(pairing.window, pairing.frame.time_ns).depth * ~np.isnan(depth)
                if (
                    np.count_nonzero(labels) >= _MIN_LABELS
                    and (error := float(depth_scores(depth, labels)[0, 0])) >= 0
                ):
                    yield prediction.stamp_ns, error


class Hardest:
    """Picks the frames whose error is in the top twentieth of the last five minutes' errors."""

    def __init__(self) -> None:
        self._errors: deque[float] = deque(maxlen=3000)

    def picks(self, error: float) -> bool:
        self._errors.append(error)
        return len(self._errors) >= 20 and bool(error > np.quantile(self._errors, 0.95))
