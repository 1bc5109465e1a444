"""Makes `subprocess` start Phylon's commands and workers from `fork_server.py`, with no imports.

Such a process is a true child of the one that started it, so signals, pipes and exit statuses are
the real ones. That needs Linux. Elsewhere, and for all that a fork cannot imitate, `subprocess`
starts a new interpreter as usual.
"""

import ctypes
import inspect
import os
import pickle
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from phylon.executors.pool import WORKER_DEFAULTS
from phylon.executors.worker import ENTRY

COMMANDS = [["-P", "-c", ENTRY], ["-m", "phylon_cli"], ["-m", "dask"], ["-m", "alembic"]]
COMMANDS += [["-m", "forked_script"]]  # see helpers.forked
COMMANDS += [["-m", "mlflow", "server"], ["-P", "-m", "mlflow", "server"], ["-m", "uvicorn"]]
# A fork keeps its server's hash seed, so there is a server for each, and they take turns.
HASH_SEEDS = ("1", "7")
# The variables that begin so are read when Python starts, or when a library is imported.
READ_EARLY = ("PYTHON", "NUMBA_", "OMP_", "MKL_", "OPENBLAS_", "CUDA_", "DASK_", "LC_", "LANG")
READ_EARLY += ("HOME", "XDG_", "TMPDIR", "TZ", "HF_")
SERVER_NAME = "fork-server"
PR_SET_CHILD_SUBREAPER = 36

_start_cold = subprocess.Popen._execute_child
_signature = inspect.signature(_start_cold)
_lock = threading.Lock()
_channels = dict.fromkeys(HASH_SEEDS)  # to the servers, once they are started
_servers = []
_owner = _environment = _seeds = None


class Request(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    new_session: bool


def install(environment):
    """The servers start when they are first needed, in this environment."""
    global _owner, _environment
    if sys.platform == "linux":
        _owner, _environment = os.getpid(), dict(environment)
        subprocess.Popen._execute_child = _start
        choose(HASH_SEEDS)


def choose(hash_seeds):
    """Processes that name no hash seed get these in turn. With none, every start is cold."""
    global _seeds
    _seeds = cycle(hash_seeds) if hash_seeds else None


def use_server(channel, environment):
    """For a forked command, whose workers have its hash seed."""
    seed = environment["PYTHONHASHSEED"]
    _channels.clear()
    _channels[seed] = channel
    install(environment)
    choose([seed])


def new_channel():
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def stop():
    for channel in filter(None, _channels.values()):
        channel.shutdown(socket.SHUT_RDWR)  # closing would not do while a fork has a copy
    for server in _servers:
        server.wait()


def _start(process, *positional):
    given = _signature.bind(process, *positional).arguments
    if not (request := _request(given)):
        return _start_cold(process, *positional)
    ends = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
    streams = [number if end == -1 else end for number, end in enumerate(ends)]
    with _lock, _adopting():
        channel = _channel(request.environment["PYTHONHASHSEED"])
        socket.send_fds(channel, [pickle.dumps(request)], streams)
        process.pid, process._child_created = int(channel.recv(32)), True
    pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
    return process._close_pipe_fds(*(given[name] for name in pipes))


def _request(given):
    """None if the start must be cold."""
    is_special = any(given[name] for name in ("shell", "preexec_fn", "pass_fds"))
    if is_special or not _seeds or os.getpid() != _owner or not isinstance(given["args"], list):
        return None
    arguments = [os.fsdecode(each) for each in given["args"]]
    if not any(arguments[: len(each) + 1] == [sys.executable, *each] for each in COMMANDS):
        return None
    variables = (os.environ if given["env"] is None else given["env"]).items()
    environment = {name: os.fsdecode(value) for name, value in variables}
    environment["PYTHONHASHSEED"] = seed = environment.get("PYTHONHASHSEED") or next(_seeds)
    if seed not in _channels or _read_early(environment) != _read_early(_environment):
        return None
    folder = str(Path(given["cwd"] or ".").resolve())
    return Request(arguments, environment, folder, given["start_new_session"])


def _read_early(environment):
    names = environment.keys() - {"PYTHONPATH", "PYTHONHASHSEED"}
    return {name: environment[name] for name in names if name.startswith(READ_EARLY)}


def _channel(seed):
    if not _channels[seed]:
        _channels[seed], theirs = new_channel()
        environment = WORKER_DEFAULTS | _environment | {"PYTHONHASHSEED": seed, "PYTHONPATH": ""}
        command = [sys.executable, Path(__file__).with_name("fork_server.py")]
        with theirs:
            options = {"stdin": theirs, "stdout": subprocess.DEVNULL, "cwd": "/"}
            _servers.append(subprocess.Popen(command, env=environment, **options))
    return _channels[seed]


@contextmanager
def _adopting():
    """Meanwhile, a descendant whose parent ends becomes a child of this process."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
