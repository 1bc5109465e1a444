"""The built-in data sources, and the families that train, score and export networks."""
