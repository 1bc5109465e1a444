"""A fitness of your own: errors on the last class count five times, and size is penalised.

phylon evolve wine --fitness examples/costly_misses.py:fitness
"""

import numpy as np

from phylon.extending import Candidate


def fitness(candidate: Candidate) -> float:
    """Higher is better."""
    is_wrong = candidate.predicted != candidate.actual
    costs = np.where(candidate.actual == candidate.classes[-1], 5, 1)
    return -np.mean(is_wrong * costs) - 0.001 * np.log(candidate.params)
