"""What a sweep runs, how it ranks, and how it follows a file that changes."""

import json
from statistics import mean, stdev

import numpy as np
import pytest

import phylon
import toy
from helpers import count, history, query
from sweep_files import optuna_trials, study, toy_sweep, write


def run(workspace, *arguments, retry=False, **keys):
    return phylon.sweep(toy_sweep(*arguments, **keys), workspace=workspace, retry=retry).summary()


def points(summary):
    return [trial["settings"] for trial in sorted(summary["trials"], key=lambda t: t["trial"])]


def statuses(workspace):
    return [status for (status,) in query(workspace, "SELECT status FROM trials ORDER BY trial")]


def test_the_ranking_is_the_mean_of_the_validation_scores(workspace):
    summary = run(workspace, {"population": [3, 5, 8]}, {"final_epochs": 1}, seeds=[0, 1, 2])
    scores = """SELECT value FROM results JOIN runs ON name = run
                WHERE split = ? AND metric = 'accuracy' AND trial = ?"""
    for trial in summary["trials"]:
        own = [value for (value,) in query(workspace, scores, "valid", trial["trial"])]
        assert len(own) == 3
        assert (trial["mean"], trial["spread"]) == pytest.approx((mean(own), stdev(own)))
    means = [trial["mean"] for trial in summary["trials"]]
    assert means == sorted(set(means), reverse=True)
    best = summary["trials"][0]["trial"]
    assert study(workspace, "s").best_trial.number == summary["best"]["trial"] == best
    tests = [value for (value,) in query(workspace, scores, "test", best)]
    assert summary["best"]["test"] == pytest.approx(mean(tests))


def test_a_loss_ranks_upwards_and_is_the_searchs_without_a_final_training(workspace):
    summary = run(workspace, {"generations": [1, 8]}, metric="loss")
    lowest = "SELECT min(loss) FROM population GROUP BY run ORDER BY 1"
    assert [(trial["mean"],) for trial in summary["trials"]] == query(workspace, lowest)
    assert summary["trials"][0]["settings"] == {"generations": 8}


def test_a_trial_is_an_ordinary_run(workspace):
    run(workspace, {"elitism": [0.5]}, seeds=[7])
    settings = toy_sweep({})["settings"]
    phylon.evolve("toy", name="run", workspace=workspace, elitism=0.5, seed=7, **settings)
    assert history(workspace, "s-t0-s7") == history(workspace, "run")


def test_settings_that_move_together_are_one_axis(workspace):
    pairs = [{"mean_slack": 0.1, "std_slack": 0.01}, {"mean_slack": 0.4, "std_slack": 0.04}]
    summary = run(workspace, {"slacks": pairs, "elitism": {"low": 0.1, "high": 0.3, "step": 0.1}})
    assert points(summary) == [pair | {"elitism": e} for pair in pairs for e in (0.1, 0.2, 0.3)]
    assert study(workspace, "s").trials[0].params["slacks"] == "mean_slack=0.1, std_slack=0.01"


def test_a_swept_strategy_gets_only_its_own_settings_and_no_point_twice(workspace):
    summary = run(workspace, {"strategy": ["sdag", "random"], "elitism": [0.1, 0.5]})
    assert points(summary) == [
        {"strategy": "sdag", "elitism": 0.1},
        {"strategy": "sdag", "elitism": 0.5},
        {"strategy": "random"},
    ]


def test_importance_goes_to_the_setting_that_matters(workspace):
    summary = run(workspace, {"generations": [1, 6, 12], "snapshot_seconds": [10, 20, 30]})
    assert summary["importance"]["generations"] > 0.9
    assert sum(summary["importance"].values()) == pytest.approx(1)


def test_an_added_value_or_seed_runs_only_what_is_new(workspace):
    run(workspace, {"elitism": [0.2, 0.5], "population": [4]})
    before = query(workspace, "SELECT name, started_at, heartbeat_at FROM runs")
    space = {"elitism": [0.1, 0.2, 0.5], "population": [4]}
    planned = phylon.plan_sweep(toy_sweep(space, seeds=[0, 1]), workspace=workspace)
    summary = run(workspace, space, seeds=[0, 1])

    after = query(workspace, "SELECT name, started_at, heartbeat_at FROM runs")
    assert set(before) < set(after)
    new = {name for name, *_ in set(after) - set(before)}
    assert new == {"s-t0-s1", "s-t1-s1", "s-t2-s0", "s-t2-s1"}
    assert new == {row["run"] for row in planned if row["status"] == "new"}
    means = {trial["trial"]: trial["mean"] for trial in summary["trials"]}
    assert optuna_trials(workspace, "s") == [
        (number, "COMPLETE", {"elitism": elitism, "population": 4}, means[number])
        for number, elitism in enumerate([0.2, 0.5, 0.1])
    ]


