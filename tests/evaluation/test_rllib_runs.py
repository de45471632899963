"""`evaluate` on runs of RLlib's own algorithms. The tests write the checkpoints themselves."""

import json
import pickle
import shelve
import shutil
import sys
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from ray import cloudpickle
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.filter import RunningStat

import combatrl
from combatrl.algorithms.registration import register
from combatrl.algorithms.rllib_builtin import actors
from combatrl.algorithms.rllib_builtin.action_masks import RestoreActionMask
from combatrl.algorithms.rllib_builtin.runner_episodes import play_episodes
from combatrl.envs.registry import COMBAT, COMBAT_TEAMS
from combatrl.experiments import builtin_runs
from combatrl.experiments.dependencies import Dependencies
from combatrl.experiments.files import parse_experiment
from combatrl.storage.imports import IMPORTED_OBJECTS
from combatrl.validation.errors import InputError

CHECKPOINT = Path("run/trial_0/checkpoint_000000")
FILTER_MEAN, FILTER_STD = 0.25, 0.5
CONNECT_FOUR = "pettingzoo.classic.connect_four_v3.env"
FILTERED = {"observation_filter": "MeanStdFilter"}


@pytest.fixture(autouse=True)
def _forbid_starting_ray(monkeypatch):
    monkeypatch.setattr("ray.init", pytest.fail)


