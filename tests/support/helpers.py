"""Reading workspaces as an outside client does, and driving real `phylon` processes."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import psycopg
import pytest

from fast_start import SERVER_NAME
from phylon.store.store import Store
from phylon.tracking import client

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
SLOWLY = {"STEP_SECONDS": "0.005"}  # for `start`; see fork_server.slow_trainings
PATIENCE_SECONDS = 180
STARTED = []  # so that a test that fails leaves no process running
SERVED = {}  # the URLs of the workspaces that are on PostgreSQL

# A search on real images that takes seconds.
TINY = {"strategy": "sdag", "depths": "4,8", "min_genes": 2, "max_genes": 4}
TINY |= {"candidate_images": 200, "device": "cpu", "precision": "float32"}
TINY_GREEDY = {"start_depth": 32, "population": 3, "trial_images": 1000, "device": "cpu"}


_polling = ContextVar("the connections of a `wait_until`, by URL", default=None)


def _connected(connect, url, **options):
    """Polling with new connections would take much of a core."""
    if (kept := _polling.get()) is None:
        return closing(connect(url, **options))
    if url not in kept or getattr(kept[url], "closed", False):
        kept[url] = connect(url, **options)
    return nullcontext(kept[url])


@contextmanager
def _keeping_connections():
    token = _polling.set(kept := {})
    try:
        yield
    finally:
        _polling.reset(token)
        for db in kept.values():
            db.close()


def query(workspace, sql, *parameters, tool="phylon"):
    """From the workspace's own database, or from that of `mlflow` or `optuna`."""
    if url := SERVED.get(Path(workspace)):
        with _connected(psycopg.connect, url, prepare_threshold=None) as db, db.transaction():
            db.execute(f"SET search_path = {'public' if tool == 'phylon' else tool}")
            return db.execute(sql.replace("%", "%%").replace("?", "%s"), parameters).fetchall()
    uri = f"file:{workspace}/{tool}.db?mode=ro"
    with _connected(sqlite3.connect, uri, uri=True, timeout=30) as db:
        return db.execute(sql, parameters).fetchall()


def query_copy(workspace, sql, tool="phylon"):
    """From a copy of the SQLite file alone, as someone who is sent only that has it."""
    with TemporaryDirectory() as folder:
        # By another process, since closing a file drops all of this one's locks on it.
        subprocess.run(["cp", Path(workspace, f"{tool}.db"), folder], check=True)
        return query(folder, sql, tool=tool)


def outside_connection(workspace):
    """One that may write. It begins no transaction by itself."""
    if url := SERVED.get(Path(workspace)):
        return closing(psycopg.connect(url, autocommit=True))
    return closing(sqlite3.connect(workspace / "phylon.db", isolation_level=None))


def count(workspace, view):
    """Zero, too, while the database is still being made."""
    try:
        return query(workspace, f"SELECT count(*) FROM {view}")[0][0]
    except (sqlite3.OperationalError, psycopg.errors.UndefinedTable):
        return 0


@contextmanager
def using(workspace):
    """Calls in this process go to this workspace's database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PHYLON_DATABASE_URL", SERVED.get(workspace, ""))
        yield workspace


def history(workspace, run="run"):
    """Every row that the guarantees cover, less the run's name."""
    columns = {
        "population": "generation, slot, individual, genome, age, fitness, loss, params",
        "lineage": "child, role, parent, operator, generation",
        "individuals": "individual, genome, born, operator",
        "mutations": "individual, step, kind, detail",
        "results": "final_number, split, metric, individual, value",
    }
    return {
        view: query(workspace, f"SELECT {names} FROM {view} WHERE run = ? ORDER BY {names}", run)
        for view, names in columns.items()
    }


def mlflow_of(workspace):
    """A client, and the id of the experiment."""
    return client.connect(Store(Path(workspace), create=False))


def mlflow_uri(workspace):
    return client.tracking_uri(Store(Path(workspace), create=False))


def set_flags(**settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def environment(**extra):
    return os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | extra


def forked(script):
    """The command that runs this source with the libraries already imported."""
    Path("forked_script.py").write_text(script)
    return [sys.executable, "-m", "forked_script"]


class Command(psutil.Popen):
    def children(self, recursive=False):
        """Without the fork server, which is the tests' own."""
        found = []
        for child in super().children(recursive):
            with suppress(psutil.NoSuchProcess):
                found += [child] * (child.name() != SERVER_NAME)
        return found


def start(workspace, *arguments, **extra):
    command = [sys.executable, "-m", "phylon_cli", *map(str, arguments), "--workspace", workspace]
    process = Command(
        command,
        env=environment(**{"PHYLON_DATABASE_URL": SERVED.get(Path(workspace), "")} | extra),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    STARTED.append(process)
    return process


def complete(workspace, *arguments, **extra):
    process = start(workspace, *arguments, **extra)
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 0, errors
    return output


@_keeping_connections()
def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if process is not None and process.poll() is not None:
            pytest.fail(f"the process ended before the moment came:\n{process.stderr.read()}")
        if time.monotonic() > deadline:
            pytest.fail("the moment never came")
        time.sleep(0.02)
    return result


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def kill(process):
    """SIGKILL the coordinator alone, see its workers end by themselves, and say how many."""
    workers = process.children(recursive=True)
    process.kill()
    assert process.wait() == -9, "it had ended by itself"
    wait_until(lambda: all(map(is_gone, workers)))
    process.communicate()
    return len(workers)


def stripes(count, classes=3, side=8, channels=3, seed=0):
    """Noisy images with bright rows, whose spacing and colour give the class away."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    images = rng.integers(0, 100, (count, side, side, channels), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[:: label + 2, :, label % channels] += 150
    return images, labels


def orders(count, seed=0):
    """A table with every kind of column, as text that a person might have typed."""
    rng = np.random.default_rng(seed)
    weight, shop = rng.uniform(1, 3000, count).round(1), rng.choice(["Ely", "Rye", "<b>"], count)
    day, is_gift = rng.integers(0, 700, count), rng.random(count) < 0.4
    cost = np.abs(weight - 1200) / 60 + 20 * (shop == "Rye") + 8 * is_gift + 5 * np.sin(day / 58)
    frame = pd.DataFrame(
        {
            "Weight (g)": [f"{each:,}" for each in weight],
            "stamp": 1_700_000_000.5 + rng.integers(0, 100, count),
            "shop": shop,
            "sent": (pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y"),
            "gift": np.where(is_gift, "yes", "no"),
            "cost": cost.round(2),
            "band": np.select([cost < 18, cost < 32], ["low", "'''\"mid"], "=high"),
        }
    )
    for column in ("Weight (g)", "shop", "sent", "gift"):
        frame.loc[rng.random(count) < 0.05, column] = None
    return frame
