"""The learned models and the distances that guide some strategies."""
