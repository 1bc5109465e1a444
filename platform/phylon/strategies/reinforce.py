"""A recurrent controller writes architectures, and learns from their scores by policy gradient.

Zoph and Le 2017, Neural Architecture Search with Reinforcement Learning. Departures: the LSTM has
one layer and not two; its rate is higher, for hundreds of architectures and not 12,800; it decides
the length too, where the paper has a schedule; it starts from the space's own odds; a draw over a
size cap is made again; the baseline includes the current batch; and the reward is the share of the
architectures so far that a child beats, and not its accuracy cubed, since a fitness has any scale.
"""

from functools import partial
from typing import Any, cast

import numpy as np
from pydantic import BaseModel, Field

from phylon.interfaces.genome import SAMPLE_ATTEMPTS, Genome
from phylon.interfaces.spaces import Decisions
from phylon.interfaces.strategy import Generation, Search
from phylon.strategies.common import FromScratch, scored
from phylon.strategies.surrogates.controller import Controller, Decision
from phylon.strategies.surrogates.scores import quantiles


class State(BaseModel, frozen=True):
    controller: str | None = None
    baseline: float = 0.5


class Reinforce(FromScratch[State]):
    space_type = Decisions
    takes_ancestors = False

    population: int = Field(8, ge=2, le=10_000, description="Architectures for each update.")
    controller_rate: float = Field(0.01, gt=0, le=10, description="Adam's rate for the controller.")
    baseline_decay: float = Field(
        0.5, ge=0, lt=1, description="Share of the moving average of rewards that an update keeps."
    )

    def step(self, state: State | None, search: Search) -> Generation[State]:
        state, space = state or State(), cast(Decisions[Any], search.space)
        rng = np.random.default_rng(search.rng.getrandbits(64))
        controller = Controller.from_text(state.controller, rng)
        drawn = [_draw(controller, space) for _ in range(self.population)]
        children = [search.birth(genome, "controller") for genome, _ in drawn]
        members = scored(search, children, self.early_stop)

        every = {member.individual.genome: member.rank for member in [*search.history, *members]}
        rewards = quantiles([member.rank for member in members], list(every.values()))
        baseline = rewards.mean() + self.baseline_decay * (state.baseline - rewards.mean())
        advantages = (rewards - baseline).tolist()
        gradients = controller.gradients([episode for _, episode in drawn], advantages)
        controller.ascend(gradients, self.controller_rate, search.generation + 1)
        return Generation(members, State(controller=controller.to_text(), baseline=baseline))


def _draw(controller: Controller, space: Decisions[Any]) -> tuple[Genome, list[Decision]]:
    for _ in range(SAMPLE_ATTEMPTS):
        episode: list[Decision] = []
        genome = space.decide(partial(controller.choose, episode))
        if not space.excess(genome):
            break
    return genome, episode
