"""The one logger. The commands show its messages, and a Python program chooses for itself."""

import logging

log = logging.getLogger("phylon")
