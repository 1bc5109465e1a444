"""Sweeps: the file, its points, and what Optuna makes of their scores."""
