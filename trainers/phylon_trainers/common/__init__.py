"""What the families share: fitness, metrics, snapshots and model files."""
