"""The one logger. The commands show its messages, and a Python program chooses for itself."""

import logging

# As the `extra` of a warning that a run's summary repeats, so that a command prints it only once.
STORED = {"is_stored": True}

log = logging.getLogger("phylon")
