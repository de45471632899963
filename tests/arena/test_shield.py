"""Shields, against a minimax search that shares no code with the games or the automata."""

import copy
from functools import cache

import numpy as np
import pytest

import combatrl
from combatrl.arena import safety_game, shield
from combatrl.arena.plugin_labels import PLUGIN_LABELS, PluginLabel
from combatrl.envs.registry import load_env_config
from combatrl.evaluation.solver import solve_game
from combatrl.jit.devices import to_numpy
from combatrl.jit.testing import emulate_cuda
from combatrl.validation.errors import InputError

PURSUIT, OFFICE, STAG_HUNT = (
    "combatrl/Pursuit-v0",
    "combatrl/OfficeWorld-v0",
    "combatrl/StagHunt-v0",
)
SHIFTS = ((0, -1), (0, 1), (-1, 0), (1, 0), (0, 0))
#: A loop, on which the intruder can flee forever, and a dead end, in which it is caught in time.
ROWS = [".......", ".#.####", "...####"]
CHASE = {
    "num_agents": 2,
    "layout": {"rows": ROWS, "starts": [[2, 0], [0, 2]]},
    "slip_intruder_prob": 0,
    "max_steps_per_episode": 14,
    "objective": {"player_0": "F collision", "player_1": "G !collision"},
    "shield": ["player_1"],
}


def sample_actions(masks, rng):
    return (rng.random(masks.shape) + masks).argmax(-1)


def move(position, action):
    row, column = np.add(position, SHIFTS[action]).tolist()
    is_free = 0 <= row < len(ROWS) and 0 <= column < len(ROWS[0]) and ROWS[row][column] != "#"
    return (row, column) if is_free else position


@cache
def can_escape(guard, intruder, action, steps_left):
    target = move(intruder, action)
    return all(
        next_guard != target
        and (
            steps_left == 1
            or any(can_escape(next_guard, target, a, steps_left - 1) for a in range(5))
        )
        for next_guard in {move(guard, guard_action) for guard_action in range(5)}
    )


@pytest.mark.parametrize("seats", [{"*": "learner"}, {"player_0": "random", "*": "learner"}])
def test_pursuit_masks_equal_a_minimax_search(seats):
    batch, rng = combatrl.make_batch(PURSUIT, 64, seats=seats, **CHASE), np.random.default_rng(0)
    masks, masks_by_positions = batch.reset()[1], {}
    for _ in range(30):
        for env_index, length in enumerate(batch.lengths.tolist()):
            positions = batch.game.get_positions(env_index)
            expected = [can_escape(*positions, action, 14 - length) for action in range(5)]
            assert masks[env_index, -1].tolist() == expected
            masks_by_positions.setdefault(positions, set()).add(tuple(expected))
        assert masks[:, :-1].all()
        masks = batch.step(sample_actions(masks, rng)).masks
    # The time limit matters.
    assert max(map(len, masks_by_positions.values())) > 1


@pytest.mark.parametrize("horizon", [50, 51])
def test_masks_follow_a_cycle_in_the_steps_left(horizon):
    """The intruder must enter and leave the goal in turn, and be on it at the timeout."""
    keys = {
        "layout": {"rows": [".#.g"], "starts": [[0, 0], [0, 2]]},
        "objective": "G(WX !goal_reached <-> goal_reached | last) & G(timeout -> goal_reached)",
        "terminates_after_goal": False,
        "max_steps": horizon,
        "max_steps_per_episode": horizon,
    }
    masks = combatrl.make_batch(PURSUIT, 1, **CHASE | keys).reset()[1]
    assert masks[0, 1].tolist() == ([0, 1, 0, 0, 0] if horizon % 2 else [1, 0, 1, 1, 1])


def test_chance_is_an_adversary_and_illegal_actions_stay_masked(register_ledge):
    keys = {"objective": "F goal & G !fallen", "shield": True}
    batch = combatrl.make_batch(register_ledge(), 20, **keys)
    assert batch.reset()[1].tolist() == [[[1, 1, 0]]] * 20
    unshielded = combatrl.make_batch("test/Ledge-v0", 20, **keys | {"shield": False})
    assert unshielded.reset()[1][:, 0, 2].any()


def test_a_goal_that_ends_with_the_others_is_shielded_jointly():
    """player_0 cannot avoid `mirrored` for two steps, unless the episode ends after one."""
    objective = {"player_0": "player_0_stag & WX mirrored", "player_1": "true"}
    keys = {"objective": objective, "stop_when_satisfied": True, "shield": "player_0"}
    assert combatrl.make_batch(STAG_HUNT, 1, **keys).reset()[1].tolist() == [[[0, 1], [1, 1]]]
    objective["player_1"] = "X true"
    with pytest.raises(InputError, match="no safe action at the start"):
        combatrl.make_batch(STAG_HUNT, 1, **keys)


