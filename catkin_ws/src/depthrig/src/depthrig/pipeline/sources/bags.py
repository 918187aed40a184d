"""ROS 1 bags, ROS 2 bags and MCAP files. Topics are found by their types."""

import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PosixPath
from typing import Any

import mcap.exceptions
import mcap.reader
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from zstandard import ZstdError

from depthrig.core.errors import DepthrigError
from depthrig.formats import messages
from depthrig.formats.clouds import standard_cloud
from depthrig.formats.files import BoundedReader, check_size
from depthrig.formats.messages import Message, MessageError
from depthrig.formats.rawlog import RECORD_LIMIT_BYTES
from depthrig.pipeline.sources.source import Source

# Given a role and the topics that could fill it, pick one.
Choose = Callable[[str, list[str]], str]

ROLES = {
    "image": messages.IMAGE_TYPES,
    "lidar": messages.CLOUD_TYPES,
    "imu": (messages.IMU,),
    "fix": (messages.FIX,),
}
_DAMAGE = (
    rosbag1.ReaderError,
    rosbag2.ReaderError,
    mcap.exceptions.McapError,
    struct.error,
    RuntimeError,
    ZstdError,
    ValueError,
    AssertionError,
    LookupError,
    OverflowError,
    OSError,
)
METADATA_LIMIT_BYTES = 16 << 20


class _BoundedPath(PosixPath):
    """rosbags takes a path, and not an open file."""

    def open(self, *_: Any, **__: Any) -> Any:
        return BoundedReader(self, RECORD_LIMIT_BYTES)


@dataclass(frozen=True)
class Topic:
    type: str
    count: int
    cdr: bool


