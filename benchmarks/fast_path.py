"""Times a training step on random genomes of the SDAG thesis's space, against plain PyTorch.

    python benchmarks/fast_path.py

Each side has a process of its own, on one core, and they take turns genome by genome. The plain one
has PyTorch's and the allocator's defaults. Outputs and gradients are compared in float64, where no
ReLU flips by rounding, and the outputs of the timed float32 networks are compared too.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from random import Random

import torch
from common import show
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional

from phylon.executors.pool import WORKER_DEFAULTS
from phylon.genomes.blocks.genome import IMAGE, BlockDag
from phylon.genomes.blocks.operators import random_genome
from phylon.genomes.blocks.size import Shape, envelope, margins, measure, pool_window
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.recipe import Recipe
from phylon_trainers.cnn.settings import CnnSettings
from phylon_trainers.cnn.training import Examples, Training
from phylon_trainers.common.hardware import Hardware

SHAPE, CLASSES, BATCH, RATE = Shape(3, 32, 32), 10, 50, 0.001
STEPS = 3


def built(genome: BlockDag) -> Network:
    network = Network(genome, SHAPE, CLASSES)
    network.initialise(0, [128.0] * 3, [64.0] * 3)
    return network


def examples(count: int) -> Examples:
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8, generator=generator)
    return Examples(images, torch.randint(CLASSES, (count,), generator=generator))


def padded(tensors: list[Tensor], sides: int) -> list[Tensor]:
    wanted = envelope([Shape(*each.shape[1:]) for each in tensors])[-sides:]
    gaps = [margins(each.shape, wanted) for each in tensors]
    return [functional.pad(x, gap) if any(gap) else x for x, gap in zip(tensors, gaps, strict=True)]


def plain_logits(network: Network, images: Tensor) -> Tensor:
    """Block by block as the thesis writes it, through the same network's stock torch layers."""
    outputs = {IMAGE: ((images - network.mean) / network.std).permute(0, 3, 1, 2).contiguous()}
    for position, block in enumerate(network.genome.blocks):
        inputs = [outputs[source] for source in block.inputs]
        if block.op == "sum":
            outputs[position] = torch.add(*padded(inputs, 3))
        elif block.op == "concat":
            outputs[position] = torch.cat(padded(inputs, 2), dim=1)
        elif block.op.endswith("pool"):
            pool = getattr(functional, f"{block.op}2d")
            outputs[position] = pool(inputs[0], pool_window(Shape(*inputs[0].shape[1:])))
        else:
            outputs[position] = network.blocks[position](inputs[0])
    first, *others = padded([outputs[end] for end in network.genome.ends], 3)
    return network.linear(sum(others, first).mean(dim=(2, 3)))


def seconds(step: Callable[[], object]) -> float:
    step()
    times = []
    for _ in range(STEPS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def time_plain(genome: BlockDag) -> tuple[float, list[list[float]]]:
    network, (images, labels, _) = built(genome), examples(BATCH)
    optimiser = torch.optim.Adam(network.parameters(), RATE)
    logits = plain_logits(network, images).tolist()

    def step() -> None:
        optimiser.zero_grad()
        functional.cross_entropy(plain_logits(network, images), labels).backward()
        optimiser.step()

    return seconds(step), logits


def time_fast(genome: BlockDag) -> tuple[float, list[list[float]]]:
    network = built(genome).to(memory_format=torch.channels_last)
    logits = network(examples(BATCH).images).tolist()
    data = examples(BATCH * (STEPS + 2))  # so that no timed step ends an epoch
    steps = Training(network, data, data, Recipe(1, BATCH, RATE), 0, Hardware("cpu")).steps()
    return seconds(lambda: next(steps)), logits


def difference(genome: BlockDag) -> float:
    """The largest in any logit or gradient, as a share of the largest of them."""
    network, (images, labels, _) = built(genome).double(), examples(2)
    found = []
    for logits in (network(images), plain_logits(network, images)):
        loss = functional.cross_entropy(logits, labels)
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        found.append(nn.utils.parameters_to_vector(t.contiguous() for t in (logits, *gradients)))
    return ((found[0] - found[1]).abs().max() / found[1].abs().max()).item()


def matmul_rate() -> float:
    """The better of two libraries': on AMD processors torch's is far below the machine's."""
    matrix = torch.randn(1536, 1536)
    with threadpool_limits(1):
        times = [seconds(lambda m=each: m @ m) for each in (matrix, matrix.numpy()) * 3]
    return len(matrix) ** 3 / min(times)


def process() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    pool.submit(torch.set_num_threads, 1).result()
    return pool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    seeds = parser.parse_args().seeds
    choices = CnnSettings(**CnnSettings.presets["thesis"])
    plain = process()
    os.environ.update(WORKER_DEFAULTS)
    fast = process()
    peak = fast.submit(matmul_rate).result()
    rows, ratios, shares = [], [], []
    for seed in seeds:
        genome = random_genome(choices, Random(seed))
        slow, expected = plain.submit(time_plain, genome).result()
        quick, found = fast.submit(time_fast, genome).result()
        madds = measure(genome, SHAPE, CLASSES).madds
        # A convolution of the image needs no gradient for its input.
        of_image = [BlockDag((block,)) for block in genome.blocks if block.inputs == (IMAGE,)]
        spared = sum(measure(each, SHAPE, 0).madds for each in of_image)
        ratios.append(slow / quick)
        shares.append((3 * madds - spared) * BATCH / quick / peak)
        rows.append(
            {
                "seed": seed,
                "M madds": f"{madds / 1e6:.0f}",
                "plain ms": f"{slow * 1000:.0f}",
                "fast ms": f"{quick * 1000:.0f}",
                "ratio": f"{ratios[-1]:.1f}",
                "of matmul": f"{shares[-1]:.0%}",
                "logits": f"{(torch.tensor(found) - torch.tensor(expected)).abs().max():.0e}",
                "float64": f"{fast.submit(difference, genome).result():.0e}",
            }
        )
    show(rows)
    print(
        f"Geometric means: {statistics.geometric_mean(ratios):.2f} times as fast, at "
        f"{statistics.geometric_mean(shares):.0%} of {peak / 1e9:.0f} G multiply-adds a second."
    )


if __name__ == "__main__":
    main()
