"""BatchedPQN: its targets, exploration, mixers, counterfactual experiences and saved policies."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import combatrl
from combatrl.algorithms import BatchedPQN, BatchedPQNConfig
from combatrl.algorithms.core.collector import Collector
from combatrl.algorithms.core.fused_pass import FusedPass
from combatrl.algorithms.core.plan import StageLayout
from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.algorithms.core.rollout_buffer import RolloutBuffer
from combatrl.algorithms.core.step_recorder import StepRecorder
from combatrl.algorithms.q_learning.counterfactual import CounterfactualRecorder
from combatrl.algorithms.q_learning.pqn import BatchedPQNLearner
from combatrl.algorithms.q_learning.settings import PQNSettings
from combatrl.experiments.files import parse_experiment
from combatrl.validation.errors import InputError

STEPS = "num_env_steps_sampled_lifetime"
TEAMS, OFFICE, HUNT = (f"combatrl/{name}-v0" for name in ("CombatTeams", "OfficeWorld", "StagHunt"))
SELF_PLAY_ENV = {"decision_interval_ticks": 120, "seats": {"*": "learner:player"}}
SMALL = {
    "num_envs_per_env_runner": 16,
    "train_batch_size_per_learner": 256,
    "minibatch_size": 128,
    "num_cpus_for_main_process": 1,
    "seed": 0,
}


def build_algorithm(**settings):
    return BatchedPQNConfig.from_dict(SMALL | settings).build_algo()


def compute_returns(q_values, masks, rewards, teams=(), final=None):
    """One env, whose observations are the Q-values. `final` truncates it after the second step."""
    observations, shape = np.float32(q_values)[:, None], (len(rewards), 1, len(rewards[0]))
    truncated = (np.arange(shape[0])[:, None] == 1) & bool(final)
    final_q_values, final_masks = final or (q_values[0], masks[0])
    rollout = Rollout(
        *(observations, np.int8(masks)[:, None], np.zeros(shape, np.int16), np.ones(shape, bool)),
        *(np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.float32(rewards)[:, None]),
        terminated=np.zeros_like(truncated),
        truncated=truncated,
        hidden_states=np.zeros((*shape[1:], 0), np.float32),
        final_observations=np.float32([final_q_values])[: bool(final)],
        final_indices=np.argwhere(truncated),
        final_masks=np.int8([final_masks])[: bool(final)],
    )
    layout = StageLayout({"policy": list(range(shape[2]))}, None, 10, teams=teams)
    buffer = RolloutBuffer(rollout, 0, layout, lambda table, rows, _: table[rows], output_size=2)
    learner = SimpleNamespace(settings=PQNSettings(gamma=0.9, lambda_=0.5))
    return BatchedPQNLearner.compute_targets(learner, buffer, 0)[0].returns.tolist()


def test_returns_bootstrap_from_the_best_legal_action():
    q_values = [[[7, 7]], [[2, 9]], [[-1, 4]], [[5, 1]]]
    masks = [[[1, 1]], [[1, 0]], [[1, 1]], [[0, 1]]]
    rewards = [[1], [0], [2]]
    assert compute_returns(q_values, masks, rewards) == pytest.approx([3.29725, 3.105, 2.9])
    # 0 + 0.9 * -10, and then 1 + 0.9 * (0.5 * 2 + 0.5 * -9).
    actual = compute_returns(q_values, masks, rewards, final=([[3, -10]], [[0, 1]]))
    assert actual == pytest.approx([-2.15, -9, 2.9])


def test_vdn_adds_a_teams_values_and_averages_its_rewards():
    q_values = [[[0, 0]] * 3, [[1, 2], [8, 9], [30, 3]]]
    masks = [[[1, 1]] * 3, [[1, 1], [1, 1], [0, 1]]]
    actual = compute_returns(q_values, masks, [[1, 5, 3]], teams=[[0, 2], [1]])
    assert actual == pytest.approx([2 + 0.9 * (2 + 3), 5 + 0.9 * 9, 2 + 0.9 * (2 + 3)])


def collect_rollout(arena, get_q_values, epsilon, num_steps, recorder_class=StepRecorder):
    def compute_outputs(observations, rows, _):
        return np.tile(np.float32(get_q_values()), (len(rows), 1))

    actor = SimpleNamespace(
        memory_size=0, mirrors_sides=False, create_logits_function=lambda: compute_outputs
    )
    collector = Collector(arena, [actor])
    collector.epsilon, collector.recorder = epsilon, recorder_class(arena, num_steps)
    return collector.collect_rollout(num_steps, np.random.default_rng(0))[0]


class MaskedCounter(gymnasium.Env):
    """Truncates after 2 steps. Action `t` is illegal at timestep `t`."""

    observation_space, action_space = Box(0, 2, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {"action_mask": np.arange(4) != 0}

    def step(self, action):
        self.t += 1
        info = {"action_mask": np.arange(4) != self.t}
        return np.float32([self.t]), 0.0, False, self.t == 2, info


def test_exploration_is_epsilon_greedy_over_legal_actions():
    arena = combatrl.make_batch(MaskedCounter, 2, seed=0)
    rollout = collect_rollout(arena, lambda: [9, 1, 8.9, 2], 0.3, 2000)
    is_acting = rollout.policy_indices.ravel() != NO_POLICY
    timesteps, actions = rollout.observations[:-1].ravel(), rollout.actions.ravel()
    for timestep, expected in enumerate([[0, 0.1, 0.8, 0.1], [0.8, 0, 0.1, 0.1]]):
        counts = np.bincount(actions[is_acting & (timesteps == timestep)], minlength=4)
        assert counts[timestep] == 0
        assert counts / counts.sum() == pytest.approx(expected, abs=0.03)
    assert len(rollout.final_masks) > 1000
    assert (rollout.final_masks.argmin(-1) == rollout.final_observations[..., 0]).all()


def test_counterfactual_experiences_equal_hand_computed_ones():
    edges = [(0, 0, "!a", 0), (0, 1, "a", 0.5), (1, 1, "!a", -0.25), (1, 2, "a", 1)]
    lines = [f"({u},{v},'{guard}',ConstantRewardFunction({r}))" for u, v, guard, r in edges]
    Path("twice.rm").write_text("\n".join(["0", "[2]", *lines]))
    arena = combatrl.make_batch(OFFICE, 1, seed=0, objective={"reward_machine": "twice.rm"})
    # From (2, 1): up, down, left to `a`, left, and right to `a` again.
    one_hot_actions = iter(np.eye(4)[[0, 2, 3, 3, 1]])
    rollout = collect_rollout(arena, lambda: next(one_hot_actions), 0, 5, CounterfactualRecorder)
    assert rollout.env_steps() == 5
    assert rollout.rewards[:, 0, 0].tolist() == [0, 0, 0.5, -0.25, 1]

    def describe(observation):
        return *observation[0, :2].tolist(), observation[0, 2:-1].argmax()

    next_states = {
        tuple(index): describe(observation)
        for index, observation in zip(
            rollout.final_indices, rollout.final_observations, strict=True
        )
    }
    experiences = []
    for step, env in np.argwhere(rollout.policy_indices[..., 0] != NO_POLICY):
        if env > 0:
            assert rollout.terminated[step, env] != rollout.truncated[step, env]
            transition = rollout.actions[step, env, 0], rollout.rewards[step, env, 0]
            state = describe(rollout.observations[step, env])
            experiences.append((state, *transition, next_states.get((step, env))))
    assert experiences == [
        ((2, 1, 1), 0, -0.25, (2, 2, 1)),
        ((2, 2, 1), 2, -0.25, (2, 1, 1)),
        ((2, 1, 1), 3, 1, None),
        ((1, 1, 0), 3, 0, (0, 1, 0)),
        # The real episode ends here, and its env is reset.
        ((0, 1, 0), 1, 0.5, (1, 1, 1)),
    ]


@pytest.mark.parametrize(
    ("path", "expected_masks"),
    [
        # The real state allows the plant on the right of (3, 1), and the other does not.
        ("LRRR", [[1, 1, 1, 1], [1, 0, 1, 1]]),
        # The real state forbids it, and the other allows it.
        ("UDR", [[1, 1, 1, 1]] * 3),
    ],
)
def test_counterfactual_experiences_have_their_own_shield(path, expected_masks):
    arena = combatrl.make_batch(OFFICE, 1, objective="(!plant U a) & F b", shield=True)
    one_hot_actions = iter(np.eye(4)[[*map("URDL".index, path)]])
    rollout = collect_rollout(
        arena, lambda: next(one_hot_actions), 0, len(path), CounterfactualRecorder
    )
    other_state = arena.monitors.automata[0].step(0, ["a"] if path == "UDR" else [])
    steps, envs = rollout.final_indices.T
    is_selected = (rollout.observations[steps, envs, 0, 2 + other_state] == 1) & (envs > 0)
    assert rollout.final_masks[is_selected, 0].tolist() == expected_masks
    # Only the step onto the plant is no experience in the other state.
    is_trained = rollout.policy_indices[:, envs[is_selected][0], 0] != NO_POLICY
    assert np.flatnonzero(is_trained).tolist() == steps[is_selected].tolist()
    assert is_trained[-1] == (path == "UDR")


def measure_satisfaction(counterfactual):
    """Train on random play, which almost never reaches the task's later stages in time."""
    formula = "F(a & F(!a & F(a & F(!a & F(a & F(b & F(a & F b)))))))"
    env_config = {"objective": formula, "observation": "one_hot", "max_steps": 60}
    algorithm = build_algorithm(
        **{"env": OFFICE, "env_config": env_config, "counterfactual": counterfactual},
        **{"gamma": 0.9, "epsilon": 1, "evaluation_interval": 1},
        **{"evaluation_duration": 1, "min_sample_timesteps_per_iteration": 40_000},
    )
    return algorithm.train()["evaluation"]["env_runners"]["satisfied_rate"]


