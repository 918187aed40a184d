"""A drive cut into stretches of a few seconds, each of which can be labelled with no other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from depthrig.core.scan import SECOND_NS, Imu, Scan
from depthrig.labels.gather import MARGIN_S
from depthrig.pipeline.events import Break, Pairing, Unpaired
from depthrig.pipeline.pairer import Event

_MARGIN_NS = round(MARGIN_S * SECOND_NS)
_KEEP_NS = 4 * SECOND_NS  # frames may come this long after their scans
_MOST_FRAMES = 100  # in a stretch, whatever their times say


@dataclass(eq=False)
class Stretch:
    """Frames, and the scans and IMU samples from a margin before the first to a margin after the last."""

    pairings: list[Pairing] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    imu: list[Imu] = field(default_factory=list)

    @property
    def span_ns(self) -> tuple[int, int]:
        times = [pairing.frame.time_ns for pairing in self.pairings]
        return min(times), max(times)


def cut_stretches(events: Iterable[Event], length_s: float) -> Iterator[Stretch | Unpaired]:
    """Every pairing goes into one stretch, and none spans a break. Only a few seconds are ever held."""
    waiting: list[Stretch] = []
    scans: list[Scan] = []
    imu: list[Imu] = []

    def filled(stretch: Stretch) -> Stretch:
        low, high = stretch.span_ns[0] - _MARGIN_NS, stretch.span_ns[1] + _MARGIN_NS
        stretch.scans = [scan for scan in scans if low <= scan.stamp_ns <= high]
        stretch.imu = [sample for sample in imu if low - _MARGIN_NS <= sample.stamp_ns]
        return stretch

    for event in events:
        if isinstance(event, Imu):
            imu.append(event)
        elif isinstance(event, Unpaired):
            yield event
        elif isinstance(event, Break):
            yield from map(filled, waiting)
            waiting, scans, imu = [], [], []
        elif isinstance(event, Pairing):
            if not (waiting and _has_room(waiting[-1], event, length_s)):
                waiting.append(Stretch())
            waiting[-1].pairings.append(event)
        else:
            scans.append(event)
            while waiting and event.stamp_ns > waiting[0].span_ns[1] + _MARGIN_NS:
                yield filled(waiting.pop(0))
            oldest_ns = min([event.stamp_ns - _KEEP_NS, *(s.span_ns[0] - 2 * _MARGIN_NS for s in waiting)])
            scans = [scan for scan in scans if scan.stamp_ns >= oldest_ns]
            imu = [sample for sample in imu if sample.stamp_ns >= oldest_ns]
    yield from map(filled, waiting)


def _has_room(stretch: Stretch, pairing: Pairing, length_s: float) -> bool:
    elapsed_ns = pairing.frame.time_ns - stretch.pairings[0].frame.time_ns
    return 0 <= elapsed_ns < length_s * SECOND_NS and len(stretch.pairings) < _MOST_FRAMES
