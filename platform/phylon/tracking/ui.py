"""The MLflow server for a workspace."""

import logging
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

import psutil

from phylon.errors import InputError, PhylonError, first_line
from phylon.store.store import Store
from phylon.store.sweeps import Ledger
from phylon.tracking.client import artifact_root, connect, is_server, tracking_uri
from phylon.tracking.mirror import Mirror
from phylon.tracking.sweep_mirror import SweepMirror

log = logging.getLogger("phylon")

PORTS = range(5000, 5100)
START_SECONDS = 120


def serve(store: Store, host: str, port: int | None) -> None:
    port = None if is_server(os.environ.get("MLFLOW_TRACKING_URI", "")) else _free_port(host, port)
    experiment, uri = catch_up(store), tracking_uri(store)
    # Without the query, MLflow opens its page for language models, which shows no runs.
    page = f"/#/experiments/{experiment}/runs?workflowType=machine_learning"
    if port is None:
        print(re.sub(r"://.*@", "://", uri).rstrip("/") + page, flush=True)
        return
    with TemporaryFile("w+") as output:
        server = _start(artifact_root(store), uri, host, port, output)
        try:
            if _comes_up(server, host, port):
                print(f"http://{f'[{host}]' if ':' in host else host}:{port}{page}", flush=True)
                log.info("Open that link in a browser. Ctrl-C stops the server.")
                server.wait()
            output.seek(0)
            raise PhylonError(f"The MLflow server stopped:\n{output.read()[-2000:]}")
        finally:
            _stop(server)


def catch_up(store: Store) -> str:
    """Mirror the sweeps, and each run that no coordinator has. Returns the experiment's id."""
    store.mark_killed_runs()
    try:
        _, experiment = connect(store, restores=True)
    except Exception as error:
        raise PhylonError(f"MLflow's store cannot be opened: {first_line(error)}.") from None
    for run in store.runs():
        with store.lock(run.uid) as was_free:
            if was_free:
                Mirror(store, run).sync()
    for ledger in Ledger.all(store).values():
        own = ledger.runs().values()
        SweepMirror(ledger).sync(is_over=all(run.status != "running" for run in own))
    return experiment


def _free_port(host: str, asked: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in PORTS if asked is None else [asked]:
        try:
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except (OSError, OverflowError) as error:
            reason = error
    raise InputError(f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port.")


def _start(root: str, uri: str, host: str, port: int, output: IO[str]) -> psutil.Popen:
    # One worker and no job runners take 2 processes, where the default takes 16.
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", host, "--port", str(port), "--no-serve-artifacts"]
    command += ["--default-artifact-root", root]
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": uri,  # it may hold a password, and arguments are public
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    return psutil.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
    )


def _comes_up(server: psutil.Popen, host: str, port: int) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return True
        time.sleep(0.2)
    return False


def _stop(server: psutil.Popen) -> None:
    """`mlflow server` leaves the serving to a child, which would outlive it."""
    with suppress(psutil.NoSuchProcess):
        family = [*server.children(recursive=True), server]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    server.wait()
