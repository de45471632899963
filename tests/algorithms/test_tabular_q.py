import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv
from ray.rllib.algorithms.ppo import PPOConfig

import combatrl
from combatrl import InputError
from combatrl.algorithms import TabularQConfig
from combatrl.algorithms.q_learning.tabular.settings import TabularQSettings
from combatrl.algorithms.q_learning.tabular.trainer import TabularTrainer, create_table
from combatrl.algorithms.rllib_builtin.env_setup import configure_arena_env
from combatrl.envs.registry import load_env_config
from combatrl.jit.testing import emulate_cuda
from combatrl.policies.onnx_export import export_onnx

OFFICE, HUNT = "combatrl/OfficeWorld-v0", "combatrl/StagHunt-v0"
STEPS = "num_env_steps_sampled_lifetime"
#: Matching pennies in which a match on stag must be repeated. So player_0 wins with probability
#: [[1, 0], [0, 1/2]] in the first round, and both players choose hare with probability 1/3.
PENNIES = "both_hare | (both_stag & X mirrored)"


class WeightedPennies(ParallelEnv):
    """One round, in which `even` gains [[2, -1], [-1, 1]]. Both should choose 0 in 2 of 5."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("even", "odd")

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        gain, self.agents = [[2, -1], [-1, 1]][actions["even"]][actions["odd"]], []
        results = (dict.fromkeys(actions, value) for value in (0, True, False, {}))
        return next(results), {"even": gain, "odd": -gain}, *results


def build_algorithm(env, **settings):
    return TabularQConfig.from_dict({"env": env, "seed": 0} | settings).build_algo()


def train_policy(env, steps, **settings):
    algorithm = build_algorithm(env, **settings | {"min_sample_timesteps_per_iteration": steps})
    result, policy = algorithm.train(), algorithm.get_trained_policy()
    algorithm.stop()
    return policy, result["env_runners"]


def play_greedily(policy, env_id=OFFICE, **env_config):
    """Return the length and the return of one episode."""
    env, rewards, is_done = gymnasium.make(env_id, **env_config), [], False
    observation, info = env.reset(seed=0)
    while not is_done:
        action = policy.act(observation, info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        is_done = terminated or truncated
    return len(rewards), sum(rewards)


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ("OfficeCoffee", 15),
        ("OfficeMail", 29),
        ("OfficeCoffeeAndMail", 29),
        ("OfficePatrol", 30),
        ({"reward_machine": "office_world/coffee_and_mail.rm"}, 29),
        ("!plant U (b & X X b)", 11),
    ],
)
def test_shipped_experiment_finds_the_shortest_episode(load_experiment, objective, expected):
    overrides = {"config": {"env_config": {"objective": objective}}}
    experiment = load_experiment("tabular_office_world.yaml", overrides)
    policy, _ = train_policy(steps=int(experiment.stop[STEPS]), **experiment.get_tune_config())
    assert play_greedily(policy, objective=objective) == (expected, 1)


def test_counterfactual_experiences_learn_sooner():
    env_config = {"objective": "OfficePatrol"}
    results = [
        play_greedily(
            train_policy(OFFICE, 49_152, env_config=env_config, counterfactual=enabled)[0],
            **env_config,
        )
        for enabled in (False, True)
    ]
    assert (results[0][1], results[1]) == (0, (30, 1))


def test_shaping_uses_the_learners_gamma_and_is_not_reported():
    """With another discount in the shaping, waiting would pay more than the task."""
    env_config = {"objective": {"reward_machine": "office_world/coffee.rm"}}
    policy, metrics = train_policy(
        OFFICE, 131_072, env_config=env_config | {"shaping": True}, gamma=0.97, counterfactual=True
    )
    assert play_greedily(policy, **env_config) == (15, 1)
    assert metrics["episode_return_mean"] == pytest.approx(metrics["satisfied_rate"])


@pytest.mark.parametrize("scale", [0.01, 100])
def test_default_initial_value_follows_a_machines_rewards(scale):
    """Corner a is 1 step away. Corner c is 20 steps away, and pays 100 times as much."""
    edges = (1, "a", scale / 100), (1, "c", scale), (0, "!n", 0)
    lines = [f"(0,{to},'{guard}',ConstantRewardFunction({r}))" for to, guard, r in edges]
    env_config = {"objective": {"reward_machine": "\n".join(["0", "[1]", *lines])}}
    policy, _ = train_policy(OFFICE, 65_536, env_config=env_config | {"shaping": True})
    assert play_greedily(policy, **env_config) == (20, pytest.approx(scale))


def test_horizon_does_not_lower_the_values_of_a_machine_without_terminal_states():
    """Every step pays 1, so each value stays at 1 / (1 - gamma), also in the horizon's step."""
    machine = "0\n[]\n(0,0,'True',ConstantRewardFunction(1))"
    config = load_env_config(OFFICE, {"objective": {"reward_machine": machine}, "max_steps": 8})
    settings = TabularQSettings(gamma=0.5, initial_q=2)
    table = create_table(config, settings)
    trainer = TabularTrainer(config.create_arena(4, autoreset=False), table, settings)
    episodes, _ = trainer.train_steps(8, 0, np.random.default_rng(0))
    assert (len(episodes.lengths), set(table.get_state()["q_values"].flat)) == (4, {2})


