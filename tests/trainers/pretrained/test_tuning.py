"""Fine-tuning: what it learns from, what it changes, and that it resumes exactly."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from photos import BACKBONE, SHAPES, drawing, put
from phylon.config.plan import Plan
from phylon.genomes.backbones.genome import FINAL, BackboneSet, Input
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.jobs import Failure, Job, Task
from phylon_trainers.data.cache import Cache
from phylon_trainers.pretrained.model import PretrainedModel

pytestmark = pytest.mark.xdist_group("exports")  # where the backbones are already measured
FROZEN = Input(BACKBONE, 64)
TUNED = FROZEN._replace(tuned=2, steps=4)


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("listed"), np.arange(160)
    radii = np.random.default_rng(0).uniform(8, 28, len(rows)).round(2)
    for row, radius in zip(rows, radii, strict=True):
        put(folder / f"{row}.png", drawing(int(row), SHAPES[row % 3], radius))
    columns = {"file": [f"{row}.png" for row in rows], "radius": radii, "pair": rows // 2}
    pd.DataFrame(columns).to_csv(folder / "list.csv", index=False)
    return str(folder / "list.csv")


def family_of(listed, **more):
    settings = {"backbones": BACKBONE, "device": "cpu", "target": "radius", "group_by": "pair"}
    return Plan.make("pretrained", listed, settings | {"candidate_images": 30} | more).family


@pytest.fixture(scope="module")
def family(listed):
    return family_of(listed)


def outcome_of(runner, each, **job):
    task = Task("0", Job(BackboneSet.of([(each, FINAL)], 0), 0, {"epochs": 1}, **job))
    [outcome] = runner.run([task], lambda *_: None)
    return outcome


def test_it_learns_from_no_image_that_judges_nor_from_their_groups(family):
    train, examples = family.data.images.train, family.candidates.examples
    group = {image.tobytes(): name for image, name in zip(train.images, train.groups, strict=True)}
    judged, tuning = (
        [group[image.tobytes()] for image in each.images]
        for each in (examples.sample, examples.tuning)
    )
    assert len(tuning) == sum(name not in judged for name in train.groups) > 60
    assert not {*judged} & {*tuning}


def test_with_few_images_it_needs_a_validation_split(listed):
    few = family_of(listed, candidate_images=1500)
    assert not any(each.tuned for each in few.space.other_inputs(few.space.first))
    assert outcome_of(few.candidates, TUNED).failure == Failure.TOO_LARGE
    split = family_of(listed, candidate_images=1500, valid_fraction=0.2)
    assert split.space.tuning_images == len(split.data.images.train)
    assert any(each.tuned for each in split.space.other_inputs(split.space.first))


def test_only_the_last_layers_change_and_the_model_has_them(family):
    trained = outcome_of(family.final, TUNED)
    model = PretrainedModel.from_bytes(trained.artifact)
    is_same = [
        np.array_equal(model.weights[f"trunks.0.{name}"], each)
        for name, each in family.final.extractor.trunk(FROZEN).named_parameters()
        if name.startswith("backbone")
    ]
    assert is_same == sorted(is_same, reverse=True)
    assert sum(is_same) == len(is_same) // 2

    tested = outcome_of(family.test, TUNED, weights=Artifact.of(trained.artifact))
    test = family.data.images.test
    own = model.inputs.metrics(model.logits(test.images), test.actual)
    assert tested.test == pytest.approx(own, rel=1e-3)


def test_it_lowers_the_held_out_loss(family):
    frozen, tuned = (outcome_of(family.candidates, e) for e in (FROZEN, TUNED._replace(steps=40)))
    assert tuned.metrics["loss"] < frozen.metrics["loss"]


def test_it_resumes_exactly_on_another_number_of_cores(family, tmp_path):
    def trained(name, lanes, snapshot=None, each=TUNED):
        tuner, snapshots = family.candidates.extractor.tuner, []
        hardware = replace(tuner.hardware, lanes=lanes)
        tuner = replace(tuner, cache=Cache(tmp_path / name), hardware=hardware)
        trunk = tuner.trunk(each, snapshot, lambda _, take: snapshots.append(take()))
        return torch.cat([own.flatten() for own in trunk.parameters()]), snapshots

    unbroken, snapshots = trained("unbroken", 2)
    resumed, later = trained("resumed", 1, snapshots[1])
    assert len(later) == 2
    assert torch.equal(resumed, unbroken)
    assert len(trained("another", 2, snapshots[1], TUNED._replace(steps=3))[1]) == 3
