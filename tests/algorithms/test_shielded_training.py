"""Training with and without a shield, the shielded policy's uses, and the stall warning."""

import warnings
from contextlib import nullcontext

import numpy as np
import onnxruntime
import pytest
from ray.rllib.algorithms.dqn import DQNConfig

import combatrl
from combatrl.algorithms import BatchedPPOConfig, BatchedPQNConfig
from combatrl.algorithms.rllib_builtin.env_setup import configure_arena_env
from combatrl.jit.testing import emulate_cuda
from combatrl.validation.errors import InputError, SettingWarning

OFFICE, PURSUIT = "combatrl/OfficeWorld-v0", "combatrl/Pursuit-v0"
#: The intruder is safe on the loop, and in the dead end only near the horizon.
CHASE = {
    "env_file": "pursuit_shield.yaml",
    "layout": {"rows": ["......g", ".#.####", "...####"], "starts": [[2, 0], [0, 2]]},
    "max_steps_per_episode": 14,
}
SETTINGS = {
    **{"num_envs_per_env_runner": 32, "train_batch_size_per_learner": 2048, "num_epochs": 1},
    **{"num_cpus_for_main_process": 1, "model_config": {"fcnet_hiddens": [16]}, "seed": 0},
}


def build_algorithm(env_id, env_config, config_class=BatchedPPOConfig, **settings):
    content = SETTINGS | {"env": env_id, "env_config": env_config} | settings
    return config_class.from_dict(content).build_algo()


@pytest.mark.parametrize(
    ("env_id", "env_config", "settings"),
    [
        (OFFICE, {"env_file": "office_world_shield.yaml", "max_steps": 20}, {}),
        (PURSUIT, CHASE, {"config_class": BatchedPQNConfig}),
        (PURSUIT, CHASE, {"exploring_starts": 0.5}),
        (PURSUIT, CHASE, {"device": "cuda", "num_envs_per_env_runner": 64}),
    ],
)
def test_only_unshielded_training_has_violations(env_id, env_config, settings):
    counts = []
    for shield in (True, False):
        with emulate_cuda() if "device" in settings else nullcontext():
            algorithm = build_algorithm(env_id, env_config | {"shield": shield}, **settings)
            metrics = algorithm.train()["env_runners"]
            algorithm.stop()
        assert metrics["num_episodes_lifetime"] > 10
        counts.append(metrics["num_violations_lifetime"])
    assert counts[0] == 0
    assert counts[1] > 5


def test_a_builtin_algorithm_requires_the_mask():
    config = DQNConfig()
    config.action_mask_key = None
    with pytest.raises(InputError, match="shield: requires the action mask"):
        configure_arena_env(config, PURSUIT, CHASE)


def save_policy(directory, env_config):
    algorithm = build_algorithm(PURSUIT, env_config)
    checkpoint = algorithm.save_to_path(directory)
    algorithm.stop()
    return checkpoint


def test_a_shielded_policy_keeps_its_shield(tmp_path):
    checkpoint = save_policy(tmp_path / "checkpoint", CHASE)
    policy, batch = combatrl.load_policy(checkpoint), combatrl.make_batch(PURSUIT, 64, **CHASE)
    steps, rng = [batch.reset()], np.random.default_rng(0)
    for _ in range(30):
        steps.append(batch.step(policy.act(*steps[-1], rng))[:2])
    observations, masks = (np.concatenate(part)[:, 0] for part in zip(*steps, strict=True))
    with pytest.raises(InputError, match="trained with a shield"):
        policy.act(observations)

    (path,) = combatrl.export_policies(checkpoint)["files"].values()
    session = onnxruntime.InferenceSession(path)
    assert not masks.all()
    for model_masks in (np.ones_like(masks), 1 - masks):
        inputs = {"observations": observations, "masks": np.float32(model_masks)}
        (probs,) = session.run(["probabilities"], inputs)
        assert probs == pytest.approx(policy.probabilities(observations, masks), abs=1e-5)

    keys = {"seats": {"player_0": "random", "player_1": f"run:{checkpoint}"}}
    with pytest.raises(InputError, match="or `shield: false`"):
        combatrl.make_batch(PURSUIT, 1, **CHASE | keys, shield=None)
    assert not combatrl.make_batch(PURSUIT, 1, **CHASE | keys, shield=False).shield


def test_a_model_that_cannot_see_the_time_left_requires_the_masks(tmp_path):
    checkpoint = save_policy(tmp_path / "checkpoint", CHASE | {"temporally_extended": False})
    with pytest.warns(SettingWarning, match="same observation have different masks"):
        (path,) = combatrl.export_policies(checkpoint)["files"].values()
    properties = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert properties["shield"] == '"masks"'


@pytest.mark.parametrize("objective", ["OfficePatrol", "F a"])
def test_a_run_warns_once_if_its_goal_is_never_satisfied(objective):
    config = SETTINGS | {"env_config": {"objective": objective, "max_steps_per_episode": 30}}
    config |= {
        "train_batch_size_per_learner": 20_000,
        "num_envs_per_env_runner": 500,
        "minibatch_size": 10_000,
    }
    stop = {"num_env_steps_sampled_lifetime": 80_000}
    experiment = {"run": "BatchedPPO", "env": OFFICE, "stop": stop, "config": config}
    with warnings.catch_warnings(record=True, action="always", category=SettingWarning) as caught:
        combatrl.run_experiment(experiment, progress=False)
    messages = [str(item.message) for item in caught if item.category is SettingWarning]
    assert len(messages) == (objective != "F a")
    for message in messages:
        assert "`F(b & F(c & F d)) & G !plant` remains" in message
        assert "The horizon of 30 steps ended all" in message
        assert all(key in message for key in ("shield", "max_steps_per_episode", "!b U (b"))