def test_counterfactual_experiences_learn_a_sparse_task_faster():
    assert (measure_satisfaction(True), measure_satisfaction(False)) == (1, 0)


class TwoStepGame(ParallelEnv):
    """Rashid et al. (2018), section 5. The first agent's first action selects a payoff matrix."""

    possible_agents = ("first", "second")
    state_space = Box(0, 1, (3,))
    PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]], float)

    def observation_space(self, agent):
        return Box(0, 1, (5,))

    def action_space(self, agent):
        return Discrete(2)

    def state(self):
        return np.eye(3, dtype=np.float32)[self.stage]

    def observe(self):
        ids = zip(self.possible_agents, np.eye(2, dtype=np.float32), strict=True)
        return {agent: np.concatenate([self.state(), one_hot]) for agent, one_hot in ids}

    def reset(self, seed=None, options=None):
        self.agents, self.stage = list(self.possible_agents), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        reward, is_done = self.PAYOFFS[self.stage, *actions.values()], self.stage > 0
        self.stage, self.agents = self.stage or 1 + actions["first"], self.agents * (not is_done)
        columns = (dict.fromkeys(actions, value) for value in (reward, is_done, False, {}))
        return self.observe(), *columns


@pytest.mark.parametrize(("mixer", "expected"), [("vdn", 7), ("qmix", 8)])
def test_only_qmix_solves_the_two_step_game(mixer, expected):
    algorithm = build_algorithm(
        **{"env": f"{__name__}.TwoStepGame", "mixer": mixer, "epsilon": 1, "lambda_": 0},
        **{"lr": [[0, 3e-3], [6000, 0]], "min_sample_timesteps_per_iteration": 6000},
        **{"evaluation_interval": 1, "evaluation_duration": 1},
    )
    result = algorithm.train()["evaluation"]["env_runners"]
    assert result["episode_return_mean"] == 2 * expected, "the sum over both agents"
    (module,) = algorithm.env_runner.module.values()
    assert (module.critic is None) == (mixer == "vdn")
    if mixer == "qmix":
        assert module.critic.input_size == 5 + 3


