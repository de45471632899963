import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import combatrl
from combatrl import InputError
from combatrl.algorithms import BatchedPPO, BatchedPPOConfig
from combatrl.validation.paths import find_file

COMBAT, MIXED = "combatrl/Combat-v0", "configs/env/gym_2v2_mixed.yaml"


def build_config(seed=0, env_file=MIXED, **env_config):
    return (
        BatchedPPOConfig()
        .environment(COMBAT, env_config={"env_file": env_file, **env_config})
        .env_runners(num_envs_per_env_runner=64)
        .training(train_batch_size_per_learner=4096, minibatch_size=512)
        .debugging(seed=seed)
    )


def run_training(config, iterations):
    algorithm = config.build_algo()
    return algorithm, [algorithm.train() for _ in range(iterations)]


def flatten_weights(algorithm):
    return torch.cat([tensor.flatten() for tensor in algorithm.get_module().state_dict().values()])


@pytest.mark.parametrize("use_muon", [False, True])
def test_it_learns_to_win_a_duel(use_muon):
    config = build_config(
        env_file="configs/env/gym_1v1_close_shaped.yaml", opponent_policy_ids=["aggressive"]
    )
    algorithm, results = run_training(config.training(lr=2e-3, use_muon=use_muon), 60)
    assert results[2]["env_runners"]["win_rate"] < 0.3
    assert results[-1]["env_runners"]["win_alive_rate"] > 0.95
    assert results[-1]["learners"]["default_policy"]["vf_explained_var"] > 0.8
    assert algorithm.evaluate()["env_runners"]["win_alive_rate"] == 1


def test_the_critic_bootstraps_at_a_timeout():
    # The only reward is -1 a step, and episodes time out after 5. Bootstrapped at gamma 0.9, every
    # state is worth -10; cut off at the timeout, none would be worth less than -4.1.
    zero_weights = dict.fromkeys(combatrl.make_batch(COMBAT, 1).component_names, 0)
    config = build_config(
        opponent_policy_ids=["defensive"],
        decision_interval_ticks=240,
        reward_config=zero_weights | {"time_penalty": 1000},
    )
    algorithm, _ = run_training(
        config.training(gamma=0.9, lr=5e-3, grad_clip=None, entropy_coeff=1), 25
    )
    observations = torch.from_numpy(
        combatrl.make_batch(COMBAT, 50, env_file=MIXED).reset()[0][:, 0]
    )
    assert -10.5 < algorithm.get_module().compute_values({"obs": observations}).mean() < -7


def test_the_same_seed_gives_the_same_weights():
    first, repeated, other = (
        flatten_weights(run_training(build_config(seed), 3)[0]) for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)


def test_results_have_rllibs_keys_and_combatrls():
    schedule = build_config().training(
        lr=[[0, 1e-3], [40960, 0]], entropy_coeff=[[0, 0.1], [4096, 0.02]]
    )
    _, results = run_training(schedule.reporting(min_sample_timesteps_per_iteration=8192), 3)
    result, learner = results[-1], results[-1]["learners"]["default_policy"]
    runners = result["env_runners"]
    assert (result["num_env_steps_sampled_lifetime"], runners["num_env_steps_sampled"]) == (
        24576,
        8192,
    )
    assert (
        runners["num_episodes_lifetime"]
        == sum(r["env_runners"]["num_episodes"] for r in results)
        > 0
    )
    assert (
        runners["episode_return_min"]
        < runners["episode_return_mean"]
        < runners["episode_return_max"]
    )
    assert len(runners["reward"]) == 12
    assert sum(runners["reward"].values()) == pytest.approx(runners["episode_return_mean"])
    assert runners["reward"]["win_bonus"] == runners["win_rate"]
    assert runners["reward"]["time_penalty"] == pytest.approx(-runners["episode_len_mean"] / 1000)
    assert runners["death_rate"] > 0 == runners["reward"]["invalid_action_penalty"]
    assert (learner["default_optimizer_learning_rate"], learner["curr_entropy_coeff"]) == (
        5e-4,
        0.02,
    )


def test_a_checkpoint_restores_weights_optimiser_scaling_and_counters(tmp_path):
    algorithm, _ = run_training(build_config(), 3)
    restored = Algorithm.from_checkpoint(algorithm.save_to_path(tmp_path / "checkpoint"))
    assert isinstance(restored, BatchedPPO)
    assert torch.equal(flatten_weights(restored), flatten_weights(algorithm))
    expected, actual = (
        a.learner_group._learner.get_optimizer().state_dict()["state"]
        for a in (algorithm, restored)
    )
    torch.testing.assert_close(expected, actual, rtol=0, atol=0)
    result = restored.train()
    algorithm.train()
    algorithm.restore_from_path(tmp_path / "checkpoint")
    np.testing.assert_equal(algorithm.train()["env_runners"], result["env_runners"])
    assert torch.equal(flatten_weights(restored), flatten_weights(algorithm))
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (4, 4 * 4096)


