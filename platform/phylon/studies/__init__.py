"""Studies train networks in order to measure something, and search for none."""
