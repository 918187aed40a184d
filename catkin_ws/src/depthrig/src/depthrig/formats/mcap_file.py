"""Writes one indexed MCAP file of ROS 1 messages, from the mcap library's records.

The library's own writer compresses every chunk alike and copies each message five times. This one
leaves compressed images alone and ends a chunk at every large message, at under half the CPU.
"""

import os
import struct
from collections import Counter, defaultdict
from pathlib import Path

from isal.isal_zlib import crc32
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC
from zstandard import ZstdCompressionParameters, ZstdCompressor

from depthrig.formats.messages import COMPRESSED_IMAGE, TOPICS, Message, definition

_CHUNK_BYTES = 1 << 15
_MESSAGE = struct.Struct("<BQHIQQ")  # opcode, length, channel, sequence, log time, publish time
_RECORD_HEAD = 9
_FOR_POINTS = ZstdCompressionParameters.from_level(1, min_match=4, hash_log=13)  # a cloud's repeats are short


def _encode(*items: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for item in items:
        item.write(builder)
    return builder.end()


class McapFile:
    def __init__(self, path: Path) -> None:
        self.stream = path.open("xb")
        self.stream.write(MCAP0_MAGIC + _encode(records.Header("ros1", "depthrig")))
        self._compressor = ZstdCompressor(compression_params=_FOR_POINTS)
        self._schemas: dict[str, records.Schema] = {}
        self._channels: list[records.Channel] = []
        self._chunks: list[records.ChunkIndex] = []
        self._counts: Counter[int] = Counter()
        self._parts: list[bytes | memoryview] = []  # of the chunk in hand
        self._size = 0
        self._places: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, message: Message) -> None:
        if message.type not in self._schemas:
            text, md5 = definition(message.type)
            number = len(self._schemas) + 1
            self._schemas[message.type] = records.Schema(number, text.encode(), "ros1msg", message.type)
            self._channels.append(
                records.Channel(number, TOPICS[message.type], "ros1", {"md5sum": md5}, number)
            )
            self._append(_encode(self._schemas[message.type], self._channels[-1]))
        channel, time_ns = self._schemas[message.type].id, message.arrival_ns
        self._places[channel].append((time_ns, self._size))
        length = _MESSAGE.size - _RECORD_HEAD + len(message.data)
        self._append(_MESSAGE.pack(Opcode.MESSAGE, length, channel, message.frame, time_ns, time_ns))
        self._append(message.data)
        if self._size > _CHUNK_BYTES:
            self.flush(compress=message.type != COMPRESSED_IMAGE)

    def flush(self, *, compress: bool = True) -> None:
        """End the chunk in hand, and give it to the kernel."""
        if not self._parts:
            return
        parts, name, crc = self._parts, "zstd" if compress else "", 0
        for part in parts:
            crc = crc32(part, crc)
        if compress:
            parts = [self._compressor.compress(b"".join(parts))]
        times = [time_ns for places in self._places.values() for time_ns, _ in places]
        first, last, stored = min(times), max(times), sum(map(len, parts))
        head = struct.pack(
            f"<QQQII{len(name)}sQ", first, last, self._size, crc, len(name), name.encode(), stored
        )
        start = self.stream.tell()
        self.stream.writelines([struct.pack("<BQ", Opcode.CHUNK, len(head) + stored), head, *parts])
        end, offsets = self.stream.tell(), {}
        for channel, places in self._places.items():
            offsets[channel] = self.stream.tell()
            self.stream.write(_encode(records.MessageIndex(channel, places)))
            self._counts[channel] += len(places)
        indexes = self.stream.tell() - end
        self._chunks.append(
            records.ChunkIndex(end - start, start, name, stored, last, indexes, offsets, first, self._size)
        )
        self._parts, self._size = [], 0
        self._places.clear()
        self.stream.flush()

    def finish(self) -> None:
        """Write the summary, sync and close."""
        self.flush()
        self.stream.write(_encode(records.DataEnd(0)))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=len(self._chunks),
            message_count=self._counts.total(),
            message_end_time=max(chunk.message_end_time for chunk in self._chunks),
            message_start_time=min(chunk.message_start_time for chunk in self._chunks),
            metadata_count=0,
            schema_count=len(self._schemas),
        )
        summary = _encode(*self._schemas.values(), *self._channels, statistics, *self._chunks)
        footer = _encode(
            records.Footer(summary_start=self.stream.tell(), summary_offset_start=0, summary_crc=0)
        )
        self.stream.write(summary + footer + MCAP0_MAGIC)
        self.stream.flush()
        os.fsync(self.stream.fileno())
        self.stream.close()

    def _append(self, part: bytes | memoryview) -> None:
        self._parts.append(part)
        self._size += len(part)
