import numpy as np
import pytest
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext

from combatrl.algorithms import MaskedPPOModule, with_env
from combatrl.algorithms.rllib_builtin.envs import get_env_creator

COMBAT, TEAMS = "combatrl/Combat-v0", "combatrl/CombatTeams-v0"
ALGORITHMS = {
    "PPO": lambda: PPOConfig().training(
        train_batch_size_per_learner=140, minibatch_size=32, num_epochs=1
    ),
    "APPO": lambda: APPOConfig().training(train_batch_size_per_learner=70),
    "DQN": lambda: DQNConfig().training(num_steps_sampled_before_learning_starts=50),
}


class CountDeathsAndIllegalActions(RLlibCallback):
    def on_episode_step(self, *, env, env_index, metrics_logger, **kwargs):
        base_env = env.envs[env_index].unwrapped
        arena = getattr(base_env, "env", base_env).arena
        units = arena.game.units[0, arena.game.controlled_indices]
        metrics_logger.log_value("deaths", int((~units["alive"]).sum()), reduce="lifetime_sum")
        metrics_logger.log_value("illegal", int(units["invalid"].sum()), reduce="lifetime_sum")


@pytest.mark.parametrize("env_id", [COMBAT, TEAMS])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_builtin_algorithms_train_when_agents_die_mid_fragment(scenario_of, name, env_id):
    # Episodes of about 20 steps, split into fragments of 7.
    scenario = scenario_of(
        a=(0, "support", 5, 5),
        b=(0, "tank", 3, 8),
        x=(1, "ranged_dps", 9, 5),
        y=(1, "ranged_dps", 9, 8),
        arena_width=12,
        arena_height=12,
    )
    seats = {"?": "aggressive", "a": "learner"}
    keys = {"controlled_agent_id": "a"}
    if env_id == TEAMS:
        seats, keys = seats | {"a": "learner:one", "b": ["learner:one", "learner:two", "kiter"]}, {}
    config = with_env(
        ALGORITHMS[name](),
        env_id,
        scenario=scenario,
        seats=seats,
        decision_interval_ticks=12,
        **keys,
    )
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=2, rollout_fragment_length=7)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=280)
    config.rl_module(model_config={"fcnet_hiddens": [8], "head_fcnet_hiddens": []})
    if (name, env_id) == ("DQN", TEAMS):
        assert config.replay_buffer_config["type"].startswith("MultiAgent")
    algorithm = config.callbacks(CountDeathsAndIllegalActions).debugging(seed=0).build_algo()
    try:
        results = [algorithm.train() for _ in range(3)]
        # APPO's learner thread reports some iterations after it gets a batch.
        while len(results) < 30 and len(results[-1].get("learners", ())) < 2:
            results.append(algorithm.train())
    finally:
        algorithm.stop()

    runner_metrics = results[-1]["env_runners"]
    assert runner_metrics["deaths"] > 50
    assert runner_metrics["illegal"] == 0
    assert np.isfinite(runner_metrics["episode_return_mean"])
    trained = {module for result in results for module in result.get("learners", ())}
    assert trained - {"__all_modules__"} == (
        {"one", "two"} if env_id == TEAMS else {"default_policy"}
    )


@pytest.mark.parametrize("env_id", [COMBAT, TEAMS])
def test_env_seeds_differ_by_run_runner_and_env_index(env_id):
    seeds = []
    for run_seed in (0, 1):
        for worker_index in (1, 2):
            context = EnvContext({}, worker_index=worker_index)
            for env_index in range(3):
                env = get_env_creator(env_id)(context)
                env.reset(seed=run_seed + worker_index + env_index)
                seeds.append(env.env.arena.game.seeds[0])
    assert len(set(seeds)) == 12


@pytest.mark.parametrize(
    "spec", [{"module_class": MaskedPPOModule}, {"model_config": {"fcnet_hiddens": [8]}}]
)
def test_user_module_spec_is_masked(spec):
    config = with_env(PPOConfig().rl_module(rl_module_spec=RLModuleSpec(**spec)), TEAMS)
    assert (config.rl_module_spec.module_class, config.env_config["append_mask"]) == (
        MaskedPPOModule,
        True,
    )


def test_with_env_replaces_previous_env():
    config = with_env(PPOConfig(), TEAMS, env_file="teams_2v2_mixed.yaml")
    assert "seats" not in with_env(config, TEAMS).env_config
    assert not with_env(config, COMBAT).is_multi_agent
