"""The MLflow server for a workspace."""

import ipaddress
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
from phylon.store.sweep_store import SweepStore
from phylon.tracking import run_list
from phylon.tracking.client import connect, experiment_of, named_uri, tracking_uri
from phylon.tracking.folders import artifact_root, is_server
from phylon.tracking.mirror import Mirror
from phylon.tracking.scope import DEFAULTS, mlflow_defaults
from phylon.tracking.sweep_mirror import SweepMirror
from phylon.utils.logs import log

PORTS = range(5000, 5100)
START_SECONDS, STOP_SECONDS = 120, 10
# The addresses that stand for all of the machine's, each with one that can be connected to.
ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(store: Store, host: str, port: int | None) -> None:
    port = None if is_server(named_uri(store) or "") else _free_port(host, port)
    with store.database.in_use():
        experiment, uri = sync_all(store), tracking_uri(store)
    # Without the query, MLflow opens its page for language models, which shows no runs.
    page = f"/#/experiments/{experiment}/runs?workflowType=machine_learning"
    page += f"&viewStateShareKey={run_list.KEY}"
    if port is None:
        print(re.sub(r"://.*@", "://", uri).rstrip("/") + page, flush=True)
        return
    # The server writes to MLflow's file, which must be checkpointed after the server stops.
    with store.database.in_use(), TemporaryFile("w+", errors="replace") as output:
        server = _start(artifact_root(store), uri, host, port, output)
        try:
            if _wait_until_listening(server, ANY_ADDRESS.get(host, host), port):
                print(f"http://{_names(host)[0]}:{port}{page}", flush=True)
                log.info("Open that link in a browser. Ctrl-C stops the server.")
                server.wait()
            output.seek(0)
            raise PhylonError(f"The MLflow server stopped:\n{output.read()[-2000:]}")
        finally:
            _stop(server)


def sync_all(store: Store) -> str:
    """Mirror the sweeps, and each run that is not locked. Returns the newest's experiment."""
    store.mark_killed_runs()
    runs = store.runs()
    names = [experiment_of(run.settings) for run in reversed(runs)] or [experiment_of({})]
    try:
        with mlflow_defaults():
            [(client, experiment), *_] = [
                connect(store, n, restores=True) for n in dict.fromkeys(names)
            ]
            listed = [run for run in runs if experiment_of(run.settings) == names[0]]
            run_list.save_view(client, experiment, store, listed)
    except Exception as error:
        raise PhylonError(f"MLflow's store cannot be opened: {first_line(error)}.") from None
    for run in runs:
        with store.lock(run.uid) as was_free:
            if was_free:
                Mirror(store, run).sync()
    for sweep_store in SweepStore.all(store).values():
        own = sweep_store.runs().values()
        SweepMirror(sweep_store).sync(is_over=all(run.status != "running" for run in own))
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


def _names(host: str) -> list[str]:
    """The host names by which a browser can reach a server on `host`, as written in a URL."""
    names = [host]
    if host in ANY_ADDRESS:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        found = [each for card in psutil.net_if_addrs().values() for each in card]
        names = [own := socket.gethostname(), socket.getfqdn(), f"{own.partition('.')[0]}.local"]
        names += [each.address.partition("%")[0] for each in found if each.family == family]
        names.append(host)
    return [f"[{ipaddress.ip_address(n)}]" if ":" in n else n.lower() for n in names]


def _allowed(host: str, port: int) -> dict[str, str]:
    """MLflow lists runs only for pages from localhost. This allows the server's own names too."""
    if host == "127.0.0.1":
        return {}
    from mlflow.server.security_utils import get_default_allowed_hosts

    places = [name if port == 80 else f"{name}:{port}" for name in _names(host)]
    lists = {
        "MLFLOW_SERVER_ALLOWED_HOSTS": (get_default_allowed_hosts(), places),
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": ([], [f"http://{place}" for place in places]),
    }
    return {
        name: ",".join([*([os.environ[name]] if os.environ.get(name) else usual), *own])
        for name, (usual, own) in lists.items()
    }


def _start(root: str, uri: str, host: str, port: int, output: IO[str]) -> psutil.Popen:
    # One worker and no job runners take 2 processes, where the default takes 16.
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", host, "--port", str(port), "--no-serve-artifacts"]
    command += ["--default-artifact-root", root]
    environment = {**DEFAULTS, **os.environ, **_allowed(host, port)} | {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, which would show a password in `ps`
        "MLFLOW_TRACKING_URI": uri,  # where its registry looks for a logged model
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    return psutil.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
    )


def _wait_until_listening(server: psutil.Popen, host: str, port: int) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return True
        time.sleep(0.2)
    return False


def _stop(server: psutil.Popen) -> None:
    """`mlflow server` leaves the serving to a child, which would outlive it."""
    children = []
    with suppress(psutil.NoSuchProcess):
        children = server.children(recursive=True)
    for process in (*children, server):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    server.wait()
    deadline = time.monotonic() + STOP_SECONDS
    while any(map(_is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    """A zombie counts as dead, since it has closed its files."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
