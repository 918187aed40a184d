"""Geometry and time: arrays in, arrays out, with no I/O."""
