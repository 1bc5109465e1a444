"""What a sweep claims to have found."""

import numpy as np
import pytest
from scipy import stats

import phylon
from phylon.sweeps.margins import within_noise
from sweep_files import toy_sweep


def test_trials_are_told_apart_as_by_welchs_test():
    rng = np.random.default_rng(0)
    scores = [rng.normal(-0.2 * n, 1 + n % 3, 2 + n % 4).tolist() for n in range(40)]
    tests = (stats.ttest_ind(scores[3], own, equal_var=False) for own in scores[4:])
    expected = [at for at, test in enumerate(tests, 4) if test.pvalue > 0.05]
    assert 5 < len(expected) < 31
    assert (
        within_noise([{"trial": n, "scores": own} for n, own in enumerate(scores)][3:]) == expected
    )


def test_a_lead_within_the_noise_is_called_that_and_has_no_importances(workspace, command):
    space = {"elitism": [0.2, 0.3], "evaluations": [1000, 6]}
    sweep = phylon.sweep(toy_sweep(space, {"generations": 4}, seeds=[0, 1]), workspace=workspace)
    summary, shown = sweep.summary(), command("show", "s", "--workspace", workspace).stdout
    first, second, *_ = summary["trials"]
    assert summary["importance"]
    assert summary["best"]["margin"] == pytest.approx(abs(first["mean"] - second["mean"]))
    assert f"Best: trial {first['trial']} (elitism = {first['settings']['elitism']}" in shown
    for text in (shown, sweep.report().read_text()):
        assert ("within the noise of trial" in text, "Importance" in text) == (True, False)

    table = sweep.table()
    assert table["mean"].tolist() == [trial["mean"] for trial in summary["trials"]]
    assert table.evaluations_setting.tolist() == [
        t["settings"]["evaluations"] for t in summary["trials"]
    ]


def test_an_interrupted_trial_is_not_shown_as_running(workspace):
    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        phylon.sweep(toy_sweep({"elitism": [0.2]}), workspace=workspace, progress=interrupt)
    assert phylon.Workspace(workspace).sweep("s").table().status.tolist() == ["interrupted"]
