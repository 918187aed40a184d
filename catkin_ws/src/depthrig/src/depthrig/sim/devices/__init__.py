"""Stand-ins for the two sensors, at the lowest boundary: UDP for the LiDAR, system calls for the camera."""
