"""PNAS's surrogate: five small perceptrons, each fitted to four fifths of the networks so far."""

import warnings
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from phylon.interfaces.spaces import Graph
from phylon.strategies.surrogates.scores import Floats

MODELS, WIDTH, PENALTY, ITERATIONS = 5, 16, 1.0, 40


def predict(
    known: Sequence[Graph], values: Floats, new: Sequence[Graph], seed: int
) -> tuple[Floats, Floats]:
    """The mean of the models' predictions for each of `new`, and their standard deviation."""
    from sklearn.feature_extraction import DictVectorizer  # slow to import, and rarely needed
    from sklearn.neural_network import MLPRegressor

    encoder = DictVectorizer(sparse=False)
    features = encoder.fit_transform([tokens(graph) for graph in known])
    new_features = encoder.transform([tokens(graph) for graph in new])
    folds, predictions = np.random.default_rng(seed).permutation(len(known)) % MODELS, []
    for fold in range(MODELS):
        rows = (folds != fold) | (len(known) < MODELS)
        model = MLPRegressor(
            hidden_layer_sizes=[WIDTH],
            solver="lbfgs",
            alpha=PENALTY,
            max_iter=ITERATIONS,
            random_state=seed + fold,
        )
        with warnings.catch_warnings(action="ignore"):  # it is not meant to converge
            predictions.append(model.fit(features[rows], values[rows]).predict(new_features))
    return np.mean(predictions, axis=0), np.std(predictions, axis=0)


@lru_cache(maxsize=4096)
def tokens(graph: Graph) -> Counter[str]:
    """Counts of its layers, and of the runs of two and three. They suit networks of any size."""
    found = Counter[str]()
    for layer in graph:
        found.update([layer.kind, layer.variant or layer.kind])
        for source in (graph[at] for at in layer.sources):
            found[f"{source.kind} > {layer.kind}"] += 1
            found[f"{source.variant or source.kind} >> {layer.variant or layer.kind}"] += 1
            found.update(
                f"{graph[at].kind} > {source.kind} > {layer.kind}" for at in source.sources
            )
    return found
