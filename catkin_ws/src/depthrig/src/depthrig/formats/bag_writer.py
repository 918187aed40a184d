"""Writing ROS 1 messages as a bag or as MCAP, with no ROS installed."""

from collections.abc import Iterable
from pathlib import Path

from mcap.writer import Writer as McapWriter
from rosbags.rosbag1 import Writer as BagWriter

from depthrig.formats.messages import SIMULATED_TOPIC, Message, definition, long_name
from depthrig.formats.output import new_output

LATCHED = (SIMULATED_TOPIC, "/tf_static")


def write_bag(path: Path, stream: Iterable[tuple[str, Message]]) -> None:
    """Write (topic, message) pairs. The file appears only when whole, and replaces nothing."""
    with new_output(path) as partial, BagWriter(partial) as bag:
        connections = {}
        for topic, message in stream:
            if topic not in connections:
                text, md5 = definition(message.type)
                connections[topic] = bag.add_connection(
                    topic, long_name(message.type), msgdef=text, md5sum=md5, latching=int(topic in LATCHED)
                )
            bag.write(connections[topic], message.arrival_ns, message.data)


def write_mcap(path: Path, stream: Iterable[tuple[str, Message]]) -> None:
    """The same as `write_bag`, in MCAP's ros1 profile."""
    with new_output(path) as partial, partial.open("wb") as file:
        writer, channels = McapWriter(file), {}
        writer.start("ros1", "depthrig")
        for topic, message in stream:
            if topic not in channels:
                text, md5 = definition(message.type)
                schema = writer.register_schema(message.type, "ros1msg", text.encode())
                about = {"md5sum": md5, "latching": str(int(topic in LATCHED))}
                channels[topic] = writer.register_channel(topic, "ros1", schema, about)
            writer.add_message(channels[topic], message.arrival_ns, bytes(message.data), message.arrival_ns)
        writer.finish()
