from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import phylon
from helpers import SHARED_DATA, stripes
from phylon.config.plan import Plan
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.size import Shape, measure
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.jobs import Failure, Job, Task
from phylon.utils.hashing import digest
from phylon_trainers.cnn import training
from phylon_trainers.cnn.augmentation import augment
from phylon_trainers.cnn.model import CnnModel
from phylon_trainers.cnn.recipe import Recipe
from phylon_trainers.cnn.stem import whitening_filters
from phylon_trainers.common.image_model import score

GENOME = BlockDag(
    (
        Block("conv", (-1,), 3, 8),
        Block("max_pool", (0,)),
        Block("separable", (1,), 3, 16),
        Block("concat", (2, 0)),
    )
)
MADDS = measure(GENOME, Shape(1, 8, 8), 10).madds
GROWN = BlockDag(
    (Block("conv", (-1,), 3, 24, "gelu", pool=True), Block("conv", (0,), 3, 24, "gelu")),
    whiten=True,
)
TASK = Task("ab" * 16, Job(GENOME, seed=0, options={"epochs": 2.5}))
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def family(data="digits", **settings):
    usual = {"strategy": "sdag", "device": "cpu", "final_threads": 1, "final_batch_size": 50}
    return Plan.make("cnn", str(data), usual | settings).family


