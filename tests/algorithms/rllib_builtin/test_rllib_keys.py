"""Which keys an experiment for a built-in RLlib algorithm may set. Nothing here starts Ray."""

import dataclasses
import sys
from pathlib import Path

import pytest
import yaml
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from combatrl.algorithms import BatchedPPOConfig, MaskedPPOModule
from combatrl.algorithms.rllib_builtin import legacy_keys, rllib_keys
from combatrl.algorithms.rllib_builtin.key_checks import get_defaults
from combatrl.experiments.files import ExperimentSource, plan_trials, read_source
from combatrl.validation.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
STEPS = "num_env_steps_sampled_lifetime"
MULTI_AGENT = "ray.rllib.examples.envs.classes.multi_agent.MultiAgentCartPole"

INTERNAL_KEYS = {
    *("algo_class", "env", "_is_atari", "_is_frozen"),
    *("_prior_exploration_config", "_per_module_overrides"),
}


def create_plan(text, run="PPO", env="CartPole-v1", is_trusted=True, overrides=(), **keys):
    content = {"run": run, "env": env, "config": yaml.safe_load(text)} | keys
    source = ExperimentSource("f.yaml", {"x": content}, [Path()], is_trusted)
    return plan_trials(source, dict(overrides))


def test_every_rllib_config_key_is_classified():
    assert ALGORITHMS.keys() == rllib_keys.EFFECTIVE_KEYS.keys() == rllib_keys.MODEL_KEYS.keys()
    keys = {
        name: get_defaults(load()[0].get_default_config()).keys()
        for name, load in ALGORITHMS.items()
    }
    all_keys, effective = (
        set().union(*keys.values()),
        set().union(*rllib_keys.EFFECTIVE_KEYS.values()),
    )
    without_effect = {*rllib_keys.IGNORED_KEYS, *rllib_keys.HARMLESS_KEYS}
    translated = {*legacy_keys.CONFIG, *legacy_keys.RESTRUCTURED_KEYS}
    assert all_keys - effective - without_effect - translated - INTERNAL_KEYS == set()
    assert without_effect - all_keys == without_effect & effective == set()
    for name, listed in rllib_keys.EFFECTIVE_KEYS.items():
        assert listed - keys[name] - {"adam_epsilon"} == {"horizon"}, name

    fields = {field.name for field in dataclasses.fields(DefaultModelConfig)}
    assert fields ^ set().union(*rllib_keys.MODEL_KEYS.values()) == {
        "lstm_use_prev_action",
        "lstm_use_prev_reward",
    }


@pytest.mark.parametrize(
    ("run", "text", "message"),
    [
        ("DQN", "categorical_distribution_temperature: 9", "Control exploration with epsilon"),
        ("APPO", "target_worker_clipping: 9", "always clips at 2"),
        ("APPO", "lambda: 0.5", "lambda_: APPO would ignore 0.5 .* or use PPO, MARWIL"),
        ("IMPALA", "epsilon: 0.5", "epsilon: IMPALA would ignore"),
        ("DQN", "num_sgd_iter: 3", "num_epochs: DQN would ignore 3"),
        ("PPO", "input: data", "input_: PPO would ignore 'data' .* or use BC"),
        ("PPO", "in_evaluation: true", "Set evaluation_interval"),
        ("DQN", "model: {free_log_std: true}", "model_config: free_log_std: DQN would ignore"),
        ("PPO", "model_config: {fusionnet_hiddens: [4]}", "fusionnet_hiddens: PPO would ignore"),
        ("PPO", "model_config: {lstm_use_prev_action: true}", "lstm_use_prev_action: PPO would"),
        ("DQN", "replay_buffer_config: {batch_size_B: 4}", "unknown key 'batch_size_B'"),
        ("DQN", "replay_buffer_config: {type: EpisodeBuffer}", "mean 'EpisodeReplayBuffer'"),
        ("DQN", "{clip_rewards: true, n_step: 3}", "clip_rewards: needs `n_step: 1`"),
        ("DQN", "model: {use_lstm: true}", "cannot prioritize sequences"),
        ("PPO", "clip_rewards: -1", "clip_rewards: should be a number of at least 0"),
        ("PPO", "evaluation_config: {gamma: 0.5}", "gamma: has no effect in evaluation"),
        ("PPO", "evaluation_config: {env: Acrobot-v1}", "other observations or actions"),
        ("PPO", "algorithm_config_overrides_per_module: {a: {gamma: 0}}", "for one module"),
        ("PPO", "algorithm_config_overrides_per_module: {a: {lr: 0}}", "unknown policy 'a'"),
        ("PPO", "multiagent: {policies: [a, b]}", "has one agent"),
        ("PPO", "action_mask_key: legal", "CartPole-v1 has no 'legal'"),
        ("PPO", "rl_module_spec: mine.Module", "set it in a Python file"),
        ("PPO", "seed: 5000000000", "seed: should be at most 4293867296"),
        ("PPO", "seed: -1", "seed: should be an integer of at least 0"),
        ("PPO", "callbacks: ray.rllib.agents.callbacks.Mine", "Copy its source into a module"),
        ("BC", "{}", "input_: BC learns from recorded data"),
        ("BC", "{input: dataset, input_config: {paths: data}}", "data: no such file or directory"),
    ],
)
def test_ineffective_key_is_rejected_with_advice(run, text, message):
    with pytest.raises(InputError, match=rf"f\.yaml: config: .*{message}"):
        create_plan(text, run)


