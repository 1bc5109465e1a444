"""Forward thinking: train one hidden layer, freeze it, and train the next on what it gives.

Hettinger et al. 2017, Forward Thinking: Building and Training Neural Networks One Layer at a Time.
Each new layer discards the output weights of the last. With `evolve_layers`, which the greedy
neuroevolution thesis proposes, a layer grows in steps, each the best of a brief trial among random
sets of nodes. Departures: all layers have one width, or what the caps leave of it.
"""

import math
from typing import cast

from pydantic import BaseModel, Field

from phylon.genomes.nodes import operators
from phylon.genomes.nodes.genome import Wiring
from phylon.genomes.nodes.operators import Mutant
from phylon.genomes.nodes.space import NodeSpace
from phylon.interfaces.strategy import Generation, Search, Strategy
from phylon.strategies.common import Child, Stagnation, born, evaluated

# An evolved layer grows in this many steps, and each of its nodes reads this share of the last.
STEPS, READ_SHARE = 4, 0.5


class State(BaseModel, frozen=True):
    widths: tuple[int, ...] = ()  # of the frozen layers
    record: Stagnation = Stagnation()  # over whole layers
    layer: Stagnation = Stagnation()  # within the one that is growing
    has_trials: bool = False  # the last generation was of trials, so the next one learns


class ForwardThinking(Strategy[State]):
    space_type = NodeSpace
    default_generations = None
    trial_phases = ("growing",)  # it is scored on a sample
    takes_ancestors = False
    implies = {"max_params": 100_000, "final_share": 0.1}

    width: int = Field(48, ge=1, le=10_000, description="Nodes in a layer.")
    stale_layers: int = Field(
        2, ge=1, description="Stop after this many layers in a row that give no new champion."
    )
    evolve_layers: bool = Field(False, description="Evolve each layer's wiring greedily.")
    population: int = Field(
        21, ge=2, le=9999, description="Trials in each step of `evolve_layers`."
    )

    def step(self, state: State | None, search: Search) -> Generation[State]:
        state, space = state or State(), cast(NodeSpace, search.space)
        best = max(search.population, key=lambda member: member.rank, default=None)
        wiring = space.wiring(best.evaluation.weights) if best else space.perceptron(search.rng)
        parents = {"parent": best.individual} if best else {}
        if state.has_trials:
            return self._learn(state, born(search, wiring, "learning", parents), search)
        # Generation 0 must give a champion, so even an evolved layer begins with learning.
        count = self.population if self.evolve_layers and best else 1
        mutants = [self._grown(state, wiring, search) for _ in range(count)]
        children = [
            born(search, grown, "layer", parents, changes if best else ())
            for grown, changes in mutants
        ]
        if count == 1:
            return self._learn(state, children[0], search)
        members = evaluated(search, children, search.rng.getrandbits(32), frozen=sum(state.widths))
        all_failed = all(member.evaluation.fitness is None for member in members)
        state = state.model_copy(update={"has_trials": True})
        return Generation(members, state, phase="growing", is_last=all_failed)

    def _grown(self, state: State, wiring: Wiring, search: Search) -> Mutant:
        base, dropped = self._base(state, wiring)
        sources, fan_in = self._sources(state, base)
        count = max(1, self._next_count(state, wiring, cast(NodeSpace, search.space)))
        nodes = {n: search.rng.sample(sources, fan_in) for n in operators.next_nodes(base, count)}
        grown, added = operators.add_nodes(base, nodes, search.rng)
        return grown, dropped + added

    def _learn(self, state: State, learner: Child, search: Search) -> Generation[State]:
        space, wiring = cast(NodeSpace, search.space), learner.wiring
        seed = search.rng.getrandbits(32)
        [member] = evaluated(search, [learner], seed, do="learn", frozen=sum(state.widths))
        layer = state.layer.after(member.rank)
        state = State(widths=state.widths, record=state.record, layer=layer)
        if state.layer.best is not None and not self._next_count(state, wiring, space):
            widths = (*state.widths, len(wiring.hidden) - sum(state.widths))
            state = State(widths=widths, record=state.record.after(state.layer.best))
        is_spent = state.record.stale >= self.stale_layers
        is_last = is_spent or member.rank == -math.inf or not self._next_count(state, wiring, space)
        return Generation([member], state, phase="learning", is_last=is_last)

    def _next_count(self, state: State, wiring: Wiring, space: NodeSpace) -> int:
        """The nodes that the layer gains in its next step."""
        base, _ = self._base(state, wiring)
        missing = sum(state.widths) + self.width - len(wiring.hidden)
        step = math.ceil(self.width / STEPS) if self.evolve_layers else self.width
        return min(missing, step, space.nodes_that_fit(base, self._sources(state, base)[1]))

    def _sources(self, state: State, wiring: Wiring) -> tuple[list[int], int]:
        """The last frozen layer, or else the inputs, and how many of them a new node reads."""
        end = 1 + wiring.inputs + sum(state.widths)
        sources = wiring.ids[end - (wiring.inputs, *state.widths)[-1] : end]
        return sources, math.ceil(len(sources) * (READ_SHARE if self.evolve_layers else 1))

    @staticmethod
    def _base(state: State, wiring: Wiring) -> Mutant:
        if len(wiring.hidden) == sum(state.widths):  # a layer begins
            return operators.unplug_outputs(operators.aged(wiring))
        return operators.aged(wiring), []
