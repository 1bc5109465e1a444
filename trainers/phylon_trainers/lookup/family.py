"""The search sees validation accuracy after 12 epochs. Only a champion's test accuracy is read."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, cast

import numpy as np
from pydantic import Field

from phylon.errors import InputError
from phylon.genomes.cells.genome import FIXED_PARAMS, Cell
from phylon.genomes.cells.space import CellSpace
from phylon.interfaces.data_source import Dataset, DataSource, Sources
from phylon.interfaces.family import Family
from phylon.interfaces.jobs import Failure, Outcome, Report, Runner, Task
from phylon.interfaces.settings import Settings
from phylon_trainers.lookup import nasbench

FULL_EPOCHS = 200


class LookupSettings(Settings):
    benchmark: Literal["cifar10", "cifar100", "imagenet"] = Field(
        "cifar10", description="The images on which NAS-Bench-201's cells were trained."
    )
    max_params: int | None = Field(
        None, ge=FIXED_PARAMS, description="A cell whose network has more parameters fails."
    )


@dataclass(eq=False)
class Lookup(Runner):
    space: CellSpace
    settings: LookupSettings
    version: str
    scores: Mapping[str, float]  # by cell, in percent
    role: Literal["candidate", "final", "test"]

    in_process = True

    def identity(self) -> Mapping[str, Any]:
        return {"runner": self.role, "settings": self.settings.model_dump(), "data": self.version}

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for task in tasks:
            if task.job.weights:
                score = self.scores[task.job.weights.read().decode()]
                yield Outcome(task.key, test={"accuracy": score / 100})
                continue
            cell = cast(Cell, task.job.genome)
            if excess := self.space.excess(cell):
                yield Outcome(task.key, failure=Failure.TOO_LARGE, error=excess)
                continue
            # In percent, since `sdag`'s slack of 0.01 is meant for a loss.
            fitness = self.scores[cell.name]
            yield Outcome(
                task.key,
                fitness=fitness,
                params=cell.params,
                metrics={"accuracy": fitness / 100},
                artifact=cell.name.encode() if self.role == "final" else None,
            )


@dataclass(frozen=True)
class CellName:
    """All that there is of a champion."""

    name: str

    def refuse(self, *arguments: Any) -> NoReturn:
        raise InputError(
            f"NAS-Bench-201 has scores and no weights, so there is no model. The cell: {self.name}"
        )

    predict = outputs = chosen = score = with_weights = export = refuse

    def save_for_mlflow(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "cell.txt").write_text(self.name)


class BenchmarkSource(DataSource):
    reads = f"a folder with {nasbench.SHORT} and {nasbench.FULL}"

    def __init__(self, given: Sources, settings: LookupSettings) -> None:
        if given.valid or given.test:
            raise InputError("NAS-Bench-201 has its own splits. Leave out `valid` and `test`.")
        folder, name = Path(given.data), settings.benchmark
        self.valid = nasbench.read(folder / nasbench.SHORT, f"{name}-val")
        self.test = nasbench.read(folder / nasbench.FULL, f"{name}-test")
        prints = {"valid": _fingerprint(self.valid), "test": _fingerprint(self.test)}
        self.dataset = Dataset(f"NAS-Bench-201 on {name}, {len(self.valid):,} cells", prints, {})

    @classmethod
    def accepts(cls, source: str, given: Mapping[str, Any]) -> bool:
        return any(Path(source, name).is_file() for name in (nasbench.SHORT, nasbench.FULL))


class LookupFamily(Family):
    data_source = BenchmarkSource
    settings_type = LookupSettings
    space_type = CellSpace
    default_strategy = "nasbot"
    reading_settings = ("benchmark",)
    fixed_epochs = FULL_EPOCHS
    has_weights = False
    objectives = {"accuracy": True}

    def __init__(self, given: Sources, settings: LookupSettings) -> None:
        self.data = data = BenchmarkSource(given, settings)
        self.settings, self.space = settings, (space := CellSpace(settings.max_params))
        prints = data.dataset.fingerprints
        self.candidates = Lookup(space, settings, prints["valid"], data.valid, "candidate")
        self.final = Lookup(space, settings, prints["valid"], data.valid, "final")
        self.test = Lookup(space, settings, prints["test"], data.test, "test")

    @classmethod
    def load_model(cls, artifact: bytes) -> CellName:
        return CellName(artifact.decode())


def _fingerprint(scores: Mapping[str, float]) -> str:
    return hashlib.sha256(np.array(list(scores.values())).data).hexdigest()[:32]
