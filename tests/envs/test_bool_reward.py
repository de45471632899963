import copy
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Dict, Discrete, MultiBinary
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test, parallel_seed_test

import combatrl
from combatrl import InputError, envs
from combatrl.envs import BoolRewardWrapper, PursuitEvasion, StagHuntMatrix
from combatrl.envs.config.objective_definitions import load_builtin_objectives
from combatrl.validation.errors import SettingWarning

HARES, STAGS = {"player_0": 0, "player_1": 0}, {"player_0": 1, "player_1": 1}
SPLIT = {"player_0": 1, "player_1": 0}
BUILTIN_OBJECTIVES = [
    (game, env_id, name)
    for game, env_id, game_name in (
        (StagHuntMatrix, "combatrl/StagHunt-v0", "stag_hunt"),
        (PursuitEvasion, "combatrl/Pursuit-v0", "pursuit"),
    )
    for name in load_builtin_objectives(game_name)
]


class EchoEnv(ParallelEnv):
    """Each agent observes its own last action. Action 2 terminates that agent."""

    metadata = {}  # noqa: RUF012

    def __init__(self, agents=("a", "b"), masked=False):
        self.possible_agents, self.masked = list(agents), masked

    def observation_space(self, agent):
        space = Discrete(3)
        return Dict(observation=space, action_mask=MultiBinary(3)) if self.masked else space

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents.copy()
        observation = {"observation": 0, "action_mask": np.int8([1, 0, 1])} if self.masked else 0
        return dict.fromkeys(self.agents, observation), {agent: {} for agent in self.agents}

    def step(self, actions):
        terminations = {agent: action == 2 for agent, action in actions.items()}
        self.agents = [agent for agent in actions if not terminations[agent]]
        return actions, dict.fromkeys(actions, 7.0), terminations, dict.fromkeys(actions, False), {}


def label_pressed(observations, *_):
    return {f"{agent}_pressed" for agent, observation in observations.items() if observation == 1}


def make_stag_hunt(formulas, *arguments, **options):
    env = BoolRewardWrapper(StagHuntMatrix(), formulas, *arguments, **options)
    env.reset()
    return env


def collect_rewards(env, *steps, agent="player_0"):
    return [env.step(actions)[1][agent] for actions in steps]


@pytest.mark.filterwarnings("ignore:options has no effect")
@pytest.mark.parametrize(("game", "env_id", "name"), BUILTIN_OBJECTIVES)
def test_pettingzoo_api_and_seed_tests_pass(game, env_id, name):
    for make_env in (
        game,
        lambda: getattr(envs, name)(game()),
        lambda: combatrl.make_parallel(env_id, objective=name),
    ):
        parallel_api_test(make_env())
        parallel_seed_test(make_env)


@pytest.mark.parametrize(("game", "env_id", "name"), BUILTIN_OBJECTIVES)
@pytest.mark.parametrize("mode", ["objective", "handcrafted"])
def test_wrapper_and_batch_produce_equal_episodes(game, env_id, name, mode):
    options = {"shaping": True, "stop_when_decided": True, "reward_mode": mode}
    env, rng = getattr(envs, name)(game(), **options), np.random.default_rng(0)
    batch = combatrl.make_batch(env_id, 3, seed=5, objective=name, **options)
    observations, wrapper_observations = batch.reset()[0], env.reset(seed=7)[0]
    for actions in rng.integers(0, len(batch.game.action_names), (300, *batch.actions.shape)):
        assert (np.stack(list(wrapper_observations.values())) == observations[2]).all()
        for agent, observation in wrapper_observations.items():
            assert env.observation_space(agent).contains(observation)
        observations, _, rewards, terminated, truncated, _ = batch.step(actions)
        joint_action = dict(zip(env.agents, actions[2], strict=True))
        wrapper_observations, wrapper_rewards, *flags, _ = env.step(joint_action)
        assert list(wrapper_rewards.values()) == pytest.approx(rewards[2])
        assert [flag["player_1"] for flag in flags] == [terminated[2], truncated[2]]
        wrapper_observations = wrapper_observations if env.agents else env.reset()[0]