def write_pickle(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("metadata.json").write_text("{}")
    path.write_bytes(cloudpickle.dumps(content))


def create_run(env, runner_directory="env_runner", algorithm="PPO", **settings):
    """Write a run with random weights into `run`, and return the weights by module id."""
    content = {"run": algorithm, "env": env, "config": {"model_config": {"fcnet_hiddens": [4]}}}
    content["config"] |= settings
    experiment = parse_experiment(content, ())
    config = experiment.algorithm_config.copy(copy_frozen=False).env_runners(num_env_runners=0)
    register()
    runner_class = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    runner, rng = runner_class(config=config, worker_index=0), np.random.default_rng(0)

    weights = {
        module_id: {
            name: np.float32(rng.normal(size=tensor.shape))
            for name, tensor in module.get_state().items()
        }
        for module_id, module in actors.get_modules(runner).items()
    }
    learner = CHECKPOINT / "learner_group/learner"
    for module_id, state in weights.items():
        directory = learner / "rl_module" / module_id
        write_pickle(directory / "module_state.pkl", state)
        module_class = type(actors.get_modules(runner)[module_id])
        write_pickle(directory / "class_and_ctor_args.pkl", {"class": module_class})
    for path in ("../../algorithm_state", "../state", "state", "rl_module/module_state"):
        write_pickle(learner / f"{path}.pkl", {})
    for name, state in runner.get_state()["env_to_module_connector"].items():
        for index, agent_state in enumerate(state.values()):
            statistics = RunningStat(agent_state["shape"])
            for sign in (-1, 0, 1):
                statistics.push(np.full(statistics.shape, FILTER_MEAN - index + sign * FILTER_STD))
            agent_state["running_stats"] = [statistics.to_state()]
        directory = CHECKPOINT / runner_directory / "env_to_module_connector"
        write_pickle(directory / name / "state.pkl", state)
    for path in ("state.pkl", "env_to_module_connector/state.pkl"):
        write_pickle(CHECKPOINT / runner_directory / path, {})
    constructor = {"class": config.algo_class, "ctor_args_and_kwargs": ((config,), {})}
    write_pickle(CHECKPOINT / "class_and_ctor_args.pkl", constructor)
    for name in ("rllib_checkpoint.json", "sealed.json"):
        (CHECKPOINT / name).write_text("{}")
    Path("run/run.json").write_text('{"format_version": 1}')
    Path("run/experiment.yaml").write_text(yaml.dump({"trial": experiment.to_dict()}))
    return weights


def read_pickle(path):
    return pickle.loads(Path(path).read_bytes())


@pytest.mark.parametrize("runner_directory", ["env_runner", ""])
def test_rollouts_hold_the_envs_values_under_the_trained_frozen_filter(run, runner_directory):
    weights = create_run("Pendulum-v1", runner_directory, horizon=20, **FILTERED)["default_policy"]
    flags = ("--episodes", 2, "--greedy", "--seed", 5_000_000_000, "--out", "rollouts.pkl")
    result = run("evaluate", "run", *flags, "--json").json

    def apply_layer(name, inputs):
        return weights[f"{name}.net.mlp.0.weight"] @ inputs + weights[f"{name}.net.mlp.0.bias"]

    env, returns = gymnasium.make("Pendulum-v1"), []
    for index, rows in enumerate(read_pickle("rollouts.pkl")):
        expected, _ = env.reset(seed=5_000_000_000 + index)
        for observation, action, next_observation, reward, *_ in rows:
            assert observation.tolist() == expected.tolist()
            inputs = np.clip((observation - FILTER_MEAN) / FILTER_STD, -10, 10)
            mean, _ = apply_layer("pi", np.tanh(apply_layer("encoder.actor_encoder", inputs)))
            assert action == pytest.approx([2 * np.clip(mean, -1, 1)], abs=1e-4)
            expected, expected_reward, *_ = env.step(action)
            assert (next_observation.tolist(), reward) == (expected.tolist(), expected_reward)
        assert [row[4:] for row in rows] == [[False, False]] * 19 + [[False, True]]
        returns.append(sum(row[3] for row in rows))
    assert (len(set(returns)), result["mean_return"]) == (2, pytest.approx(np.mean(returns)))


def test_a_sampled_episode_depends_on_its_seed_alone(run):
    create_run("CartPole-v1")
    two_episode_result = run(
        "evaluate", "run", "--episodes", 2, "--out", "rollouts.pkl", "--json"
    ).json
    assert run("evaluate", "run", "--episodes", 2, "--trust", "--json").json == two_episode_result
    run("evaluate", "run", "--steps", 1, "--seed", 1001, "--out", "shelf", "--use-shelve")
    with shelve.open("shelf") as shelf:
        assert shelf["num_episodes"] == 1
        np.testing.assert_equal(shelf["0"], read_pickle("rollouts.pkl")[1])


def test_rollouts_of_a_masked_env_hold_its_own_observations(run):
    create_run("Taxi-v3", horizon=5)
    assert run("evaluate", "run", "--episodes", 1, "--out", "rollouts.pkl").code == 0
    env, (rows,) = gymnasium.make("Taxi-v3"), read_pickle("rollouts.pkl")
    assert rows[0][0] == env.reset(seed=1000)[0]
    assert [row[2] for row in rows] == [env.step(row[1])[0] for row in rows]


def test_a_run_that_trained_without_a_mask_is_rebuilt_without_one(run):
    create_run(COMBAT, action_mask_key=None)
    command = ("evaluate", "run", "--episodes", 1, "--json")
    expected = run(*command).json
    path = Path("run/experiment.yaml")
    path.write_text(path.read_text().replace("action_mask_key: null", ""))
    assert run(*command).json == expected


def test_a_run_whose_filter_included_the_mask_is_restored_in_that_order():
    create_run(COMBAT, **FILTERED)
    path = CHECKPOINT / "env_runner/env_to_module_connector/class_and_ctor_args.pkl"
    for classes in ([MeanStdFilter], [MeanStdFilter, RestoreActionMask]):
        write_pickle(path, classes)
        runner = builtin_runs.restore_runner(
            builtin_runs.load_config(CHECKPOINT, False), CHECKPOINT, False
        )
        actual = map(type, builtin_runs.get_observation_connectors(runner))
        assert [cls for cls in actual if cls in (MeanStdFilter, RestoreActionMask)] == classes


def test_an_untrusted_run_is_never_unpickled(run):
    class CreatesFile:
        def __reduce__(self):
            return Path("executed").touch, ()

    create_run("CartPole-v1")
    write_pickle(CHECKPOINT / "class_and_ctor_args.pkl", CreatesFile())
    assert run("evaluate", "run", "--episodes", 1).code == 0
    bare_output = run("evaluate", shutil.copytree(CHECKPOINT, "bare"))
    assert (bare_output.code, "add --trust" in bare_output.err) == (2, True)

    Path("helper_module.py").write_text("open('executed', 'w')")
    for env, expected in (("helper_module.Env", "--trust"), ("Python object: f", "Python file")):
        content = {"trial": {"run": "PPO", "env": env, "config": {}}}
        Path("run/experiment.yaml").write_text(json.dumps(content))
        output = run("evaluate", "run")
        assert (output.code, expected in output.err) == (2, True), output.err
    Path("run/experiment.yaml").write_text("trial: {run: BatchedPPO, config: {}}")
    assert "policy.json is missing" in run("evaluate", "run").err
    assert (Path("executed").exists(), "helper_module" in sys.modules) == (False, False)


@pytest.mark.parametrize(
    ("directory", "message"),
    [
        ("env_runner", "no state for its observation filter"),
        ("learner_group/learner/rl_module/default_policy", "no weights for the module"),
    ],
)
def test_an_incomplete_checkpoint_is_rejected(run, directory, message):
    create_run("CartPole-v1", **FILTERED)
    shutil.rmtree(CHECKPOINT / directory)
    output = run("evaluate", "run")
    assert (output.code, message in output.err) == (2, True), output.err


def test_the_env_is_that_of_the_flag_or_else_of_evaluation_config(run):
    evaluation = {"env_config": {"env_file": "gym_1v1_ranged_vs_random.yaml"}}
    create_run(COMBAT, evaluation_interval=1, evaluation_config=evaluation)
    command = ("evaluate", "run", "--episodes", 1, "--json")
    assert run(*command).json["env_id"] == "CombatRL-1v1-Ranged-v0"
    flags = ("--env-config", "gym_2v2_mixed.yaml")
    assert run(*command, *flags).json["env_id"] == "CombatRL-2v2-Mixed-v0"


def test_flags_do_not_change_the_results_on_our_envs(run):
    create_run(COMBAT_TEAMS, **FILTERED)
    command = ("evaluate", "run", "--episodes", 3, "--set", "scenario.max_ticks=200", "--json")
    expected = run(*command).json
    for flags in (["--steps", "1e6"], ["--out", "rollouts.pkl"], ["kiter"]):
        actual = run(*command, *flags).json
        for key in ("mean_return", "reward_components", "intervals"):
            assert actual[key] == expected[key]
    monitored = run(*command, "--set", "objective=G {p}_alive").json
    assert monitored["satisfied_rate"] == pytest.approx(1 - expected["death_rate"])


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (COMBAT_TEAMS, FILTERED),
        (COMBAT, {"model_config": {"fcnet_hiddens": [4], "use_lstm": True, "max_seq_len": 5}}),
        (COMBAT, {"algorithm": "DQN"}),
        (COMBAT, {"algorithm": "SAC"}),
    ],
)
def test_policies_and_their_exports_choose_the_actions_that_rllibs_runner_does(env, settings):
    create_run(env, env_config={"decision_interval_ticks": 40}, **settings)
    config = builtin_runs.load_config(CHECKPOINT, trust=False).env_runners(explore=False)
    runner = builtin_runs.restore_runner(config, CHECKPOINT, trust=False)
    (result,) = play_episodes(runner, [0], is_recording=True, save_info=False)
    distinct_actions = set()
    for name, path in combatrl.export_policies("run")["files"].items():
        policy, session = combatrl.load_policy("run", name), onnxruntime.InferenceSession(path)
        (agent,), memory = policy.metadata.seats, policy.new_memory()
        state = {"memory": policy.new_memory(1)} if memory.size else {}
        for inputs, action, *_ in result.rollout[agent] if env == COMBAT_TEAMS else result.rollout:
            assert policy.act(inputs[:49], inputs[49:], memory=memory) == action
            ports = {"observations": inputs[None, :49], "masks": inputs[None, 49:], **state}
            exported_actions, _, *next_state = session.run(None, ports)
            assert exported_actions.tolist() == [action]
            state = dict(zip(state, next_state, strict=True))
            distinct_actions.add(int(action))
    assert len(distinct_actions) > 1


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", {"algorithm": "SAC", "horizon": 10, **FILTERED}),
        ("Pendulum-v1", {"normalize_actions": False, "clip_actions": True, "horizon": 10}),
        ("Blackjack-v1", {"algorithm": "APPO"}),
        ("Taxi-v3", {"algorithm": "IMPALA", "horizon": 10}),
        (CONNECT_FOUR, {}),
        ("mpe2.simple_speaker_listener_v4.parallel_env", {"env_config": {"max_cycles": 4}}),
    ],
)
def test_on_an_external_env_policies_choose_the_actions_that_rllibs_runner_does(
    open_model, env, settings
):
    create_run(env, **settings)
    config = builtin_runs.load_config(CHECKPOINT, trust=True).env_runners(explore=False)
    runner = builtin_runs.restore_runner(config, CHECKPOINT, trust=True)
    results = list(play_episodes(runner, range(3), is_recording=True, save_info=True))
    for name, path in combatrl.export_policies("run", trust=True)["files"].items():
        policy, session = combatrl.load_policy("run", name, trust=True), open_model(path)
        for agent, result in product(policy.metadata.seats, results):
            rows, info = result.rollout[agent] if config.is_multi_agent else result.rollout, None
            for observation, action, *_, next_info in rows:
                if env != "Taxi-v3" or info:
                    mask = info["action_mask"] if env == "Taxi-v3" else None
                    assert policy.act(observation, mask) == pytest.approx(action, abs=1e-4)
                    assert session(observation, mask) == pytest.approx(action, abs=1e-4)
                info = next_info
    if not config.is_multi_agent:
        actual = combatrl.evaluate_policies(["run", "random"], episodes=3, seed=0, sample=False)
        expected = np.mean([result.episode_return for result in results])
        assert actual["mean_return"] == pytest.approx(expected, abs=1e-2)


