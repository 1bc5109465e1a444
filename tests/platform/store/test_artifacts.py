"""Weights and a strategy's artifacts travel by hash, and jobs that are no member's are charged."""

import pickle

import pytest
from pydantic import BaseModel

import phylon
import toy
from helpers import SERVED, count, history
from phylon.extending import Generation, Strategy, founders, scored
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.jobs import Job
from phylon.store.artifacts import StoredFile
from phylon.store.store import Store
from phylon.store.weights import LARGE_BYTES, WeightStore


class Shared(BaseModel):
    supernet: Artifact
    notes: Artifact


class Sharing(Strategy[Shared]):
    """It trains one set of weights in jobs without a genome, and its births depend on them."""

    size: int = LARGE_BYTES

    def step(self, state: Shared | None, search):
        job = Job(None, search.generation, {"size": self.size}, state and state.supernet)
        [trained] = search.evaluate([job])
        notes = (state.notes.read() if state else b"") + trained.weights.read()[:8]
        search.rng.seed(notes)
        members = scored(search, founders(search, 2))
        return Generation(members, Shared(supernet=trained.weights, notes=Artifact.of(notes)))


def evolve(workspace, data="toy", **settings):
    usual = {"name": "run", "strategy": Sharing, "generations": 6, "spare_weights": 0}
    return phylon.evolve(data, workspace=workspace, mlflow=False, **usual | settings)


def files(workspace):
    return list(workspace.glob("**/weights/*/*"))


@pytest.mark.parametrize("size", [100, LARGE_BYTES])
def test_a_state_with_artifacts_resumes_exactly_and_keeps_only_its_latest(either, tmp_path, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PHYLON_DATABASE_URL", raising=False)
        evolve(tmp_path / "whole", "pooled-toy", size=size, final_epochs=0)
    run = evolve(either, "pooled-toy", size=size, final_epochs=0, generations=3)
    phylon.Workspace(either).gc()
    phylon.resume(run, generations=6)
    assert history(either) == history(tmp_path / "whole")
    assert count(either, "core_run_weights") == 2
    # A server without shared files keeps all weights, so that another machine can resume.
    assert len(files(either)) == (size == LARGE_BYTES and either not in SERVED)


def test_a_task_carries_only_the_hash_and_place_of_large_weights(tmp_path, monkeypatch):
    sizes, run = [], toy.ToyRunner.run

    def measured(self, tasks, report):
        sizes.extend(len(pickle.dumps(task)) for task in tasks if task.job.weights)
        return run(self, tasks, report)

    monkeypatch.setattr(toy.ToyRunner, "run", measured)
    evolve(tmp_path)
    assert len(sizes) == 5 + 1  # and the model, for its test
    assert max(sizes) < 2000


def test_jobs_without_a_member_are_charged_once_also_from_the_cache(tmp_path):
    first = evolve(tmp_path, evaluations=10, final_epochs=0, spare_weights=16)
    assert (first.summary()["generations"], first.summary()["evaluations"]) == (3, 9)
    assert phylon.resume(first, evaluations=12).summary()["evaluations"] == 12
    assert count(tmp_path, "evaluations WHERE genome IS NULL") == 4
    second = evolve(tmp_path, name="again", evaluations=12, final_epochs=0)
    assert second.summary()["evaluations"] == 12
    assert count(tmp_path, "evaluations WHERE run = 'again'") == 0


def test_a_run_that_took_weights_from_the_cache_outlives_the_run_that_paid(tmp_path):
    evolve(tmp_path / "whole", name="again", final_epochs=0)
    evolve(tmp_path, generations=3, final_epochs=0, spare_weights=16)
    again = evolve(tmp_path, name="again", generations=3, final_epochs=0)
    phylon.Workspace(tmp_path).delete("run")
    phylon.resume(again, generations=6)
    assert history(tmp_path, "again") == history(tmp_path / "whole", "again")
    phylon.Workspace(tmp_path).delete("again")
    assert not any(tmp_path.glob("weights/*"))


def test_gc_removes_spare_files_and_those_that_a_kill_left(tmp_path):
    evolve(tmp_path, spare_weights=16)
    (files(tmp_path)[0].parent / ("0" * 64)).write_bytes(b"left by a kill")
    before, opened = (
        sum(path.stat().st_size for path in files(tmp_path)),
        phylon.Workspace(tmp_path),
    )
    foreseen = opened.gc(dry_run=True)["weights"]
    assert len(files(tmp_path)) == 7
    assert opened.gc()["weights"] == foreseen >= before - LARGE_BYTES
    assert len(files(tmp_path)) == 1


@pytest.mark.parametrize("data", ["toy", "pooled-toy"])
def test_damaged_weights_stop_a_resume_until_they_are_back(tmp_path, data):
    run = evolve(tmp_path, data, generations=2)
    [path] = files(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[:-1])
    with pytest.raises(phylon.PhylonError, match=f"{path.name} is missing or damaged"):
        phylon.resume(run, generations=3)
    path.write_bytes(content)
    assert phylon.resume(run).summary()["generations"] == 3


def test_a_new_run_goes_on_from_one_whose_weights_are_damaged(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("phylon.store.weights.LARGE_BYTES", 0)
    run = phylon.evolve("iris", workspace=tmp_path, population=3, generations=2, mlflow=False)
    for path in files(tmp_path):
        path.write_bytes(b"damaged")
    assert phylon.evolve(from_run=run, generations=2).summary()["status"] == "finished"
    assert "The weights of 1 individual(s) were not kept" in caplog.text


def test_a_file_that_another_run_drops_while_it_is_copied_is_copied_whole(tmp_path, monkeypatch):
    source = WeightStore(Store(tmp_path, create=True).files, "other", uses_files=True)
    saved, whole = source.save(Artifact.of(b"1" * LARGE_BYTES)), StoredFile.whole

    def then_drop(file):
        content = whole(file)
        source.remove_files([saved.hash])
        return content

    monkeypatch.setattr(StoredFile, "whole", then_drop)
    copies = WeightStore(source.files, "mine", uses_files=True).copies([saved])
    assert copies[saved.hash].read() == b"1" * LARGE_BYTES