def run(runner, task=TASK, report=lambda key, fraction, snapshot: None):
    [outcome] = runner.run([task], report)
    return replace(outcome, seconds=0.0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("genome", [GENOME, GROWN], ids=["relu", "gelu"])
def test_training_continues_exactly_from_a_snapshot_at_any_step(device, precision, genome):
    whole = replace(TASK, job=replace(TASK.job, genome=genome))
    augmented = {"final_shift": 1, "final_flip": True}
    final = family(device=device, precision=precision, deterministic=True, **augmented).final
    snapshots = []
    unbroken = run(final, whole, lambda key, fraction, snapshot: snapshots.append(snapshot()))
    assert (len(snapshots), len(unbroken.curve)) == (62, 3)

    for step in (1, 24, 25, 26, 61, 62):
        taken = []
        task = replace(whole, snapshot=snapshots[step - 1])
        assert run(final, task, lambda *_, taken=taken: taken.append(1)) == unbroken
        assert len(taken) == 62 - step


@pytest.mark.parametrize("genome", [GENOME, GROWN], ids=["relu", "gelu"])
def test_two_lanes_give_the_bytes_that_one_does(genome):
    task = replace(TASK, job=replace(TASK.job, genome=genome))
    assert run(family(final_threads=2).final, task) == run(family().final, task)


def test_the_parts_of_a_cycle_have_the_rates_of_the_whole_once_they_have_warmed_up():
    recipe = family().final.recipe
    whole, part = recipe.lasting(40, 45_000), recipe.as_part((0.25, 0.5), 10, 45_000)
    assert (part.epochs, part.muon_rate) == (10, whole.muon_rate)
    assert training.rate_share(part, 0) == 0
    for progress in (0.05, 0.5, 1):
        assert training.rate_share(part, progress) == pytest.approx(
            training.rate_share(whole, 0.25 + progress / 4)
        )


def test_only_a_network_that_was_pruned_from_past_a_cap_trains_at_a_lower_rate(monkeypatch):
    children, rates = family(strategy="greedy").children, []
    lasting = Recipe.lasting

    def spied(*given):
        rates.append((made := lasting(*given)).learning_rate)
        return made

    def trained(genome, weights, epochs, **options):
        options["images"] = epochs * children.space.examples
        return Artifact.of(run(children, Task("0", Job(genome, 0, options, weights))).weights)

    monkeypatch.setattr(Recipe, "lasting", spied)
    narrow, wide = children.space.starter(8), children.space.starter(16)
    pruned = trained(narrow, trained(wide, trained(narrow, None, 1), 3, may_pass_caps=True), 0)
    trained(narrow, pruned, 1)
    trained(wide, pruned, 1)
    assert rates == pytest.approx([0.04, 0.04, 0.01, 0.04])


def test_a_candidate_over_the_bar_stops_after_a_third_of_its_steps():
    candidates, steps = family().candidates, []
    whole = run(candidates, report=lambda *_: steps.append("whole"))
    early_loss = whole.metrics["early_loss"]

    def with_bar(bar, report=lambda *_: None):
        options = TASK.job.options | {"give_up_above": bar}
        return run(candidates, replace(TASK, job=replace(TASK.job, options=options)), report)

    stopped = with_bar(early_loss * 0.999, lambda *_: steps.append("stopped"))
    assert (stopped.failure, stopped.metrics) == (Failure.PRUNED, {"early_loss": early_loss})
    assert steps.count("stopped") == pytest.approx(steps.count("whole") / 3, abs=1)
    assert with_bar(early_loss) == whole


def test_a_candidate_learns_and_never_holds_the_test_images():
    candidates = family().candidates
    outcome = run(candidates)
    assert outcome.fitness == -outcome.metrics["loss"]
    assert outcome.metrics["accuracy"] > 0.6
    assert (set(candidates.data), outcome.test) == ({"train", "valid"}, {})


def test_the_model_is_as_certain_as_it_is_right_despite_label_smoothing():
    own = family(final_label_smoothing=0.3)
    trained = run(own.final, Task("0", Job(GROWN, 0, {"epochs": 5})))
    tested = run(own.test, Task("1", Job(None, 0, weights=Artifact.of(trained.artifact))))
    assert tested.test["calibration_error"] < 0.04
    assert trained.metrics["loss"] < trained.curve[-1]["valid_loss"] / 2
    assert trained.metrics["accuracy"] == trained.curve[-1]["valid_accuracy"]


def test_a_genome_past_a_cap_fails_before_anything_is_allocated():
    giant = BlockDag((Block("conv", (-1,), 3, 10**6), Block("conv", (0,), 3, 10**6)))
    outcome = run(family().candidates, Task("1", Job(giant, 0)))
    assert outcome.failure == Failure.TOO_LARGE
    assert outcome.error == "9,000,025,000,010 params, over max_params = 1,000,000"


@pytest.mark.parametrize("cap", ["max_madds", "max_activations"])
def test_each_cap_is_named(cap):
    assert f"over {cap} = 100" in run(family(**{cap: 100}).candidates).error


def test_an_allocation_that_fails_is_out_of_memory():
    giant = BlockDag((Block("conv", (-1,), 1, 8), Block("conv", (0,), 10**7 + 1, 100)))
    caps = dict.fromkeys(["max_params", "max_madds", "max_activations"], 10**22)
    assert run(family(**caps).candidates, Task("1", Job(giant, 0))).failure == Failure.OUT_OF_MEMORY


def test_divergence_is_a_failure_with_its_reason():
    outcome = run(family(learning_rate=1e30).candidates)
    assert (outcome.failure, outcome.fitness) == (Failure.DIVERGED, None)
    assert outcome.error == "the loss was not finite in epoch 1"


def test_the_key_covers_what_changes_a_candidates_result_and_no_more():
    def key(**settings):
        return digest(family(**settings).candidates.identity())

    relevant = [{}, {"split_seed": 1}, {"learning_rate": 0.1}, {"threads": 2}, {"batch_size": 9}]
    assert len({key(**settings) for settings in relevant}) == len(relevant)
    assert key(final_flip=True, final_threads=2, population=5, depths=[4]) == key()


def test_an_unreached_cap_changes_a_jobs_key_and_not_its_result():
    other = run(family(max_params=999_999).candidates, replace(TASK, key="cd" * 16))
    assert other.metrics == run(family().candidates).metrics


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_rounds_otherwise_and_learns_as_well(device):
    full, mixed = (
        run(family(device=device, precision=precision).final).curve[-1]["valid_loss"]
        for precision in ("float32", "bfloat16")
    )
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.05)


