"""The sensors' topics as `Message`s: wire bytes of any known type, stamped with their arrival."""

import time
from collections.abc import Callable

import rospy

from depthrig.formats import messages
from depthrig.formats.messages import TOPICS, Message

READ_BYTES = 1 << 18
_KNOWN_TYPES = {*TOPICS, *messages.CLOUD_TYPES}
Deliver = Callable[[Message], None]


def now_ns() -> int:
    return time.time_ns() if rospy.rostime.is_wallclock() else rospy.Time.now().to_nsec()


def subscribe(topic: str, deliver: Deliver) -> rospy.Subscriber:
    def receive(message: rospy.AnyMsg) -> None:
        type_name = message._connection_header["type"]
        if type_name in _KNOWN_TYPES:
            deliver(Message(type_name, message._buff, now_ns()))
        else:
            rospy.logerr_once(f"{topic} has type {type_name}, which depthrig cannot read")

    return rospy.Subscriber(topic, rospy.AnyMsg, receive, buff_size=READ_BYTES, tcp_nodelay=True)


def subscribe_to_camera(deliver: Deliver) -> None:
    """Raw images if there are any, so that a camera with both forms does not compress for nothing."""

    def deliver_raw(message: Message) -> None:
        if compressed.impl:
            compressed.unregister()
        deliver(message)

    def deliver_compressed(message: Message) -> None:
        if not ready or compressed.impl:
            deliver(message)

    ready = False
    compressed = subscribe(TOPICS[messages.COMPRESSED_IMAGE], deliver_compressed)
    ready = True
    subscribe(TOPICS[messages.IMAGE], deliver_raw)
