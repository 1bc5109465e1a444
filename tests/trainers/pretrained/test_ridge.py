import numpy as np
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from phylon_trainers.pretrained.ridge import Ridge


def fitted(features, wanted, penalty):
    moments = features.T @ features + penalty * np.eye(features.shape[1])
    return np.linalg.solve(moments, features.T @ wanted)


@hypothesis_settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(4, 12), st.integers(0, 30), st.sampled_from([2, 3, 20]))
def test_it_equals_a_fit_without_each_group(seed, landmarks, more, group_count):
    rng, rows = np.random.default_rng(seed), landmarks + more
    points, wanted = rng.normal(size=(rows, 30)) / 30**0.5, rng.normal(size=(rows, 2))
    points[1] = points[0]  # copies make the kernel singular
    groups, penalties = rng.integers(group_count, size=rows), (0.01, 1.0)
    # Rows beyond the landmarks count only by their part within the landmarks' span.
    features = points @ np.linalg.pinv(points[:landmarks]) @ points[:landmarks]

    ridge = Ridge.of(kernel := points @ points[:landmarks].T, wanted)

    for penalty, found in zip(penalties, ridge.held_out(groups, penalties), strict=True):
        whole = features @ fitted(features, wanted, penalty)
        np.testing.assert_allclose(kernel @ ridge.coefficients(penalty), whole, atol=1e-6)
        for row in range(landmarks):
            others = groups != groups[row]
            expected = features[row] @ fitted(features[others], wanted[others], penalty)
            np.testing.assert_allclose(found[row], expected, atol=1e-6)
