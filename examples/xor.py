"""NEAT on XOR, with the fitness of the NEAT paper.

python examples/xor.py
"""

import pandas as pd

import phylon
from phylon.extending import Candidate

XOR = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "xor": [0, 1, 1, 0]})
SETTINGS = {"target": "xor", "strategy": "neat", "generations": 300}
# All four rows are used for both training and validation, and the inputs stay 0 and 1.
SETTINGS |= {"valid_fraction": 0, "test_fraction": 0, "scaling": "unit", "final_epochs": 1}


def closeness(candidate: Candidate) -> float:
    wanted = candidate.actual == candidate.classes[1]
    return (4 - abs(candidate.probabilities[:, 1] - wanted).sum()) ** 2


def solve(**settings: object) -> phylon.Run:
    until_right = [lambda progress: progress.metrics["accuracy"] == 1]
    return phylon.evolve(XOR, fitness=closeness, callbacks=until_right, **SETTINGS | settings)


if __name__ == "__main__":
    print(*solve().predict(XOR), sep="\n")
