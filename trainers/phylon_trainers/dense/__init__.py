"""Layers over learned embeddings of a table's columns, and ensembles of such networks."""
