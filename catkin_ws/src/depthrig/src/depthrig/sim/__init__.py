"""Simulated streets, boards and devices."""
