"""The public names for writing a strategy or a fitness function of your own."""

from phylon.engine.candidate import Candidate
from phylon.engine.protocols import (
    Generation,
    Individual,
    Member,
    Search,
    Strategy,
    founders,
    scored,
)

__all__ = [
    "Candidate",
    "Generation",
    "Individual",
    "Member",
    "Search",
    "Strategy",
    "founders",
    "scored",
]
