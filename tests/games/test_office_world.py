"""The expected values are those of Toro Icarte et al. (2022)."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

import combatrl

OFFICE = "combatrl/OfficeWorld-v0"
#: The env file, the machine and one shortest path of each task.
TASKS = [
    ("office_world", "coffee", "ULURUULUURRDRDD"),
    ("office_world_mail", "mail", "ULURUULUURRURRDRDRDDUULULDLDD"),
    ("office_world_coffee_and_mail", "coffee_and_mail", "ULURUULUURRDRRURDRDDUULULDLDD"),
    ("office_world_patrol", "patrol", "LUURUULUURRURRDRURRDRRDDRDDLDD"),
]


def play_path(path, **env_config):
    """Return the number of steps and the return when the episode ends, or None if it does not."""
    env, total = gymnasium.make(OFFICE, **env_config), 0
    env.reset()
    for step_count, move in enumerate(path, 1):
        _, reward, terminated, truncated, _ = env.step("URDL".index(move))
        total += reward
        if terminated or truncated:
            return step_count, total
    return None


def find_min_steps(**env_config):
    """Search breadth first over observations, by replaying paths."""
    paths, visited = [()], set()
    batch = combatrl.make_batch(OFFICE, 256, autoreset=False, **env_config)
    while paths:
        paths = [(*path, action) for path in paths for action in range(4)]
        assert len(paths) <= batch.num_envs
        batch.reset()
        for actions in np.transpose(paths):
            step = batch.step(np.resize(actions, batch.num_envs))
        if step.rewards.any():
            return len(paths[0])
        indices = np.flatnonzero(batch.running[: len(paths)])
        states = {step.observations[i, 0, :-1].tobytes(): paths[i] for i in indices}
        paths = [path for state, path in states.items() if state not in visited]
        visited |= states.keys()
    return None


@pytest.mark.parametrize(("env_file", "machine", "path"), TASKS)
def test_formula_and_machine_have_the_published_shortest_path(env_file, machine, path):
    for env_config in (
        {"env_file": f"{env_file}.yaml"},
        {"objective": {"reward_machine": f"envs/office_world/{machine}.rm"}},
    ):
        assert play_path(path + "U", **env_config) == (len(path), 1)
        assert play_path("RRR", **env_config) == (2, 0)
        assert find_min_steps(**env_config) == len(path)


@pytest.mark.parametrize(
    ("env_config", "path", "expected"),
    [
        ({"objective": "G !plant"}, "UUUUUU", (5, 1)),
        ({"objective": "G !plant"}, "RRUUUU", (2, 0)),
        ({"objective": "G !plant", "stop_when_satisfied": True}, "UU", (1, 1)),
        ({"objective": "G(a -> X !a)"}, "LUUUUU", (5, 1)),
        ({"objective": "X G !plant"}, "UUUUUU", (5, 1)),
        ({"objective": "F G a"}, "LUUUUU", (5, 0)),
        ({"objective": "F a & G(a -> WX b)"}, "LUUUUU", (2, 0)),
        ({"objective": "G(a -> F plant) & F a"}, "LRRRR", (4, 1)),
        ({"objective": "!plant U a"}, "DLUU", (3, 1)),
        ({"objective": "X a"}, "LL", (2, 0)),
        ({"objective": "!a"}, "L", (1, 0)),
        ({"objective": "F(plant & F a)"}, "RRLLL", (5, 1)),
        ({"objective": "F a & G !plant"}, "LRRRR", (1, 1)),
        ({"objective": "F a & G !plant", "stop_when_satisfied": False}, "LRRRR", (4, 0)),
        ({"objective": "F a & G !plant", "stop_when_decided": False}, "LRRRR", (5, 0)),
        ({"objective": None}, "RRRRR", (5, 0)),
    ],
)
def test_episode_ends_as_the_formula_requires(env_config, path, expected):
    assert play_path(path, max_steps=5, **env_config) == expected


def test_text_shows_the_published_map():
    env = gymnasium.make(OFFICE, render_mode="ansi")
    assert env.reset()[0][:2].tolist() == [2, 1]
    assert env.render().splitlines() == [
        " - - - - - - - - - - - -",
        "|. . .|. . .|. . .|. . .|",
        "|. b . . n . . n . . c .|",
        "|. . .|f . .|. . .|. . .|",
        " -   - -   - -   - -   -",
        "|. . .|. . .|. . .|. . .|",
        "|. n .|. g .|. e .|. n .|",
        "|. . .|. . .|. . .|. . .|",
        " -   - - - - - - - -   -",
        "|. . .|. . .|. . f|. . .|",
        "|. a @ . n . . n . . d .|",
        "|. . .|. . .|. . .|. . .|",
        " - - - - - - - - - - - -",
    ]


def test_one_hot_observation_marks_column_and_row():
    env = gymnasium.make(OFFICE, observation="one_hot", objective=None)
    env.reset()
    names = np.array(env.unwrapped.feature_names)
    assert names[env.step(0)[0] == 1].tolist() == ["x_2", "y_2"]


def test_gymnasium_and_pettingzoo_checks_pass():
    check_env(gymnasium.make(OFFICE, render_mode="rgb_array").unwrapped)
    parallel_api_test(combatrl.make_parallel(OFFICE), 50)
