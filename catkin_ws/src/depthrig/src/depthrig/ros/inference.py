"""The PixelBins node: the newest camera frame in; depth, surfaces and the error against the LiDAR out."""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from threading import Condition, Thread
from typing import Any, Generic, TypeVar

import cv2
import numpy as np
import rosgraph
import rospy
from cv_bridge import CvBridge
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import Float32

from depthrig.core.camera import Camera, Rig
from depthrig.core.colour import colourise
from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import usable_cores
from depthrig.dataset.drive import Drive
from depthrig.dataset.marks import mark_hard
from depthrig.formats import messages
from depthrig.formats.clouds import cloud_bytes
from depthrig.formats.images import parse_image
from depthrig.formats.layout import drive_folders
from depthrig.formats.messages import TOPICS, Message, MessageError
from depthrig.formats.rig import load_rig, make_camera
from depthrig.learn.live import Hardest, LiveError, LiveModel, Prediction
from depthrig.learn.outputs import stored_boundaries
from depthrig.learn.runtime import HOW_TO_GET_WEIGHTS, Predictor, open_model
from depthrig.ros import streams
from depthrig.ros.camera import camera_info
from depthrig.ros.driver_health import HealthReporter
from depthrig.ros.node import camera_header, path_param, run_node, text_param
from depthrig.sensors.health import Health, Level

DEFAULT_RIG = "calibration/rig.yaml"
_WAIT_S, _RECENT_S, _BACKLOG, _NICENESS = 0.2, 5.0, 500, 10
T = TypeVar("T")


class Inbox(Generic[T]):
    """A queue that forgets its oldest item when it is full."""

    def __init__(self, size: int) -> None:
        self._items: deque[T] = deque(maxlen=size)
        self._ready = Condition()

    def put(self, item: T) -> None:
        with self._ready:
            self._items.append(item)
            self._ready.notify()

    def get(self) -> T | None:
        with self._ready:
            return self._items.popleft() if self._ready.wait_for(lambda: self._items, _WAIT_S) else None


class Publishers:
    """Each message is made only if someone listens."""

    def __init__(self, predictor: Predictor) -> None:
        spec, self._bridge = predictor.spec, CvBridge()
        pictures: dict[str, tuple[str, Callable[[Prediction], np.ndarray]]] = {
            "depth": ("32FC1", Prediction.published_depth),
            "preview": ("bgr8", _preview),
        }
        if spec.normals:
            pictures["normals"] = "32FC3", lambda one: one.maps["normal"]
        if spec.normals == "angular":
            pictures["uncertainty"] = "32FC1", lambda one: np.radians(one.maps["uncertainty"])
        if spec.boundaries:
            pictures["boundaries"] = "mono8", lambda one: stored_boundaries(one.maps, spec.boundary_threshold)
        self._outputs = [
            (_publisher(name, Image), self._image_maker(*picture)) for name, picture in pictures.items()
        ] + [
            (_publisher("camera_info", CameraInfo), _camera_info),
            (_publisher("preview/compressed", CompressedImage), _compressed_preview),
            (_publisher("points", PointCloud2), _cloud),
        ]

    def _image_maker(
        self, encoding: str, pixels: Callable[[Prediction], np.ndarray]
    ) -> Callable[[Prediction], Any]:
        return lambda one: self._bridge.cv2_to_imgmsg(pixels(one), encoding)

    def publish(self, prediction: Prediction) -> None:
        for publisher, make in self._outputs:
            if publisher.get_num_connections():
                message = make(prediction)
                message.header = camera_header(prediction.stamp_ns)
                publisher.publish(message)


def _publisher(name: str, kind: type) -> rospy.Publisher:
    return rospy.Publisher(f"/pixelbins/{name}", kind, queue_size=2, tcp_nodelay=True)


def _preview(prediction: Prediction) -> np.ndarray:
    return colourise(np.fmax(prediction.published_depth(), 0))


def _compressed_preview(prediction: Prediction) -> CompressedImage:
    jpeg = cv2.imencode(".jpg", _preview(prediction))[1]
    return CompressedImage(format="bgr8; jpeg compressed bgr8", data=jpeg.tobytes())


def _camera_info(prediction: Prediction) -> CameraInfo:
    return camera_info(Image(width=prediction.view.width, height=prediction.view.height), prediction.view)


def _cloud(prediction: Prediction) -> PointCloud2:
    return PointCloud2().deserialize(bytes(cloud_bytes(prediction.stamp_ns, prediction.cloud())))


