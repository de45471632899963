import json
from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl import InputError
from combatrl.envs import BoolRewardWrapper, StagHuntMatrix
from combatrl.envs.registry import load_env_config
from combatrl.ltlf.reward_machine_files import parse_reward_machine

HUNT, OFFICE = "combatrl/StagHunt-v0", "combatrl/OfficeWorld-v0"
KEY_AND_EXIT = """\
0 # start
[2] # ends the episode
(0,0,'!k&!t',ConstantRewardFunction(0))
(0,1,'k&!t',ConstantRewardFunction(0))
(1,1,'!x&!t',ConstantRewardFunction(0))
(1,2,'x&!t',ConstantRewardFunction(1))
"""
#: In Stag Hunt, these joint actions give the key, the exit, a trap and nothing.
KEY, EXIT, TRAP, WAIT = [0, 0], [1, 1], [1, 0], [0, 1]
HUNT_LABELS = {"k": "both_hare", "x": "both_stag", "t": "unmirrored"}


def write_machine(*edges, header="0\n[9]"):
    lines = [f"({a},{b},'{guard}',ConstantRewardFunction({r}))" for a, b, guard, r in edges]
    return "\n".join([header, *lines])


def play_hunt(objective, joint_actions, **env_config):
    """Return each step's rewards, and the finished episode if there is one."""
    batch = combatrl.make_batch(HUNT, 1, objective=objective, **env_config)
    batch.reset()
    steps = [batch.step([actions]) for actions in joint_actions]
    assert not any(step.finished for step in steps[:-1])
    return np.array([step.rewards[0] for step in steps]), steps[-1].finished


def play_office(path, **env_config):
    objective = {"reward_machine": KEY_AND_EXIT, "labels": {"k": "a", "x": "b", "t": "plant"}}
    batch = combatrl.make_batch(OFFICE, 1, objective=objective, **env_config)
    batch.reset()
    steps = [batch.step(["URDL".index(move)]) for move in path]
    return [step.rewards.item() for step in steps], steps[-1].finished


def test_shaping_has_the_published_values_and_is_not_part_of_the_return():
    assert parse_reward_machine(KEY_AND_EXIT.splitlines(), "").potentials == (-0.9, -1, 0, 0)
    rewards, episode = play_office("DULUURUULUU", shaping=True)
    assert rewards == pytest.approx([0.09, 0.09, 0, *[0.1] * 7, 2])
    assert (episode.returns.item(), episode.outcomes.item()) == (1, True)


@pytest.mark.parametrize(
    ("path", "verdict"), [("DULUURUULUU", 1), ("LRRR", 0), ("L" + "D" * 11, 0)]
)
def test_shaping_adds_a_constant_to_the_discounted_return(path, verdict):
    rewards, episode = play_office(path, shaping=True, shaping_gamma=0.7, max_steps=12)
    assert episode.returns.item() == verdict
    expected = 0.9 + verdict * 0.7 ** (len(path) - 1)
    assert np.dot(rewards, 0.7 ** np.arange(len(path))) == pytest.approx(expected)


def test_shaping_gamma_defaults_to_the_learners():
    env_config = {"objective": {"reward_machine": "office_world/mail.rm"}, "shaping": True}
    for overrides, expected in (({}, 0.97), ({"shaping_gamma": 0.5}, 0.5)):
        config = load_env_config(OFFICE, env_config | overrides).with_learner_gamma(0.97)
        assert config.to_arena_spec().objective.shaping_gamma == expected


def test_failure_after_the_key_pays_nothing():
    objective = {"reward_machine": KEY_AND_EXIT, "labels": HUNT_LABELS}
    rewards, episode = play_hunt(objective, [KEY, TRAP])
    assert not rewards.any()
    assert not episode.outcomes.any()


def test_parallel_edges_and_terminal_states_keep_their_own_rewards():
    machine = write_machine(
        (5, 5, "both_hare", 0.25),
        (5, 5, "player_0_hare", -0.5),
        (5, 1, "both_stag", 3),
        (5, 0, "True", -7),
        (5, 1, "True", 100),
        (1, 5, "True", 100),
        header="5\n[0, 1]",
    )
    for last_actions, reward in ((EXIT, 3), (TRAP, -7)):
        rewards, episode = play_hunt({"reward_machine": machine}, [KEY, WAIT, last_actions])
        assert rewards[:, 0].tolist() == [0.25, -0.5, reward]
        assert episode.outcomes.all() == (reward > 0)


@pytest.mark.parametrize(
    ("edges", "accepted"),
    [
        ([(0, 9, "a", 1), (0, 9, "b", 0)], "a"),
        ([(0, 9, "a", -1), (0, 9, "b", -50), (0, 0, "True", -1)], "a"),
        ([(0, 9, "a", 0), (0, 0, "b", 1)], ""),
        ([(0, 9, "!a&b|a&!False&!b|False", 2)], "ab"),
    ],
)
def test_paying_edge_into_a_terminal_state_satisfies(edges, accepted):
    machine = parse_reward_machine(write_machine(*edges).splitlines(), "")
    assert "".join(atom for atom in "abc" if machine.accepts([[atom]])) == accepted


