"""A process that has imported the slow libraries, and forks to run a Python command at once.

Its standard input is a socket. Each request is what `subprocess` would give a new process: the
arguments, the environment, the folder and the three standard streams. `fast_start.py` sends them.
"""

import atexit
import ctypes
import gc
import importlib
import os
import pickle
import runpy
import signal
import socket
import sys
import threading
import time
import traceback
import weakref
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace

import fast_start
import phylon
import shared_statements  # noqa: F401
from phylon.config import plugins
from phylon.executors import reporting
from phylon.reports import page
from phylon.tracking.logged_models import LoggedModels
from phylon.utils import collector

NAME = Path("/proc/self/comm")
MADV_COLLAPSE = 25
PRELOADED = """
    phylon_cli.main phylon.store.postgres sqlalchemy.dialects.postgresql
    mlflow.pyfunc mlflow.store.tracking.sqlalchemy_store optuna distributed dask.cli
    ot sklearn.datasets sklearn.linear_model sklearn.neural_network
    plotly.offline rich.progress tabulate
"""


def preload():
    gc.disable()
    for name in PRELOADED.split():
        importlib.import_module(name)
    plugins.families()
    plugins.every_strategy()
    # Each of these does on its first use what takes as long as a large import.
    sys.modules["numba"].core.registry.cpu_target.target_context.refresh()
    with TemporaryDirectory() as folder:
        phylon.evolve("toy", generations=2, mlflow=False, workspace=folder)
    page._library()
    sys.modules["sqlalchemy.orm"].configure_mappers()
    assert threading.active_count() == 1, "a fork would inherit the locks that a thread holds"
    # torch's finalizers would take each child a tenth of a second.
    for finalizer in weakref.finalize._registry:
        finalizer.atexit = False
    gc.freeze()  # or each child's collector would write to, and so copy, all of this memory
    gc.set_threshold(collector.THRESHOLD)
    gc.enable()
    use_huge_pages()


def use_huge_pages():
    """A fork copies an entry for each page. Where the kernel refuses, it is only slower."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, mode, _, _, _, *name = line.split()
        if mode == "rw-p" and name in ([], ["[heap]"]):
            start, end = (int(each, 16) for each in span.split("-"))
            madvise(start, end - start, MADV_COLLAPSE)


def serve(channel):
    """Returns only in a new process, with its request and its streams."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its channel closes
    NAME.write_text(fast_start.SERVER_NAME)
    while True:
        message, streams, *_ = socket.recv_fds(channel, 2**20, 3)
        if not message:
            os._exit(0)
        reading, writing = os.pipe()
        # The process in between ends at once, so that the one that asked adopts the new one.
        if not (between := os.fork()):
            between = os.getpid()
            if pid := os.fork():
                os.write(writing, b"%d" % pid)
                os._exit(0)
            while os.getppid() == between:
                time.sleep(0.001)
            NAME.write_text("python")
            channel.close()
            os.close(reading)
            os.close(writing)
            return pickle.loads(message), streams
        os.waitpid(between, 0)
        for descriptor in (writing, *streams):
            os.close(descriptor)
        try:
            channel.send(os.read(reading, 32))
        except OSError:  # it was killed while it waited
            os._exit(0)
        os.close(reading)


def next_process(channel):
    """A command gets a server of its own, since only an ancestor can adopt its workers."""
    request, streams = serve(channel)
    if "-m" in request.arguments:
        ours, theirs = fast_start.new_channel()
        if not os.fork():
            ours.close()
            for descriptor in streams:
                os.close(descriptor)
            return next_process(theirs)
        theirs.close()
        fast_start.use_server(ours, request.environment)
    return request, streams


def become(request, streams):
    """Take on all that a newly started interpreter would have."""
    if request.new_session:
        os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.environment)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        mode, errors = "w" if number else "r", getattr(sys, name).errors
        by_line = 1 if name == "stderr" else -1
        stream = os.fdopen(number, mode, by_line, errors=errors, closefd=False)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    # Code that wrongly draws from these must differ between processes, as it would for a user.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()

    first = [] if "-P" in request.arguments else [request.folder]
    given = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    sys.path[:] = dict.fromkeys([*first, *given, *sys.path[1:]])
    importlib.invalidate_caches()
    if any(any(Path(folder).glob("*.dist-info")) for folder in given):  # a test's own plugin
        plugins._points.cache_clear()


def slow_trainings(seconds):
    """Each step waits, or a fast processor would end a training before a test could kill it."""
    run_tasks = reporting.run_tasks

    def run_slowly(runner, *arguments):
        def run(tasks, report):
            def wait_and_report(*progress):
                time.sleep(seconds)
                report(*progress)

            return runner.run(tasks, wait_and_report)

        run_tasks(SimpleNamespace(run=run), *arguments)

    reporting.run_tasks = run_slowly


def hold_models():
    """No model reaches MLflow, so a test cannot be too late to kill the process before that."""
    LoggedModels.add = lambda *arguments: threading.Event().wait()


def run(arguments):
    """Returns the exit status."""
    kind, target, *rest = [each for each in arguments[1:] if each != "-P"]
    sys.argv = [kind, *rest]
    main = sys.modules["__main__"] = ModuleType("__main__")
    try:
        if kind == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, vars(main))
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def leave(status):
    """As Python does, but without freeing each module, which takes longer than most commands."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(ValueError):  # it is closed
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    first_channel = socket.socket(fileno=os.dup(0))
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    preload()
    wanted, its_streams = next_process(first_channel)
    become(wanted, its_streams)
    if step_seconds := os.environ.get("STEP_SECONDS"):
        slow_trainings(float(step_seconds))
    if os.environ.get("HOLD_MODELS"):
        hold_models()
    leave(run(wanted.arguments))
