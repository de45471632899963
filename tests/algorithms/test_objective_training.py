import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

import combatrl
from combatrl import InputError, envs
from combatrl.algorithms import BatchedPPOConfig, with_env
from combatrl.api.best_response import train_best_response
from combatrl.evaluation.policy_selection import assign_evaluated_policy
from combatrl.evaluation.verification import verify_assignment

HUNT = "combatrl/StagHunt-v0"


@pytest.fixture(scope="module")
def trained_hunters(load_experiment, tmp_path_factory):
    settings = load_experiment("stag_hunt.yaml").config.to_dict() | {"env": HUNT}
    algorithm = BatchedPPOConfig.from_dict(settings).build_algo()
    results = [algorithm.train() for _ in range(4)]
    checkpoint = algorithm.save_to_path(tmp_path_factory.mktemp("hunters"))
    algorithm.stop()
    return checkpoint, results[-1]["env_runners"]


def run_verification(policy, env_id=None, deviation_steps=0, samples=None, **overrides):
    evaluated = assign_evaluated_policy(str(policy), env_id, None, overrides, samples)
    assignment = evaluated.assign_all_learners()

    def train_deviation(agent_id):
        return train_best_response(evaluated, assignment, deviation_steps, 0, agent_id)

    trainer = train_deviation if deviation_steps else None
    return verify_assignment(
        evaluated.config, assignment, np.arange(2000), {}, trainer, try_exact=not trainer
    )


def test_two_hunters_learn_the_handshake(trained_hunters):
    checkpoint, metrics = trained_hunters
    assert metrics["module_satisfied_rate"]["player_1"] > 0.9
    result = run_verification(checkpoint)
    for agent, (low, high) in result["intervals"].items():
        assert 0.9 < low <= result["satisfaction"][agent] <= high
    assert result["satisfaction"]["player_0"] < 1
    assert run_verification(checkpoint, samples=False)["satisfaction"] == {
        "player_0": 1,
        "player_1": 1,
    }


def test_a_saved_policy_plays_in_the_wrapper_but_not_for_another_formula(trained_hunters):
    env = envs.SHHandshakeConstraint(envs.StagHuntMatrix())
    policies = {
        agent: combatrl.load_policy(trained_hunters[0], agent) for agent in env.possible_agents
    }
    observations, _ = env.reset()
    while env.agents:
        observations, rewards, *_ = env.step(
            {agent: policies[agent].act(observations[agent]) for agent in observations}
        )
    assert rewards == {"player_0": 1, "player_1": 1}
    with pytest.raises(InputError, match="does not fit"):
        run_verification(trained_hunters[0], objective="F(both_stag & X both_hare) & G !unmirrored")


def test_a_trained_deviation_approaches_the_exact_gain_from_below():
    game = {"objective": {"player_0": "G {p}_stag", "player_1": "F both_hare"}, "max_moves": 3}
    result = run_verification("random", HUNT, 60_000, **game)
    assert (result["exact"], result["nash_conv_is_lower_bound"]) == (False, True)
    # Alone, the first can go from 1/8 to 1, and the second from 37/64 to 7/8.
    assert 1.05 < result["nash_conv"] < 7 / 8 + 19 / 64


def test_deviations_start_from_saved_policies(trained_hunters, stored_run):
    assert run_verification(trained_hunters[0], deviation_steps=1)["deviation"]["player_1"] > 0.9
    combat_result = run_verification(stored_run, deviation_steps=1, objective="F {p}_won")
    assert combat_result["deviation"]["team0_ranged_dps_0"] > 0.5


def test_builtin_ppo_trains_on_a_temporal_id():
    config = with_env(PPOConfig(), "combatrl/Pursuit-v0", objective="PEClassicConstraint")
    assert set(train_one_iteration(config)["module_episode_returns_mean"]) == {
        f"player_{n}" for n in "012"
    }


def test_builtin_ppo_trains_on_a_third_party_env_with_a_formula():
    def create_env(_):
        from mpe2 import simple_spread_v4

        def label_moving_right(observations, *_):
            return {f"{agent}_right": vector[0] > 0 for agent, vector in observations.items()}

        env = simple_spread_v4.parallel_env()
        return ParallelPettingZooEnv(
            envs.BoolRewardWrapper(env, "G {p}_right", 2, labeler=label_moving_right)
        )

    register_env("spread", create_env)
    config = PPOConfig().environment("spread").debugging(seed=0)
    config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")
    metrics = train_one_iteration(config)
    assert metrics["episode_len_mean"] == 2
    assert 0 < metrics["episode_return_mean"] < 3


@pytest.mark.parametrize(("game", "observation"), [("Harvest", "vector"), ("Coins", "planes")])
def test_builtin_ppo_trains_with_a_scripted_agent_in_a_gridworld(game, observation):
    seats = {"*": "learner:all", "player_1": "random"}
    env = {"observation": observation, "fully_observable": False, "max_cycles": 16, "seats": seats}
    metrics = train_one_iteration(
        with_env(PPOConfig(), f"combatrl/{game}-v0", objective="F timeout", **env)
    )
    assert metrics["episode_len_mean"] == 16
    assert metrics["agent_episode_returns_mean"]["player_0"] == 1
    assert "player_1" not in metrics["agent_episode_returns_mean"]


def train_one_iteration(config):
    config.training(train_batch_size_per_learner=256, num_epochs=1)
    algorithm = config.env_runners(num_env_runners=0).build_algo()
    try:
        return algorithm.train()["env_runners"]
    finally:
        algorithm.stop()
