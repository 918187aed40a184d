"""The camera's and the LiDAR's protocols, with no ROS."""