@pytest.mark.parametrize(
    "objective", ["OfficeCoffee", {"reward_machine": "office_world/coffee.rm"}, "G !is_plant"]
)
def test_office_world_masks_exactly_the_moves_onto_plants(objective, monkeypatch):
    plants = {(4, 1), (7, 1), (4, 7), (7, 7), (1, 4), (10, 4)}

    def is_plant(state):
        return np.isin(100 * state["x"] + state["y"], [100 * x + y for x, y in plants])[:, 0]

    monkeypatch.setitem(PLUGIN_LABELS, "office_world", {"is_plant": PluginLabel(is_plant, False)})
    batch, rng = (
        combatrl.make_batch(OFFICE, 8, objective=objective, shield=True),
        np.random.default_rng(0),
    )
    observations, masks = batch.reset()
    for _ in range(300):
        targets = observations[:, :, :2] + np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
        assert masks[:, 0].tolist() == [[tuple(xy) not in plants for xy in row] for row in targets]
        observations, masks, *_ = batch.step(sample_actions(masks, rng))


def test_scripted_players_and_best_responses_follow_the_shield(register_ledge):
    keys = {"objective": "F goal & G !fallen", "seats": {"*": "jump"}, "shield": True}
    config = load_env_config(register_ledge(), keys | {"max_steps_per_episode": 2})
    solution = solve_game(config, config.build_assignment())
    # The script's jump is masked, so it waits or walks at random. Position 1 needs two walks.
    assert solution.satisfaction["player_0"] == pytest.approx(0.75 / 4)
    assert solution.best_response["player_0"] == pytest.approx(0.75)


def test_a_callers_unsafe_action_is_refused_and_changes_nothing():
    batch = combatrl.make_batch(OFFICE, 2, shield=True)
    batch.reset()
    batch.step([0, 1])
    batch = copy.deepcopy(batch)
    with pytest.raises(InputError, match=r"action 1 \(right\) of player_0 is masked in env 1"):
        batch.step([1, 1])
    assert batch.step([2, 3]).observations[:, 0, :2].tolist() == [[2, 1], [2, 1]]

    env = combatrl.make_parallel(OFFICE, shield=True)
    env.reset()
    assert env.step({"player_0": 1})[-1]["player_0"]["action_mask"].tolist() == [1, 0, 1, 1]
    with pytest.raises(InputError, match="is masked"):
        env.step({"player_0": 1})


def test_a_device_has_the_same_masks_and_replaces_an_unsafe_action():
    cpu, rng = combatrl.make_batch(PURSUIT, 4, **CHASE), np.random.default_rng(0)
    with emulate_cuda(use_simulator=True) as launches:
        device = combatrl.make_batch(PURSUIT, 4, device="cuda", **CHASE)
        masks = cpu.reset()[1]
        device.reset()
        while masks.all() or cpu.lengths.min() < 8:
            actions = sample_actions(masks, rng)
            masks = cpu.step(actions).masks
            assert (to_numpy(device.step(actions).masks) == masks).all()
        device.load_actions(masks.argmin(2))
        device.advance()
        assert np.take_along_axis(masks, to_numpy(device.actions)[..., None], 2).all()
        with pytest.raises(InputError, match="of player_1 is masked"):
            _ = device.finished
    shield_launches = [
        item for item in launches if item.kernel.function.__module__ == shield.__name__
    ]
    assert len(shield_launches) == 2
    assert all(".entry" in launch.compile_to_ptx() for launch in shield_launches)


@pytest.mark.parametrize(
    ("env_id", "keys", "message"),
    [
        (PURSUIT, CHASE | {"slip_intruder_prob": 0.1}, "no safe action .* can slip"),
        (
            PURSUIT,
            CHASE
            | {"objective": {"player_0": "G !collision", "*": "true"}, "shield": True}
            | {"layout": {"rows": ["...."]}},
            r"player_0 has no safe action at the start.* `shield: \[player_1\]`",
        ),
        (PURSUIT, CHASE | {"shield": ["player_2"]}, "shield: unknown agent id or pattern"),
        (PURSUIT, {"shield": True}, "shield: does nothing without an `objective`"),
        (PURSUIT, CHASE | {"shield": 1}, "must be true, false, or a list"),
        ("combatrl/Coins-v0", {"objective": "true", "shield": True}, "cannot be enumerated"),
        ("combatrl/Combat-v0", {"objective": "true", "shield": True}, "cannot be enumerated"),
        (OFFICE, {"objective": "G !mail", "shield": True}, "exceed the limit"),
    ],
)
def test_an_impossible_shield_is_refused_with_the_reason(env_id, keys, message, monkeypatch):
    if env_id == OFFICE:
        monkeypatch.setattr(safety_game, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(InputError, match=message):
        combatrl.make_batch(env_id, 1, **keys)