def test_harmless_and_inactive_keys_produce_notes():
    text = """
        num_env_runners: 0
        target_worker_clipping: 2
        policy_map_capacity: 5
        kl_coeff: 3
        model_config: {lstm_cell_size: 4}
    """
    assert create_plan(text, "APPO", log_to_file="out.txt").notes == [
        "log_to_file is dropped: it changes only how Tune logs or starts trials.",
        "target_worker_clipping is dropped: APPO does not read it.",
        "policy_map_capacity is dropped: only RLlib's old API stack reads it.",
        "kl_coeff has no effect: use_kl_loss is not set.",
        "model_config.lstm_cell_size has no effect: model_config.use_lstm is not set.",
    ]


def test_legacy_dataset_becomes_offline_input():
    Path("data").mkdir()
    text = "{input: dataset, input_config: {paths: data}, evaluation_config: {input: sampler}}"
    config = create_plan(text, "BC").trials[0].experiment.algorithm_config
    assert (config.input_, config.input_read_method) == ([str(Path("data").resolve())], "read_json")
    assert (config.input_read_sample_batches, config.dataset_num_iters_per_learner) == (True, 1)


def test_replay_buffer_keeps_defaults_when_type_changes():
    text = "replay_buffer_config: {type: MultiAgentPrioritizedEpisodeReplayBuffer}"
    config = create_plan(text, "DQN", MULTI_AGENT).trials[0].experiment.algorithm_config
    assert config.replay_buffer_config == {
        "type": "MultiAgentPrioritizedEpisodeReplayBuffer",
        "capacity": 50000,
        "alpha": 0.6,
        "beta": 0.4,
    }


def test_legacy_policy_mappings_are_supported():
    Path("old_signature.py").write_text("def choose(agent, episode, worker, **_): return 'p0'")
    example = "{type: ray.rllib.examples.self_play.policy_mapping_fn.PolicyMappingFn}"
    for mapping, expected in ((example, "p1"), ("old_signature.choose", "p0")):
        multi_agent = f"{{policies: [p0, p1], policy_mapping_fn: {mapping}}}"
        plan = create_plan(
            f"{{env_config: {{num_agents: 2}}, multiagent: {multi_agent}}}", env=MULTI_AGENT
        )
        assert plan.trials[0].experiment.algorithm_config.policy_mapping_fn(1, None) == expected


def test_pettingzoo_agents_with_different_spaces_get_separate_policies():
    plan = create_plan("env_config: {max_cycles: 5}", env="mpe2.simple_adversary_v3.parallel_env")
    assert list(plan.trials[0].experiment.algorithm_config.policies) == [
        "adversary_0",
        "agent_0",
        "agent_1",
    ]


def test_env_config_is_passed_according_to_signature():
    Path("signatures.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Env(CartPoleEnv):\n"
        "    def __init__(self, received): super().__init__(); self.received = received\n"
        "def defaults(size=5, depth=2): return Env((size, depth))\n"
        "def keywords(render_mode=None, **options): return Env(options)\n"
        "def required(settings, seed=0): return Env(dict(settings))\n"
    )
    for name, env_config, expected in (
        ("defaults", "{}", (5, 2)),
        ("defaults", "{depth: 3}", (5, 3)),
        ("keywords", "{a: 1}", {"a": 1}),
        ("required", "{a: 1}", {"a": 1}),
    ):
        plan = create_plan(f"env_config: {env_config}", env=f"signatures.{name}")
        config = plan.trials[0].experiment.algorithm_config
        assert config.env(config.env_config).received == expected


