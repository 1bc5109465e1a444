"""The compiled kernel against the PyTorch module, autograd and PyTorch's optimisers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from graph_module import GraphModule
from graphs import ACTIVATIONS, forward, grown
from phylon_trainers.graph import kernel
from phylon_trainers.graph.fitting import Fitting, Recipe, pack
from phylon_trainers.graph.model import READINGS

ROWS = np.arange(70, dtype=np.uint32)
FEATURES = np.random.default_rng(0).normal(size=(70, 3)).astype(np.float32)
LOSSES = {
    "linear": functional.mse_loss,
    "relu": lambda found, wanted: functional.mse_loss(found.relu(), wanted),
    "sigmoid": lambda found, wanted: functional.mse_loss(found.sigmoid(), wanted),
    "binary": functional.binary_cross_entropy_with_logits,
    "softmax": functional.cross_entropy,
}
seeds = st.integers(0, 2**32)
activations = st.sampled_from(list(ACTIVATIONS))


def problem(output, seed, activation="relu"):
    outputs = 1 if output == "binary" else 3
    targets = np.eye(3, dtype=np.float32)[FEATURES.argmax(1)][:, :outputs].copy()
    wiring = grown(seed, outputs=outputs, activation=activation)
    return wiring, kernel.Examples(FEATURES, targets, READINGS[output])


def plain_loss(module, output, data, rows):
    return LOSSES[output](
        module(torch.tensor(data.features[rows])), torch.tensor(data.targets[rows])
    )


@given(seeds, activations)
def test_outputs(seed, activation):
    wiring = grown(seed, activation=activation)
    expected = GraphModule(wiring)(torch.tensor(FEATURES)).detach().numpy()
    np.testing.assert_allclose(kernel.outputs(pack([wiring]), FEATURES, 2), expected, atol=1e-5)
    np.testing.assert_allclose(forward(wiring, FEATURES), expected, atol=1e-5)


@pytest.mark.parametrize("output", LOSSES)
@settings(max_examples=20)
@given(seed=seeds, activation=activations)
def test_losses_and_gradients(output, seed, activation):
    wiring, data = problem(output, seed, activation)
    module = GraphModule(wiring)
    expected = plain_loss(module, output, data, ROWS)
    expected.backward()
    # After one step of SGD, the momentum is the gradient.
    fitting = Fitting(pack([wiring]), Recipe(optimiser="sgd", batch_size=70, weight_decay=0.1))
    assert fitting.train(data, ROWS, np.zeros(1, np.float32)) == pytest.approx(
        [expected.item()], rel=1e-5
    )
    np.testing.assert_allclose(fitting.networks.moments[0], module.weights.grad, atol=1e-5)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize("seed", range(3))
def test_training_with_the_novel_weights_first(optimiser, seed):
    wiring, data = problem("softmax", seed)
    module, rates = GraphModule(wiring), np.linspace(0.02, 0.01, 5, dtype=np.float32)
    plain = torch.optim.Adam(module.parameters())
    if optimiser == "sgd":
        plain = torch.optim.SGD(module.parameters(), momentum=0.9)
    old = torch.tensor(~wiring.active["novel"])
    for step, rate in enumerate(rates.tolist()):
        plain.zero_grad()
        plain.param_groups[0]["lr"], before = rate, module.weights.detach().clone()
        plain_loss(module, "softmax", data, ROWS[16 * step : 16 * step + 16]).backward()
        plain.step()
        module.weights.data -= rate * 0.5 * before * (module.sources > 0)
        if step < 2:
            module.weights.data[old] = before[old]

    fitting = Fitting(pack([wiring]), Recipe(optimiser=optimiser, batch_size=16, weight_decay=0.5))
    fitting.train(data, ROWS, rates, novel=2)
    assert 0 < old.sum() < len(old)
    np.testing.assert_allclose(fitting.networks.weights, module.weights.detach(), atol=1e-5)


def test_a_network_trains_alike_alone_and_among_others():
    wirings, data = (
        [grown(seed, outputs=3, steps=seed) for seed in range(7)],
        problem("linear", 0)[1],
    )
    together = Fitting(pack(wirings), Recipe(weight_decay=0.1))
    losses = together.losses(*together.trial(data, data, seed=1))
    for wiring, loss, weights in zip(wirings, losses, together.weights(), strict=True):
        alone = Fitting(pack([wiring]), Recipe(weight_decay=0.1))
        assert alone.losses(*alone.trial(data, data, seed=1)) == [loss]
        assert alone.networks.weights.tobytes() == weights.tobytes()
