import json
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from phylon.genomes.backbones.genome import FINAL, BackboneSet, Input, changes
from phylon.genomes.backbones.space import BackboneSpace, Size


class TwoBackbones:
    names = ("small", "large")

    def first_size(self, name):
        return 128

    def sizes(self, name):
        return 64, 128, 224

    def widths(self, name):
        return {1: 8, 2: 16, FINAL: 32}

    def size(self, name, size, tap):
        params = 1000 * min(tap, 3) ** 2 * (10 if name == "large" else 1)
        return Size(params, params * size)


CAPS = st.sampled_from([{}, {"max_params": 5000}, {"max_params": 60_000}, {"max_madds": 700_000}])


@settings(max_examples=40)
@given(st.integers(0, 1000), CAPS)
def test_operators_give_canonical_genomes_within_the_caps_and_record_each_change(seed, caps):
    rng, space = Random(seed), BackboneSpace(TwoBackbones(), 3, 100, **caps, tuning_images=500)
    genome = space.sample(rng)
    for _ in range(8):
        options = [space.mutate(genome, rng), space.mutate_genes(genome, 0.5, rng)]
        child, made = rng.choice([*options, space.cross(genome, space.sample(rng), rng)])
        assert child.taps
        assert space.excess(child) is None
        assert space.load(json.loads(json.dumps(child.spec()))) == child
        assert BackboneSet.of(child.taps[::-1], child.gamma).hash == child.hash
        assert bool(BackboneSet.describe_changes(made)) == (child != genome)
        genome = child


def test_under_a_cap_the_first_network_is_cut_short_or_gets_smaller_images():
    def first(**caps):
        genome = BackboneSpace(TwoBackbones(), 3, 100, **caps).first
        return genome and genome.describe()

    assert first() == ["small at 128: final features", "head: kernel with gamma 1"]
    assert first(max_params=5000) == ["small at 128: stage 2", "head: linear"]
    assert first(max_madds=700_000)[0] == "small at 64: final features"
    assert first(max_params=900) is None


def test_changes_say_what_happened_to_each_backbone():
    small, large = Input("small", 128), Input("large", 64)
    parent = BackboneSet.of([(small, 1), (large, 2)], 1)
    child = BackboneSet.of([(Input("small", 224, 2, 1, 128), tap) for tap in (1, FINAL)], 0)
    assert BackboneSet.describe_changes(changes(parent, child)).split("; ") == [
        "size of small from 128 to 224",
        "views of small from 1 to 2",
        "tuning of small from none to 25% for 128 steps",
        "taps of small from stage 1 to stage 1 + final features",
        "without large at 64: stage 2",
        "head from kernel with gamma 1 to linear",
    ]
