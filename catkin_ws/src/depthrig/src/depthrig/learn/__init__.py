"""Depth networks: training, evaluation and inference."""