def test_the_defaults_learn_cartpole():
    settings = {"env": "CartPole-v1", "num_cpus_for_main_process": 1, "seed": 0}
    settings |= {"evaluation_interval": 5, "evaluation_duration": 3}
    algorithm = BatchedPQNConfig.from_dict(settings).build_algo()
    results = (algorithm.train().get("evaluation") for _ in range(30))
    assert any(result["env_runners"]["episode_return_mean"] > 150 for result in results if result)


def test_a_saved_policy_is_greedy_everywhere(tmp_path):
    env_config = {"objective": "G {p}_stag", "max_moves": 3, "seats": {"*": "learner:hunter"}}
    config = SMALL | {"env_config": env_config, "mixer": "vdn"}
    experiment = {"run": "batchedpqn", "env": HUNT, "stop": {STEPS: 512}, "config": config}
    run = combatrl.run_experiment(experiment, output_directory=tmp_path / "run")
    overrides = {f"stop.{STEPS}": 768}
    run = combatrl.run_experiment(output_directory=run.path, resume=True, overrides=overrides)
    assert run.metrics[STEPS].tolist() == [256, 512, 768]
    assert not list(run.path.rglob("critic.safetensors"))
    policy, rng = run.load_policy(), np.random.default_rng(0)
    observations = np.float32(rng.random((50, len(policy.metadata.feature_names))))
    masks = rng.random((50, len(policy.metadata.action_names))) < 0.5
    masks[:, 0] |= ~masks.any(1)
    q_values = policy.network(torch.from_numpy(observations))[0].numpy()
    expected = np.where(masks, q_values, -np.inf).argmax(1)
    one_hot = np.eye(masks.shape[1])[expected]
    assert (policy.act(observations, masks, rng) == expected).all()
    assert (policy.probabilities(observations, masks) == one_hot).all()

    combatrl.export_policies(run, output_path=tmp_path / "policy.onnx")
    inputs = {"observations": observations, "masks": np.float32(masks)}
    actions, probs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert (actions == expected).all()
    assert (probs == one_hot).all()

    # A PPO policy samples by default in this game.
    default, greedy = (
        combatrl.verify_policy(run, episodes=20, sample=sample).to_dict()
        for sample in (None, False)
    )
    assert default["satisfaction"] == greedy["satisfaction"]
    assert default["samples"] is False
    with pytest.raises(InputError, match="has Q-values"):
        combatrl.verify_policy(run, sample=True)


