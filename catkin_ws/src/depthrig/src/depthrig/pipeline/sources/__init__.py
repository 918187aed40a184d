"""Recordings that `ingest` reads, each as a stream of ROS 1 messages."""