def test_a_removed_value_keeps_its_result_and_gets_no_new_seed(workspace):
    run(workspace, {"elitism": [0.2, 0.5]})
    run(workspace, {"elitism": [0.5]})
    assert statuses(workspace) == ["complete", "complete"]
    run(workspace, {"elitism": [0.5]}, seeds=[0, 1])
    assert (statuses(workspace), count(workspace, "runs")) == (["dropped", "complete"], 3)
    run(workspace, {"elitism": [0.2, 0.5]}, seeds=[0, 1])
    assert (statuses(workspace), count(workspace, "runs")) == (["complete", "complete"], 4)


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        (toy_sweep({"elitism": [0.2]}, {"population": 5}), "population = 4"),
        (toy_sweep({"elitism": [0.2]}, metric="loss"), "metric = accuracy"),
        (toy_sweep({"elitism": [0.2], "ageism": [0]}), "the axes = elitism"),
    ],
)
def test_a_change_that_would_make_old_scores_mislead_is_refused(workspace, changed, named):
    run(workspace, {"elitism": [0.2]})
    with pytest.raises(phylon.InputError, match=named):
        phylon.sweep(changed, workspace=workspace)
    assert count(workspace, "runs") == 1


def test_a_failed_point_stops_nothing_and_is_retried_only_if_asked(workspace, monkeypatch):
    arguments = ({"fault": ["none", "bug"], "elitism": [0.2, 0.5]}, {"fault_share": 1})
    summary = run(workspace, *arguments)
    assert statuses(workspace) == ["complete", "complete", "failed", "failed"]
    assert "ZeroDivisionError" in summary["trials"][-1]["error"]
    assert [trial[1] for trial in optuna_trials(workspace, "s")].count("FAIL") == 2

    monkeypatch.setenv("TOY_MENDED", "1")
    assert run(workspace, *arguments) == summary
    run(workspace, *arguments, retry=True)
    assert (statuses(workspace), count(workspace, "runs")) == (["complete"] * 4, 4)
    assert [trial[1] for trial in optuna_trials(workspace, "s")] == ["COMPLETE"] * 4


def test_a_full_disk_stops_the_sweep_and_fails_no_trial(workspace, monkeypatch):
    arguments = ({"elitism": [0.2, 0.5]}, {"fault": "raise", "fault_share": 1})
    with pytest.raises(OSError, match="No space left"):
        run(workspace, *arguments)
    assert statuses(workspace) == ["running"]
    monkeypatch.setenv("TOY_MENDED", "1")
    run(workspace, *arguments)
    assert (statuses(workspace), count(workspace, "runs")) == (["complete"] * 2, 2)


def test_a_failed_value_that_is_removed_is_dropped(workspace):
    run(workspace, {"fault": ["none", "nan"]}, {"fault_share": 1})
    run(workspace, {"fault": ["none"]}, {"fault_share": 1})
    assert statuses(workspace) == ["complete", "dropped"]


def test_a_sweep_with_no_score_starts_over_with_a_changed_file(workspace):
    run(workspace, {"elitism": [0.2, 0.5]}, {"fault": "nan", "fault_share": 1})
    assert statuses(workspace) == ["failed"] * 2
    summary = run(workspace, {"ageism": [0, 1]}, metric="loss")
    assert (points(summary), statuses(workspace)) == (
        [{"ageism": 0}, {"ageism": 1}],
        ["complete"] * 2,
    )
    owners = "SELECT sweep, status, count(*) FROM runs GROUP BY 1, 2"
    assert query(workspace, owners) == [(None, "failed", 2), ("s", "finished", 2)]
    assert study(workspace, "s").best_value == summary["trials"][0]["mean"]


def test_a_change_that_alters_no_run_is_accepted(workspace):
    before = run(workspace, {"elitism": [0.2]})
    same = {"snapshot_seconds": 5, "strategy": "sdag", "ageism": 0, "population": "4"}
    assert run(workspace, {"elitism": [0.2]}, same) == before


def test_numpys_values_and_the_base_preset_are_points(workspace):
    space = {
        "preset": ["sdag", "sdag-f"],
        "population": np.arange(3, 5),
        "elitism": [np.float32(0.5)],
    }
    summary = run(workspace, space, seeds=np.arange(1))
    assert [(p["preset"], p["population"]) for p in points(summary)] == [
        (preset, population) for preset in ("sdag", "sdag-f") for population in (3, 4)
    ]


