"""What goes into the raw log: ten numbered frames a second, and every cloud as a standard message."""

from dataclasses import replace

import numpy as np

from depthrig.core.pacer import Pacer
from depthrig.formats import messages
from depthrig.formats.clouds import standard_cloud
from depthrig.formats.images import compress_image, image_bytes, parse_image
from depthrig.formats.messages import Message


class Intake:
    def __init__(self) -> None:
        self.frames = 0
        self._pacer = Pacer()

    @staticmethod
    def warm_up() -> None:
        """Load the message types and the compressor: a quarter of a second that frames need not wait for."""
        Intake().admit(Message(messages.IMAGE, image_bytes(1, np.zeros((2, 2, 3), np.uint8), "bgr8"), 1))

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
