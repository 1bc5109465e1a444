import pytest

from phylon.reports.score_by_cost import band


def test_a_band_is_the_t_interval_of_the_mean_at_each_cost():
    found = band([[(1, 0.0), (4, 2.0)], [(2, 1.0), (3, 2.0), (6, 5.0)], [(2, 2.0)]])
    assert found.costs == [2, 3, 4, 6]
    assert found.means == pytest.approx([1, 4 / 3, 2, 3])
    # Student's t for two degrees of freedom is 4.303.
    assert found.margins == pytest.approx([4.303 / 3**0.5, 4.303 * 2 / 3, 0, 4.303], rel=1e-3)


def test_one_run_has_a_line_and_no_band():
    assert band([[(1, 0.5), (1, 0.6), (3, 0.7)]]) == ([1, 3], [0.6, 0.7], [0, 0])
