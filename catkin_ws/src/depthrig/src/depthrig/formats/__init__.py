"""Files and messages: rigs, ROS messages, recordings, PNGs."""
