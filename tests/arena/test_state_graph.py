"""Enumeration, on a user-defined game whose answers can be computed by hand."""

import numpy as np
import pytest

from combatrl.arena import state_graph
from combatrl.arena.state_graph import ENDED, NotEnumerableError, StateGraph
from combatrl.arena.state_index import MISSING, StateIndex
from combatrl.envs.registry import load_env_config
from combatrl.evaluation.solver import solve_game
from combatrl.extend import Turn
from combatrl.games.pursuit.game import PursuitGame
from combatrl.validation.errors import InputError


def enumerate_states(env_id, **overrides):
    return StateGraph(load_env_config(env_id, overrides).to_arena_spec())


def test_state_index_agrees_with_a_dict():
    index, expected = StateIndex(3), {}
    for rows in np.random.default_rng(0).integers(-8, 8, (10, 300, 3)):
        keys = list(map(tuple, rows.tolist()))
        assert index.get_indices(rows).tolist() == [expected.get(key, MISSING) for key in keys]
        indices = index.get_indices(rows, insert=True)
        assert indices.tolist() == [expected.setdefault(key, len(expected)) for key in keys]
    assert list(map(tuple, index.states.tolist())) == list(expected)


def test_graph_has_each_chance_outcome_and_omits_illegal_actions(register_ledge):
    graph = enumerate_states(register_ledge(), objective="F goal")
    assert graph.index.states[:, 0].tolist() == [0, 1, 2]
    assert graph.initial_probs.tolist() == [0.25, 0.75]
    assert graph.game.chance_probs.tolist() == [0.25, 0.75]
    # By position, action and chance. Jumping is illegal at position 0, so it equals waiting.
    assert graph.successors.tolist() == [
        [[0, 0], [1, 1], [0, 0]],
        [[1, 1], [2, 2], [ENDED, ENDED]],
        [[2, 2], [ENDED, ENDED], [ENDED, ENDED]],
    ]
    assert graph.letter_values[graph.letters[1, 2], 0].tolist() == [False, True]


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_plugin_game_is_solved_exactly(register_ledge, dtype):
    env_id = register_ledge(start=lambda _, draws: (draws[:, 0] >= 0.25).astype(dtype))
    keys = {"objective": "F goal", "max_steps_per_episode": 1, "seats": {"*": "random"}}
    config = load_env_config(env_id, keys)
    solution = solve_game(config, config.build_assignment())
    # Only a successful jump from position 1 reaches the goal in one step.
    assert solution.best_response["player_0"] == pytest.approx(0.75 * 0.75)
    assert solution.satisfaction["player_0"] == pytest.approx(0.75 * 0.75 / 3)


@pytest.mark.parametrize(
    "get_steps",
    [
        lambda draws: draws[:, 0] < 0.2501,
        lambda draws: abs(draws[:, 0] - 0.4) < 0.01,
        lambda draws: np.random.default_rng().random(len(draws)) < 0.25,
    ],
)
def test_undeclared_chance_is_refused_in_enumeration_and_in_episodes(register_ledge, get_steps):
    def play(_, state, actions, draws):
        return Turn((state + get_steps(draws)) % 3)

    config = load_env_config(register_ledge(play=play), {})
    with pytest.raises(InputError, match="does not describe the chance in play"):
        StateGraph(config.to_arena_spec())
    batch = config.create_arena(100_000)
    batch.reset()
    with pytest.raises(InputError, match="does not describe the chance in play"):
        batch.step(np.zeros(100_000, int))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"draw_thresholds": ()}, "for each of num_draws=1"),
        ({"draw_thresholds": (0.25,)}, "for each of num_draws=1"),
        ({"draw_thresholds": ((25,),)}, "from 0 to 1"),
        ({"draw_thresholds": ((0.5,),)}, "does not describe the chance in start"),
        ({"is_enumerable": False}, "no effect without is_enumerable"),
    ],
)
def test_invalid_draw_thresholds_are_refused(register_ledge, members, message):
    with pytest.raises(InputError, match=message):
        enumerate_states(register_ledge(**members))


@pytest.mark.parametrize("starts", [None, [[0, 0], [0, 1]], [[0, 0], [99, 99]]])
def test_the_largest_grid_is_refused_without_stepping(monkeypatch, starts):
    monkeypatch.delattr(PursuitGame, "list_initial_states")
    layout = {"rows": ["." * 100] * 100, "starts": starts}
    env_file = {"env_file": "pursuit_shield.yaml", "layout": layout}
    with pytest.raises(InputError, match=r"shield: .* the limit is 4,000,000 states"):
        load_env_config("combatrl/Pursuit-v0", env_file).create_arena(1)


@pytest.mark.parametrize(
    ("row", "horizon", "expected"), [("......", 9, 3 * 3), ("......", 2, 2 * 2), (".g....", 9, 4)]
)
def test_the_lower_bound_counts_only_reachable_states(row, horizon, expected):
    layout = {"rows": [row], "starts": [[0, 0], [0, 5]]}
    graph = enumerate_states("combatrl/Pursuit-v0", num_agents=2, layout=layout, max_steps=horizon)
    assert expected == graph.game.count_min_states(horizon) <= len(graph.index)


def test_a_large_game_is_refused_before_the_search(monkeypatch):
    monkeypatch.delattr(PursuitGame, "count_min_states")  # Only the probe can then refuse it.
    monkeypatch.delattr(StateGraph, "_explore_states")
    with pytest.raises(NotEnumerableError, match="the limit is 800,000 states"):
        enumerate_states(
            "combatrl/Pursuit-v0",
            layout={"rows": ["." * 20] * 20, "starts": [[5, 5], [10, 10], [15, 15]]},
        )


def test_a_long_chain_of_states_is_refused(register_ledge, monkeypatch):
    monkeypatch.setattr(state_graph, "_MAX_DEPTH", 3)
    with pytest.raises(NotEnumerableError, match="over 3 steps to reach"):
        enumerate_states(register_ledge(play=lambda _, state, *__: Turn(state + 2)))
