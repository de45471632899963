"""Reading legacy experiment files. Nothing here starts Ray."""

from pathlib import Path

import pytest
import yaml

from combatrl.experiments.files import ExperimentSource, plan_trials, read_source
from combatrl.validation.errors import InputError

LEGACY_FILES = Path(__file__).parents[2] / "stored" / "old_files"
STEPS, RETURN = "num_env_steps_sampled_lifetime", "env_runners/episode_return_mean"


def create_plan(text, overrides=(), cpus=8, **keys):
    content = {"run": "PPO", "env": "CartPole-v1", "config": yaml.safe_load(text)} | keys
    return plan_trials(ExperimentSource("f.yaml", {"x": content}), dict(overrides), cpus)


def build_config(text, **keys):
    return create_plan(text, **keys).trials[0].experiment.algorithm_config


def test_legacy_ppo_file_is_translated():
    plan = plan_trials(read_source(LEGACY_FILES / "ppo_cartpole.yaml"), {})
    experiment = plan.trials[0].experiment
    config = experiment.algorithm_config
    assert experiment.stop == {RETURN: 40, STEPS: 60000}
    assert (config.num_epochs, config.minibatch_size, config.lambda_) == (4, 250, 0.95)
    assert (config.num_env_runners, repr(config.train_batch_size_per_learner)) == (1, "1000")
    assert (config.lr, config.framework_str) == ([[0, 0.001], [60000, 0.0005]], "torch")
    assert config.model_config["fcnet_hiddens"] == [32]
    (connector,) = config._env_to_module_connector(None, None, None)
    assert type(connector).__name__ == "MeanStdFilter"
    assert {"num_sgd_iter → num_epochs", "framework: tf runs on torch."} < set(plan.notes)
    assert any(note.startswith("enable_connectors is dropped") for note in plan.notes)


def test_legacy_dqn_sac_appo_and_impala_files_are_translated():
    trials = plan_trials(read_source(LEGACY_FILES / "others.yaml"), {}).trials
    dqn, sac, appo, impala = (trial.experiment.algorithm_config for trial in trials)
    assert dqn.epsilon == [[0, 1], [500, 0.1]]
    assert dqn.replay_buffer_config["capacity"] == 10000
    assert "Prioritized" not in str(dqn.replay_buffer_config["type"])
    assert dqn.model_config["head_fcnet_hiddens"] == [16]
    assert trials[0].experiment.checkpoint_config.num_to_keep == 2
    env = dqn.env(dqn.env_config)
    env.reset()
    assert [env.step(0)[3] for _ in range(5)] == [False] * 4 + [True]
    assert (sac.actor_lr, sac.train_batch_size_per_learner) == (3e-4, 16)
    assert (sac.num_steps_sampled_before_learning_starts, sac.evaluation_duration) == (90, 1)
    assert (sac.model_config["fcnet_hiddens"], sac.model_config["fcnet_activation"]) == (
        [16],
        "relu",
    )
    assert (appo.num_learners, appo.num_envs_per_env_runner) == (0, 5)
    assert impala.num_gpus_per_learner == 0


def test_legacy_python_file_is_translated():
    experiment = plan_trials(read_source(LEGACY_FILES / "ppo_corridor.py"), {}).trials[0].experiment
    config = experiment.algorithm_config
    assert (config.lr, config.minibatch_size, config.num_epochs) == (0.01, 64, 4)
    assert (config.num_env_runners, config.num_envs_per_env_runner) == (0, 2)
    assert config.model_config["fcnet_hiddens"] == [16]
    assert experiment.stop == {RETURN: -4, STEPS: 20000}


def test_python_file_omits_defaults_and_reports_error_line():
    import_line = "from ray.rllib.algorithms.dqn import DQNConfig\n"
    Path("plain.py").write_text(f"{import_line}config = DQNConfig().environment('CartPole-v1')")
    plan = plan_trials(read_source("plain.py"), {})
    assert (plan.trials[0].experiment.config, plan.notes) == ({"env_config": {}, "seed": 0}, [])
    Path("broken.py").write_text(f"{import_line}config = DQNConfig().trainin()")
    with pytest.raises(InputError, match=r"broken\.py, line 2: AttributeError"):
        read_source("broken.py")


def test_grid_samples_get_distinct_seeds():
    grid = "{num_sgd_iter: {grid_search: [1, 4]}, lr: {grid_search: [0.1, 0.2]}, seed: 7}"
    envs = {"grid_search": ["CartPole-v1"]}
    configs = [
        trial.experiment.algorithm_config
        for trial in create_plan(grid, num_samples=2, env=envs).trials
    ]
    assert [(config.num_epochs, config.lr, config.seed) for config in configs] == [
        (epochs, lr, seed) for epochs in (1, 4) for lr in (0.1, 0.2) for seed in (7, 8)
    ]
    assert len(create_plan(grid, {"config": {"lr": 0.3}}).trials) == 2


