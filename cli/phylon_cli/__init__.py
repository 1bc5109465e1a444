"""The `phylon` command: thin commands over the Python API."""
