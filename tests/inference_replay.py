"""`rosbag play` into the inference node and the collector together. Run as a program, it is the listener."""

import json
import pickle
import sys
import time
from pathlib import Path

TOPICS = ["depth", "camera_info", "preview", "preview/compressed", "points", "error"]
SURFACE_TOPICS = ["normals", "uncertainty", "boundaries"]


class Replay:
    """Starts the nodes, and a listener on the named topics under /pixelbins."""

    def __init__(self, ros, folder, topics, collector_rig=None, **arguments):
        from harness import wait_for

        self.ros, self.folder, self.data = ros, folder, folder / "data"
        if collector_rig:
            self.collector = ros.node("collector", rig=collector_rig, out=self.data, simulated=True)
        self.node = ros.launch("infer.launch", data=self.data, cwd=folder, **arguments)
        self.listener = ros.start(sys.executable, __file__, folder, *topics)
        wait_for(lambda: "ready" in self.listener.log.read_text(), "the listener", 180)
        wait_for(lambda: len(ros.subscribers("/camera/image_raw")) == 1 + bool(collector_rig), "the nodes")

    def play(self, bag, *options, topics=("/camera/image_raw", "/livox/lidar", "/livox/imu")):
        return self.ros.start(
            "rosbag", "play", "-q", "--wait-for-subscribers", "-d", 1, *options, bag, "--topics", *topics
        )

    def heard(self, topic):
        """(stamp or value, arrival in seconds) of each message so far."""
        lines = self.listener.log.read_text().split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("["))
        return [(value, arrival) for name, value, arrival in entries if name == topic]

    def finish(self):
        """Stop the listener, and return the last message of each topic."""
        self.ros.stop(self.listener)
        return pickle.loads((self.folder / "last.pickle").read_bytes())


def listen(folder, topics):
    import rospy
    from roslib.message import get_message_class

    last = {}

    def hear(message, topic):
        last[topic] = message
        value = message.data if topic == "error" else message.header.stamp.to_nsec()
        sys.stdout.write(json.dumps([topic, value, time.time()]) + "\n")

    rospy.init_node("listener")
    while (
        not {f"/pixelbins/{topic}" for topic in topics}
        <= (types := dict(rospy.get_published_topics())).keys()
    ):
        time.sleep(0.1)
    subscribers = [
        rospy.Subscriber(
            name := f"/pixelbins/{topic}", get_message_class(types[name]), hear, topic, buff_size=1 << 20
        )
        for topic in topics
    ]
    while not all(subscriber.get_num_connections() for subscriber in subscribers):
        time.sleep(0.1)
    print("ready")
    rospy.spin()
    (folder / "last.pickle").write_bytes(pickle.dumps(last))


if __name__ == "__main__":
    listen(Path(sys.argv[1]), sys.argv[2:])
