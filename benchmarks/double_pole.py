"""Double pole balancing, as section 4.3 of the NEAT paper has it. Its equations are Wieland's."""

import math
from itertools import product

import numpy as np
from numba import njit

from phylon.extending import NetworkProblem, Result
from phylon_trainers.control.kernel import propagate

MASSES, HALF_LENGTHS, CART, GRAVITY, FRICTION = (0.1, 0.01), (0.5, 0.05), 1.0, -9.8, 2e-6
TRACK, FALLEN, SECONDS, FORCE = 2.4, math.radians(36), 0.01, 10.0
SUCCESS_STEPS = 100_000
# The cart's position and speed, and each pole's angle and speed.
START = np.array([0, 0, math.radians(1), 0, 0, 0])
SCALES = np.array([4.8, 2, 0.52, 2, 0.52, 2])
# The test of generalisation: five values for each of the first four.
SPREAD, SHARES = (2.16, 1.35, math.radians(3.6), math.radians(8.6)), (-0.9, -0.5, 0, 0.5, 0.9)
STARTS = [np.array([*np.multiply(own, SPREAD), 0, 0]) for own in product(SHARES, repeat=4)]


@njit
def rates(state, force):
    found, mass = np.empty(6), CART
    for pole in range(2):
        angle, speed = state[2 + 2 * pole], state[3 + 2 * pole]
        moment = MASSES[pole] * HALF_LENGTHS[pole]
        pull = found[3 + 2 * pole] = FRICTION * speed / moment + GRAVITY * math.sin(angle)
        force += moment * speed**2 * math.sin(angle) + 0.75 * MASSES[pole] * math.cos(angle) * pull
        mass += MASSES[pole] * (1 - 0.75 * math.cos(angle) ** 2)
    found[::2], found[1] = state[1::2], force / mass
    for pole in range(2):
        sideways = found[1] * math.cos(state[2 + 2 * pole])
        found[3 + 2 * pole] = -0.75 * (sideways + found[3 + 2 * pole]) / HALF_LENGTHS[pole]
    return found


@njit
def advance(state, inputs, outputs):
    """Two steps of Runge-Kutta. Gives how far the state is from rest, or -1 for a failure."""
    force = FORCE * outputs[0]
    for _ in range(2):
        a = rates(state, force)
        b = rates(state + SECONDS / 2 * a, force)
        c = rates(state + SECONDS / 2 * b, force)
        state += SECONDS / 6 * (a + 2 * b + 2 * c + rates(state + SECONDS * c, force))
    inputs[:] = (state / SCALES)[:: 6 // len(inputs)]
    has_failed = abs(state[0]) > TRACK or max(abs(state[2]), abs(state[4])) > FALLEN
    return -1.0 if has_failed else np.abs(state[:4]).sum()


def balance(network, inputs, most):
    """For each step that the poles stay up, how far the state is from rest."""
    state, seen, found = START.copy(), (START / SCALES)[:: 6 // inputs].copy(), []
    network.reset()
    while len(found) < most and (distance := advance(state, seen, network(seen))) >= 0:
        found.append(distance)
    return found


class WithVelocities(NetworkProblem):
    inputs: int = 6
    outputs: int = 1
    deterministic: bool = True
    goal: float = SUCCESS_STEPS

    def evaluate(self, network, job):
        return len(balance(network, 6, SUCCESS_STEPS))


class WithoutVelocities(NetworkProblem):
    """The fitness is Gruau's, which punishes jiggling. `generalises` is the test of success."""

    inputs: int = 3
    outputs: int = 1
    deterministic: bool = True
    recurrent: bool = True

    def evaluate(self, network, job):
        steps = balance(network, 3, 1000)
        calm = 0.75 / sum(steps[-100:]) if len(steps) >= 100 else 0
        return Result(0.1 * len(steps) / 1000 + 0.9 * calm, {"steps": len(steps)})


@njit
def lasts(most, start, *arrays):
    """Whether a network without velocities balances for that long. `arrays` are its graph's."""
    state, values = start.copy(), np.zeros(4 + len(arrays[0]))
    values[0], values[1:4] = 1, (start / SCALES)[::2]
    for _ in range(most):
        propagate(values, *arrays)
        if advance(state, values[1:4], values[-1:]) < 0:
            return False
    return True


def generalises(network) -> bool:
    """It balances for 100,000 steps, and for 1,000 from at least 200 of 625 other starts."""
    if not lasts(SUCCESS_STEPS, START, *network.arrays):
        return False
    return sum(lasts(1000, start, *network.arrays) for start in STARTS) >= 200
