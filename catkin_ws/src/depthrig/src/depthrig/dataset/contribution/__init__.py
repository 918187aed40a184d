"""Contributions: one tar that carries pairs from one dataset into another."""
