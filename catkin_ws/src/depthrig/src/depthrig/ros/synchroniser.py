"""Images and LiDAR windows through message_filters' ApproximateTimeSynchronizer.

The synchroniser is given windows cut around each exposure, not whole scans: with whole scans it loses
frames when the two sensors are half a period apart.
"""

from dataclasses import dataclass

import message_filters
from std_msgs.msg import Header

from depthrig.pipeline.events import Pairing
from depthrig.ros.node import camera_header

QUEUE, SLOP_S = 10, 0.05


@dataclass
class _Stamped:
    header: Header
    pairing: Pairing


class Synchroniser:
    def __init__(self) -> None:
        self._inputs = [message_filters.SimpleFilter(), message_filters.SimpleFilter()]
        self._joined: list[Pairing] = []
        self._filter = message_filters.ApproximateTimeSynchronizer(self._inputs, QUEUE, SLOP_S)
        self._filter.registerCallback(self._join)

    def __call__(self, pairing: Pairing) -> list[Pairing]:
        stamped = _Stamped(camera_header(pairing.frame.time_ns), pairing)
        # The synchroniser empties its queues if ROS time steps back between its two inputs.
        while not self._joined:
            for source in self._inputs:
                source.signalMessage(stamped)
        joined, self._joined = self._joined[:1], []
        for queue in self._filter.queues:
            queue.clear()
        return joined

    def _join(self, image: _Stamped, window: _Stamped) -> None:
        self._joined.append(Pairing(image.pairing.frame, window.pairing.window, window.pairing.segment))