def test_a_run_in_bfloat16_can_move_to_a_processor_without_it(monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert family().settings.precision == "float32"
    assert not caplog.text
    assert family(precision="bfloat16").settings.precision == "bfloat16"
    assert "may be very slow" in caplog.text


def test_scores_worked_out_by_hand():
    probabilities = torch.tensor([[0.5, 0.25, 0.25]] * 3 + [[0.125, 0.125, 0.75]])
    metrics = score(probabilities.log(), torch.tensor([0, 0, 0, 1]))
    assert (metrics["accuracy"], metrics["balanced_accuracy"]) == (0.75, 0.5)
    losses = np.log([2, 2, 2, 8])
    assert (metrics["loss"], metrics["loss_std"]) == pytest.approx((losses.mean(), losses.std()))


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    image = np.arange(20, dtype=np.uint8).reshape(4, 5)
    padded = np.pad(image, 1, mode="edge")
    shifts = [padded[y : y + 4, x : x + 5] for y in range(3) for x in range(3)]
    batch = torch.from_numpy(image).expand(300, 4, 5)[..., None]
    recipe, mirrored = Recipe(1, 1, 1, flip=True, shift=1), torch.arange(300) % 2 == 0
    found = augment(batch, mirrored, recipe, torch.Generator().manual_seed(0))
    assert {each.numpy().tobytes() for each in found} == {
        each.tobytes() for shift in shifts for each in (shift, shift[:, ::-1])
    }


def test_each_image_is_mirrored_in_every_second_epoch(monkeypatch):
    seen = Counter()

    def noted(images, mirrored, *others):
        seen.update(
            zip((each.numpy().tobytes() for each in images), mirrored.tolist(), strict=True)
        )
        return augment(images, mirrored, *others)

    monkeypatch.setattr(training, "augment", noted)
    final = family(final_images=100, final_flip=True).final
    run(final, replace(TASK, job=replace(TASK.job, options={"epochs": 4})))
    assert (len(seen), set(seen.values())) == (200, {2})


@pytest.mark.parametrize(
    ("settings", "views"),
    [
        ({"final_flip": True}, 2),
        ({"final_flip": True, "max_madds": 2 * MADDS}, 2),
        ({"final_flip": True, "max_madds": 2 * MADDS - 1}, 1),
        ({"final_flip": True, "final_mirror_average": False}, 1),
        ({"final_flip": False, "final_mirror_average": True}, 1),
    ],
)
def test_a_model_averages_over_mirror_images_if_the_data_and_the_cap_allow(settings, views):
    final = family(final_images=100, **settings).final
    outcome, valid = run(final), final.data["valid"]
    model = CnnModel.from_bytes(outcome.artifact)
    logits, mirrored = model.logits(valid.images), model.logits(valid.images[:, :, ::-1].copy())
    assert torch.allclose(logits, mirrored, atol=1e-5) == (views == 2)
    assert outcome.metrics["madds"] == views * MADDS
    assert outcome.metrics["loss"] == pytest.approx(
        score(logits, torch.from_numpy(valid.labels))["loss"]
    )


def test_the_stem_gives_patches_unit_variance_in_every_direction():
    noise = np.random.default_rng(0).normal(size=(200, 30, 30, 1))
    images = (128 + 20 * noise[:, :1, :1] + 10 * noise).astype(np.uint8)
    filters = whitening_filters(images, [images.std()])
    standard = torch.tensor((images - images.mean()) / images.std()).permute(0, 3, 1, 2)
    padded = torch.nn.functional.pad(standard.float(), (0, 1, 0, 1), "replicate")
    found = torch.nn.functional.conv2d(padded, filters).transpose(0, 1).flatten(1)
    torch.testing.assert_close(found[:4].cov(), torch.eye(4), atol=0.03, rtol=0)
    torch.testing.assert_close(found[4:], -found[:4])


def test_a_handful_of_tiny_images_can_be_trained_on(tmp_path):
    images, labels = stripes(6, classes=2, side=1)
    np.savez(tmp_path / "few.npz", images=images, labels=labels)
    few = family(tmp_path / "few.npz")
    assert [run(runner).failure for runner in (few.candidates, few.final)] == [None, None]


def test_the_thesis_preset_gives_its_sizes():
    if not (SHARED_DATA / "cifar10-small").exists():
        pytest.skip("the shared CIFAR-10 sample is not beside the checkout")
    settings = {"strategy": "sdag", "preset": "thesis", "elitism": 0.1}
    plan = Plan.make("cnn", str(SHARED_DATA / "cifar10-small"), settings)
    candidates, values = plan.family.candidates, plan.values()
    assert (values["population"], values["generations"], values["elitism"]) == (100, 100, 0.1)
    assert candidates.recipe == Recipe(epochs=1, batch_size=50, learning_rate=0.001)
    # Two of the images are copies, and go to validation together.
    assert sorted(np.bincount(candidates.data["train"].labels)) == [449] + [450] * 9
    assert len(candidates.data["valid"]) == 500


def test_changed_data_is_refused_on_resume_by_name(workspace, tmp_path):
    for seed, split in enumerate(("train", "test")):
        images, labels = stripes(30, seed=seed)
        np.savez(tmp_path / f"{split}.npz", images=images, labels=labels)

    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        phylon.evolve("train.npz", test="test.npz", workspace=workspace, progress=interrupt)
    images[3, 0, 0, 0] ^= 1
    np.savez(tmp_path / "test.npz", images=images, labels=labels)
    with pytest.raises(
        phylon.InputError, match=r"the test split of \S+/test\.npz\..*other contents"
    ):
        phylon.resume(workspace=workspace)
    assert phylon.Workspace(workspace).runs()[0]["status"] == "interrupted"
