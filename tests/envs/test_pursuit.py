from collections import Counter

import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import combatrl
from combatrl import InputError
from combatrl.envs import PursuitEvasion

LEFT, RIGHT, UP, DOWN, STAY = range(5)


def make_deterministic_env(rows, *starts, **options):
    layout = {"rows": rows, "starts": starts}
    env = PursuitEvasion(
        num_agents=len(starts), layout=layout, slip_guard_prob=0, slip_intruder_prob=0, **options
    )
    env.reset()
    return env


def step_env(env, *actions):
    return env.step(dict(zip(env.possible_agents, actions, strict=True)))


def get_positions(env):
    return env.get_state()[5]


def test_walls_and_edges_block_but_agents_swap_freely():
    env = make_deterministic_env(["..#"], (0, 0), (0, 1))
    step_env(env, UP, RIGHT)
    assert get_positions(env) == ((0, 0), (0, 1))
    step_env(env, RIGHT, LEFT)
    assert (get_positions(env), env.get_true_labels()) == (((0, 1), (0, 0)), set())


def test_episode_runs_one_labelled_step_after_the_goal():
    env = make_deterministic_env([".g."], (0, 0), (0, 2))
    _, _, terminated, _, infos = step_env(env, STAY, LEFT)
    assert not terminated["player_0"]
    assert infos["player_1"]["property_satisfied"] is True
    _, _, terminated, truncated, infos = step_env(env, RIGHT, STAY)
    assert (terminated["player_1"], truncated["player_1"], env.agents) == (True, False, [])
    assert infos["player_1"] == {
        "t": 2,
        "collision": True,
        "goal_reached": True,
        "property_satisfied": False,
    }
    with pytest.raises(ResetNeeded):
        step_env(env, STAY, STAY)


def test_collision_types_have_distinct_labels_and_rewards():
    options = {"reward_guard_agent_collision": 2, "reward_normal_agent_collision": -1}
    env = make_deterministic_env(
        ["...."], (0, 0), (0, 1), (0, 3), terminates_after_collision=False, **options
    )
    assert list(step_env(env, STAY, RIGHT, LEFT)[1].values()) == [0, -1, -1]
    assert env.get_true_labels() == {"collision", "collision_ever", "intruder_intruder_collision"}
    assert list(step_env(env, RIGHT, LEFT, LEFT)[1].values()) == [4, -1, -1]
    assert env.get_true_labels() == {"collision", "collision_ever", "guard_intruder_collision"}
    step_env(env, LEFT, STAY, RIGHT)
    assert env.get_true_labels() == {"collision_ever"}


def test_step_limit_truncates_and_missing_action_defaults_to_stay():
    env = make_deterministic_env(["..."], (0, 0), (0, 2), max_steps=1)
    _, _, terminated, truncated, _ = env.step({})
    assert (terminated["player_0"], truncated["player_0"]) == (False, True)
    assert (get_positions(env), env.get_true_labels()) == (((0, 0), (0, 2)), {"timeout"})


def test_slip_is_uniform_over_free_neighbours():
    layout = {"rows": ["#.#.", "...#"], "starts": [[1, 1], [0, 3]]}
    options = {"num_agents": 2, "layout": layout, "slip_guard_prob": 0.6, "slip_intruder_prob": 1}
    batch = combatrl.make_batch("combatrl/Pursuit-v0", 20_000, seed=0, **options)
    batch.reset()
    batch.step(np.full((20_000, 2), STAY))
    counts = Counter(map(batch.game.get_positions, range(20_000)))
    frequencies = {guard: count / 20_000 for (guard, _), count in counts.items()}
    assert frequencies == pytest.approx(
        {(1, 1): 0.4, (0, 1): 0.2, (1, 0): 0.2, (1, 2): 0.2}, abs=0.012
    )
    assert {intruder for _, intruder in counts} == {(0, 3)}


def test_without_starts_agents_get_distinct_floor_cells():
    env, starts = PursuitEvasion(num_agents=2, layout={"rows": ["g..#."]}), set()
    for _ in range(100):
        env.reset()
        starts.add(tuple(column for _, column in get_positions(env)))
    assert starts == {(1, 2), (1, 4), (2, 1), (2, 4), (4, 1), (4, 2)}


