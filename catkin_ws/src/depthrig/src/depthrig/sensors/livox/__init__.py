"""The Livox Horizon: its UDP protocol, a driver, and readers for its recordings."""
