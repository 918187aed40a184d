"""A labelled frame as the files and the index row that a drive stores."""

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.scan import MILLISECOND_NS
from depthrig.core.view import Rectifier
from depthrig.dataset.figures import measure
from depthrig.dataset.index import PAIR, Row
from depthrig.formats.png import encode_png
from depthrig.labels.first_pass import Label
from depthrig.labels.reflectors import reflector_boxes
from depthrig.pipeline.events import Frame, Pairing


class WrongSizeError(DepthrigError):
    """An image is not of the size that the rig was made for."""


def frame_row(frame: Frame, city: str, status: str = PAIR) -> Row:
    """What is known of a frame before it is labelled."""
    row = Row(frame.number, frame.photo.stamp_ns, city, status, time_ns=frame.time_ns)
    if frame.fix is not None:
        row.latitude, row.longitude = frame.fix.latitude, frame.fix.longitude
    return row


class PairMaker:
    """Puts image and depth into one view. The rig must know its image size."""

    def __init__(self, rig: Rig, view: Camera) -> None:
        self.rig, self.view = rig, view
        self._rectify = Rectifier(rig.camera, view)
        self._blind = None if self._rectify.valid.all() else ~self._rectify.valid

    def image(self, bgr: np.ndarray) -> np.ndarray:
        if (size := bgr.shape[1::-1]) != self.rig.camera.size:
            raise WrongSizeError(
                "the camera's images changed from {}x{} to {}x{}".format(*self.rig.camera.size, *size)
            )
        return self._rectify(bgr)

    def image_file(self, row: Row, image: np.ndarray) -> bytes:
        """Encode a rectified image, and note its figures in the row."""
        row.sharpness, row.brightness, row.clipped, row.probe = measure(image)
        return encode_png(image)

    def depth_file(self, row: Row, pairing: Pairing, label: Label) -> bytes:
        """Encode the labels, less any where the camera sees nothing, and note their figures in the row."""
        if self._blind is not None:
            label.depth[self._blind] = 0
        row.segment, row.labels = pairing.segment, int(np.count_nonzero(label.depth))
        row.lidar_offset_ms = round(
            (sum(pairing.window.span_ns) // 2 - pairing.frame.time_ns) / MILLISECOND_NS, 2
        )
        row.motion, row.window_ms = label.motion, label.window_ms
        row.confidence, row.speed_mps = label.confidence, label.speed_mps
        row.reflectors = reflector_boxes(self.view, self.rig.camera_from_lidar, pairing.window)
        return encode_png(label.depth, sparse=True)