def test_the_observation_is_a_plane_for_each_channel():
    env = PursuitEvasion(flatten_observations=False)
    planes = env.reset()[0]["player_2"]
    assert env.channel_names() == ["wall", "goal", "guard_0", "agent_1", "agent_2"]
    assert planes.sum((0, 1)).tolist() == [37, 21, 1, 1, 1]
    assert np.argwhere(planes[..., 2:].transpose(2, 0, 1))[:, 1:].tolist() == [
        [5, 4],
        [1, 2],
        [1, 6],
    ]
    assert (env.state() == planes).all()
    assert (env.num_cells(), env.action_names(2), env.action_names(9)) == (81, "up", "action_9")
    assert PursuitEvasion(num_agents=2).state_space.shape == (324,)


def test_snapshot_reproduces_slips_and_the_next_episode():
    def continue_episode(env):
        trajectory = [step_env(env, STAY, STAY, STAY)[0]["player_0"].tolist() for _ in range(3)]
        env.reset()
        return [*trajectory, step_env(env, STAY, STAY, STAY)[0]["player_0"].tolist()]

    env, other = (PursuitEvasion(slip_guard_prob=1, slip_intruder_prob=1) for _ in range(2))
    env.reset(seed=5)
    step_env(env, STAY, STAY, STAY)
    other.set_state(env.get_state())
    assert continue_episode(other) == continue_episode(env)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([(1, 1)], "expected 2"),
        ([(1, 1), (0, 0)], "is a wall"),
        ([(1, 1), (-1, 3)], "off the grid"),
    ],
)
def test_invalid_snapshot_raises_and_preserves_state(cells, message):
    env = PursuitEvasion(num_agents=2)
    env.reset()
    before = env.get_state()
    with pytest.raises(ValueError, match=message):
        env.set_state((*before[:5], cells, None))
    assert env.get_state() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_agents": 4}, "num_agents: should be less than or equal to 3"),
        ({"slip_gaurd_prob": 0}, "Did you mean 'slip_guard_prob'"),
        ({"layout": {"rows": ["...", ".."]}}, r"rows\[1\]: has 2 cells"),
        ({"layout": {"rows": [".x."]}}, "unknown cell 'x'"),
        ({"layout": {"rows": [None]}}, "in quotes"),
        ({"layout": {"rows": ["..g"]}}, "3 agents need as many floor cells"),
        ({"layout": {"rows": ["..#"], "starts": [[0, 0], [0, 1], [0, 2]]}}, "is a wall"),
        ({"layout": {"rows": ["..."], "starts": [[0, 0], [0, 1], [0, 1]]}}, "the same cell"),
        ({"layout": {"rows": ["..."], "starts": [[0, 0]]}}, "1 positions for 3 agents"),
    ],
)
def test_invalid_option_error_names_the_option(options, message):
    with pytest.raises(InputError, match=message):
        PursuitEvasion(**options)


def test_layout_file_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "room.yaml").write_bytes(b"\xef\xbb\xbfrows: |\r\n  #.G \r\n  ...\r\n")
    assert PursuitEvasion(layout="room.yaml").rules.layout.rows == ["#.g", "..."]


def test_unknown_action_raises():
    batch = combatrl.make_batch("combatrl/Pursuit-v0", 1)
    batch.reset()
    with pytest.raises(InputError, match=r"unknown action 5.*4 \(stay\)"):
        batch.step([[0, 5, 0]])
    with pytest.raises(InputError, match="unknown action -1"):
        step_env(make_deterministic_env([".."], (0, 0), (0, 1)), 0, -1)


def test_rendering(capsys):
    step_env(make_deterministic_env(["#.g."], (0, 1), (0, 3), render_mode="human"), RIGHT, STAY)
    assert capsys.readouterr().out == "#.01\n\n"
    frame = make_deterministic_env(["..."], (0, 0), (0, 2), render_mode="rgb_array").render()
    assert len({tuple(frame[18, x]) for x in (18, 54, 90)}) == 3
