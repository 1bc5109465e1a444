"""Search methods, one a file. They register through the entry point group `phylon.strategies`."""
