"""Small helpers that know nothing of evolution."""
