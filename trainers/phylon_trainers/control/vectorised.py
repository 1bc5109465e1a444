"""Playing many episodes at once, in the vectorised form that an environment is registered with."""

from collections.abc import Callable
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np

from phylon.errors import first_line
from phylon.interfaces.problem import Result
from phylon_trainers.common import problems

MOST_COPIES = 100
COMPARED_STEPS = 200  # at least so many, in whole episodes
# A form may give its copies the seeds that follow its own. From here on, no single episode has one.
FIRST_SEED = 2**31


def opened(spec: Any, copies: int) -> Any:
    import gymnasium

    return gymnasium.make_vec(spec, copies, "vector_entry_point")


def objection(spec: Any, env: Any) -> str | None:
    """Why the vectorised form cannot replace the single `env`, if it cannot."""
    from gymnasium.vector import AutoresetMode

    try:
        with closing(opened(spec, 1)) as envs, problems.generators_kept():
            if envs.metadata.get("autoreset_mode") == AutoresetMode.DISABLED:
                return "it does not reset its copies by itself"
            is_equal = _plays_alike(env, envs)
    except Exception as error:  # an environment can raise anything
        return first_line(error)
    return None if is_equal else "with the same seed and actions, it gives another episode"


def first_episodes(envs: Any, policy: Callable[[Any], Any], seed: int, most: int) -> list[Result]:
    """Of up to `most` steps. A copy whose episode is over begins another, which does not count."""
    problems.seed_libraries(seed)
    observations, _ = envs.reset(seed=FIRST_SEED + seed)
    totals, steps = np.zeros((2, envs.num_envs))
    is_playing = np.ones(envs.num_envs, bool)
    while is_playing.any() and steps.max() < most:
        observations, rewards, has_ended, is_cut_off, _ = envs.step(policy(observations))
        totals += np.where(is_playing, rewards, 0)
        steps += is_playing
        is_playing &= ~np.logical_or(has_ended, is_cut_off)
    pairs = zip(totals.tolist(), steps.tolist(), strict=True)
    return [Result(total, {"steps": length}) for total, length in pairs]


def _plays_alike(env: Any, envs: Any) -> bool:
    """Under random actions. The observation that ends an episode may be that of the next one."""
    env.action_space.seed(0)
    seeds, steps = count(FIRST_SEED), 0
    while steps < COMPARED_STEPS:
        seed, is_over = next(seeds), False
        (seen, _), (rows, _) = env.reset(seed=seed), envs.reset(seed=seed)
        while not is_over:
            if not _is_close(seen, rows):
                return False
            action, steps = env.action_space.sample(), steps + 1
            seen, reward, has_ended, is_cut_off, _ = env.step(action)
            rows, rewards, have_ended, _, _ = envs.step(np.array([action]))
            if not _is_close([reward, has_ended], [rewards[0], have_ended[0]]):
                return False
            is_over = has_ended or is_cut_off
    return True


def _is_close(one: Any, other: Any) -> bool:
    first, second = (np.ravel(np.asarray(each, float)) for each in (one, other))
    return bool((abs(first - second) <= 1e-5 * (1 + abs(first))).all())
