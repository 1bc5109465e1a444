"""The jobs of a search on node graphs. Their option `do` names one of these.

trial      a few epochs on a sample, scored on it; the default for a job with weights
learn      train until the loss stagnates; the default without. `split_step` first parts a node
settle     solve for the outputs' weights, under a `penalty`
correlate  train the last hidden node to covary with the errors, which is then the fitness
score      no training

With the option `frozen`, the weights into that many of the first hidden nodes stay as they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from phylon.engine.protocols import Failure, Job
from phylon.engine.trainer import Outcome, Report, Task
from phylon.genomes.node_graph import Wiring
from phylon_trainers.clock import working_seconds
from phylon_trainers.graph import full_batch
from phylon_trainers.graph.fitting import Fitting, pack, spread
from phylon_trainers.graph.freezing import Thawed
from phylon_trainers.graph.runners import GraphRunner, genome_of


class SearchRunner(GraphRunner):
    """It is never given the test rows."""

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        alone = {
            "learn": self._learn,
            "settle": self._settle,
            "correlate": self._correlate,
            "score": self._score,
        }
        for (kind, seed), group in groupby(tasks, lambda task: (_kind(task.job), task.job.seed)):
            if kind == "trial":
                yield from self._trial(list(group), seed)
                continue
            for task in group:
                began = working_seconds()
                if excess := self.space.excess(genome_of(task)):
                    yield Outcome(task.key, failure=Failure.TOO_LARGE, error=excess)
                else:
                    outcome = alone[kind](task, self._thawed(task))
                    yield replace(outcome, seconds=working_seconds() - began)

    def _trial(self, tasks: Sequence[Task], seed: int) -> Iterator[Outcome]:
        """Those with one seed are siblings, and so have the same frozen nodes."""
        began = working_seconds()
        parts = [self._thawed(task) for task in tasks]
        fitting = Fitting(pack([part.top for part in parts]), self.recipe)
        train, valid = (parts[0].pushed(self.data[split]) for split in ("train", "valid"))
        data, rows = fitting.trial(train, valid, seed)
        losses = fitting.losses(data, rows)
        seconds = (working_seconds() - began) / len(tasks)
        for task, part, new, loss in zip(tasks, parts, fitting.weights(), losses, strict=True):
            whole, fitness, metrics = part.with_top(new), -loss, {"loss": loss}
            if self.judge.fitness != "loss":  # the kernel knows only the loss
                split = self.data[self.recipe.fitness_data]
                metrics = self._metrics(whole, split, part.rows_of(split)[rows])
                fitness = self.judge.rank(metrics)
            params = len(whole.active)
            yield Outcome(task.key, seconds, fitness, params, metrics, weights=whole.to_bytes())

    def _learn(self, task: Task, part: Thawed) -> Outcome:
        top, train = part.top, part.pushed(self.data["train"])
        chosen = {}
        if distance := task.job.options.get("split_step"):
            weights, place = full_batch.parted(top, train, distance)
            top, chosen = top.with_weights(weights), {"parted_node": float(top.hidden[place])}
        fitting = Fitting(pack([top]), self.recipe)
        losses = fitting.learn(train, task.job.seed)
        curve = [{"epoch": n, "train_loss": loss} for n, loss in enumerate(losses, 1)]
        learned = self._learned(task, part.with_top(fitting.networks.weights), **chosen)
        return replace(learned, curve=curve)

    def _settle(self, task: Task, part: Thawed) -> Outcome:
        train, penalty = part.pushed(self.data["train"]), task.job.options["penalty"]
        return self._learned(task, part.with_top(full_batch.settled(part.top, train, penalty)))

    def _correlate(self, task: Task, part: Thawed) -> Outcome:
        train, penalty = part.pushed(self.data["train"]), task.job.options["penalty"]
        weights, covariance = full_batch.correlated(part.top, train, penalty)
        whole, metrics = part.with_top(weights), {"covariance": covariance}
        params = len(whole.active)
        return Outcome(task.key, 0.0, covariance, params, metrics, weights=whole.to_bytes())

    def _score(self, task: Task, part: Thawed) -> Outcome:
        """With `train_fitness`, by which to select where selection is the only learning."""
        train = self.data["train"]
        rows = spread(len(train.features), self.recipe.sample_rows)
        if self.judge.fitness == "loss":
            fitness = -Fitting(pack([part.whole]), self.recipe).losses(train, rows)[0]
        else:
            fitness = self.judge.rank(self._metrics(part.whole, train, rows))
        return self._validated(task, part.whole, train_fitness=fitness)

    def _learned(self, task: Task, wiring: Wiring, **more: float) -> Outcome:
        loss = self._loss(Fitting(pack([wiring]), self.recipe), "train")
        return self._validated(task, wiring, train_loss=loss, **more)

    def _validated(self, task: Task, wiring: Wiring, **more: float) -> Outcome:
        metrics = self._valid_metrics(wiring)
        return Outcome(
            task.key,
            fitness=self.judge.rank(metrics),
            params=len(wiring.active),
            metrics=metrics | more,
            weights=wiring.to_bytes(),
        )

    def _thawed(self, task: Task) -> Thawed:
        return Thawed(self._wiring(task), task.job.options.get("frozen", 0))


def _kind(job: Job) -> str:
    return str(job.options.get("do", "learn" if job.weights is None else "trial"))
