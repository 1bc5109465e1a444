"""Children of block DAGs, with their parents' weights."""

from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from phylon.genomes.blocks import starters
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.growth import GROWING, PRUNING, Child, add_skip, narrow
from phylon.genomes.blocks.operators import BlockChoices, random_genome
from phylon.genomes.blocks.size import Shape, measure, shapes
from phylon_trainers.cnn.inheritance import inherit, recalibrate
from phylon_trainers.cnn.network import Network

CHOICES = BlockChoices(
    activations=("relu", "gelu", "selu"),
    conv_kernels=(1, 3, 5),
    depths=(4, 48),
    min_genes=1,
    max_genes=6,
)
seeds = st.integers(0, 2**32)
images = st.sampled_from([Shape(3, 9, 6), Shape(1, 1, 12), Shape(3, 12, 12)])


def built(genome, image, seed):
    network = Network(genome, image, 3)
    network.initialise(seed, [128.0] * image.channels, [64.0] * image.channels)
    return network.double()


def noise(image, count, seed):
    shape = (count, image.height, image.width, image.channels)
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(seed))


def logits(network, image):
    pixels = noise(image, 5, 0)
    with torch.no_grad():
        return network.train()(pixels, momentum=0.0), network.eval()(pixels)


def trained(genome, image):
    """Nothing in it has the value that a new network would."""
    network, generator = built(genome, image, 0), torch.Generator().manual_seed(0)
    for each in [*network.parameters(), *network.blocks.buffers()]:
        if each.ndim == 1:
            each.data.uniform_(0.5, 1.5, generator=generator)
    return network


def child_of(parent, heir, image, seed=1):
    child = built(heir.genome, image, seed)
    inherit(child, parent, heir.origins, noise(image, 16, 1))
    return child


def parent_genome(rng, image):
    """A run begins with a starter, or with any genome of another run."""
    own = {name: rng.random() < 0.7 for name in ("global_pool", "whiten")}
    choices = CHOICES.model_copy(update=own | {"activations": rng.sample(CHOICES.activations, 3)})
    first = rng.choice([starters.plain, starters.separable])
    return rng.choice([first(image, 48, choices), random_genome(choices, rng)])


def mutant(heir, mutation, image, rng):
    return rng.choice(list(mutation(heir, shapes(heir.genome, image), CHOICES)) or [heir])


@pytest.mark.parametrize("last", GROWING)
@settings(max_examples=25)
@given(seeds, images)
def test_growth_keeps_the_function(last, seed, image):
    rng = Random(seed)
    heir = Child.of(parent_genome(rng, image))
    parent = trained(heir.genome, image)
    for mutation in [*rng.choices(list(GROWING), k=rng.randrange(3)), last]:
        heir = mutant(heir, mutation, image, rng)
    child = child_of(parent, heir, image)
    torch.testing.assert_close(logits(child, image), logits(parent, image))
    grew = measure(heir.genome, image, 3).params > measure(parent.genome, image, 3).params
    assert grew == bool(heir.changes)


@pytest.mark.parametrize("mutation", PRUNING)
@settings(max_examples=25)
@given(seeds, images)
def test_a_pruned_child_is_cheaper_and_keeps_no_initial_weight(mutation, seed, image):
    rng = Random(seed)
    grown = mutant(
        Child.of(parent_genome(rng, image)), rng.choice(list(GROWING)), image, rng
    ).genome
    parent, heir = trained(grown, image), mutant(Child.of(grown), mutation, image, rng)
    before = logits(parent, image)
    one, other = (child_of(parent, heir, image, seed).state_dict() for seed in (1, 2))
    torch.testing.assert_close(one, other, rtol=0, atol=0)
    torch.testing.assert_close(logits(parent, image), before, rtol=0, atol=0)
    saved = measure(grown, image, 3).cost - measure(heir.genome, image, 3).cost
    assert (saved > 0) == bool(heir.changes)


def test_no_skip_reads_a_pool_that_only_the_classifier_reads():
    blocks = Block("max_pool", (-1,)), Block("conv", (-1,), 3, 4), Block("max_pool", (1,))
    genome = BlockDag(blocks)
    assert not list(add_skip(Child.of(genome), shapes(genome, Shape(3, 8, 8)), CHOICES))


def test_recalibration_restores_the_mean_logits_and_batch_norms_statistics():
    image = Shape(3, 8, 8)
    genome = starters.plain(image, 16, BlockChoices(activations=("gelu",)))
    parent = trained(genome, image)
    pixels = torch.randint(256, (200, 8, 8, 3), generator=torch.Generator().manual_seed(0))
    for heir in narrow(Child.of(genome), shapes(genome, image), CHOICES):
        child, wanted = child_of(parent, heir, image), parent.train()(pixels).mean(0)
        assert (child.eval()(pixels).mean(0) - wanted).abs().max() > 0.05
        recalibrate(child, parent, pixels)
        torch.testing.assert_close(child.eval()(pixels).mean(0), wanted, atol=1e-3, rtol=0)


def test_narrowing_drops_the_channels_that_nothing_reads():
    image = Shape(3, 4, 4)
    genome = BlockDag((Block("conv", (-1,), 3, 48), Block("conv", (0,), 3, 8)))
    parent = trained(genome, image)
    parent.layers(1)[0].weight.data[:, ::6] = 0
    heir, _ = narrow(Child.of(genome), shapes(genome, image), CHOICES)
    assert heir.genome.blocks[0].depth == 40
    torch.testing.assert_close(logits(child_of(parent, heir, image), image), logits(parent, image))


@pytest.mark.parametrize("reader", ["conv", "separable", "pooled classifier", "flat classifier"])
def test_a_channel_that_repeats_another_is_dropped_and_the_other_takes_its_part(reader):
    image, blocks = Shape(3, 4, 4), [Block("conv", (-1,), 3, 6, "gelu")]
    blocks += [] if "classifier" in reader else [Block(reader, (0,), 3, 8, "gelu")]
    genome = BlockDag(tuple(blocks), global_pool=reader != "flat classifier")
    parent = trained(genome, image)
    copied = [parent.blocks[0], *parent.convolutions(len(blocks) - 1)[: reader == "separable"]]
    for each in (own for layer in copied for own in layer.state_dict().values() if own.ndim):
        each[1] = each[4]
    heir, *_ = narrow(Child.of(genome), shapes(genome, image), CHOICES)
    assert heir.genome.blocks[0].depth == 5
    # Recalibration would restore the means.
    found, wanted = (logits(each, image)[0] for each in (child_of(parent, heir, image), parent))
    assert (found - wanted).std(0).mean() < 0.02 * wanted.std(0).mean()
