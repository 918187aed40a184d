"""Thin ROS 1 nodes: the only place that imports rospy."""
