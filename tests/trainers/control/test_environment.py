"""Validation in an environment's vectorised form, against single episodes."""

from dataclasses import replace

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import ClipReward

from phylon_trainers.control.environment import Environment
from phylon_trainers.control.portable import from_json
from phylon_trainers.control.runners import played


def leaning(task):
    """It pushes towards the pole's side, and so lasts some dozens of steps."""
    nodes = [{"activation": "linear", "sources": [3], "weights": [sign]} for sign in (-1, 1)]
    environment = {"centre": [0] * 4, "scale": [1] * 4} | task.actions
    return from_json({"inputs": 4, "outputs": 2, "nodes": nodes, "environment": environment})


@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 40}, {"sutton_barto_reward": True}])
def test_each_copy_scores_as_a_single_episode_from_its_start(options, monkeypatch):
    task, reset = Environment("gym:CartPole-v1", options), CartPoleEnv.reset
    policy, starts = leaning(task), iter(gymnasium.make_vec("CartPole-v1", 100).reset(seed=5)[0])

    def from_next_start(env, **arguments):
        reset(env, **arguments)
        env.state = next(starts)
        return env.state, {}

    monkeypatch.setattr(CartPoleEnv, "reset", from_next_start)
    together = task.play_together(policy, 5)
    assert together == [task.play(policy, 0, is_test=False) for _ in range(100)]
    assert len({each.metrics["steps"] for each in together}) > 5


def test_more_episodes_than_copies_are_all_new():
    task = Environment("gym:CartPole-v1", {})
    rewards = [each.fitness for each in played(task, leaning(task), "valid", 0, 230)]
    assert len(rewards) == 230
    assert rewards[:100] != rewards[100:200]


def test_an_environment_with_a_wrapper_keeps_it(monkeypatch):
    wrappers = (ClipReward.wrapper_spec(min_reward=0, max_reward=0.5),)
    spec = replace(gymnasium.spec("CartPole-v1"), id="Half-v0", additional_wrappers=wrappers)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    task = Environment("gym:Half-v0", {})
    [result] = task.play_together(leaning(task), 5)
    assert result.fitness == result.metrics["steps"] / 2
