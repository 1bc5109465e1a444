"""A throw-away PostgreSQL server on loopback. The benchmarks use it too."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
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


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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

    def new_database(self, template="template1"):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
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

    @contextmanager
    def pooler(self):
        """PgBouncer before this server, in session mode and with its defaults. Gives its port."""
        port = free_port()
        (self.folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "pool_mode = session\nauth_type = plain\nauth_file = users\n"
        )
        with subprocess.Popen([pgbouncer(), "-q", "pgbouncer.ini"], **self._as) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    time.sleep(0.02)
                yield port
            finally:
                process.kill()

    def crash(self):
        """With no checkpoint and no farewell to its clients, so the next start must recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