def test_verdict_terminates_the_episode_at_the_horizon():
    env = make_stag_hunt({"player_0": "F {p}_stag", "player_1": "F {o}_hare"}, 2)
    assert collect_rewards(env, SPLIT) == [0]
    _, rewards, terminated, truncated, infos = env.step(SPLIT)
    assert (rewards, env.agents) == ({"player_0": 1, "player_1": 0}, [])
    assert (set(terminated.values()), set(truncated.values())) == ({True}, {False})
    assert infos["player_0"]["ltlf_true_props"] == ("player_0_stag", "player_1_hare", "unmirrored")
    assert (infos["player_0"]["objective_reward"], infos["player_0"]["round"]) == (1, 2)
    with pytest.raises(ResetNeeded):
        env.step(SPLIT)


def test_observation_has_own_monitor_first_and_time_left_last():
    env = make_stag_hunt({"player_0": "F both_stag", "player_1": "X X true"}, 4)
    observation = env.step(STAGS)[0]
    assert observation["player_0"][5:].tolist() == [0, 1, 0, 1, 0, 0, 0.75]
    assert observation["player_1"][5:].tolist() == [0, 1, 0, 0, 0, 1, 0.75]
    assert (
        make_stag_hunt("true", temporally_extended=False).step(STAGS)[0]["player_0"].dtype
        == np.uint8
    )


@pytest.mark.parametrize(
    ("options", "max_steps", "horizon"),
    [({}, None, 100), ({"max_steps": 300}, None, 300), ({"max_steps": 9}, 50, 9), ({}, 0, 10_000)],
)
def test_horizon_defaults_to_the_game_horizon(options, max_steps, horizon):
    env = envs.PEClassicConstraint(PursuitEvasion(**options), max_steps)
    assert env.max_steps_per_episode == horizon


def test_stop_when_decided_waits_for_every_monitor():
    env = make_stag_hunt(
        {"player_0": "F both_stag", "player_1": "G mirrored"}, stop_when_decided=True
    )
    assert collect_rewards(env, STAGS, HARES, SPLIT) == [0, 0, 1]
    assert env.agents == []


def test_shaping_rewards_progress_and_cancels_at_episode_end():
    env = make_stag_hunt("F(both_hare & X both_stag)", 4, shaping=3)
    assert collect_rewards(env, HARES, SPLIT, HARES, STAGS) == pytest.approx([1, -1, 1, -1 + 1])


def test_a_handcrafted_function_keeps_state_until_a_reset():
    def count_stags(context):
        context.state["stags"] = context.state.get("stags", 0) + ("both_stag" in context.labels)
        return {"player_0": context.state["stags"] + context.rewards["player_0"] * context.ended}

    env = make_stag_hunt(
        "F both_hare", 2, reward_mode="Handcrafted", handcrafted_reward_fn=count_stags
    )
    assert env.step(STAGS)[1] == {"player_0": 1, "player_1": 0}
    info = env.step(HARES)[4]["player_0"]
    assert [info[f"{kind}_reward"] for kind in ("objective", "learner", "handcrafted")] == [1, 4, 4]
    env.reset()
    assert collect_rewards(env, HARES) == [0]
    env.reward_mode = "OBJECTIVE"
    assert collect_rewards(env, STAGS) == [1]


def test_episode_log_records_lengths_and_returns():
    env = make_stag_hunt("G mirrored", 2, reward_mode="handcrafted", stop_when_decided=True)
    assert env.latest_episode("player_0") is None
    collect_rewards(env, SPLIT)
    env.reset()
    collect_rewards(env, HARES, STAGS)
    assert env.latest_episode("player_1") == {
        **{"episode": 2, "t_end": 3, "ep_len": 2, "start_step": 2},
        **{"cum_reward": 1, "objective_cum_reward": 1},
        **{"learner_cum_reward": 7, "handcrafted_cum_reward": 7},
    }
    assert [record["cum_reward"] for record in env.episode_logs()["player_0"]] == [0, 1]
    env.clear_episode_logs()
    env.reset()
    env.reward_mode = "objective"
    collect_rewards(env, SPLIT)
    (record,) = env.episode_logs()["player_0"]
    assert (record["episode"], record["t_end"], record["handcrafted_cum_reward"]) == (1, 1, None)