def test_a_run_on_the_env_that_the_user_names_needs_no_trust(run):
    create_run(CONNECT_FOUR)
    IMPORTED_OBJECTS.pop(CONNECT_FOUR)
    assert "--trust" in run("tournament", "run", "random").err
    seats = {"player_0": "learner", "player_1": "run:run"}
    played = combatrl.play_episode(env=CONNECT_FOUR, config={"seats": seats})
    assert played["players"]["player_1"] == str(Path("run").resolve())


def test_samples_follow_rllibs_distributions():
    create_run("Pendulum-v1", algorithm="SAC")
    policy, observation = combatrl.load_policy("run"), np.float32([0.6, 0.8, 0.5])
    module, inputs = policy.network.module, torch.tensor(observation).repeat(4000, 1)
    logits = module.forward_exploration({"obs": inputs})["action_dist_inputs"]
    expected = 2 * module.get_exploration_action_dist_cls().from_logits(logits).sample().numpy()
    actual = policy.act(inputs.numpy(), rng=np.random.default_rng(0))
    assert np.quantile(actual, [0.25, 0.75]) == pytest.approx(
        np.quantile(expected, [0.25, 0.75]), abs=0.15
    )
    shutil.rmtree("run")
    create_run("CartPole-v1", algorithm="DQN", epsilon=0.5)
    policy = combatrl.load_policy("run")
    actions = policy.act(np.zeros((4000, 4)), rng=np.random.default_rng(0))
    assert np.mean(actions == policy.act(np.zeros(4))) == pytest.approx(0.75, abs=0.03)


