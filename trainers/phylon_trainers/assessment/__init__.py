"""What a model's held-out answers show: intervals, baselines, mistakes and warnings."""