def test_snapshots_and_copies_include_monitor_states_and_timestep():
    env = envs.SHHandshakeConstraint(StagHuntMatrix(), 3)
    env.reset()
    env.step(HARES)
    snapshot, copies = env.get_state(), [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    assert collect_rewards(env, SPLIT, SPLIT) == [0, 0]
    env.set_state(snapshot)
    assert [collect_rewards(instance, STAGS, HARES) for instance in (env, *copies)] == [[0, 1]] * 3
    with pytest.raises(InputError, match="same formulas"):
        make_stag_hunt("true").set_state(snapshot)
    with pytest.raises(InputError, match="cannot be in the states"):
        env.set_state(snapshot | {"monitors": [99] * len(snapshot["monitors"])})


@pytest.mark.parametrize(
    ("filename", "expected_path"),
    [
        ("bool_rm.dot", "bool_rm_a_b.dot"),
        ("rm_{agent}.dot", "rm_a_b.dot"),
        ("graphs/rm.dot", "graphs/rm_a_b.dot"),
        ("rm", "rm_a_b"),
    ],
)
def test_export_writes_one_dot_file_for_each_agent(filename, expected_path):
    env = BoolRewardWrapper(EchoEnv(["a /b"]), "F x", 5, labeler=label_pressed)
    assert not (env.export(to_file=False), *Path().iterdir())[1:]
    graphs = env.export(filename=filename)
    assert [path for path in Path().rglob("*") if path.is_file()] == [
        Path("exports", expected_path)
    ]
    assert Path("exports", expected_path).read_text() == graphs["a /b"].source
    assert "!x" in graphs["a /b"].source


def test_export_never_replaces_a_file_and_then_writes_nothing():
    env = BoolRewardWrapper(EchoEnv(["a", "b"]), "F x", 5, labeler=label_pressed)
    Path("rm_b.dot").write_text("user data")
    with pytest.raises(InputError, match=r"rm_b\.dot: it already exists"):
        env.export(dir=".", filename="rm.dot")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"rm_b.dot": "user data"}


@pytest.mark.skipif(not shutil.which("dot"), reason="requires Graphviz's dot")
@pytest.mark.parametrize(("suffix", "signature"), [("svg", b"<?xml"), ("PNG", b"\x89PNG")])
def test_export_writes_the_format_of_the_suffix(suffix, signature):
    BoolRewardWrapper(EchoEnv(["a"]), "F x", 5, labeler=label_pressed).export(
        filename=f"rm.{suffix}"
    )
    assert Path(f"exports/rm_a.{suffix}").read_bytes().startswith(signature)


def test_export_of_an_image_without_graphviz_writes_nothing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"\.svg needs Graphviz"):
        BoolRewardWrapper(EchoEnv(["a"]), "F x", 5, labeler=label_pressed).export(filename="rm.svg")
    assert not list(Path().iterdir())


def test_export_rejects_colliding_file_names():
    with pytest.raises(InputError, match="would both be written"):
        BoolRewardWrapper(EchoEnv(["a b", "a/b"]), "true", 5, labeler=label_pressed).export()


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"player_0": "true"}, "no formula for player_1"),
        ({"*": "true", "player_2": "true"}, "unknown agent id or pattern 'player_2'"),
        ("G !unmirored", "unknown label 'unmirored'. Did you mean 'unmirrored'"),
        ("F {p}_stags", "Did you mean '{p}_stag'"),
        ("F (both_hare", "column"),
    ],
)
def test_invalid_formulas_raise(formulas, message):
    with pytest.raises(ValueError, match=message):
        make_stag_hunt(formulas)


def test_wrapper_requires_its_game_or_a_labeler():
    with pytest.raises(InputError, match="wraps PursuitEvasion, not StagHuntMatrix"):
        envs.PEClassicConstraint(StagHuntMatrix())
    with pytest.raises(InputError, match="the env has no labels"):
        BoolRewardWrapper(EchoEnv(), "F x", 5)


def test_external_env_ends_when_any_agent_terminates():
    env = BoolRewardWrapper(EchoEnv(), "F {p}_pressed", labeler=label_pressed)
    assert env.reset()[0]["a"].tolist() == [1, 0, 0, 1, 0, 1, 0, 1]
    assert env.step({"a": 1, "b": 0})[1] == {"a": 0, "b": 0}
    _, rewards, terminated, _, _ = env.step({"a": 0, "b": 2})
    assert (rewards, terminated, env.agents) == ({"a": 1, "b": 0}, {"a": True, "b": True}, [])


