"""A throw-away PostgreSQL server on loopback. The benchmarks use it too."""

import os
import shutil
import signal
import socket
import subprocess
import time
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import psycopg

PASSWORD = "s3cr3t-Pa55"


def programs():
    """The folder of `initdb`, which Debian keeps off the path. None if it is not installed."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, **settings):
        self.folder, self.port, self._numbers = Path(mkdtemp()), free_port(), count()
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self._settings |= {"port": self.port, **settings}
        self._as = {"cwd": self.folder, "user": "nobody" if os.geteuid() == 0 else None}
        (self.folder / "password").write_text(PASSWORD)
        if self._as["user"]:  # PostgreSQL refuses to run as root
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "nobody")
        options = ["-U", "tester", "--pwfile", "password", "-A", "password", "-E", "UTF8"]
        command = [programs() / "initdb", "-D", "data", "--no-sync", "--no-locale", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        with (self.folder / "log").open("a") as log:
            command = [programs() / "postgres", "-D", "data", *options]
            self._process = subprocess.Popen(command, stderr=log, **self._as)
        while self._process.poll() is None:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text())

    def crash(self):
        """With no checkpoint and no farewell to its clients, so the next start must recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