def test_qmix_with_self_play_a_curriculum_and_a_gru_restores_exactly(tmp_path):
    source = build_algorithm(
        **{"env": TEAMS, "env_config": SELF_PLAY_ENV, "mixer": "qmix"},
        model_config={"network": "gru", "lstm_cell_size": 8},
        self_play={"bots": ["kiter"], "snapshot_every": 256},
        curriculum=[{"until": {"steps": 256}}, {"env_config": {"decision_interval_ticks": 300}}],
    )
    assert [source.train()["curriculum_stage"] for _ in range(2)] == [0, 1]
    target = BatchedPQN.from_checkpoint(source.save_to_path(tmp_path))
    source.restore_from_path(tmp_path)
    expected, actual = (algorithm.train()["learners"]["player"] for algorithm in (source, target))
    assert actual == expected
    assert actual["epsilon"] < 1
    result = combatrl.run_tournament([tmp_path, "kiter"], episodes=2).to_dict()
    assert len(result["standings"]) == 2


def test_a_team_too_large_for_the_fused_pass_trains_as_it_would_there(monkeypatch):
    env_config = {"observation": "planes", "max_cycles": 9, "seats": {"*": "learner:player"}}
    results = []
    for fits in (True, False):
        monkeypatch.setattr(FusedPass, "fits_teams", lambda *_, fits=fits: fits)
        algorithm = build_algorithm(env="combatrl/Coins-v0", env_config=env_config, mixer="qmix")
        results.append(algorithm.train()["learners"]["player"])
    assert results[0] == pytest.approx(results[1], rel=1e-3)


