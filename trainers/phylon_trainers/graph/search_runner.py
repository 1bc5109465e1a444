"""The jobs of a search on node graphs. Their option `do` names one of these.

trial      a few epochs on a sample, scored on it; the default for a job with weights
learn      train until the loss stagnates; the default without. `split_step` first splits a node
settle     solve for the outputs' weights, under a `penalty`
correlate  train the last hidden node to covary with the errors, which is then the fitness
score      no training

With the option `frozen`, the weights into that many of the first hidden nodes stay as they are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from phylon.genomes.nodes.genome import Wiring
from phylon.interfaces.jobs import Failure, Outcome, Report, Task
from phylon_trainers.common import saving
from phylon_trainers.common.clock import working_seconds
from phylon_trainers.graph import full_batch
from phylon_trainers.graph.fitting import Fitting, pack, spread
from phylon_trainers.graph.freezing import PartlyFrozen
from phylon_trainers.graph.runners import GraphRunner, genome_of, outcome_of


class SearchRunner(GraphRunner):
    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[Outcome]:
        for (kind, seed, _), group in groupby(tasks, _stage):
            if kind == "trial":
                yield from self._trial(list(group), seed, report)
            else:
                yield from super().run(list(group), report)

    def _perform(self, task: Task, report: Report) -> Outcome:
        if excess := self.space.excess(genome_of(task.job)):
            return Outcome(task.key, failure=Failure.TOO_LARGE, error=excess)
        kinds: dict[str, Callable[[Task, PartlyFrozen], Outcome]] = {
            "learn": partial(self._learn, report=report),
            "settle": self._settle,
            "correlate": self._correlate,
            "score": self._score,
        }
        return kinds[task.job.options.get("do", "learn")](task, self._partly_frozen(task))

    def _trial(self, tasks: Sequence[Task], seed: int, report: Report) -> Iterator[Outcome]:
        """Those with one seed are siblings, and so have the same frozen nodes."""
        began = working_seconds()
        parts = [self._partly_frozen(task) for task in tasks]
        fitting = self._resumed(tasks, [part.top for part in parts])
        fitting.on_slice = partial(_report_each, tasks, fitting, report)
        train, valid = (parts[0].top_examples(self.data[split]) for split in ("train", "valid"))
        data, rows = fitting.trial(train, valid, seed)
        losses = fitting.losses(data, rows)
        seconds = (working_seconds() - began) / len(tasks)
        for task, part, new, loss in zip(tasks, parts, fitting.weights(), losses, strict=True):
            whole, fitness, metrics = part.with_top(new), -loss, {"loss": loss}
            if self.scorer.fitness != "loss":  # the kernel knows only the loss
                split = self.data[self.recipe.fitness_data]
                metrics = self._metrics(whole, split, part.rows_of(split)[rows])
                fitness = self.scorer.rank(metrics)
            yield outcome_of(task, whole, fitness, metrics, seconds)

    def _learn(self, task: Task, part: PartlyFrozen, report: Report) -> Outcome:
        top, train = part.top, part.top_examples(self.data["train"])
        chosen = {}
        if distance := task.job.options.get("split_step"):
            weights, place = full_batch.split_node(top, train, distance)
            top, chosen = top.with_weights(weights), {"parted_node": float(top.hidden[place])}
        fitting, rounds = self._resumed([task], [top]), self.recipe.learning_rounds
        fitting.on_slice = lambda share: _report_each(
            [task], fitting, report, (fitting.calls - 1 + share) / rounds
        )
        losses = fitting.learn(train, task.job.seed)
        curve = [{"epoch": n, "train_loss": loss} for n, loss in enumerate(losses, 1)]
        learned = self._learned(task, part.with_top(fitting.networks.weights), **chosen)
        return replace(learned, curve=curve)

    def _settle(self, task: Task, part: PartlyFrozen) -> Outcome:
        train, penalty = part.top_examples(self.data["train"]), task.job.options["penalty"]
        return self._learned(task, part.with_top(full_batch.fit_weights(part.top, train, penalty)))

    def _correlate(self, task: Task, part: PartlyFrozen) -> Outcome:
        train, penalty = part.top_examples(self.data["train"]), task.job.options["penalty"]
        weights, covariance = full_batch.fit_candidate(part.top, train, penalty)
        return outcome_of(task, part.with_top(weights), covariance, {"covariance": covariance})

    def _score(self, task: Task, part: PartlyFrozen) -> Outcome:
        """With `train_fitness`, by which to select where selection is the only learning."""
        train = self.data["train"]
        rows = spread(len(train.features), self.recipe.sample_rows)
        if self.scorer.fitness == "loss":
            fitness = -Fitting(pack([part.whole]), self.recipe).losses(train, rows)[0]
        else:
            fitness = self.scorer.rank(self._metrics(part.whole, train, rows))
        return self._validated(task, part.whole, train_fitness=fitness)

    def _learned(self, task: Task, wiring: Wiring, **more: float) -> Outcome:
        loss = self._loss(Fitting(pack([wiring]), self.recipe), "train")
        return self._validated(task, wiring, train_loss=loss, **more)

    def _validated(self, task: Task, wiring: Wiring, **more: float) -> Outcome:
        metrics = self._valid_metrics(wiring)
        return outcome_of(task, wiring, self.scorer.rank(metrics), metrics | more)

    def _resumed(self, tasks: Sequence[Task], wirings: Sequence[Wiring]) -> Fitting:
        fitting = Fitting(pack(wirings), self.recipe)
        if states := [saving.load_snapshot(task.snapshot)[0] for task in tasks if task.snapshot]:
            fitting.restore(states)
        return fitting

    def _partly_frozen(self, task: Task) -> PartlyFrozen:
        return PartlyFrozen(self._wiring(task), task.job.options.get("frozen", 0))


def _stage(task: Task) -> tuple[str, int, int]:
    """Its kind, its seed and the steps that it has had. Trials that share them train together."""
    kind = task.job.options.get("do", "learn" if task.job.weights is None else "trial")
    steps = saving.load_snapshot(task.snapshot)[0]["steps"][-1] if task.snapshot else 0
    return str(kind), task.job.seed, int(steps)


def _report_each(tasks: Sequence[Task], fitting: Fitting, report: Report, fraction: float) -> None:
    def snapshot(network: int) -> bytes:
        return saving.save_snapshot(fitting.state(network))

    for network, task in enumerate(tasks):
        report(task.key, fraction, partial(snapshot, network))
