"""What every kind of recording offers."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from depthrig.core.camera import Rig
from depthrig.formats.messages import Message


@dataclass(frozen=True)
class Source:
    name: str
    count: int  # how many images it holds
    messages: Callable[[], Iterator[Message]]  # from the start, in order of arrival
    rig: Rig | None = None  # a calibration that comes with it
    simulated: bool = False
    others: int = 0  # how many other messages, to tell it from a copy that lacks some

    def identify(self) -> tuple[str, int]:
        """A fingerprint that does not depend on where the recording is kept, and when it starts."""
        digest, start_ns = hashlib.sha256(f"{self.count} {self.others}".encode()), 0
        large = (message for message in self.messages() if len(message.data) > 1000)
        for message in islice(large, 8):
            digest.update(message.data)
            start_ns = start_ns or message.arrival_ns
        return digest.hexdigest(), start_ns