def test_a_comparison_does_not_change_the_result_on_an_external_env(run):
    create_run("Pendulum-v1", horizon=5)
    command = ("evaluate", "run", "--episodes", 4, "--json")
    expected = run(*command).json["mean_return"]
    assert run(*command, "--metric", "mean_length").json["mean_return"] == expected
    assert run(*command, "--greedy").json["mean_return"] != expected


def test_a_run_plays_in_a_tournament_and_as_a_pinned_opponent(run):
    create_run(COMBAT_TEAMS, **FILTERED)
    flags = ("--set", "scenario.max_ticks=200", "--json")
    result = run("tournament", "run", "kiter", "--episodes", 2, *flags).json
    assert [row["matches"] for row in result["standings"]] == [4, 4]
    played = run("play", "--policy", "run", "--seed", 1000, *flags).json["returns"]
    evaluated = run("evaluate", "run", "--episodes", 1, *flags).json
    assert np.mean(list(played.values())) == pytest.approx(evaluated["mean_return"])

    def evaluate_against(entry):
        overrides = {"seats": {"team0_*": "learner", "team1_*": entry}}
        result = combatrl.evaluate_policies(
            "kiter", env=COMBAT_TEAMS, overrides=overrides, episodes=2
        )
        return result["mean_return"]

    expected, dependencies = evaluate_against("run:run"), Dependencies(Path("other"), [Path()])
    entry = dependencies.pin("run:run")
    with dependencies.install():
        shutil.rmtree("run")
        assert evaluate_against(entry) == expected != evaluate_against("random")


