"""Lens and camera-to-LiDAR calibration from chessboard views."""
