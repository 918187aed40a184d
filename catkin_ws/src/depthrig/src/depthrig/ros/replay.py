"""Plays a ROS 1 bag into a collector with `rosbag play`, and ends when everything is written.

A message's arrival is the one that the bag recorded, so the rate of play does not change the labels.
"""

import subprocess
from functools import partial

import roslib.packages
import rospy

from depthrig.core.errors import DepthrigError
from depthrig.formats.layout import city_slug
from depthrig.formats.messages import SIMULATED_TOPIC
from depthrig.formats.rig import load_rig
from depthrig.pipeline.process import share_one_heap
from depthrig.pipeline.recorder import Options, Recorder
from depthrig.pipeline.sources.bags import ROLES, Bag
from depthrig.ros.collector import Collector, geometry_param
from depthrig.ros.node import path_param, run_node, text_param

MAX_RATE = 20  # faster, and one topic outruns the others


def _refuse(role: str, names: list[str]) -> str:
    raise DepthrigError(
        f"there are several {role} topics ({', '.join(names)}); choose one with {role}_topic:="
    )


def _replay() -> None:
    path, out, rig_path = path_param("bag"), path_param("out"), path_param("rig")
    if path is None or out is None:
        raise DepthrigError("give the recording as bag:=FILE, and the dataset as out:=FOLDER")
    city, rig, options = (
        city_slug(text_param("city")),
        load_rig(rig_path) if rig_path else None,
        Options(geometry_param()),
    )
    if not 0 < (rate := rospy.get_param("~rate", 1.0)) <= MAX_RATE:
        raise DepthrigError(
            f"rate must be above 0 and at most {MAX_RATE}; 'depthrig ingest' runs at full speed"
        )
    bag = Bag(path)
    topics = list(bag.find_topics({role: text_param(f"{role}_topic") for role in ROLES}, _refuse).values())
    arrivals = {topic: bag.arrivals(topic) for topic in topics}

    collector = Collector()
    collector.start(out, city, rig, options, simulated=SIMULATED_TOPIC in bag.topics, source=path.name)
    recorder = collector.recorder
    for topic, times in arrivals.items():
        collector.subscribe(topic, partial(next, iter(times), None))
    play = ["setpriv", "--pdeathsig", "KILL", roslib.packages.find_node("rosbag", "play")[0], "--quiet"]
    play += ["--keep-alive", "--wait-for-subscribers", "--delay=0", "--queue=1000000", f"--rate={rate}"]
    play += [f"--bags={path}", "--topics", *topics]

    def all_received() -> bool:
        return all(collector.received[topic] == len(times) for topic, times in arrivals.items())

    with subprocess.Popen(play, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as player:
        try:
            collector.spin(until=lambda: all_received() or player.poll() is not None or _hopeless(recorder))
        finally:
            player.kill()
    if rig and not recorder.drive.info["counts"]["pairs"]:
        raise DepthrigError(f"{path.name} gave no pairs: {recorder.problem}")
    if not all_received() and not rospy.is_shutdown():
        raise DepthrigError(f"rosbag play stopped before the end of {path}")


def _hopeless(recorder: Recorder) -> bool:
    info = recorder.drive.info
    return recorder.failed or (info["rig"] is None and "wrong_size" in info["counts"]["dropped"])


def main() -> None:
    share_one_heap()
    run_node("replay", _replay)
