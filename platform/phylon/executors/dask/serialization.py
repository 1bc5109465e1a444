"""A runner in parts that are named by their hashes, so that a worker is sent each only once.

Its large arrays are parts of their own. So the runners of a run, and the runs of a sweep, share
their data, and the processes of one worker map the same files.
"""

import hashlib
import json
import mmap
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from phylon.errors import InfrastructureError
from phylon.interfaces.jobs import Outcome, Report, Runner, Task

OWN_PART_BYTES = 2**14


@dataclass(frozen=True)
class PackedRunner:
    parts: tuple[str, ...]  # the pickle, and then its arrays
    identity: str
    is_private: bool


@dataclass(frozen=True)
class Delivered:
    """Its parts are all in `folder`. The process that unpickles it gets the runner."""

    packed_runner: PackedRunner
    folder: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.packed_runner, self.folder)


@dataclass(eq=False)
class RemoteCall(Runner):
    """Calls a function where jobs run. The outcome's artifact is what it returned, pickled."""

    function: Callable[..., Any]
    arguments: Sequence[Any]

    def identity(self) -> Mapping[str, Any]:
        return {"Phylon": version("phylon")}

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            yield Outcome(task.key, artifact=pickle.dumps(self.function(*self.arguments)))


def pack(runner: Runner) -> tuple[PackedRunner, dict[str, memoryview]]:
    arrays: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < OWN_PART_BYTES:
            return True
        arrays.append(buffer.raw())
        return False

    contents = [memoryview(pickle.dumps(runner, 5, buffer_callback=stays_inside)), *arrays]
    names = tuple(hashlib.sha256(content).hexdigest()[:32] for content in contents)
    packed_runner = PackedRunner(names, json.dumps(runner.identity()), runner.is_private)
    return packed_runner, dict(zip(names, contents, strict=True))


def _unpack(packed_runner: PackedRunner, folder: Path) -> Runner:
    head, *arrays = (folder / name for name in packed_runner.parts)
    runner: Runner = pickle.loads(head.read_bytes(), buffers=map(_mapped, arrays))
    # A job's key names the coordinator's versions, and would be false of a result made by others.
    theirs, own = json.loads(packed_runner.identity), json.loads(json.dumps(runner.identity()))
    if others := [name for name in theirs | own if theirs.get(name) != own.get(name)]:
        name = others[0]
        raise InfrastructureError(
            f"A worker has {name} {own.get(name)}, and this machine has {theirs.get(name)}. "
            "Install the same versions on both."
        )
    return runner


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
