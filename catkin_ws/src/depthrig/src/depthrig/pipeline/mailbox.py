"""The bounded queue between two of the recorder's threads."""

import threading
from collections import deque

from depthrig.formats.messages import Message

_OVERHEAD_BYTES = 500
_WAKE_BYTES = 1 << 12


class Mailbox:
    """Holds messages up to a total size. Small ones ride along with the next large one, to save wake-ups."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit, self._size = limit_bytes, 0
        self._messages: deque[Message] = deque()
        self._changed = threading.Condition()
        self.closed = False

    def put(self, message: Message, *, wait: bool) -> bool:
        """False if it is closed, or full and `wait` is false."""
        size = len(message.data) + _OVERHEAD_BYTES
        with self._changed:
            while not self.closed and self._messages and self._size + size > self._limit:
                if not wait:
                    return False
                self._changed.notify_all()
                self._changed.wait()
            if self.closed:
                return False
            self._messages.append(message)
            self._size += size
            if size > _WAKE_BYTES:
                self._changed.notify_all()
        return True

    def get(self, timeout_s: float) -> Message | None:
        """The oldest message; None if there is none in time, or none left."""
        with self._changed:
            if not self._messages and not self.closed:
                self._changed.notify_all()
                self._changed.wait(timeout_s)
            if not self._messages:
                return None
            message = self._messages.popleft()
            self._size -= len(message.data) + _OVERHEAD_BYTES
            if self._size > self._limit // 4 and len(message.data) > _WAKE_BYTES:
                self._changed.notify_all()
            return message

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    @property
    def finished(self) -> bool:
        return self.closed and not self._messages