class Bag:
    """The topics of a recording, and their messages as they were stored."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_file() and not path.stat().st_size:
            raise DepthrigError(f"{path} is empty")
        self._is_mcap = path.suffix.lower() == ".mcap"
        self._is_ros1 = path.name.lower().endswith((".bag", ".bag.active"))
        if self._is_ros1:
            with path.open("rb") as file:
                if file.read(7) != b"#ROSBAG":
                    raise DepthrigError(f"{path} is not a ROS 1 bag, or is damaged at its start")
        elif (metadata := path / "metadata.yaml").exists():
            check_size(metadata, metadata.stat().st_size, METADATA_LIMIT_BYTES)
        with self._explained():
            listed = self._mcap_topics() if self._is_mcap else self._bag_topics()
            self.topics: dict[str, Topic] = {}
            for name, type_name, count, cdr in listed:
                count += self.topics[name].count if name in self.topics else 0
                if count:
                    self.topics[name] = Topic(type_name.replace("/msg/", "/"), count, cdr)

    def read(self, names: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Topic, arrival and bytes, in order of arrival."""
        with self._explained():
            if self._is_mcap:
                with BoundedReader(self.path, RECORD_LIMIT_BYTES) as file:
                    reader = mcap.reader.make_reader(file, validate_crcs=True)
                    for _, channel, message in reader.iter_messages(list(names)):
                        yield channel.topic, message.log_time, message.data
            else:
                with self._reader() as bag:
                    for connection, arrival_ns, data in bag.messages(
                        [c for c in bag.connections if c.topic in names]
                    ):
                        yield connection.topic, arrival_ns, data

    def arrivals(self, name: str) -> list[int]:
        """When each message of a ROS 1 bag's topic arrived, from the bag's index alone."""
        if not self._is_ros1:
            raise DepthrigError(f"{self.path} is not a ROS 1 bag; read it with 'depthrig ingest'")
        with rosbag1.Reader(self.path) as bag:
            return sorted(
                entry.time for c in bag.connections if c.topic == name for entry in bag.indexes[c.id]
            )

    def _reader(self) -> rosbag1.Reader | rosbag2.Reader:
        return rosbag1.Reader(_BoundedPath(self.path)) if self._is_ros1 else rosbag2.Reader(self.path)

    def _bag_topics(self) -> list[tuple[str, str, int, bool]]:
        with self._reader() as bag:
            return [(c.topic, c.msgtype, c.msgcount, not self._is_ros1) for c in bag.connections]

    def _mcap_topics(self) -> list[tuple[str, str, int, bool]]:
        with BoundedReader(self.path, RECORD_LIMIT_BYTES) as file:
            file.seek(max(self.path.stat().st_size - 8, 0))
            if file.read() != b"\x89MCAP0\r\n":
                raise ValueError("it has no footer")
            file.seek(0)
            summary = mcap.reader.make_reader(file).get_summary()
        if summary is None or summary.statistics is None:
            raise ValueError("it has no index")
        largest = max((chunk.uncompressed_size for chunk in summary.chunk_indexes), default=0)
        check_size(f"a chunk of {self.path}", largest, RECORD_LIMIT_BYTES)
        counts = summary.statistics.channel_message_counts
        return [
            (c.topic, summary.schemas[c.schema_id].name, counts.get(c.id, 0), c.message_encoding == "cdr")
            for c in summary.channels.values()
            if c.message_encoding in ("ros1", "cdr") and c.schema_id in summary.schemas
        ]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError):
            raise
        except _DAMAGE as error:
            # rosbags puts the path into an SQLite URI as it is.
            if "open database" in str(error) and set(str(self.path)) & set("#?%"):
                raise DepthrigError(
                    f"{self.path}: a ROS 2 bag cannot be opened by a path with #, ? or %; rename it"
                ) from None
            remedy = (
                "mcap recover" if self._is_mcap else "rosbag reindex" if self._is_ros1 else "ros2 bag reindex"
            )
            cause = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
            raise DepthrigError(
                f"{self.path} is cut off or damaged ({cause}); try '{remedy}' on a copy"
            ) from None

    def find_topics(self, given: dict[str, str | None], choose: Choose) -> dict[str, str]:
        """The topic for each role that the recording can fill. An image and a LiDAR topic are required."""
        if not self.topics:
            raise DepthrigError(f"{self.path} is empty: it holds no messages")
        found: dict[str, str] = {}
        for role, types in ROLES.items():
            names = sorted(name for name, topic in self.topics.items() if topic.type in types)
            if wanted := given.get(role):
                if not (named := [name for name in names if name.strip("/") == wanted.strip("/")]):
                    raise DepthrigError(
                        f"{self.path} has no {role} topic {wanted}; it has {', '.join(names) or 'none'}"
                    )
                names = named
            elif role == "image":  # a raw topic and its compressed forms are one camera
                names = [name for name in names if name.rpartition("/")[0] not in names]
            elif role == "imu":  # any other IMU has other axes than the LiDAR
                names = [name for name in names if _beside(name, found["lidar"])]
            if names:
                found[role] = names[0] if len(names) == 1 or role == "fix" else choose(role, names)
            elif role in ("image", "lidar"):
                held = ", ".join(sorted({topic.type for topic in self.topics.values()}))
                raise DepthrigError(f"{self.path} has no {role} topic; it holds only {held}")
        for name, topic in self.topics.items():
            if topic.type == messages.TIME_REFERENCE and _beside(name, found["lidar"]):
                found["time_reference"] = name
        return found


def _beside(name: str, lidar_topic: str) -> bool:
    space = name.strip("/").rpartition("/")[0]
    return "livox" in space and space == lidar_topic.strip("/").rpartition("/")[0]


def open_bag(path: Path, given: dict[str, str | None], choose: Choose) -> Source:
    bag = Bag(path)
    found = bag.find_topics(given, choose)
    read = partial(_messages, bag, set(found.values()))
    return Source(
        path.name,
        bag.topics[found["image"]].count,
        read,
        simulated=messages.SIMULATED_TOPIC in bag.topics,
        others=sum(bag.topics[name].count for role, name in found.items() if role != "image"),
    )


def _messages(bag: Bag, names: set[str]) -> Iterator[Message]:
    for name, arrival_ns, data in bag.read(names):
        topic = bag.topics[name]
        message = Message(topic.type, data, arrival_ns)
        try:
            yield _from_cdr(message) if topic.cdr else message
        except (MessageError, SerdeError, struct.error, AssertionError):
            yield Message(topic.type, b"", arrival_ns)  # the recorder counts it as unreadable


_ros2_types = cache(partial(get_typestore, Stores.ROS2_HUMBLE))


def _from_cdr(message: Message) -> Message:
    if message.type.endswith("CustomMsg"):
        return standard_cloud(message, cdr=True)
    data = _ros2_types().cdr_to_ros1(message.data, messages.long_name(message.type))
    return Message(message.type, data, message.arrival_ns)
