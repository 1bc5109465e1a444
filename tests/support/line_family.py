"""A family in one file: straight lines through points that are given as `line:SLOPE`."""

import json
from dataclasses import dataclass

from pydantic import Field

from phylon.interfaces.data_source import Dataset, DataSource
from phylon.interfaces.family import Family
from phylon.interfaces.genome import Change, Genome
from phylon.interfaces.jobs import Outcome, Runner
from phylon.interfaces.settings import Settings


class Points(DataSource):
    reads = "line:SLOPE"

    def __init__(self, sources, settings):
        self.slope = float(sources.data.removeprefix("line:"))
        self.dataset = Dataset("points on a line", {"train": sources.data}, {})

    @classmethod
    def accepts(cls, source, given):
        return source.startswith("line:")


@dataclass(frozen=True)
class Line(Genome):
    kind = "line"

    slope: float

    @classmethod
    def from_spec(cls, spec):
        return cls(spec["slope"])

    def spec(self):
        return {"slope": self.slope}


class LineSettings(Settings):
    step: float = Field(1.0, gt=0, description="The deviation of a mutation.")


@dataclass
class Lines:
    step: float

    load = Line.from_spec

    def excess(self, genome):
        return None

    def sample(self, rng):
        return Line(rng.gauss(0, 1))

    def mutate(self, genome, rng):
        by = rng.gauss(0, self.step)
        return Line(genome.slope + by), [Change("tilt", {"by": by})]

    def mutate_genes(self, genome, probability, rng):
        return self.mutate(genome, rng) if rng.random() < probability else (genome, [])

    def cross(self, outer, inner, rng):
        return Line((outer.slope + inner.slope) / 2), [Change("mean", {})]


@dataclass(eq=False)
class LineRunner(Runner):
    role: str
    slope: float

    in_process = True

    def identity(self):
        return {"role": self.role, "slope": self.slope}

    def run(self, tasks, report):
        for task in tasks:
            job = task.job
            spec = json.loads(job.weights.read()) if self.role == "test" else job.genome.spec()
            metrics = {"loss": (spec["slope"] - self.slope) ** 2}
            if self.role == "test":
                yield Outcome(task.key, test=metrics)
            else:
                model = json.dumps(spec).encode() if self.role == "final" else None
                yield Outcome(task.key, 0.0, -metrics["loss"], 1, metrics, artifact=model)


@dataclass
class LineModel:
    content: bytes

    def predict(self, inputs):
        return [{"prediction": json.loads(self.content)["slope"] * x} for x in inputs]

    def export(self, format, stem):
        return {f"{stem}.json": self.content}

    def save_for_mlflow(self, folder):
        folder.mkdir()
        (folder / "line.json").write_bytes(self.content)


class LineFamily(Family):
    data_source = Points
    settings_type = LineSettings
    space_type = Lines
    default_strategy = "aging"
    objectives = {"loss": False}

    def __init__(self, sources, settings):
        self.settings, self.data, self.space = (
            settings,
            Points(sources, settings),
            Lines(settings.step),
        )
        self.candidates, self.final, self.test = (
            LineRunner(role, self.data.slope) for role in ("candidate", "final", "test")
        )

    @classmethod
    def load_model(cls, artifact):
        return LineModel(artifact)
