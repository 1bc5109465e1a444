"""The kernel, the exported source and inheritance, each against a plain version."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import numpy as np
import pytest
import torch

import dense_module
from helpers import orders
from phylon.genomes.layers.genome import Layer
from phylon_trainers.common.loss import Calibration
from phylon_trainers.dense import kernel
from phylon_trainers.dense.ensemble import Member
from phylon_trainers.dense.inheritance import inherit
from phylon_trainers.dense.model import DenseModel
from phylon_trainers.dense.network import Layout
from phylon_trainers.dense.training import NOISE
from phylon_trainers.export import numpy_network
from phylon_trainers.export.programs import build

pytestmark = pytest.mark.xdist_group("dense")


def networks(family, count):
    """Random genomes with random weights, none of them 0."""
    data = family.candidates.data
    for seed in range(count):
        genome, _ = family.space.mutate_genes(family.space.sample(Random(seed)), 0.5, Random(seed))
        layout, rng = Layout(genome, data.encoding), np.random.default_rng(seed)
        weights = layout.fresh(data.first_bias(genome), rng)
        yield layout, weights + rng.normal(0, 0.02, layout.size).astype(np.float32)


def every_row(data):
    return np.arange(len(data.rows.wanted), dtype=np.uint64)


def test_the_kernel_has_the_outputs_and_gradients_of_pytorch(family):
    data = family.candidates.data
    for layout, weights in networks(family, 8):
        assert layout.size == family.space.size(layout.genome).params
        tensor, examples = (
            torch.tensor(weights).double().requires_grad_(),
            data.examples(layout.genome),
        )
        expected = dense_module.outputs(layout, tensor, data.rows.inputs)
        found = kernel.logits(layout.shape, weights, *data.rows.inputs, every_row(data))
        np.testing.assert_allclose(found, expected.detach(), atol=2e-5)

        dense_module.loss(layout, expected, examples.targets, examples.shares).backward()
        by_adam = layout.size - sum(rows * size for rows, size in layout.coded.values())
        steps = np.ones(sum(rows for rows, _ in layout.coded.values()), np.float32)
        optimiser = kernel.Optimiser(*np.zeros((5, by_adam), np.float32), steps, 1.0, 0.0)
        after, rates = weights.copy(), np.float32([0.01])
        state = layout.shape, after, optimiser, examples
        kernel.train(*state, every_row(data)[None], 0, rates, (0.0, 0.0), NOISE)
        gradient = optimiser.means / (1 - kernel.MOMENTUM)
        np.testing.assert_allclose(gradient, tensor.grad[:by_adam], rtol=1e-3, atol=2e-5)
        moves, slopes = layout.parts(weights - after), layout.parts(tensor.grad.numpy())
        for name in (f"levels.{at}" for at in layout.coded):  # each has a step size of its own
            unit = [own[name] / np.linalg.norm(own[name]) for own in (moves, slopes)]
            np.testing.assert_allclose(*unit, atol=1e-3)


def test_an_epoch_takes_every_row_once_however_it_is_sliced():
    rows = np.arange(100, 196, dtype=np.uint64)
    whole = kernel.draw(rows, 8, 0, 24, 5)
    assert sorted(whole[:12].ravel()) == sorted(whole[12:].ravel()) == sorted(rows)
    assert whole[:12].tolist() != whole[12:].tolist()
    assert kernel.draw(rows, 8, 9, 7, 5).tolist() == whole[9:16].tolist()


def test_the_source_computes_what_the_model_does(family):
    encoding, reader = family.candidates.data.encoding, {}
    members = tuple(
        Member("", share, layout, np.stack([weights, 0.8 * weights]))
        for share, (layout, weights) in zip(
            (0.1, 0.2, 0.3, 0.15, 0.25), networks(family, 5), strict=True
        )
    )
    calibration = Calibration(1.3, np.linspace(0.2, 0.4, encoding.schema.outputs))
    model = DenseModel(encoding.schema, encoding, members, calibration)
    files = DenseModel.from_bytes(model.to_bytes()).export("python", "model")
    exec(files["model_io.py"], reader)
    new = orders(30, seed=1).replace({"Ely": "Bath"})
    new = new.assign(rooms=[0, 1, 2, 3, 4, 1.5, -9, 99, np.nan, 2] * 3, cheap=new.cost < 20)
    found = build(files)(torch.from_numpy(reader["prepare"](new)))
    np.testing.assert_allclose(found, model.outputs(new), rtol=1e-4, atol=1e-4)
    served = numpy_network.Network(*model.source()[1:])(reader["prepare"](new))
    np.testing.assert_allclose(served, model.outputs(new), rtol=1e-4, atol=1e-4)


def test_a_child_starts_near_its_parents_function(family_for):
    family = family_for("softmax")
    data, first, rng = family.candidates.data, family.space.first, np.random.default_rng(0)
    parent = Layout(first, data.encoding)
    weights = parent.fresh(np.zeros(3), rng)
    before = parent.outputs(weights, data.rows.inputs, every_row(data))
    children = {
        replace(first, bins=128, rate=0.3): 0.05,  # another edge is now nearest the median
        replace(first, layers=(Layer(96), Layer(96))): 0.3,
        replace(first, layers=(*first.layers, Layer(64, has_skip=True))): 0.3,
        replace(first, number_size=8): 0.3,
    }
    for genome, most in children.items():
        child = Layout(genome, data.encoding)
        inherit(child, own := child.fresh(np.zeros(3), rng), parent, weights)
        after = child.outputs(own, data.rows.inputs, every_row(data))
        assert (after - before).std(0).max() < most * before.std(0).min()


def test_any_genome_inherits_from_any_other(family):
    found = list(networks(family, 6))
    for (child, own), (parent, weights) in pairwise(found):
        inherit(child, own, parent, weights)
        if child.genome.layers and parent.genome.layers:
            assert child.parts(own)["bias.0"][0] == parent.parts(weights)["bias.0"][0]