def test_a_run_with_a_custom_connector_uses_rllibs_runner(run):
    class CustomFilter(MeanStdFilter):
        pass

    create_run(COMBAT)
    constructor = read_pickle(CHECKPOINT / "class_and_ctor_args.pkl")
    (config,), _ = constructor["ctor_args_and_kwargs"]
    config.env_runners(env_to_module_connector=lambda *_: CustomFilter())
    state = SingleAgentEnvRunner(config=config, worker_index=0).get_state()
    path = CHECKPOINT / "env_runner/env_to_module_connector/CustomFilter/state.pkl"
    write_pickle(path, state["env_to_module_connector"]["CustomFilter"])
    write_pickle(CHECKPOINT / "class_and_ctor_args.pkl", constructor)
    flags = ("--trust", "--episodes", 1, "--set", "scenario.max_ticks=20")
    assert run("evaluate", "run", *flags, "--json").json["mean_length"] == 5
    assert "Evaluate it alone" in run("evaluate", "run", "kiter", *flags).err
    Path("run/experiment.yaml").unlink()
    dependencies = Dependencies(Path("other"), [])
    assert dependencies.pin("run:run", skip_uncopyable=True) == "run:run"
    with pytest.raises(InputError, match="add --trust"):
        dependencies.pin("run:run")


def test_a_tier_of_a_builtin_run_keeps_its_random_actions():
    create_run(COMBAT, algorithm="DQN", env_config={"decision_interval_ticks": 40})
    tiers = combatrl.create_tiers("run", count=2, episodes=4, metric="mean_return")["tiers"]
    paths, rate = [tier["path"] for tier in tiers], tiers[0]["random_action_rate"]
    result = combatrl.evaluate_policies("run/tiers", episodes=4, metric="mean_return")
    scores = {method["name"]: method["score"]["value"] for method in result["methods"]}
    assert [scores[path] for path in paths] == pytest.approx([t["score"]["value"] for t in tiers])
    (path,) = combatrl.export_policies(paths[0], target="godot")["files"].values()
    inputs = {"obs": np.ones((5000, 59), np.float32), "state_ins": np.zeros(5000, np.float32)}
    logits, _ = onnxruntime.InferenceSession(path).run(None, inputs)
    assert np.bincount(logits.argmax(1)).max() / 5000 == pytest.approx(1 - 0.9 * rate, abs=0.05)
