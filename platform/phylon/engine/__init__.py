"""The search loop, the final training, and the time budget that they share."""
