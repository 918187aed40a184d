"""A drive's raw log: one-minute MCAP files of standard ROS 1 messages, in order of arrival.

A message's log time is its arrival. An image's sequence number is its frame number in the drive.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk
from zstandard import ZstdError

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS
from depthrig.formats.files import sync
from depthrig.formats.mcap_file import McapFile
from depthrig.formats.messages import Message

FILE_NS = 60 * SECOND_NS
RECORD_LIMIT_BYTES = 1 << 29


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
        self._file: McapFile | None = None
        self._start_ns = 0

    def add(self, message: Message) -> None:
        if abs(message.arrival_ns - self._start_ns) >= FILE_NS:
            self.close()
        with self._abandoned_on_error():
            self._file = self._file or self._open(message.arrival_ns)
            self._file.add(message)

    def flush(self) -> int | None:
        """Hand everything to the kernel. Returns a descriptor for the caller to sync and close."""
        if self._file is None:
            return None
        with self._abandoned_on_error():
            self._file.flush()
        return os.dup(self._file.stream.fileno())

    def close(self) -> None:
        if self._file is not None:
            with self._abandoned_on_error():
                self._file.finish()
            self._file = None

    def _open(self, start_ns: int) -> McapFile:
        self._folder.mkdir(exist_ok=True)
        number = max((int(path.stem) for path in log_files(self._folder)), default=0) + 1
        self._file, self._start_ns = McapFile(self._folder / f"{number:05}.mcap"), start_ns
        sync(self._folder)
        sync(self._folder.parent)
        return self._file

    @contextmanager
    def _abandoned_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            file, self._file = self._file, None
            if file is not None:
                with suppress(OSError):
                    file.stream.close()
            raise


def read_log(files: Iterable[Path]) -> Iterator[Message]:
    """The messages of some log files. A file that was cut off is read up to its last whole message."""
    for path in files:
        with path.open("rb") as file:
            try:
                yield from _messages(file)
            except (McapError, struct.error, ValueError, ZstdError, KeyError) as error:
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