def test_episode_continues_until_every_agents_goal_is_finished():
    machine = {"reward_machine": write_machine((0, 9, "s", 2), (0, 0, "True", 0))}
    machine["labels"] = {"s": "{p}_stag"}
    rewards, episode = play_hunt(machine, [TRAP, TRAP, EXIT])
    assert (rewards.tolist(), episode.outcomes.all()) == ([[2, 0], [0, 0], [0, 2]], True)
    objective = {"player_0": machine, "*": "G unmirrored"}
    rewards, episode = play_hunt(objective, [TRAP] * 3, max_moves=3)
    assert (rewards.tolist(), episode.outcomes.all()) == ([[2, 0], [0, 0], [0, 1]], True)


def test_wrapper_takes_a_machine():
    env = BoolRewardWrapper(
        StagHuntMatrix(), {"reward_machine": KEY_AND_EXIT, "labels": HUNT_LABELS}
    )
    env.reset()
    rewards = [env.step(dict(zip(env.agents, pair, strict=True)))[1] for pair in (KEY, EXIT)]
    assert ([reward["player_1"] for reward in rewards], env.agents) == ([0, 1], [])


def test_stored_config_inlines_a_file_with_bom_and_crlf(tmp_path):
    path = tmp_path / "task.txt"
    path.write_bytes(b"\xef\xbb\xbf" + KEY_AND_EXIT.replace("\n", "\r\n\r\n").encode())
    (tmp_path / "env.yaml").write_text(
        f"env_id: {HUNT}\nobjective: {{reward_machine: task.txt, labels: {HUNT_LABELS}}}"
    )
    stored = load_env_config(HUNT, {"env_file": str(tmp_path / "env.yaml")}).to_dict()
    path.unlink()
    config = load_env_config(HUNT, stored)
    assert config.to_dict() == stored
    assert config.goals["player_0"].caption == "reward machine task.txt"
    assert config.goals["player_0"].accepts([["both_hare"], ["both_stag"]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 # start", "u0", "line 1: expected the initial state"),
        ("[2]", "2", "line 2: expected the terminal states"),
        ("[2]", "[0]", "line 2: the initial state 0 cannot be terminal"),
        ("[2]", "[]", "line 6: state 2 has no edge of its own"),
        ("(1))", "(1)", "line 6: expected ConstantRewardFunction"),
        ("(1))", "(nan))", "line 6: the reward must be within"),
        ("(1))", "(open('FILE', 'w')))", "line 6: the reward must be a number"),
        ("ConstantRewardFunction(1)", "RewardControl()", "line 6: expected ConstantReward"),
        ("'k&!t'", "'!(k|t)'", "line 4: expected an atom"),
        ("'k&!t'", "'k&&t'", "line 4: expected an atom"),
        ("'k&!t'", "k", "line 4: expected an edge"),
        ("'k&!t'", "'z'", "line 4: the atom 'z' stands for no label"),
        ("'k&!t'", "'both_har'", "line 4: unknown label 'both_har'. Did you mean 'both_hare'"),
    ],
)
def test_error_names_the_file_and_the_line(tmp_path, old, new, message):
    path = tmp_path / "task.rm"
    path.write_text(KEY_AND_EXIT.replace(old, new.replace("FILE", str(tmp_path / "evaluated"))))
    with pytest.raises(InputError, match=f"objective: task.rm: {message}"):
        combatrl.make_batch(HUNT, 1, objective={"reward_machine": path, "labels": HUNT_LABELS})
    assert not (tmp_path / "evaluated").exists()


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (
            {"reward_machine": "envs/office_world/cofee.rm"},
            "Did you mean 'envs/office_world/coffee",
        ),
        ({"reward_machines": "a.rm"}, "Did you mean 'reward_machine'"),
        ({"reward_machine": "office_world/mail.rm", "label": {}}, "Did you mean 'labels'"),
        ({"reward_machine": "office_world/mail.rm", "labels": {"q": "a"}}, "unknown atom 'q'"),
        ("envs/office_world/mail.rm", r"Write `objective: \{reward_machine: envs"),
    ],
)
def test_invalid_source_is_refused(objective, message):
    with pytest.raises(InputError, match=message):
        combatrl.make_batch(OFFICE, 1, objective=objective)


def test_automaton_command_lists_and_draws_rewards(run, tmp_path):
    (path := tmp_path / "t1.txt").write_text(KEY_AND_EXIT)
    result = run("automaton", path, "--trace", "k; x", "--json", "--out", tmp_path / "a.dot").json
    assert (result["holds"], result["file_ids"]) == (True, [0, 1, 2, None])
    assert {"from": 1, "to": 2, "guard": "!t & x", "reward": 1} in result["edges"]
    assert '1 -> 2 [label="!t & x (pays 1)"]' in (tmp_path / "a.dot").read_text()


def test_replay_of_a_shaped_machine_is_valid_and_omits_the_shaping(run):
    flags = "--set", "objective={reward_machine: office_world/patrol.rm}", "--set", "shaping=true"
    assert run("play", "--env", OFFICE, *flags, "--save-replay", "--out", "replays").code == 0
    (directory,) = Path("replays").iterdir()
    assert run("replay", directory).code == 0
    lines = (directory / "frames.jsonl").read_text().splitlines()
    assert {json.loads(line)["rewards"]["player_0"] for line in lines} == {0}