def test_values_are_converted_for_rllib():
    config = (
        create_plan("{kl_coeff: 1, model: {use_lstm: true}}").trials[0].experiment.algorithm_config
    )
    assert (repr(config.kl_coeff), config.model_config["max_seq_len"]) == ("1.0", 20)


def test_python_file_can_register_env_creator():
    Path("pole.py").write_text(
        "import gymnasium\n"
        "from ray.rllib.algorithms.ppo import PPOConfig\n"
        "from ray.tune import register_env\n"
        "def create(_): return gymnasium.make('CartPole-v1')\n"
        "register_env('registered_pole', create)\n"
        "config = PPOConfig().environment('registered_pole')\n"
    )
    config = plan_trials(read_source("pole.py"), {}).trials[0].experiment.algorithm_config
    assert config.env({}).spec.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("text", "env", "key"),
    [
        ("{}", "untrusted.Env", "env"),
        ("{}", "untrusted:Env-v0", "env"),
        ("callbacks: untrusted.Callbacks", "CartPole-v1", "config.callbacks_class"),
        (
            "callbacks_on_train_result: untrusted.f",
            "CartPole-v1",
            "config.callbacks_on_train_result",
        ),
        ("learner_class: untrusted.Learner", "CartPole-v1", "config._learner_class"),
        ("multiagent: {policy_mapping_fn: untrusted.f}", "CartPole-v1", "config.policy_mapping_fn"),
        ("replay_buffer_config: {type: untrusted.B}", "CartPole-v1", "replay_buffer_config.type"),
        ("evaluation_config: {env: untrusted.Env}", "CartPole-v1", "evaluation_config.env"),
        ("evaluation_config: {callbacks: untrusted.C}", "CartPole-v1", "config.callbacks_class"),
        ("input: data", "CartPole-v1", "config.input_"),
    ],
)
def test_untrusted_experiment_imports_nothing(text, env, key):
    Path("untrusted.py").write_text("open('imported', 'w').close()")
    with pytest.raises(InputError, match=rf"{key}: can import or run code.*Pass --trust"):
        create_plan(text, "DQN", env, is_trusted=False)
    assert not Path("imported").exists()
    assert "untrusted" not in sys.modules


def test_code_references_are_detected():
    plain = create_plan("prioritized_replay: false", "DQN", is_trusted=False)
    named = create_plan("{}", env=MULTI_AGENT)
    assert [plan.trials[0].experiment.references_code for plan in (plain, named)] == [False, True]


@pytest.mark.parametrize("run", ["PPO", "BatchedPPO"])
def test_schedule_longer_than_budget_produces_note(run):
    text = "{lr: [[0, 0.004], [8192, 0]], train_batch_size_per_learner: 2048}"
    keys = {"env": "combatrl/Combat-v0", "stop": {STEPS: 8192}}
    assert create_plan(text, run, **keys).notes == []
    for stop in ({STEPS: 2048}, {"training_iteration": 1}):
        assert create_plan(text, run, overrides={"stop": stop}, **keys).notes == [
            "the schedule of lr ends at 8,192 steps, but training stops at 2,048, where lr is "
            "0.003, not 0. To fit it, add --set 'config.lr=[[0, 0.004], [2048, 0]]'."
        ]


@pytest.mark.parametrize("run", ["PPO", "BatchedPPO"])
def test_unsatisfiable_learner_formula_is_rejected(run):
    text = """
        env_config:
          objective: {player_0: F timeout, player_1: F timeout & G !timeout}
    """
    keys = {"env": "combatrl/Coins-v0", "stop": {STEPS: 1}}
    with pytest.raises(InputError, match=r"no trace satisfies .* the formula of player_1"):
        create_plan(text, run, **keys)
    assert create_plan(
        text, run, seats={"player_0": "learner", "player_1": "random"}, **keys
    ).trials


def test_batched_ppo_rejects_other_module_and_learner_classes():
    with pytest.raises(InputError, match="learner_class: BatchedPPO needs a subclass"):
        BatchedPPOConfig().learners(learner_class=PPOTorchLearner).copy_resolved()
    with pytest.raises(InputError, match="rl_module_spec: BatchedPPO trains only"):
        BatchedPPOConfig().rl_module(rl_module_spec=RLModuleSpec(MaskedPPOModule)).copy_resolved()