@pytest.mark.parametrize(
    ("sweep", "warning"),
    [
        (toy_sweep({"elitism": [0.1, 0.9]}, sampler="tpe", trials=20), "only 2 points"),
        (toy_sweep({"elitism": [0.1, 0.9]}, trials=1), "after 1 of its 2 points"),
        (toy_sweep({"final_epochs": [0, 5]}), "compare poorly"),
    ],
)
def test_a_likely_slip_gets_a_warning(sweep, warning, caplog):
    phylon.plan_sweep(sweep)
    assert warning in caplog.text


def test_a_sweeps_name_is_no_runs(workspace):
    run(workspace, {"elitism": [0.2]})
    with pytest.raises(phylon.InputError, match="is a sweep"):
        phylon.resume("s", workspace=workspace)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_sampler_stays_in_its_ranges_and_more_trials_extend_it(workspace, sampler):
    space = {
        "mean_slack": {"low": 0.001, "high": 1, "log": True},
        "population": {"low": 2, "high": 6},
    }
    first = points(run(workspace, space, sampler=sampler, trials=9))
    more = points(run(workspace, space, sampler=sampler, trials=11))
    assert (more[:9], len({json.dumps(point) for point in more})) == (first, 11)
    assert all(0.001 <= p["mean_slack"] <= 1 and p["population"] in range(2, 7) for p in more)


def test_tpe_moves_towards_better_scores(workspace):
    space = {"min_genes": {"low": 1, "high": 60}, "elitism": {"low": 0, "high": 1}}
    summary = run(workspace, space, {"max_genes": 60, "generations": 1}, sampler="tpe", trials=20)
    lengths = [point["min_genes"] for point in points(summary)]
    assert mean(lengths[12:]) < mean(lengths[:8]) / 2  # the toy's ideal is 8


def test_a_sampler_ends_when_it_has_tried_every_point(workspace):
    summary = run(workspace, {"elitism": [0.1, 0.2, 0.3]}, sampler="random", trials=50)
    assert sorted(point["elitism"] for point in points(summary)) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("pruner", ["median", None])
def test_pruning_stops_a_hopeless_trial_only_when_asked(workspace, pruner):
    genes = [{"min_genes": n, "max_genes": n} for n in (8, 9, 7, 40)]
    settings = {"generations": 5, "final_epochs": 1}
    run(workspace, {"genes": genes}, settings, seeds=[0, 1], pruner=pruner)
    last = """SELECT stop_reason, (SELECT count(*) FROM generations WHERE run = name),
              EXISTS (SELECT 1 FROM results WHERE run = name) FROM runs WHERE trial = 3"""
    if pruner:
        assert query(workspace, last) == [("pruning", 2, 0)]
        trial = study(workspace, "s").trials[3]
        assert (trial.state.name, list(trial.intermediate_values)) == ("PRUNED", [0, 1])
    else:
        assert query(workspace, last) == [("generations", 5, 1)] * 2


def test_a_lost_or_broken_study_costs_nothing_and_is_built_again(workspace, caplog):
    run(workspace, {"elitism": [0.2, 0.5]})
    before, jobs = optuna_trials(workspace, "s"), len(toy.ledger("start"))
    for file in workspace.glob("optuna.db*"):
        file.unlink()
    (workspace / "optuna.db").write_text("not a database" * 100)
    assert run(workspace, {"elitism": [0.2, 0.5]})["best"]
    assert "Optuna's study is behind" in caplog.text
    (workspace / "optuna.db").unlink()
    run(workspace, {"elitism": [0.2, 0.5]})
    assert (optuna_trials(workspace, "s"), len(toy.ledger("start"))) == (before, jobs)


def test_the_command_ranks_a_table_and_show_repeats_it(workspace, command):
    file = write(
        'data = "diabetes"\nseeds = [0, 1]\n[settings]\nmlflow = false\ngenerations = 3\n'
        "[space]\npopulation = [3, 5]",
        "sizes.toml",
    )
    done = command("sweep", file, "--workspace", workspace)
    assert done.exit_code == 0, done.stderr
    assert "validation rmse over 2 seeds; lower is better" in done.stdout
    assert command("show", "sizes", "--workspace", workspace).stdout == done.stdout
    rows = json.loads(command("sweep", file, "--json", "--workspace", workspace).stdout)
    assert [row["rank"] for row in rows] == [1, 2]
    assert 40 < rows[0]["mean"] <= rows[1]["mean"] < 90
