"""Small helpers that are not specific to evolution."""