def test_action_mask_is_preserved_under_its_own_key():
    env = BoolRewardWrapper(EchoEnv([0], masked=True), {0: "F x"}, 5, labeler=label_pressed)
    observation = env.reset()[0][0]
    assert [part.tolist() for part in observation.values()] == [[1, 0, 0, 1, 0, 1], [1, 0, 1]]
    assert env.observation_space(0).contains(observation)


def test_overridden_label_extends_the_game_labels():
    class RichLabelWrapper(envs.SHLabelMixin, BoolRewardWrapper):
        def label(self, observations, rewards, *arguments):
            labels = super().label(observations, rewards, *arguments)
            return labels | {"rich"} if sum(rewards.values()) > 7 else labels

    env = RichLabelWrapper(StagHuntMatrix(), "both_hare U rich", 2)
    env.reset()
    assert collect_rewards(env, HARES, STAGS) == [0, 1]


def test_misspelt_atom_in_external_env_is_reported_early():
    def run_first_step(labeler, **options):
        env = BoolRewardWrapper(EchoEnv(), "G !colision", 5, labeler=labeler, **options)
        env.reset()
        env.step({"a": 1, "b": 1})

    with pytest.raises(InputError, match="Did you mean 'collision'"):
        run_first_step(label_pressed, labels=["collision"])
    with pytest.raises(InputError, match="Did you mean 'collision'"):
        run_first_step(lambda *_: {"collision": False})
    with pytest.warns(SettingWarning, match="Did you mean 'collision'"):
        run_first_step(lambda *_: ["collision"])
    with pytest.raises(InputError, match="a labeler must return a set"):
        run_first_step(lambda *_: "collision")


def test_a_third_party_env_passes_the_api_test():
    def label_near(observations, rewards, *_):
        return {"near": sum(rewards.values()) > -2}

    parallel_api_test(
        BoolRewardWrapper(simple_spread_v4.parallel_env(), "F near", 9, labeler=label_near)
    )


def get_verdicts(formula, true_labels, agents=("a", "b"), **options):
    env = BoolRewardWrapper(EchoEnv(agents), formula, 1, labeler=lambda *_: true_labels, **options)
    env.reset()
    return list(env.step(dict.fromkeys(agents, 0))[1].values())


def test_labels_prefixed_by_any_agent_id_match_their_atoms():
    assert get_verdicts("F {p}_x", {"Red-1_x"}, ("Red-1", "Blue-1")) == [1, 0]
    assert get_verdicts("F {p}_x", {"0_x": False, "1_x": True}, (0, 1)) == [0, 1]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ({"a": {"crash"}, "b": set()}, {}, "labels of all agents together"),
        ({"crsh"}, {"labels": ["crash"]}, "Did you mean 'crash'"),
        (set(), {"labels": "crash"}, "should be a list"),
    ],
)
def test_malformed_labels_raise(labels, options, message):
    with pytest.raises(InputError, match=message):
        get_verdicts("G !crash", labels, **options)


def test_registered_env_needs_no_labeler():
    env = BoolRewardWrapper(combatrl.make_parallel("combatrl/CombatTeams-v0"), "WinUnhurt", 2)
    assert env.formulas["team0_tank_0"] == "F team0_tank_0_won & G !team0_tank_0_hurt"
    env = BoolRewardWrapper(combatrl.make_parallel("combatrl/StagHunt-v0"), "both_stag", 1)
    env.reset()
    assert env.step(STAGS)[1] == {"player_0": 1, "player_1": 1}
    with pytest.raises(InputError, match="parallel_env"):
        BoolRewardWrapper(simple_spread_v4.env(), "true", labeler=set)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "PEClassicConstraint", "reward_on_goal": 5},
        {"objective": "true", "max_steps": 10, "max_steps_per_episode": 11},
        {"objective": "F timeout"},
    ],
)
def test_setting_overridden_by_objective_warns(options):
    with pytest.warns(SettingWarning, match="has no effect"):
        combatrl.make_batch("combatrl/Pursuit-v0", 1, **options)
