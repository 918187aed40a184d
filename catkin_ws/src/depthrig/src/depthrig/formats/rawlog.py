"""A drive's raw log: one-minute MCAP files of standard ROS 1 messages, in order of arrival.

A message's log time is its arrival. An image's sequence number is its frame number in the drive.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import CompressionType, Writer

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS
from depthrig.formats.files import sync
from depthrig.formats.messages import TOPICS, Message, definition

FILE_NS = 60 * SECOND_NS
RECORD_LIMIT_BYTES = 1 << 29
# Smaller than an image or a cloud, so that each is written out as soon as it is added.
_CHUNK_BYTES = 1 << 15


class DamagedLogError(DepthrigError):
    """A log file cannot be read past a point that is not its end."""


def log_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.mcap"))


class LogWriter:
    """Appends to a folder of log files, and never opens an old one.

    After an OSError the file in hand is left as it is, and the next message starts a new one.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._channels: dict[str, int] = {}
        self._start_ns = 0

    def add(self, message: Message) -> None:
        if abs(message.arrival_ns - self._start_ns) >= FILE_NS:
            self.close()
        try:
            if self._file is None:
                self._open(message.arrival_ns)
            if message.type not in self._channels:
                text, md5 = definition(message.type)
                schema = self._writer.register_schema(message.type, "ros1msg", text.encode())
                channel = self._writer.register_channel(TOPICS[message.type], "ros1", schema, {"md5sum": md5})
                self._channels[message.type] = channel
            time_ns = message.arrival_ns
            self._writer.add_message(
                self._channels[message.type], time_ns, message.data, time_ns, message.frame
            )  # type: ignore[arg-type]
        except OSError:
            self._abandon()
            raise

    def flush(self) -> int | None:
        """Hand everything to the kernel. Returns a descriptor for the caller to sync and close."""
        if self._file is None:
            return None
        try:
            self._writer.flush()
        except OSError:
            self._abandon()
            raise
        return os.dup(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            try:
                self._writer.finish()
                self._file.flush()
                os.fsync(self._file.fileno())
            finally:
                self._abandon()

    def _open(self, start_ns: int) -> None:
        self._folder.mkdir(exist_ok=True)
        number = max((int(path.stem) for path in log_files(self._folder)), default=0) + 1
        self._file = (self._folder / f"{number:05}.mcap").open("xb")
        self._writer = Writer(self._file, _CHUNK_BYTES, CompressionType.LZ4)
        self._writer.start("ros1", "depthrig")
        self._channels, self._start_ns = {}, start_ns
        sync(self._folder)
        sync(self._folder.parent)

    def _abandon(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()


def read_log(files: Iterable[Path]) -> Iterator[Message]:
    """The messages of some log files. A file that was cut off is read up to its last whole message."""
    for path in files:
        with path.open("rb") as file:
            try:
                yield from _messages(file)
            except (McapError, struct.error, ValueError, RuntimeError, KeyError) as error:
                # A cut leaves nothing after the broken record, or the zeros of blocks never written.
                if any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 20), b"")):
                    raise DamagedLogError(f"{path} is damaged: {error}") from None


def _messages(file: BinaryIO) -> Iterator[Message]:
    schemas: dict[int, str] = {}
    types: dict[int, str] = {}
    for chunk in StreamReader(file, emit_chunks=True, record_size_limit=RECORD_LIMIT_BYTES).records:
        if not isinstance(chunk, records.Chunk):
            continue
        for record in breakup_chunk(chunk, validate_crc=True):
            if isinstance(record, records.Message):
                yield Message(types[record.channel_id], record.data, record.log_time, record.sequence)
            elif isinstance(record, records.Schema):
                schemas[record.id] = record.name
            elif isinstance(record, records.Channel):
                types[record.id] = schemas[record.schema_id]
