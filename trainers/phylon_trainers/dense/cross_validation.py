"""One job: a genome's networks, one on each fold."""

import math
from dataclasses import dataclass

import numpy as np

from phylon.interfaces.jobs import Task
from phylon_trainers.common import saving
from phylon_trainers.dense.inheritance import inherit
from phylon_trainers.dense.model import Trained
from phylon_trainers.dense.network import Layout
from phylon_trainers.dense.training import Recipe, Training

STANDARD_ERRORS = 0.5  # by which a child must be behind, besides the margin, to be dropped


@dataclass(frozen=True)
class Race:
    """One fold trains first. The others do only if it is not clearly behind these outputs."""

    fold: int
    rival: Trained
    margin: float


class CrossValidation:
    def __init__(
        self, task: Task, recipe: Recipe, start: Trained | None, race: Race | None = None
    ) -> None:
        self.task, self.recipe, self._race = task, recipe, race
        self.behind: float | None = None  # if it lost its race: by what share of the rival's loss
        self.trainings = [self._training(fold, start) for fold in range(len(recipe.data.folds))]
        if task.snapshot:
            arrays, progress = saving.load_snapshot(task.snapshot)
            for fold, training in enumerate(self.trainings):
                own = {name: arrays[f"{fold}.{name}"] for name in training.state()[0]}
                training.restore(own, progress[fold])

    @property
    def fraction(self) -> float:
        left = sum(each.work_left for each in self.trainings) / len(self.trainings)
        return 1 - left / (self.recipe.schedule.end * self.recipe.step_cost)

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.trainings)

    def unfinished(self) -> list[Training]:
        """The trainings that can go on now. With none, the job is over."""
        if race := self._race:
            if self.trainings[race.fold].work_left:
                return [self.trainings[race.fold]]
            self.behind, self._race = self._lag(race), None
        return [each for each in self.trainings if each.work_left and self.behind is None]

    def spare(self) -> list[Training]:
        """Work for idle threads, which is wasted if the job loses its race."""
        waiting = [each for each in self.trainings if each.work_left] if self._race else []
        return [each for each in waiting if each not in self.unfinished()]

    def snapshot(self) -> bytes:
        states = [each.state() for each in self.trainings]
        arrays = {f"{n}.{name}": a for n, (own, _) in enumerate(states) for name, a in own.items()}
        return saving.save_snapshot(arrays, [progress for _, progress in states])

    def curve(self) -> list[dict[str, float]]:
        """The means over the folds, at each check before any stopped."""
        recipe, checks = self.recipe, min(len(each.curve) for each in self.trainings)
        points = np.mean([each.curve[:checks] for each in self.trainings], axis=0)
        per_step = recipe.layout.genome.batch / len(recipe.data.folds[0].train)
        return [
            {"epoch": round(step * per_step, 3), "train_loss": train, "valid_loss": valid}
            for step, train, valid in points.tolist()
        ]

    def trained(self) -> Trained:
        """Its calibration goes into the output layers."""
        layout, data = self.recipe.layout, self.recipe.data
        outputs = np.concatenate([each.best_outputs for each in self.trainings])
        networks = np.stack([each.best for each in self.trainings])
        calibration, last = data.loss.calibration(outputs), len(layout.genome.layers)
        for parts in map(layout.parts, networks):
            parts[f"weight.{last}"] *= calibration.scale
            parts[f"bias.{last}"][:] = calibration(parts[f"bias.{last}"].astype(float))
        outputs = calibration(outputs).astype(np.float32)
        return Trained(layout.genome, networks, outputs, data.fingerprint, self.curve())

    def _training(self, fold: int, start: Trained | None) -> Training:
        layout, data = self.recipe.layout, self.recipe.data
        # Strategies that give all jobs one seed would otherwise get networks that are alike.
        rng = np.random.default_rng([self.task.job.seed, int(layout.genome.hash[:8], 16), fold])
        weights = layout.fresh(data.first_bias(layout.genome), rng)
        if start and start.genome == layout.genome:
            weights = start.networks[fold].copy()
        elif start:
            inherit(layout, weights, Layout(start.genome, data.encoding), start.networks[fold])
        return Training(self.recipe, fold, weights, int(rng.integers(2**31)))

    def _lag(self, race: Race) -> float | None:
        rows = self.recipe.data.held_out_parts[race.fold]
        loss = self.recipe.data.loss[rows]
        own = loss.at_best_scale(self.trainings[race.fold].best_outputs)
        rival = loss.at_best_scale(race.rival.outputs[rows].astype(float))
        lag, error = (own - rival).mean(), (own - rival).std() / math.sqrt(len(own))
        is_behind = lag > race.margin * rival.mean() + STANDARD_ERRORS * error
        return float(lag / max(rival.mean(), 1e-30)) if is_behind else None
