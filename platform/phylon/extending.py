"""The public names for writing a strategy or a fitness function of your own."""

from phylon.interfaces.candidate import Candidate
from phylon.interfaces.strategy import Generation, Individual, Member, Search, Strategy
from phylon.strategies.common import founders, scored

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
