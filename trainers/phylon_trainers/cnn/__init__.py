"""Convolutional networks built from block DAGs."""
