"""Graphs of single nodes and connections, for tables."""