def test_saving_again_replaces_the_policy_and_nothing_else(tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/mine.txt").write_text("keep")
    algorithm, _ = run_training(build_config(), 1)
    algorithm.save_to_path(tmp_path)
    algorithm.train()
    assert combatrl.load_policy(algorithm.save_to_path(tmp_path)).metadata.env_steps == 8192
    assert (tmp_path / "policies/mine.txt").read_text() == "keep"


def test_weights_can_be_set():
    source, target = run_training(build_config(1), 1)[0], build_config(2).build_algo()
    target.set_weights(source.get_weights())
    assert torch.equal(flatten_weights(target), flatten_weights(source))


def test_episode_metrics_settle_only_once_long_episodes_could_have_ended():
    config = build_config(env_file="gym_1v1_close_shaped.yaml", opponent_policy_ids=["aggressive"])
    _, results = run_training(config.reporting(metrics_num_episodes_for_smoothing=5), 3)
    assert results[1]["env_runners"]["num_episodes_lifetime"] >= 5
    # 64 episodes of up to 150 steps.
    assert [result["match_metrics_settled"] for result in results] == [False, False, True]


def test_a_loaded_policy_acts_as_the_trainer_does_without_ray(tmp_path):
    algorithm, _ = run_training(
        build_config().rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[32])), 8
    )
    algorithm.save_to_path(tmp_path / "checkpoint")
    rollout = algorithm.env_runner.sample()[0]
    observations, masks = (
        rollout.observations[:-1].reshape(-1, 49)[-1000:],
        rollout.masks[:-1].reshape(-1, 10)[-1000:],
    )
    batch = {"obs": torch.from_numpy(observations), "action_mask": torch.from_numpy(masks)}
    logits = algorithm.get_module().forward_inference(batch)["action_dist_inputs"]
    np.savez("inputs.npz", observations=observations, masks=masks)

    program = (
        "import sys, json, numpy, combatrl; policy = combatrl.load_policy('checkpoint');"
        "inputs = numpy.load('inputs.npz');"
        "outputs = policy.act(**inputs), policy.probabilities(**inputs);"
        "print(json.dumps([array.tolist() for array in outputs]));"
        "assert 'ray' not in sys.modules"
    )
    actions, probabilities = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert actions == logits.argmax(1).tolist()
    assert len(set(actions)) > 2
    assert np.allclose(probabilities, logits.softmax(1), atol=1e-6)


@pytest.mark.usefixtures("ray_session")
def test_remote_runners_share_the_work_and_get_the_new_weights():
    Path("mine.yaml").write_text(find_file(MIXED).read_text())
    config = build_config(env_file="mine.yaml").env_runners(num_env_runners=2)
    algorithm, results = run_training(
        config.evaluation(evaluation_interval=2, evaluation_duration=7), 2
    )
    try:
        group = algorithm.env_runner_group
        seeds, states = zip(
            *group.foreach_env_runner(
                lambda runner: (runner._collector.arena.game.seeds, runner.module.get_state()),
                local_env_runner=False,
            ),
            strict=True,
        )
    finally:
        algorithm.stop()
    assert results[-1]["num_env_steps_sampled_lifetime"] == 8192
    assert results[-1]["evaluation"]["env_runners"]["num_episodes"] == 7
    assert len(set(np.concatenate(seeds))) == 128
    for state in states:
        np.testing.assert_equal(state, algorithm.learner_group.get_weights())


def test_evaluation_uses_its_own_env_and_reports_each_iteration_separately():
    overrides = {
        "env_config": {
            "env_file": "configs/env/gym_1v1_close_shaped.yaml",
            "decision_interval_ticks": 600,
        }
    }
    config = build_config().evaluation(
        evaluation_interval=1, evaluation_duration=9, evaluation_config=overrides
    )
    algorithm, results = run_training(config, 2)
    assert algorithm.eval_env_runner.env_config.spawn_randomization is None
    for result in results:
        evaluation = result["evaluation"]["env_runners"]
        assert (evaluation["num_episodes"], evaluation["episode_len_max"]) == (9, 1)


@pytest.mark.parametrize("explore", [False, True])
def test_evaluation_samples_actions_only_with_explore(explore):
    # With deterministic players and spawns, all greedy episodes are equal.
    config = build_config(env_file="gym_1v1_close_shaped.yaml", opponent_policy_ids=["aggressive"])
    config.evaluation(evaluation_duration=20, evaluation_config={"explore": explore})
    metrics = config.build_algo().evaluate()["env_runners"]
    assert (metrics["episode_return_min"] < metrics["episode_return_max"]) == explore


def test_a_diverging_run_stops_with_its_cause():
    with pytest.raises(FloatingPointError, match="Lower lr"):
        run_training(build_config().training(lr=1e30, grad_clip=None), 3)


class EpisodeEndCallback(RLlibCallback):
    def on_episode_end(self, **kwargs):
        pass


@pytest.mark.parametrize(
    ("modify_config", "message"),
    [
        (lambda c: c.update_from_dict({"gama": 0.9}), "Did you mean 'gamma'"),
        (lambda c: c.training(gamma=1.5), "gamma"),
        (lambda c: c.training(lr=[[5, 1e-3], [2, 0]]), "steps increasing from 0"),
        (lambda c: c.training(train_batch_size_per_learner=4000), "such as 3968"),
        (lambda c: c.learners(local_gpu_idx=1), "does not use 'local_gpu_idx'"),
        (lambda c: c.env_runners(batch_mode="complete_episodes"), "does not use 'batch_mode'"),
        (lambda c: c.callbacks(EpisodeEndCallback), "does not use 'on_episode_end'"),
        (lambda c: c.rl_module(model_config={"vf_share_layers": True}), "vf_share_layers"),
        (lambda c: c.environment("CartPol-v1"), "unknown env id"),
    ],
)
def test_an_invalid_setting_is_rejected(modify_config, message):
    with pytest.raises(InputError, match=message):
        modify_config(build_config()).build_algo()


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_builtin_ppo_trains_on_the_registered_id(mode):
    combatrl.register()
    config = (
        PPOConfig()
        .environment(COMBAT, env_config={"env_file": MIXED, "decision_interval_ticks": 60})
        .env_runners(num_env_runners=0, num_envs_per_env_runner=4, gym_env_vectorize_mode=mode)
        .training(train_batch_size_per_learner=256, num_epochs=1)
    )
    result = config.build_algo().train()["env_runners"]
    assert result["num_episodes"] >= 8
    assert result["episode_len_max"] == 20
