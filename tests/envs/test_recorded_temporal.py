"""Episodes recorded with nightly/learning-rational-strategies, replayed through both interfaces."""

import json

import numpy as np
import pytest

import combatrl
from combatrl import envs

GAMES = {
    "stag_hunt": (envs.StagHuntMatrix, "combatrl/StagHunt-v0"),
    "pursuit": (envs.PursuitEvasion, "combatrl/Pursuit-v0"),
}
pytestmark = pytest.mark.filterwarnings("ignore::combatrl.validation.errors.SettingWarning")


@pytest.fixture(params=GAMES)
def recorded_cases(request, reference):
    cases = json.loads((reference / "temporal" / f"{request.param}.json").read_text())["cases"]
    assert len(cases) > 70
    return *GAMES[request.param], cases


def get_verdict_rewards(case):
    return [[0] * len(case["satisfied"])] * (len(case["actions"]) - 1) + [
        list(map(int, case["satisfied"]))
    ]


def test_unwrapped_games_replay(recorded_cases):
    game, _, cases = recorded_cases
    for case in cases:
        env, actual = game(**case["config"]), {"positions": [], "observations": [], "labels": []}
        env.reset()
        for step, actions in enumerate(case["actions"]):
            observations, rewards, terminated, _, _ = env.step(
                dict(zip(env.agents, actions, strict=True))
            )
            native = (
                case["native_rewards"][step] if "native_rewards" in case else [0] * len(actions)
            )
            assert list(rewards.values()) == pytest.approx(native), case["id"]
            actual["labels"].append(sorted(env.get_true_labels()))
            actual["observations"].append(observations["player_1"].tolist())
            if "positions" in case:
                actual["positions"].append([list(cell) for cell in env.get_state()[5]])
        assert terminated["player_0"] == case["terminated"], case["id"]
        assert all(actual[key] == case[key] for key in actual.keys() & case.keys()), case["id"]


@pytest.mark.parametrize("mode", ["objective", "handcrafted"])
def test_the_wrappers_replay(recorded_cases, mode):
    game, _, cases = recorded_cases
    for case in cases:
        wrapper = getattr(envs, case["objective"])
        env = wrapper(game(**case["config"]), case["horizon"], reward_mode=mode)
        expected = (
            case["handcrafted_rewards"] if mode == "handcrafted" else get_verdict_rewards(case)
        )
        env.reset()
        for step, actions in enumerate(case["actions"]):
            _, rewards, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
            assert list(rewards.values()) == pytest.approx(expected[step]), case["id"]
            assert list(infos["player_0"]["ltlf_true_props"]) == case["labels"][step], case["id"]
            accepting = [
                env.automata[agent].accepting[state] for agent, state in env.monitor_states.items()
            ]
            assert accepting == case["accepting"][step], case["id"]
        assert env.agents == [], case["id"]


@pytest.mark.parametrize("mode", ["objective", "handcrafted"])
def test_a_batch_replays(recorded_cases, mode):
    _, env_id, cases = recorded_cases
    for case in cases:
        keys = {"objective": case["objective"], "max_steps_per_episode": case["horizon"]}
        batch = combatrl.make_batch(env_id, 2, **case["config"], **keys, reward_mode=mode)
        batch.reset()
        steps = [batch.step([actions] * 2) for actions in case["actions"]]
        expected = (
            case["handcrafted_rewards"] if mode == "handcrafted" else get_verdict_rewards(case)
        )
        np.testing.assert_allclose(
            [step.rewards[1] for step in steps], expected, err_msg=case["id"]
        )
        assert [bool(step.finished) for step in steps[::-1]] == [True] + [False] * (len(steps) - 1)
        assert steps[-1].finished.outcomes[1, :, 0].tolist() == case["satisfied"], case["id"]
