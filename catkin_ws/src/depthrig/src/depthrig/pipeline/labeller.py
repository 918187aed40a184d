"""The first pass over a drive: the pairer's events in, rows and files out."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.scan import Imu, Scan
from depthrig.dataset.drive import Drive
from depthrig.dataset.index import Row
from depthrig.formats.messages import MessageError
from depthrig.formats.rig import fit_rig
from depthrig.labels.first_pass import FirstPass
from depthrig.pipeline.events import Break, Pairing
from depthrig.pipeline.health import REASONS
from depthrig.pipeline.pairs import PairMaker, WrongSizeError

_EARLY_LIMIT = 120  # half a second of scans and IMU samples


@dataclass(frozen=True, eq=False)
class Pair:
    row: Row
    image: np.ndarray  # BGR, in the view
    depth: np.ndarray  # uint16
    view: Camera


class Labeller:
    """Records the rig in the drive once an image has shown that it fits; until then there are no pairs."""

    def __init__(self, drive: Drive, rig: Rig | None, geometry: str) -> None:
        self.problem = ""  # why the last frame could not be labelled
        self.latest: Pair | None = None
        self._drive, self._rig, self._geometry = drive, rig, geometry
        self._maker: PairMaker | None = None
        self._pass: FirstPass | None = None
        self._early: deque[Scan | Imu] = deque(maxlen=_EARLY_LIMIT)  # from before a segment's first frame

    def observe(self, event: Scan | Imu | Break) -> None:
        if isinstance(event, Break):
            self.reset()
        elif self._pass is None:
            self._early.append(event)
        elif isinstance(event, Scan):
            self._pass.add_scan(event)
        else:
            self._pass.add_imu(event)

    def reset(self) -> None:
        self._pass = None
        self._early.clear()

    def label(self, row: Row, pairing: Pairing) -> dict[str, bytes]:
        """The frame's files. If it has none, the row's status says why."""
        if self._rig is None:
            row.status = "no_rig"
            return {}
        try:
            bgr = pairing.frame.photo.bgr()
            maker = self._maker or self._adopt(self._rig, bgr)
            image = maker.image(bgr)
        except (MessageError, WrongSizeError) as error:
            row.status, self.problem = (
                "bad_image" if isinstance(error, MessageError) else "wrong_size",
                str(error),
            )
            return {}
        if self._pass is None:
            self._pass = FirstPass(maker.rig, maker.view)
            while self._early:
                self.observe(self._early.popleft())
        label = self._pass.label(pairing.window, pairing.frame.time_ns)
        depth_file = maker.depth_file(row, pairing, label)
        if not row.labels:
            row.status, self.problem = "no_labels", REASONS["no_labels"]
            return {}
        files = {"image": maker.image_file(row, image), "depth": depth_file}
        self.problem, self.latest = "", Pair(row, image, label.depth, maker.view)
        return files

    def _adopt(self, rig: Rig, bgr: np.ndarray) -> PairMaker:
        try:
            rig = fit_rig(rig, bgr.shape[1], bgr.shape[0])
        except DepthrigError as error:
            raise WrongSizeError(str(error)) from None
        self._maker = PairMaker(rig, self._drive.set_rig(rig, self._geometry))
        return self._maker
