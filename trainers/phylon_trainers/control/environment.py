"""A gymnasium environment as a task."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import cloudpickle
import numpy as np

from phylon.errors import InputError, first_line
from phylon.interfaces.problem import Result
from phylon.utils import user_code
from phylon.utils.logs import log
from phylon_trainers.common import problems
from phylon_trainers.control import vectorised
from phylon_trainers.control.task import ControlTask

DEFAULT_STEPS = 1000  # for an environment whose episodes have no limit
MOST_OBSERVED = 4096
SCALING_STEPS = 1000  # of random actions, whose observations decide how inputs are scaled


class Environment(ControlTask):
    def __init__(self, source: str, options: Mapping[str, Any], valid_episodes: int = 1) -> None:
        self.name = source.removeprefix(user_code.GYM).strip()
        self._made_by = {"source": source, "options": dict(options)}
        with _made(self.name, options) as env:
            self.can_render = "rgb_array" in env.metadata.get("render_modes", ())
            spec, observations, actions = env.spec, env.observation_space, env.action_space
        if spec.max_episode_steps is None:
            log.info("%s has no limit on its steps, so an episode gets %d.", spec.id, DEFAULT_STEPS)
            spec = replace(spec, max_episode_steps=DEFAULT_STEPS)
        self.goal = spec.reward_threshold
        # The spec and not the name, since a worker knows nothing that a script has registered.
        self._spec = cloudpickle.dumps(spec)
        self.inputs = self._observed(observations)
        self.outputs, self.actions = self._acted(actions)
        self._most_steps, self._copies = spec.max_episode_steps, 1
        if valid_episodes > 1 and spec.vector_entry_point:
            if objection := vectorised.objection(spec, self._env):
                log.info("The vectorised form of %s is not used: %s.", spec.id, objection)
            else:
                self._copies = min(valid_episodes, vectorised.MOST_COPIES)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_env", "_envs")}

    def about(self) -> dict[str, Any]:
        seeds = count(3, 4)  # which no split has
        seen = (each for seed in seeds for each, _ in self.steps(self.at_random(seed), seed))
        with problems.generators_kept():
            rows = np.array([np.ravel(each).astype(float) for each in islice(seen, SCALING_STEPS)])
        if not np.isfinite(rows).all():
            raise InputError(f"{self.name} gave an observation that is not a finite number.")
        spread, is_flag = rows.std(axis=0), np.isin(rows, (0, 1)).all(axis=0)
        # What hardly varies under random actions may vary a lot later, and so is left as it is.
        is_left = is_flag | (spread < 1e-6)
        scaling = {"centre": np.where(is_left, 0, rows.mean(axis=0)).tolist()}
        scaling["scale"] = np.where(is_left, 1, 2 * spread).tolist()
        activation = "linear" if "first_action" in self.actions else "tanh"
        return {"activation": activation, "environment": self._made_by | scaling | self.actions}

    def prepare(self) -> None:
        assert self._env
        assert self._copies == 1 or self._envs

    def play(self, network: Any, seed: int, is_test: bool) -> Result:
        rewards = user_code.call(self._env.unwrapped, "step", self._rewards, network, seed)
        return Result(float(sum(rewards)), {"steps": len(rewards)})

    def play_together(self, network: Any, seed: int) -> list[Result]:
        if self._copies == 1:
            return super().play_together(network, seed)
        arguments = (self._envs, network.for_episodes(self._copies), seed, self._most_steps)
        return user_code.call(self._envs.unwrapped, "step", vectorised.first_episodes, *arguments)

    def at_random(self, seed: int) -> Callable[[Any], Any]:
        """A policy that ignores what it observes."""
        self._env.action_space.seed(seed)
        return lambda _: self._env.action_space.sample()

    def steps(
        self, policy: Callable[[Any], Any], seed: int, env: Any = None
    ) -> Iterator[tuple[Any, float]]:
        """The observation and the reward after each step of an episode."""
        env, is_over = env or self._env, False
        problems.seed_libraries(seed)  # not every environment keeps to its own generator
        observation, _ = env.reset(seed=seed)
        while not is_over:
            observation, reward, has_ended, is_cut_off, _ = env.step(policy(observation))
            is_over = has_ended or is_cut_off
            yield observation, float(reward)

    def opened(self, **options: Any) -> Any:
        import gymnasium

        with warnings.catch_warnings(action="ignore"):  # they were shown when the run began
            return gymnasium.make(cloudpickle.loads(self._spec), **options)

    @cached_property
    def _env(self) -> Any:
        return self.opened(disable_env_checker=True)

    @cached_property
    def _envs(self) -> Any:
        return vectorised.opened(cloudpickle.loads(self._spec), self._copies)

    def _rewards(self, policy: Callable[[Any], Any], seed: int) -> list[float]:
        return [reward for _, reward in self.steps(policy, seed)]

    def _observed(self, space: Any) -> int:
        from gymnasium import spaces

        size = (
            int(np.prod(space.shape)) if isinstance(space, spaces.Box | spaces.MultiBinary) else 0
        )
        if not 0 < size <= MOST_OBSERVED:
            raise InputError(
                f"{self.name}: expected observations that are an array of up to {MOST_OBSERVED:,} "
                f"numbers, found {type(space).__name__} of shape {space.shape}. A NetworkProblem "
                "of your own can turn them into one."
            )
        return size

    def _acted(self, space: Any) -> tuple[int, dict[str, Any]]:
        from gymnasium import spaces

        if isinstance(space, spaces.Discrete):
            return int(space.n), {"first_action": int(space.start)}
        if isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f":
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return space.low.size, bounds | {"type": space.dtype.name}
        raise InputError(
            f"{self.name}: expected actions that are Discrete, or a Box of floats with finite "
            f"bounds, found {space}. A NetworkProblem of your own can make them."
        )


def _made(name: str, options: Mapping[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError(
            "An environment needs an extra. In Phylon's folder: pip install '.[gym]'"
        ) from None
    if "render_mode" in options:
        raise InputError("Leave `render_mode` out of gym_options. The report shows an episode.")
    try:
        return gymnasium.make(name, **options)
    except Exception as error:  # an environment's constructor can raise anything
        raise InputError(f"gymnasium cannot make {name!r}: {first_line(error)}") from None
