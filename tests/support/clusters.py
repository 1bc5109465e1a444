"""A Dask scheduler and its workers, each a process of its own, on loopback."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from distributed import Client

from postgres import free_port


class Loopback:
    """Workers get none of Phylon's variables, and a working folder of their own."""

    def __init__(self, **variables):
        self.address, self.workers = f"tcp://127.0.0.1:{free_port()}", []
        self._folder = TemporaryDirectory()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PHYLON", "MLFLOW"))}
        self._variables = inherited | {"PYTHONPATH": str(Path(__file__).parent)} | variables

    def __enter__(self):
        self.scheduler = self._start("scheduler", "--host", self.address)
        self.client = Client(self.address, timeout=120, set_as_default=False)
        return self

    def __exit__(self, *error):
        self.client.close(timeout=5)
        for process in (*self.workers, self.scheduler):
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()
        self._folder.cleanup()

    def add_worker(self, threads=1, *more):
        options = ["--listen-address", f"tcp://127.0.0.1:{free_port()}", "--no-nanny", *more]
        options += ["--local-directory", self._folder.name]
        self.workers.append(self._start("worker", self.address, "--nthreads", threads, *options))
        return self.workers[-1]

    def _start(self, *words):
        no_pages = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with (Path(self._folder.name) / "log").open("a") as log:
            return psutil.Popen(
                [sys.executable, "-m", "dask", *map(str, words), *no_pages],
                cwd=self._folder.name,
                env=self._variables,
                stdout=log,
                stderr=log,
            )
