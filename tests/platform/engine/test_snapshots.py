"""Long jobs that run in the coordinator's process go on from their snapshots, as workers' do."""

from dataclasses import replace

import pytest

import phylon
import toy
from graphs import grown
from helpers import history
from phylon.config.plan import Plan
from phylon.interfaces.jobs import Job, Task
from phylon_trainers.graph import fitting, kernel

OFTEN = {"snapshot_seconds": 1e-9, "mlflow": False, "name": "run"}


def interrupt_in(phase, generation=None):
    def watch(now):
        if now.phase == phase and generation in (None, now.generation) and 0.1 < now.fraction < 1:
            raise KeyboardInterrupt

    return watch


def test_no_epoch_is_trained_twice(tmp_path):
    options = {"generations": 1, "final_epochs": 20, "epoch_seconds": 1e-6, "workspace": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve("toy", progress=interrupt_in("final"), **options | OFTEN)
    phylon.resume(workspace=tmp_path)
    assert [entry["key"] for entry in toy.ledger("epoch")] == list(range(20))


@pytest.mark.parametrize(
    ("phase", "generation"),
    [("search", 0), ("search", 1), ("final", None)],
    ids=["learning", "trials", "final training"],
)
def test_a_small_tables_jobs_repeat_no_step(tmp_path, monkeypatch, phase, generation):
    steps, run = [], kernel.run

    def counted(networks, data, rows, descent, *more):
        steps.append(len(descent.rates) * len(networks.nodes))
        return run(networks, data, rows, descent, *more)

    monkeypatch.setattr(kernel, "run", counted)
    options = {"generations": 5, "population": 3, "learning_rounds": 8, "final_epochs": 8} | OFTEN
    phylon.evolve("iris", workspace=tmp_path / "unbroken", **options)
    needed = sum(steps)

    steps.clear()
    monkeypatch.setattr(fitting, "SLICE_WORK", 100_000, raising=False)
    broken, watch = tmp_path / "broken", interrupt_in(phase, generation)
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve("iris", workspace=broken, progress=watch, **options)
    assert any((broken / "snapshots").glob("*/*"))
    phylon.resume(workspace=broken)
    assert history(broken) == history(tmp_path / "unbroken")
    # Siblings save one after another, so the others may be a slice behind the first.
    slack = 2 * max(steps) if generation == 1 else 0
    assert needed <= sum(steps) <= needed + slack


@pytest.mark.parametrize(
    ("runner", "options", "has_weights"),
    [
        ("candidates", {"do": "learn"}, True),
        ("candidates", {"do": "trial"}, True),
        ("final", {"epochs": 2.5}, True),
        ("final", {"epochs": 2.5}, False),
    ],
)
def test_a_job_continues_exactly_from_any_slice(monkeypatch, runner, options, has_weights):
    small = {"learning_rounds": 3, "sample_rows": 200, "batch_size": 30}
    runner = getattr(Plan.make("graph", "iris", small).family, runner)
    wiring, snapshots = grown(0, inputs=4, outputs=3), []
    task = Task("0", Job(wiring.genome(), 0, options, wiring.artifact() if has_weights else None))

    def outcome(task, report=lambda *_: None):
        [found] = runner.run([task], report)
        return replace(found, seconds=0)

    whole = outcome(task)
    monkeypatch.setattr(fitting, "SLICE_WORK", 6000, raising=False)
    assert outcome(task, lambda key, fraction, snapshot: snapshots.append(snapshot())) == whole
    assert len(snapshots) > 4
    for count, snapshot in enumerate(snapshots, 1):
        later = []
        assert outcome(replace(task, snapshot=snapshot), lambda *_, n=later: n.append(1)) == whole
        assert len(later) == len(snapshots) - count
