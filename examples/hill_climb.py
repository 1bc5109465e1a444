"""A strategy of your own: mutate the best, with more mutations each time that it does not improve.

phylon evolve digits --strategy examples/hill_climb.py:HillClimb --set children=4
"""

from pydantic import Field

from phylon.extending import Generation, Search, Strategy, founders, scored


class HillClimb(Strategy[int]):
    # Fields are settings: for --set, config files and sweeps.
    children: int = Field(6, ge=1, description="Mutants in each generation.")

    # The state is stored as JSON between steps. Here it counts the generations without a gain.
    def step(self, state: int | None, search: Search) -> Generation[int]:
        if state is None:
            return Generation(scored(search, founders(search, self.children)), 0)

        best = max(search.population, key=lambda member: member.rank)
        children = []
        for _ in range(self.children):
            genome, changes = best.individual.genome, []
            for _ in range(1 + state):
                genome, more = search.space.mutate(genome, search.rng)
                changes += more
            children.append(search.birth(genome, "mutation", {"parent": best.individual}, changes))

        members = scored(search, children)
        has_gained = any(member.rank > best.rank for member in members)
        return Generation([best, *members], 0 if has_gained else state + 1)