def test_override_replaces_key_under_either_name():
    for file_key, override_key in (
        ("num_workers", "num_env_runners"),
        ("num_env_runners", "num_workers"),
    ):
        assert (
            build_config(f"{file_key}: 3", overrides={"config": {override_key: 1}}).num_env_runners
            == 1
        )


def test_only_default_runner_count_is_limited_by_cpus():
    plan = create_plan("{}", cpus=2)
    assert plan.trials[0].experiment.algorithm_config.num_env_runners == 1
    assert plan.notes == ["num_env_runners is 1: the default of 2 exceeds the available CPUs."]
    assert build_config("num_workers: 2", cpus=2).num_env_runners == 2


def test_multiagent_accepts_mapping_class():
    Path("user_mappings.py").write_text(
        "class ByNumber:\n"
        "    def __init__(self, prefix): self.prefix = prefix\n"
        "    def __call__(self, agent, *_, **__): return f'{self.prefix}{agent}'\n"
    )
    config = build_config(
        """
        env_config: {num_agents: 2}
        multiagent:
          policies: [p0, p1]
          policies_to_train: [p1]
          policy_mapping_fn: {type: user_mappings.ByNumber, prefix: p}
        """,
        env="ray.rllib.examples.env.multi_agent.MultiAgentCartPole",
        stop={"policy_reward_mean/p1": 5},
    )
    assert (list(config.policies), config.policies_to_train) == (["p0", "p1"], ["p1"])
    assert config.policy_mapping_fn(1, None) == "p1"


@pytest.mark.parametrize("env_config", ["{num_agents: 4}", "{config: {num_agents: 4}}"])
def test_env_class_accepts_flat_or_nested_config(env_config):
    config = build_config(
        f"env_config: {env_config}", env="ray.rllib.examples.env.multi_agent.MultiAgentCartPole"
    )
    assert len(config.env(config.env_config).envs) == 4


def test_soft_horizon_at_env_time_limit_is_accepted():
    text = "{horizon: 200, soft_horizon: true, Q_model: {hidden_layer_sizes: [256, 256]}}"
    assert build_config(text, run="SAC", env="Pendulum-v0").model_config["fcnet_hiddens"] == [
        256,
        256,
    ]


def test_legacy_keys_are_translated_for_batched_ppo():
    text = "{num_sgd_iter: 3, lambda: 0.5, train_batch_size: 4096, model: {fcnet_hiddens: [8]}}"
    keys = {"run": "BatchedPPO", "env": "combatrl/Combat-v0", "stop": {"timesteps_total": 5}}
    config = create_plan(text, **keys).trials[0].experiment.config
    assert (config.num_epochs, config.lambda_, config.train_batch_size_per_learner) == (
        3,
        0.5,
        4096,
    )
    assert config.architecture.fcnet_hiddens == [8]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("gama: 0.9", {}, "unknown key 'gama'. Did you mean 'gamma'"),
        ("use_gae: false", {}, "would ignore false"),
        ("replay_buffer_config: {capacty: 5}", {"run": "DQN"}, "Did you mean 'capacity'"),
        ("gamma: high", {}, "gamma: should be a number"),
        ("lr: .nan", {}, "lr: should be a number"),
        ("{num_workers: 1, num_env_runners: 2}", {}, "which is also set"),
        ("{soft_horizon: true, horizon: 50}", {}, "soft_horizon: True is not supported"),
        ("no_done_at_end: true", {}, "no_done_at_end: True is not supported"),
        ("model: {custom_model: mine}", {}, "model: custom_model"),
        ("model: {use_attention: true}", {}, "attention"),
        ("model: {fcnet_hidden: [8]}", {}, "Did you mean 'fcnet_hiddens'"),
        ("exploration_config: {type: SoftQ}", {"run": "DQN"}, "no longer has SoftQ"),
        ("q_model_config: {fcnet_hiddens: [8]}", {"run": "SAC"}, "have to be the same"),
        ("sgd_minibatch_size: 9000", {}, "RLlib rejects this config"),
        ("env_config: {gravity: 1}", {}, "env_config: CartPole-v1 failed"),
        ("lr: {grid_search: []}", {}, "config.lr: should be `grid_search"),
        ("{}", {"run": "A3C"}, "RLlib no longer has A3C"),
        ("{}", {"run": "PP0"}, "Did you mean 'PPO'"),
        ("{}", {"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ("{}", {"env": "nowhere.Env"}, "No module named 'nowhere'"),
        ("{}", {"stop": {"episode_rewardmean": 5}}, "Did you mean 'env_runners/episode_return_m"),
        ("{}", {"stop": {"evaluation/episode_reward_mean": 5}}, "until evaluation_interval"),
        ("{}", {"num_samples": 1001}, "num_samples"),
        ("{}", {"restore": "."}, "is not a checkpoint"),
    ],
)
def test_unsupported_setting_is_rejected(text, keys, message):
    with pytest.raises(InputError, match=rf"f\.yaml: .*{message}"):
        create_plan(text, **keys)
