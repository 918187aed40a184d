"""Messages to pairings: the clock and the windower together. It never reads a clock itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from depthrig.core.scan import Imu, Scan
from depthrig.formats.messages import Message, MessageError
from depthrig.pipeline.clock import OneClock, Timed
from depthrig.pipeline.events import Break, Frame, Pairing, Unpaired
from depthrig.pipeline.window import Windower

Event = Scan | Imu | Break | Pairing | Unpaired


class Pairer:
    """Yields, on the host's clock: cleaned scans, IMU samples, breaks, and one outcome for each frame.

    A pairing comes after the scans that its window was cut from, and before its segment's break.
    """

    def __init__(self, camera_offset_ns: int = 0) -> None:
        self.clock = OneClock(camera_offset_ns)
        self._windower = Windower()

    def add(self, message: Message) -> Iterator[Event]:
        """Raises MessageError for a message that cannot be read; the pairer is then as it was."""
        return self._window(self.clock.add(message))

    def flush(self) -> Iterator[Event]:
        yield from self._window(self.clock.flush())
        yield from self._windower.flush()

    def pair_all(self, messages: Iterable[Message]) -> Iterator[Event]:
        """Run a whole log through, passing over messages that cannot be read."""
        for message in messages:
            with suppress(MessageError):
                yield from self.add(message)
        yield from self.flush()

    def _window(self, events: Iterable[Timed]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, Frame):
                yield from self._windower.add_frame(event)
            elif isinstance(event, Scan):
                scan = event.clean()
                yield scan
                yield from self._windower.add_scan(scan, *event.span_ns)
            else:
                if isinstance(event, Break):
                    yield from self._windower.add_break(event)
                yield event
