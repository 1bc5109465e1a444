"""Mutation and crossover of dense networks. `changes` says how two genomes differ."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from random import Random
from typing import Any, TypeVar

from phylon.genomes.layers.genome import SCALARS, Layer, LayerStack, Treatment
from phylon.genomes.layers.size import Column
from phylon.interfaces.genome import Change

T = TypeVar("T", int, float)

MOST_LAYERS = 5
WIDTHS = (4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
# A mutation moves a gene by one or two places along its values.
VALUES: dict[str, Sequence[Any]] = {
    "bins": (4, 8, 16, 32, 64, 128),
    "number_size": (1, 2, 4, 8, 12),
    "category_size": (1, 2, 4, 8, 16),
    "batch": (16, 32, 64, 128, 256, 512, 1024),
    "rate": (0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.3),
    "number_rate": (0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    "category_rate": (0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
    "decay": (0.0, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2),
    "dropout": (0.0, 0.05, 0.1, 0.2, 0.3, 0.45),
    "input_dropout": (0.0, 0.05, 0.1, 0.2, 0.3),
}
EPOCH_FACTORS = (0.5, 1.5, 2, 3)
# How often each kind of mutation is drawn. One of `VALUES` that is not named has 1.
ODDS = {"width": 2, "depth": 1.5, "skip": 0.5, "activation": 0.7, "columns": 3, "epochs": 2}


def kinds(genome: LayerStack, may_be_log: bool) -> dict[str, float]:
    """The mutations that would have an effect, with their odds."""
    unused = set() if may_be_log else {"target"}
    if "embedded" not in genome.columns:
        unused |= {"bins", "number_size", "number_rate"}
    if "category" not in genome.columns:
        unused |= {"category_size", "category_rate"}
    if not genome.layers:
        unused |= {"width", "skip", "activation", "dropout"}
    every = dict.fromkeys([*VALUES, "target"], 1.0) | ODDS
    return {kind: odds for kind, odds in every.items() if kind not in unused}


def mutated(genome: LayerStack, kind: str, columns: Sequence[Column], rng: Random) -> LayerStack:
    """It may be the same genome, or one that is too large."""
    if kind in VALUES:
        return replace(genome, **{kind: _near(getattr(genome, kind), VALUES[kind], rng)})
    if kind == "epochs":
        return replace(genome, epochs=rounded(genome.epochs * rng.choice(EPOCH_FACTORS)))
    if kind == "target":
        return replace(genome, target="log" if genome.target == "plain" else "plain")
    if kind == "columns":
        return replace(genome, columns=_mutated_columns(genome.columns, columns, rng))
    return with_layers(genome, _mutated_layers(list(genome.layers), kind, rng))


def crossed(outer: LayerStack, inner: LayerStack, first: LayerStack, rng: Random) -> LayerStack:
    """`outer`, with what only `inner` has changed since `first`, and half of what both have."""

    def pick(own: Any, other: Any, original: Any) -> Any:
        prefers_inner = rng.random() < 0.5
        return other if other != original and (own == original or prefers_inner) else own

    genes = {
        name: pick(*(getattr(each, name) for each in (outer, inner, first)))
        for name in ("layers", *SCALARS)
    }
    triples = zip(outer.columns, inner.columns, first.columns, strict=True)
    return LayerStack(columns=tuple(pick(*each) for each in triples), **genes)


def changes(parent: LayerStack, child: LayerStack, columns: Sequence[Column]) -> list[Change]:
    found = []
    if parent.layers != child.layers:
        old, new = (", ".join(map(str, each.layers)) or "none" for each in (parent, child))
        found.append(Change("layers", {"from": old, "to": new}))
    moved: dict[str, list[str]] = {}
    for column, old, new in zip(columns, parent.columns, child.columns, strict=True):
        if old != new:
            moved.setdefault(new, []).append(column.name)
    found += [Change("columns", {"names": names, "to": to}) for to, names in moved.items()]
    pairs = {name: (getattr(parent, name), getattr(child, name)) for name in SCALARS}
    return found + [Change(n, {"from": a, "to": b}) for n, (a, b) in pairs.items() if a != b]


def with_layers(genome: LayerStack, layers: Sequence[Layer]) -> LayerStack:
    """A skip is kept only between two hidden layers of one width."""
    pairs = pairwise([Layer(0), *layers])
    kept = (each._replace(has_skip=each.has_skip and a.width == each.width) for a, each in pairs)
    return replace(genome, layers=tuple(kept))


def rounded(epochs: float) -> float:
    """Down to two digits."""
    scale = 10 ** (1 - math.floor(math.log10(epochs)))
    return float(f"{math.floor(epochs * scale + 1e-9) / scale:.2g}")


def around(value: T, values: Sequence[T]) -> Sequence[T]:
    """Those within two places of it."""
    at = min(range(len(values)), key=lambda place: abs(values[place] - value))
    return values[max(0, at - 2) : at + 3]


def _near(value: T, values: Sequence[T], rng: Random) -> T:
    return rng.choice([each for each in around(value, values) if each != value])


def _mutated_layers(layers: list[Layer], kind: str, rng: Random) -> list[Layer]:
    if kind == "depth":
        if len(layers) < MOST_LAYERS and (not layers or rng.random() < 0.6):
            return [*layers, layers[-1]._replace(has_skip=True) if layers else Layer(32)]
        return layers[:-1]
    at = rng.randrange(len(layers))
    genes: dict[str, dict[str, Any]] = {
        "width": {"width": _near(layers[at].width, WIDTHS, rng)},
        "skip": {"has_skip": not layers[at].has_skip},
        "activation": {"activation": "relu" if layers[at].activation == "silu" else "silu"},
    }
    chosen = range(len(layers)) if rng.random() < 0.75 else [at]
    return [each._replace(**genes[kind]) if n in chosen else each for n, each in enumerate(layers)]


def _mutated_columns(
    old: Sequence[Treatment], columns: Sequence[Column], rng: Random
) -> tuple[Treatment, ...]:
    """One column gets another treatment, alone or with some or all that are treated like it."""
    first = rng.randrange(len(columns))
    new = rng.choice([each for each in columns[first].treatments if each != old[first]])
    share = 0 if new == "unused" else rng.choice((0, 0.3, 1))
    return tuple(
        new
        if at == first or (own == old[first] and new in column.treatments and rng.random() < share)
        else own
        for at, (column, own) in enumerate(zip(columns, old, strict=True))
    )