def test_formula_that_is_judged_at_the_horizon_is_learned_with_the_time_left():
    env_config = {"objective": "F G b", "max_steps": 20}
    policy, _ = train_policy(OFFICE, 524_288, env_config=env_config, observe_time_left=True)
    assert play_greedily(policy, **env_config) == (20, 1)


@pytest.mark.parametrize("counterfactual", [False, True])
def test_shield_that_depends_on_the_automaton_state_is_respected(counterfactual):
    """The shortest path to b passes the plant at (1, 4), which is allowed only after a."""
    env_config = {"objective": "(!plant U a) & F b", "shield": True}
    policy, metrics = train_policy(
        OFFICE, 65_536, env_config=env_config, counterfactual=counterfactual, gamma=0.9
    )
    assert metrics["num_violations_lifetime"] == 0
    assert play_greedily(policy, **env_config) == (7, 1)


def test_updates_equal_hand_computed_values():
    """Against a hare, stag pays 0 and hare pays 3. Only the second step ends the episode."""
    settings = TabularQSettings(gamma=0.5, initial_q=8, num_envs_per_env_runner=1)
    seats = {"player_0": "learner", "player_1": "hare"}
    config = load_env_config(HUNT, {"seats": seats, "max_moves": 2})
    table = create_table(config, settings)
    trainer = TabularTrainer(config.create_arena(1, autoreset=False), table, settings)
    for uniform in (0.9, 0.1):
        trainer.train_step(np.array([[[0, uniform]]]), epsilon=1.0, lr=0.25)
    # The limit of max_moves truncates, so both targets add 0.5 * 8.
    assert table.get_state()["q_values"].tolist() == [[8, 7], [7.75, 8], [8, 8]]


@pytest.fixture(scope="module")
def pennies_run(tmp_path_factory):
    env_config = {"objective": {"player_0": PENNIES, "player_1": f"!({PENNIES})"}, "max_moves": 2}
    config = {"env_config": env_config, "equilibrium": "minimax", "gamma": 1}
    experiment = {"run": "TabularQ", "env": HUNT, "stop": {STEPS: 8192}, "config": config}
    return combatrl.run_experiment(
        experiment, output_directory=tmp_path_factory.mktemp("q") / "run"
    )


def test_minimax_finds_the_mixed_equilibrium(pennies_run):
    for index, policy in enumerate(map(pennies_run.load_policy, ("player_0", "player_1"))):
        observations, _ = load_env_config(HUNT, policy.metadata.env_config).create_arena(1).reset()
        assert policy.probabilities(observations[0, index]) == pytest.approx([1 / 3, 2 / 3], 1e-4)
    result = combatrl.verify_policy(pennies_run, episodes=2000)
    assert (result["exact"], result["nash_conv"] < 1e-4) == (True, True)
    assert result["satisfaction"]["player_0"] == pytest.approx(1 / 3, 1e-4)
    assert result["sampled"]["player_0"] == pytest.approx(1 / 3, abs=0.04)


def test_table_in_a_seat_acts_on_a_device_as_on_the_cpu(pennies_run):
    seats = {"player_0": "learner", "player_1": f"run:{pennies_run}"}
    config = load_env_config(HUNT, pennies_run.load_policy("player_1").metadata.env_config)
    config, actions = config.load(config, {"seats": seats}), []
    with emulate_cuda():
        for device in ("cpu", "cuda"):
            batch = config.create_arena(8, device=device)
            batch.reset()
            batch.step(np.ones(8, int))
            actions.append(batch.game.actions[:, 1].tolist())
    assert actions == [[1] * 8] * 2


def test_rllib_algorithm_gives_its_gamma_to_a_machines_shaping():
    env_config = {"objective": {"reward_machine": "office_world/coffee.rm"}, "shaping": True}
    config = PPOConfig().training(gamma=0.97)
    configure_arena_env(config, OFFICE, env_config)
    assert config.env_config["shaping_gamma"] == 0.97


