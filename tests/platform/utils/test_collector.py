import gc

import pytest

import phylon
from phylon.utils.collector import THRESHOLD


@pytest.mark.parametrize(("users", "meanwhile"), [(700, THRESHOLD), (0, 0)])
def test_a_run_collects_rarely_and_gives_the_user_their_threshold_back(workspace, users, meanwhile):
    before, seen = gc.get_threshold(), set()
    options = {"generations": 1, "mlflow": False, "workspace": workspace}
    gc.set_threshold(users)
    try:
        phylon.evolve("toy", callbacks=[lambda _: seen.add(gc.get_threshold()[0])], **options)
        assert (seen, gc.get_threshold()[0]) == ({meanwhile}, users)
    finally:
        gc.set_threshold(*before)