class Inference:
    """The lens is the rig's. With no rig it is camera_info's, and then there is no live error."""

    def __init__(
        self, predictor: Predictor, rig: Rig | None, data: Path | None, *, extrapolate: bool
    ) -> None:
        self._predictor, self._data = predictor, data
        self._model_for = partial(LiveModel, predictor, extrapolate=extrapolate)
        self._publishers, self._error_topic = Publishers(predictor), _publisher("error", Float32)
        self._frames: Inbox[Message] = Inbox(1)
        self._scoring: Inbox[Message | Prediction] | None = None
        self._model: LiveModel | None = None
        self._times: deque[float] = deque(maxlen=300)
        self._errors: deque[tuple[float, float]] = deque(maxlen=300)
        self._problem, self._marked = "no image has come from the camera", 0
        if rig:
            self._model, self._scoring = self._model_for(rig.camera), Inbox(_BACKLOG)
            Thread(
                target=self._score, args=(LiveError(rig, self._model.view), self._scoring), daemon=True
            ).start()
            for kind in messages.POINT_CLOUD, messages.IMU, messages.TIME_REFERENCE:
                streams.subscribe(TOPICS[kind], self._scoring.put)
        else:
            rospy.Subscriber("/camera/camera_info", CameraInfo, self._on_camera_info, queue_size=1)
        streams.subscribe_to_camera(self._on_image)

    def _on_image(self, message: Message) -> None:
        self._frames.put(message)
        if self._scoring:
            self._scoring.put(message)

    def _on_camera_info(self, info: CameraInfo) -> None:
        with suppress(DepthrigError):  # an uncalibrated camera sends zeros
            lens = make_camera(info.width, info.height, info.K, info.D, info.distortion_model, "camera_info")
            if self._model is None or _numbers(lens) != _numbers(self._model.lens):
                self._model = self._model_for(lens)

    def spin(self) -> None:
        reporter = HealthReporter("pixelbins")
        while not rospy.is_shutdown():
            if message := self._frames.get():
                try:
                    self._predict(message)
                except DepthrigError as error:
                    self._problem = str(error)
            reporter.poll(self._health)

    def _predict(self, message: Message) -> None:
        if self._model is None:
            raise DepthrigError("metres depend on the lens: give rig:=, or publish a calibrated camera_info")
        prediction = self._model.predict(parse_image(message))
        self._publishers.publish(prediction)
        self._times.append(time.monotonic())
        self._problem = "the camera has stopped"
        if self._scoring:
            self._scoring.put(prediction)

    def _score(self, live: LiveError, inbox: Inbox[Message | Prediction]) -> None:
        hardest = Hardest()
        while not rospy.is_shutdown():
            with suppress(MessageError, rospy.ROSException):
                for stamp_ns, error in live.add(item) if (item := inbox.get()) else ():
                    self._error_topic.publish(error)
                    self._errors.append((time.monotonic(), error))
                    if hardest.picks(error):
                        self._mark(stamp_ns, error)

    def _mark(self, stamp_ns: int, error: float) -> None:
        """Only in a dataset that exists; and a simulated model's errors say nothing about real frames."""
        try:
            drives = drive_folders(self._data) if self._data else []
            if self._data and drives and (not self._predictor.spec.simulated or Drive(drives[-1]).simulated):
                mark_hard(self._data, stamp_ns, error)
                self._marked += 1
        except (DepthrigError, OSError) as problem:
            rospy.logwarn_throttle(60, f"cannot mark a frame: {problem}")

    def _health(self) -> Health:
        try:
            rosgraph.Master(rospy.get_name()).lookupNode(rospy.get_name())
        except (OSError, rosgraph.MasterException):
            raise DepthrigError("the ROS master is gone or was restarted; start this node again") from None
        since = time.monotonic() - _RECENT_S
        times = [moment for moment in self._times if moment > since]
        values: dict[str, object] = {"marked": self._marked}
        if not times:
            return Health(Level.WARN, f"no depth: {self._problem}", values)
        values["rate_hz"] = f"{(len(times) - 1) / max(times[-1] - times[0], 1e-3):.1f}"
        if errors := [error for moment, error in self._errors.copy() if moment > since]:
            values["abs_rel"] = f"{fmean(errors):.3f}"
        return Health(
            Level.OK,
            "predicting" + " with a model of simulated streets" * self._predictor.spec.simulated,
            values,
        )


def _numbers(lens: Camera) -> tuple:
    return lens.size, lens.model, lens.matrix.tolist(), lens.distortion.tolist()


def _infer() -> None:
    if not (model := path_param("model")):
        raise DepthrigError(f"give model:=RUN. {HOW_TO_GET_WEIGHTS}")
    if not (threads := text_param("threads") or "0").isdecimal():
        raise DepthrigError(f"threads must be a number, not {threads!r}")
    path = path_param("rig", DEFAULT_RIG)
    if path and not path.exists() and text_param("rig") not in ("", DEFAULT_RIG):
        raise DepthrigError(f"there is no calibration at {path}")
    rig = load_rig(path) if path and path.exists() else None
    cv2.setNumThreads(1)
    cores_to_spare = max(1, usable_cores() - 1)
    predictor = open_model(model, text_param("device") or "cpu", int(threads) or cores_to_spare)
    Inference(predictor, rig, path_param("data"), extrapolate=rospy.get_param("~extrapolate", False)).spin()


def main() -> None:
    # Give way to the collector, before any thread starts. Linux may first share the cores out among
    # sessions, and roslaunch gives each node its own.
    os.nice(_NICENESS)
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
    run_node("pixelbins", _infer)