@pytest.mark.usefixtures("sequential_trials")
def test_a_sweep_varies_the_mixer(tmp_path):
    sweep = {"space": {"mixer": ["none", "qmix"]}, "seeds": 1, "finalists": 0, "episodes": 4}
    experiment = {"run": "BatchedPQN", "env": TEAMS, "stop": {STEPS: 256}, "sweep": sweep}
    experiment["config"] = SMALL | {"env_config": SELF_PLAY_ENV}
    combatrl.run_sweep(experiment, output_directory=tmp_path / "sweep")
    trials = sorted(tmp_path.glob("sweep/trial_*"))
    assert [any(trial.rglob("critic.safetensors")) for trial in trials] == [False, True]


def test_a_plugins_network_and_loss_train_a_team(monkeypatch):
    monkeypatch.setattr("combatrl.storage.plugins._loaded", {})
    combatrl.load_plugin(Path(__file__).with_name("network_plugin.py"))
    algorithm = build_algorithm(
        **{"env": TEAMS, "env_config": SELF_PLAY_ENV, "mixer": "vdn", "lr": 0.01},
        **{"model_config": {"network": "mixed"}, "extra_losses": {"head_error": 1}},
    )
    first, second = (algorithm.train()["learners"]["player"]["head_error"] for _ in range(2))
    assert second < first / 2


HUNTERS = {"objective": "F {p}_stag", "seats": {"*": "learner:hunter"}}
SHIELDED_BOT = HUNTERS | {"seats": {"player_0": "learner", "*": "random"}, "shield": True}
COFFEE = {"counterfactual": True, "env_config": {"objective": "OfficeCoffee"}}


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        ("Pendulum-v1", {}, "this env has continuous actions"),
        (OFFICE, {"mixer": "vdn"}, "has at most one in each team"),
        (HUNT, {"mixer": "qmx"}, "qmix"),
        (HUNT, {"mixing_embed_dim": 4}, "has no effect without `mixer: qmix`"),
        (HUNT, {"centralised_critic": True}, "has no critic"),
        (HUNT, {"epsilon": [[0, 2], [10, 0]]}, "must not exceed 1"),
        (HUNT, {"model_config": {"outputs_q_values": False}}, "the algorithm sets this"),
        (HUNT, {"evaluation_config": {"explore": True}}, "always evaluated greedily"),
        ("combatrl/Combat-v0", {"counterfactual": True}, "needs an `objective`"),
        (HUNT, {"counterfactual": True, "env_config": HUNTERS}, "several trained agents"),
        (OFFICE, COFFEE | {"model_config": {"use_lstm": True}}, "unsound with a recurrent"),
        (HUNT, {"counterfactual": True, "env_config": SHIELDED_BOT}, "shield of player_1"),
        (OFFICE, COFFEE | {"run": "BatchedPPO"}, "counterfactual: is unsound with PPO"),
    ],
)
def test_unsound_and_ineffective_settings_are_refused(env, config, message):
    config = dict(config)
    content = {"run": config.pop("run", "BatchedPQN"), "env": env, "stop": {STEPS: 1e6}}
    with pytest.raises(InputError, match=message):
        parse_experiment(content | {"config": config}, ())
