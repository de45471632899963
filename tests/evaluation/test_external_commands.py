"""The commands on Gymnasium and PettingZoo envs."""

import json
import os
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo.classic import connect_four_v3

import combatrl
from combatrl.arena.video_replay import MAX_IMAGE_SIDE, MAX_VIDEO_FRAMES
from combatrl.envs.external.config import ExternalConfig
from combatrl.replays.loading import open_replay

CONNECT_FOUR = "pettingzoo.classic.connect_four_v3.env"
WALK = f"{__name__}.Walk"


class Walk(gymnasium.Env):
    """Pays the action. Its image's brightness is the step count."""

    observation_space, action_space = Box(0, 1000, (2,)), Discrete(2)

    def __init__(self, length=5, fault=None):
        self.length, self.fault = length, fault
        self.metadata = {"render_modes": [] if fault == "no_mode" else ["rgb_array"]}

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.step_count += 1
        noise = int.from_bytes(os.urandom(4)) / 2**32 if self.fault == "unseeded" else 0
        is_last = self.step_count == self.length
        return np.float32([self.step_count, noise]), float(action), is_last, False, {}

    def render(self):
        if self.fault == "no_display":
            raise OSError("<no display>")
        return np.full((20, 600, 3), self.step_count // 3, np.uint8)


def label_walk(env, observation, info):
    return {"far": bool(observation[0] >= 3)}


@pytest.fixture(autouse=True)
def _make_importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


def test_a_replay_is_a_bounded_video_of_the_episode(run):
    config = {"length": 700, "num_workers": 0}
    played = combatrl.play_episode(env=WALK, config=config, save_replay=True)
    animation = open_replay(Path(played["replay"]))
    images = list(animation.render_frames(range(len(animation.times))))
    assert len(images) <= MAX_VIDEO_FRAMES + 1
    assert (animation.times[-1], images[0].shape) == (700, (16, MAX_IMAGE_SIDE, 3))
    expected = [step // 3 for step in animation.times]
    assert [image.mean() for image in images] == pytest.approx(expected, abs=3)
    assert run("replay", played["replay"], "--gif").code == 0

    path = Path(played["replay"], "video.jsonl")
    path.write_text(path.read_text().replace('"image": "', '"image": "AAAA', 1))
    assert "must be WebP" in run("replay", played["replay"], "--validate").err


@pytest.mark.parametrize(
    ("fault", "expected", "replay_count"),
    [
        ("no_mode", "has no &#39;rgb_array&#39;", 2),
        ("no_display", "&lt;no display&gt;", 2),
        ("unseeded", "the env is not reproducible", 0),
    ],
)
def test_a_report_says_why_it_has_no_video(fault, expected, replay_count):
    combatrl.evaluate_policies(env=WALK, config={"fault": fault}, episodes=4, report="report")
    page = Path("report/report.html").read_text()
    assert (expected in page, "image/webp" in page) == (True, False)
    assert len(list(Path("report").glob("replays/*"))) == replay_count


def test_an_unseeded_env_fails_check_and_saves_no_replay(run):
    flags = ("--env", WALK, "--set", "fault=unseeded")
    assert "two different episodes" in run("check", *flags).err
    output = run("play", *flags, "--save-replay")
    assert (output.code, "not reproducible" in output.err) == (1, True)
    assert not list(Path().glob("replays/*"))
    assert run("check", "--env", "Pendulum-v1", "--episodes", 1, "--json").json["ok"]


def test_an_objective_is_evaluated_and_verified():
    config = {"labelling_function": f"{__name__}.label_walk", "max_steps_per_episode": 4}
    for formula, expected in (("F far", 1), ("G !far", 0)):
        arguments = {"env": WALK, "config": config | {"objective": formula}, "episodes": 3}
        assert combatrl.evaluate_policies(**arguments)["satisfied_rate"] == expected
        verified = combatrl.verify_policy("random", deviation_steps=0, **arguments)
        assert verified["satisfaction"] == {"agent_0": expected}


def test_a_recurrent_policy_plays_turns_as_it_does_in_pettingzoos_loop(
    create_external_policy, run, monkeypatch
):
    policy = create_external_policy(CONNECT_FOUR, "first", {"use_lstm": True})
    env, moves = connect_four_v3.env(), {"player_0": [], "player_1": []}
    memories, returns = {agent: policy.new_memory() for agent in moves}, {}
    env.reset(seed=0)
    for agent in env.agent_iter():
        observation, returns[agent], terminated, *_ = env.last()
        env.step(action := None if terminated else policy.act(observation, memory=memories[agent]))
        moves[agent] += [action] * (not terminated)

    # The second batch reuses the arena, with its hidden states.
    monkeypatch.setattr(ExternalConfig, "evaluation_batch_size", 2)
    seats = json.dumps({"seats": {"player_0": "learner", "player_1": "run:first"}})
    run("evaluate", "first", "--config", seats, "--episodes", 4, "--out", "rollouts.pkl")
    rollouts = pickle.loads(Path("rollouts.pkl").read_bytes())
    assert len(rollouts) == 4
    for rollout in rollouts:
        assert {agent: [row[1] for row in rows] for agent, rows in rollout.items()} == moves
        assert {agent: rows[-1][3] for agent, rows in rollout.items()} == returns

    create_external_policy(CONNECT_FOUR, "second", {"use_lstm": True})
    result = run("tournament", "first", "second", "--episodes", 2, "--json").json
    for standing in result["standings"]:
        rates = [side["win_rate"] - side["loss_rate"] for side in standing["by_side"].values()]
        assert rates == list(returns.values())
