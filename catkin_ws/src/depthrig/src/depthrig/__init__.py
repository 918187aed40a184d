"""Image and depth pairs from a camera and a LiDAR."""
