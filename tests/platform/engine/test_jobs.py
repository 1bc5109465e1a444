"""The cache, the pool, and what becomes of jobs that go wrong."""

import platform
import subprocess
import sys
from collections import Counter

import pytest

import phylon
import toy
from helpers import count, environment, history, query
from phylon.executors import pool


def evolve(workspace, data="pooled-toy", **settings):
    return phylon.evolve(
        data, workspace=workspace, **{"population": 8, "generations": 1, "mlflow": False} | settings
    )


def paid(workspace, run):
    return count(workspace, f"evaluations WHERE run = '{run.name}'")


def test_the_cache_spans_the_workspace_and_keeps_divergences(workspace):
    first, second = (evolve(workspace, "toy", generations=4, fault="nan") for _ in range(2))
    assert history(workspace, first.name) == history(workspace, second.name)
    assert (paid(workspace, first) > 8, paid(workspace, second)) == (True, 0)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("x")])
def test_an_entry_whose_artifact_is_gone_or_damaged_is_a_miss(workspace, damage):
    evolve(workspace, "toy")
    [artifact] = (workspace / "artifacts").iterdir()
    content = artifact.read_bytes()
    damage(artifact)
    assert paid(workspace, evolve(workspace, "toy")) == 1
    assert artifact.read_bytes() == content


@pytest.mark.parametrize(
    ("fault", "failure"), [("die", "crashed"), ("hang", "hung"), ("memory", "out_of_memory")]
)
def test_a_job_that_dies_is_retried_alone_and_fails_at_the_third_time(workspace, fault, failure):
    options = {"fault": fault, "job_seconds": 0.02, "final_epochs": 0, "hang_seconds": 0.6}
    run = evolve(workspace, **options)
    assert run.summary()["status"] == "finished"
    rows = query(workspace, "SELECT key, genome, failure FROM evaluations")
    starts = Counter(entry["key"] for entry in toy.ledger("start"))
    assert {found for *_, found in rows} == {None, failure}
    for key, genome, found in rows:
        assert (found, starts[key]) == ((failure, 3) if toy.is_faulty(genome, 0.3) else (None, 1))

    failed = [key for key, _, found in rows if found]
    retries = toy.ledger("start")[len(rows) :]
    assert [entry["key"] for entry in retries] == [key for key in failed for _ in range(2)]
    assert retries[0]["at"] > max(e["at"] for e in toy.ledger("end") if e["key"] not in failed)
    # Such a failure may be the machine's, so the next run does not take its word for it.
    again = evolve(workspace, **options)
    assert paid(workspace, again) == len(failed)


def test_a_long_job_that_reports_its_steps_has_not_hung(workspace):
    run = evolve(workspace, hang_seconds=0.8, final_epochs=40, epoch_seconds=0.05)
    assert (run.summary()["status"], len(toy.ledger("epoch"))) == ("finished", 40)


@pytest.mark.parametrize("strategy", ["sdag", "aging", "random"])
@pytest.mark.parametrize(
    "failing", [[0], range(6), range(6, 12)], ids=["first", "first generation", "later generation"]
)
def test_candidates_that_are_nan_rank_last_and_the_search_goes_on(
    either, monkeypatch, strategy, failing
):
    calls = iter(range(1000))
    monkeypatch.setattr(toy, "is_faulty", lambda genome, share: next(calls) in failing)
    options = {"population": 6, "generations": 5, "fault": "nan", "mlflow": False}
    options |= {"children_per_generation": 6} if strategy == "aging" else {}
    summary = evolve(either, "toy", strategy=strategy, **options).summary()

    assert (summary["status"], count(either, "population")) == ("finished", 30)
    assert count(either, "evaluations WHERE failure = 'diverged' AND fitness IS NULL") == len(
        failing
    )
    assert query(either, "SELECT max(fitness) FROM population") == [
        (summary["champion"]["fitness"],)
    ]


def test_a_job_whose_worker_died_once_leaves_no_trace(workspace):
    evolve(workspace, fault="die_once", final_epochs=0)
    assert len(toy.ledger("start")) > 8
    assert query(workspace, "SELECT status, count(*) FROM evaluations GROUP BY 1") == [("ok", 8)]


def test_a_new_worker_takes_the_slot_of_the_one_that_died_and_so_its_card(workspace):
    evolve(workspace, fault="die_once", job_seconds=0.2, final_epochs=0, workers=2)
    slots = {entry["pid"]: entry["slot"] for entry in toy.ledger("start")}
    assert len(slots) > 2
    assert set(slots.values()) == {0, 1}


def test_a_worker_may_die_while_the_champion_is_timed(workspace):
    run = evolve(workspace, fault="die_once", fault_share=0, time="1d")
    assert (run.summary()["status"], toy.starts("0")) == ("finished", 2)


def test_a_resume_under_another_version_says_that_it_may_differ(workspace, monkeypatch, caplog):
    run = phylon.resume(evolve(workspace, "toy"), generations=2)
    assert "another version" not in caplog.text
    monkeypatch.setattr(toy.ToyRunner, "identity", lambda self: {"role": self.role, "version": 2})
    assert phylon.resume(run, generations=3).summary()["generations"] == 3
    assert "another version" in caplog.text


def test_trouble_that_is_not_the_candidates_fails_the_run_and_never_the_candidate(
    workspace, monkeypatch
):
    with pytest.raises(phylon.PhylonError, match="No space left on device"):
        evolve(workspace, fault="raise", name="run")
    assert count(workspace, "runs WHERE status = 'failed' AND error LIKE '%No space%'") == 1

    monkeypatch.setenv("TOY_MENDED", "1")
    summary = phylon.resume("run", workspace=workspace).summary()
    assert (summary["status"], summary["error"]) == ("finished", None)
    assert count(workspace, "evaluations WHERE status = 'failed'") == 0


def test_workers_that_cannot_start_are_not_blamed_on_the_candidates(workspace, monkeypatch):
    monkeypatch.setattr("phylon.executors.pool.ENTRY", "raise SystemExit(3)")
    with pytest.raises(phylon.PhylonError, match=r"before they can start a job \(exit status 3"):
        evolve(workspace)
    assert count(workspace, "evaluations") == 0


def test_a_run_does_not_load_what_only_other_strategies_and_reports_need(workspace):
    script = (
        "import sys, phylon\n"
        f"phylon.evolve('pooled-toy', generations=2, mlflow=False, workspace={str(workspace)!r})\n"
        "sys.exit(', '.join({'scipy', 'phylon.strategies.neat'} & sys.modules.keys()) or None)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


STEPS_IN_A_THREAD = """
import resource, threading

def steps():
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        activations = [b"a" * 2**24 for _ in range(8)]
        del activations
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

threading.Thread(target=steps).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_workers_threads_keep_their_memory_from_step_to_step():
    command = [sys.executable, "-c", STEPS_IN_A_THREAD]
    assert int(subprocess.check_output(command, env=environment(**pool.WORKER_DEFAULTS))) < 10


def test_a_script_needs_no_main_guard_and_its_neighbours_shadow_nothing(workspace, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "pickle.py").write_text("raise SystemExit('the working folder was imported from')")
    script = tmp_path / "scripts" / "script.py"
    script.write_text(
        "import sys, phylon\n"
        "print('top level')\n"
        f"run = phylon.evolve('pooled-toy', generations=2, workspace={str(workspace)!r})\n"
        "print(run.summary()['status'], 'torch' in sys.modules)\n"
    )
    done = subprocess.run(
        [sys.executable, script], env=environment(), capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("top level\nfinished False\n", "")
