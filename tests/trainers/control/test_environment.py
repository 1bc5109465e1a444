"""Validation in an environment's vectorised form, against single episodes."""

from dataclasses import replace

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import ClipReward

from phylon_trainers.control.environment import Environment
from phylon_trainers.control.portable import from_json
from phylon_trainers.control.runners import played
from phylon_trainers.control.vectorised import FIRST_SEED
from tasks import Aim


def leaning(task):
    """It pushes towards the pole's side, and so lasts some dozens of steps."""
    nodes = [{"activation": "linear", "sources": [3], "weights": [sign]} for sign in (-1, 1)]
    environment = {"centre": [0] * 4, "scale": [1] * 4} | task.actions
    return from_json({"inputs": 4, "outputs": 2, "nodes": nodes, "environment": environment})


@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 40}, {"sutton_barto_reward": True}])
def test_each_copy_scores_as_a_single_episode_from_its_start(options, monkeypatch):
    task, reset = Environment("gym:CartPole-v1", options, 100), CartPoleEnv.reset
    policy, envs = leaning(task), gymnasium.make_vec("CartPole-v1", 100)
    starts = iter(envs.reset(seed=FIRST_SEED + 5)[0])

    def from_next_start(env, **arguments):
        reset(env, **arguments)
        env.state = next(starts)
        return env.state, {}

    monkeypatch.setattr(CartPoleEnv, "reset", from_next_start)
    together = task.play_together(policy, 5)
    assert together == [task.play(policy, 0, is_test=False) for _ in range(100)]
    assert len({each.metrics["steps"] for each in together}) > 5


def test_more_episodes_than_copies_are_all_new():
    task = Environment("gym:CartPole-v1", {}, 230)
    rewards = [each.fitness for each in played(task, leaning(task), "valid", 0, 230)]
    assert len(rewards) == 230
    assert rewards[:100] != rewards[100:200]


def test_fewer_episodes_take_fewer_copies():
    task = Environment("gym:CartPole-v1", {}, 7)
    assert len(task.play_together(leaning(task), 0)) == 7


class Heavy(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.gravity = 11


def copies_of(kind, **options):
    """A vectorised form that ignores the environment's options and its limit on steps."""
    return lambda num_envs, **_: SyncVectorEnv([kind] * num_envs, **options)


HALF = (ClipReward.wrapper_spec(min_reward=0, max_reward=0.5),)
UNFIT = [
    ({"entry_point": Heavy}, {}, "it gives another episode"),
    ({"vector_entry_point": copies_of(CartPoleEnv)}, {"sutton_barto_reward": True}, "another"),
    ({"vector_entry_point": copies_of(CartPoleEnv, autoreset_mode="Disabled")}, {}, "not reset"),
    ({"vector_entry_point": lambda num_envs: None}, {}, "argument 'max_episode_steps'"),
    ({"additional_wrappers": HALF}, {}, "additional_wrappers"),
]


@pytest.fixture
def register(monkeypatch):
    def changed(name, **changes):
        spec = replace(gymnasium.spec(name), id="Own-v0", **changes)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return "gym:Own-v0"

    return changed


@pytest.mark.parametrize(("changes", "options", "reason"), UNFIT)
def test_a_form_that_is_another_task_is_not_used(changes, options, reason, register, caplog):
    with caplog.at_level("INFO", "phylon"):
        task = Environment(register("CartPole-v1", **changes), options, 100)
    assert reason in caplog.text
    assert task.play_together(leaning(task), 5) == [task.play(leaning(task), 5, is_test=False)]


def test_a_form_that_ignores_the_limit_on_steps_is_held_to_it(register):
    source = register("CartPole-v1", vector_entry_point=copies_of(CartPoleEnv))
    task = Environment(source, {"max_episode_steps": 5}, 3)
    assert [each.fitness for each in task.play_together(leaning(task), 0)] == [5] * 3


def test_continuous_actions_score_as_in_single_episodes_with_the_copies_seeds(register):
    task = Environment(register("Aim-v0", vector_entry_point=copies_of(Aim)), {}, 3)
    nodes = [{"activation": "tanh", "sources": [1], "weights": [1]}]
    environment = {"centre": [1000.5], "scale": [1]} | task.actions
    policy = from_json({"inputs": 1, "outputs": 1, "nodes": nodes, "environment": environment})
    alone = [task.play(policy, FIRST_SEED + 5 + copy, is_test=False) for copy in range(3)]
    assert task.play_together(policy, 5) == alone
