"""What goes into the raw log: ten numbered frames a second, and every cloud as a standard message."""

from collections import deque
from dataclasses import replace

from depthrig.core.scan import MILLISECOND_NS, SECOND_NS
from depthrig.formats import messages
from depthrig.formats.clouds import standard_cloud
from depthrig.formats.images import compress_image, parse_image
from depthrig.formats.messages import Message

PERIOD_NS = 100 * MILLISECOND_NS


class Pacer:
    """Picks ten frames a second from a faster camera, by their stamps. Up to 11 Hz, it keeps them all."""

    def __init__(self) -> None:
        self._stamps: deque[int] = deque(maxlen=20)
        self._due_ns = 0

    def keeps(self, stamp_ns: int) -> bool:
        stamps = self._stamps
        if stamps and not 0 <= stamp_ns - stamps[-1] < SECOND_NS:
            stamps.clear()
        stamps.append(stamp_ns)
        gaps = len(stamps) - 1
        # With few frames seen, jitter can pass for a higher rate: allow for it.
        if not gaps or stamp_ns - stamps[0] > gaps * 0.9 * PERIOD_NS - 0.3 * PERIOD_NS:
            self._due_ns = stamp_ns + PERIOD_NS
            return True
        if stamp_ns < self._due_ns - min((stamp_ns - stamps[0]) / gaps, PERIOD_NS) * 0.49:
            return False
        self._due_ns = max(self._due_ns, stamp_ns - PERIOD_NS // 2) + PERIOD_NS
        return True


class Intake:
    def __init__(self) -> None:
        self.frames = 0
        self._pacer = Pacer()

    def admit(self, message: Message, *, compress: bool = True) -> tuple[Message, Message] | None:
        """The message to pair and the message to log, or None for a faster camera's surplus frame."""
        if message.type in messages.CLOUD_TYPES:
            message = standard_cloud(message)
        if message.type not in messages.IMAGE_TYPES:
            return message, message
        photo = parse_image(message)
        if not self._pacer.keeps(photo.stamp_ns):
            return None
        self.frames += 1
        message = replace(message, frame=self.frames)
        return message, compress_image(message, photo) if compress else message
