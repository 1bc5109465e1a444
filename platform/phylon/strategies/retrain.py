"""What `phylon train` runs: another run's individuals, each given a final training.

Experiments 5 and 12 of Darnowsky 2022. Departure: of several, the best on validation data is the
champion, and only its test score is reported.
"""

from pydantic import Field

from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Generation, Member, Search, Strategy


class Retrain(Strategy[None]):
    space_type = object
    default_generations = None
    command = "train"

    final_epochs: int = Field(30, ge=1, description="Epochs for each individual.")

    def step(self, state: None, search: Search) -> Generation[None]:
        options = {"epochs": float(self.final_epochs)}  # as a champion's job has them
        copies, jobs = [], []
        for ancestor in search.ancestors:
            genome = ancestor.individual.genome
            copies.append(search.birth(genome, "retrain", {"parent": ancestor.individual}))
            jobs.append(Job(genome, search.seed, options, ancestor.evaluation.weights))
        results = search.evaluate(jobs, final=True)
        members = [Member(*pair) for pair in zip(copies, results, strict=True)]
        return Generation(members, None, is_last=True)
