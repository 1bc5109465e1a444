import gc
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import no_spinning  # noqa: F401

# isort: split

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

import fast_start
import phylon
import postgres
import shared_statements  # noqa: F401
from helpers import SERVED, STARTED, TINY, outside_connection, stripes, using
from phylon.store.store import Store
from phylon.tracking import client, scope, study_mirror
from phylon.utils import collector
from phylon_cli.main import cli

# These fixtures are slow to make, so all the tests of one run in the same process.
GROUPS = {"browse": "browser", "trained": "exports", "stocked": "store", "on_sqlite": "store"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests must never touch the stores of whoever runs them.
for name in (
    "PHYLON_WORKSPACE",
    "PHYLON_DATABASE_URL",
    "PHYLON_DATA",
    "PHYLON_ARTIFACTS_URL",
    "MLFLOW_TRACKING_URI",
):
    os.environ.pop(name, None)
os.environ.update(scope.DEFAULTS, ORT_DISABLE_TELEMETRY="1")
# Tests start many processes. None may compile Phylon anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(collector.THRESHOLD)
# A test run that was started in the background ignores SIGINT, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
fast_start.install(os.environ)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    for item in items:
        if groups := [group for name, group in GROUPS.items() if name in item.fixturenames]:
            item.add_marker(pytest.mark.xdist_group(groups[0]))


def pytest_collection_finish():
    gc.freeze()  # the libraries' objects stay, and each full collection would visit them all


def pytest_sessionfinish():
    gc.freeze()  # as pytest ends, it collects five times


def pytest_runtest_setup(item):
    fast_start.choose(() if item.get_closest_marker("cold_start") else fast_start.HASH_SEEDS)


def pytest_unconfigure():
    fast_start.stop()


@pytest.fixture(autouse=True)
def _isolate(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOY_LEDGER", str(tmp_path / "ledger"))
    yield
    while STARTED:
        if (process := STARTED.pop()).poll() is None:
            process.terminate()
    if "torch" in sys.modules:
        sys.modules["torch"].set_flush_denormal(False)  # a runner that was called here sets it
    log = logging.getLogger("phylon")  # the commands take it over
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)
    # A run outlives a fault in its assessment, so no test would fail for one by itself.
    said = [each.getMessage() for each in caplog.get_records("call")]
    assert not [text for text in said if "could not be assessed" in text]


def create_tables(workspace):
    with using(workspace):
        client.tracking_uri(store := Store(workspace, create=True))
        store.database.mirror("optuna", study_mirror._create_tables)


def with_new_identity(workspace):
    with outside_connection(workspace) as db:
        db.execute(f"UPDATE core_identity SET uid = '{os.urandom(6).hex()}'")
    return workspace


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory):
    """Makes workspaces with no runs. Creating tables is slow, so they are copied."""
    template = tmp_path_factory.mktemp("template")
    create_tables(template)

    def make():
        folder = tmp_path_factory.mktemp("workspace")
        for name in ("phylon.db", "mlflow.db", "optuna.db"):
            shutil.copy(template / name, folder)
        return with_new_identity(folder)

    return make


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()


@pytest.fixture(scope="session")
def server():
    if not postgres.programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with postgres.Server(fsync="off", jit="off") as started:
        yield started


@pytest.fixture(scope="session")
def new_served(server, tmp_path_factory):
    """Makes empty workspaces, each with a PostgreSQL database of its own."""

    def make(*template):
        folder = tmp_path_factory.mktemp("served")
        SERVED[folder] = server.new_database(*template)
        return folder

    return make


@pytest.fixture
def served(new_served, monkeypatch):
    monkeypatch.setenv("PHYLON_DATABASE_URL", SERVED[folder := new_served()])
    return folder


@pytest.fixture
def pooled(served, server, monkeypatch):
    """As `served`, behind PgBouncer."""
    if not postgres.pgbouncer():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")
    with server.pooler() as port:
        SERVED[served] = SERVED[served].replace(f":{server.port}/", f":{port}/")
        monkeypatch.setenv("PHYLON_DATABASE_URL", SERVED[served])
        yield served


@pytest.fixture(scope="session")
def served_template(new_served):
    """The name of a database with Phylon's, MLflow's and Optuna's tables, and no runs."""
    folder = new_served()
    create_tables(folder)
    with outside_connection(folder) as db:  # a database that is in use cannot be copied
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        db.execute(f"SELECT pg_terminate_backend(pid, 9000) FROM {others}")
        return db.info.dbname


@pytest.fixture(params=["sqlite", "postgresql"])
def either(request, monkeypatch):
    """As `workspace`, once on each database."""
    if request.param == "sqlite":
        return request.getfixturevalue("new_workspace")()
    folder = request.getfixturevalue("new_served")(request.getfixturevalue("served_template"))
    monkeypatch.setenv("PHYLON_DATABASE_URL", SERVED[folder])
    return with_new_identity(folder)


@pytest.fixture(params=["sqlite", "postgresql"])
def empty(request, tmp_path_factory):
    """A workspace in which nothing has been made yet, once on each database."""
    if request.param == "postgresql":
        return request.getfixturevalue("served")
    return tmp_path_factory.mktemp("new")


@pytest.fixture(scope="session")
def without_phylon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocker")
    block = "import sys; sys.modules.update(phylon=None, phylon_trainers=None, phylon_cli=None)"
    (folder / "sitecustomize.py").write_text(block)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PYTHONPATH": str(folder), "PATH": path, "ORT_DISABLE_TELEMETRY": "1"}


@pytest.fixture
def command():
    """Runs the command line in this process."""
    return lambda *arguments: CliRunner().invoke(cli, [str(each) for each in arguments])


@pytest.fixture(scope="session")
def trained(new_workspace):
    """A workspace with one finished run, `demo`, on real tensors; and beside it, its data."""
    folder = new_workspace()
    classes = np.array(["plain", "=1+1", "café [bold]"])
    (folder / "data").mkdir()
    for split, count, seed in (("train", 300, 0), ("test", 60, 1)):
        images, labels = stripes(count, seed=seed)
        np.savez(folder / "data" / f"{split}.npz", images=images, labels=labels, classes=classes)
    options = TINY | {"population": 6, "generations": 4, "final_epochs": 8}
    phylon.evolve(folder / "data", name="demo", workspace=folder, workers=1, **options)
    return folder