def test_onnx_model_has_the_tables_probabilities(pennies_run):
    policy = pennies_run.load_policy("player_1")
    batch = load_env_config(HUNT, policy.metadata.env_config).create_arena(4)
    known = [batch.reset()[0][:1, 1], batch.step([[1, 1]] * 4).observations[:1, 1]]
    observations = np.concatenate([*known, known[0] * -7.5])
    inputs = {"observations": observations, "masks": np.ones((3, 2), np.float32)}
    (probs,) = onnxruntime.InferenceSession(export_onnx(policy)).run(["probabilities"], inputs)
    np.testing.assert_allclose(probs, [[1 / 3, 2 / 3], [0.5, 0.5], [0.5, 0.5]], atol=1e-4)


@pytest.mark.parametrize(
    ("objective", "seed", "counterfactual"),
    [
        ("SHHandshakeConstraint", 1, False),
        ("SHSustainedStagConstraint", 2, False),
        ("SHBothModesConstraint", 3, True),
    ],
)
def test_nash_q_reaches_the_cooperative_equilibrium(objective, seed, counterfactual):
    overrides = {"config.env_config.objective": objective, "config.counterfactual": counterfactual}
    run = combatrl.run_experiment(
        "tabular_stag_hunt.yaml", seed=seed, output_directory="run", overrides=overrides
    )
    result = combatrl.verify_policy(run, episodes=2)
    assert (result["exact"], result["nash_conv"] <= 0.01) == (True, True)
    assert min(result["satisfaction"].values()) > 0.99


def test_checkpoint_restores_the_table_and_refuses_another_layout(tmp_path):
    trained, restored = (build_algorithm(HUNT, equilibrium="nash") for _ in range(2))
    trained.train()
    path = trained.save_to_path(tmp_path / "checkpoint")
    restored.restore_from_path(path)
    np.testing.assert_equal(restored.get_weights(), trained.get_weights())
    assert restored.train()[STEPS] == 16_384
    assert restored.get_weights()["q_table"]["visit_counts"].sum() == 2 * 16_384
    with pytest.raises(InputError, match="Compare `equilibrium`"):
        build_algorithm(HUNT).restore_from_path(path)


def test_evaluation_during_training_is_greedy():
    settings = {"evaluation_interval": 1, "evaluation_duration": 2, "counterfactual": True}
    algorithm = build_algorithm(OFFICE, min_sample_timesteps_per_iteration=32_768, **settings)
    assert algorithm.train()["evaluation"]["env_runners"]["episode_len_max"] == 15


def test_external_env_with_discrete_observations_is_learned():
    policy, _ = train_policy("FrozenLake-v1", 8192, env_config={"is_slippery": False})
    assert play_greedily(policy, "FrozenLake-v1", is_slippery=False) == (6, 1)


def test_minimax_policy_of_an_external_env_enters_a_tournament():
    env = f"{__name__}.WeightedPennies"
    config = {"equilibrium": "minimax", "epsilon": 0.5, "train_batch_size_per_learner": 256}
    seats = {"even": "learner:even", "odd": "learner:odd"}
    config["env_config"] = {"seats": seats, "teams": [["even"], ["odd"]], "num_workers": 0}
    experiment = {"run": "TabularQ", "env": env, "stop": {STEPS: 256}, "config": config}
    run = combatrl.run_experiment(experiment, output_directory="run")
    assert run.load_policy("odd").probabilities(0) == pytest.approx([0.4, 0.6], 1e-4)
    result = combatrl.run_tournament([run, "random"], episodes=4)
    assert len(result["standings"]) == 2


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        (OFFICE, {"num_epochs": 4}, "TabularQ does not use 'num_epochs'"),
        (OFFICE, {"model_config": {"use_lstm": True}}, "does not use 'model_config'"),
        (OFFICE, {"lr": 2}, "lr: .*must not exceed 1"),
        (OFFICE, {"equilibrium": "nash"}, "needs exactly two trained agents"),
        (HUNT, {"equilibrium": "nsh"}, "Did you mean 'nash'"),
        (HUNT, {"observe_time_left": True}, "needs an `objective`"),
        (HUNT, {"counterfactual": True}, "counterfactual: needs an `objective`"),
        (
            HUNT,
            {"counterfactual": True, "env_config": {"objective": "F both_stag"}},
            "counterfactual: is unsound with several trained agents",
        ),
        (
            OFFICE,
            {"observe_time_left": True, "env_config": {"max_steps": 1_000_000}},
            "the Q-table could have 864,000,000 values",
        ),
        ("combatrl/Coins-v0", {}, "the states of coins cannot be enumerated"),
        ("CartPole-v1", {}, "needs discrete observations"),
    ],
)
def test_unsupported_experiment_is_refused(env, config, message):
    experiment = {"run": "TabularQ", "env": env, "stop": {STEPS: 1}, "config": config}
    with pytest.raises(InputError, match=message):
        combatrl.run_experiment(experiment, dry_run=True)
