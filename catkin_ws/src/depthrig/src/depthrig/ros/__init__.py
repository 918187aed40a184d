"""Thin ROS 1 nodes: the only place that imports rospy."""

from depthrig.core.environment import configure_libraries

configure_libraries()
