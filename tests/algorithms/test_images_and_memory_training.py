import numpy as np
import pytest
import torch

import combatrl
from combatrl import InputError
from combatrl.algorithms import BatchedPPO, BatchedPPOConfig
from combatrl.algorithms.core.autograd_pass import AutogradPass
from combatrl.algorithms.core.plan import StageLayout
from combatrl.algorithms.core.rollout import NO_POLICY
from combatrl.algorithms.core.rollout_buffer import RecurrentRolloutBuffer
from combatrl.evaluation.policy_selection import assign_evaluated_policy
from combatrl.evaluation.verification import verify_assignment
from combatrl.policies.distribution import ActionDistribution
from combatrl.ray_support.algorithm_internals import get_local_learner

COINS, HUNT, TEAMS = (f"combatrl/{name}-v0" for name in ("Coins", "StagHunt", "CombatTeams"))
SHARED = {"*": "learner:player"}
# Colours are sampled for each episode, so a player has to compare the coins with itself.
ROOM = {
    "objective": "CoinsOwnCoinFirstConstraint",
    "map": ["#####", "#CCC#", "#P.P#", "#CCC#", "#####"],
    "regrow_rate": 0.1,
    "max_cycles": 20,
    "stop_when_decided": True,
    "seats": SHARED,
}
# Without monitors or a timestep feature, the fourth round looks just like the second and third.
COUNTING = {
    "objective": "{p}_stag & X({p}_stag & X({p}_stag & X {p}_hare))",
    "temporally_extended": False,
    "max_moves": 4,
    "seats": {"player_0": "learner:player", "player_1": "hare"},
}


def build_algorithm(env, env_config, model_config=(), **settings):
    defaults = {
        "seed": 0,
        "num_envs_per_env_runner": 64,
        "train_batch_size_per_learner": 1024,
        "minibatch_size": 256,
        "lr": 3e-3,
    }
    user_config = {"env": env, "env_config": env_config, "model_config": dict(model_config)}
    return BatchedPPOConfig.from_dict(defaults | settings | user_config).build_algo()


def test_gru_learns_to_count_rounds(tmp_path):
    model_config = {"network": "gru", "lstm_cell_size": 16}
    algorithm = build_algorithm(HUNT, COUNTING, model_config, lr=[[0, 3e-3], [25e3, 0]])
    for _ in range(25):
        algorithm.train()
    assert run_verification(algorithm.save_to_path(tmp_path))["satisfaction"]["player_0"] > 0.9


def run_verification(checkpoint, episode_count=500):
    evaluated = assign_evaluated_policy(str(checkpoint), None, None, {}, None)
    return verify_assignment(
        evaluated.config, evaluated.assign_all_learners(), np.arange(episode_count), {}, None
    )


@pytest.fixture(scope="module")
def lstm_checkpoint(tmp_path_factory):
    algorithm = build_algorithm(
        HUNT, COUNTING, {"use_lstm": True, "lstm_cell_size": 16}, lr=[[0, 3e-3], [25e3, 0]]
    )
    for _ in range(25):
        algorithm.train()
    return algorithm.save_to_path(tmp_path_factory.mktemp("lstm_checkpoint"))


def test_an_lstm_learns_to_count_and_keeps_its_hidden_state_as_a_frozen_policy(lstm_checkpoint):
    result = run_verification(lstm_checkpoint)
    # No policy without memory does better than 4/27.
    assert result["satisfaction"]["player_0"] > 0.9
    assert result["why_not_exact"] == "a policy has memory"


def test_a_frozen_policy_resets_its_hidden_state_between_episodes(lstm_checkpoint):
    seats = {"player_0": f"run:{lstm_checkpoint}", "player_1": "learner"}
    arena = combatrl.make_batch(HUNT, 3, **COUNTING | {"seats": seats})
    arena.reset()
    actions = []
    for _ in range(12):
        arena.step([0, 0, 0])
        actions.append(arena.game.actions[2, 1])
    assert actions == [1, 1, 1, 0] * 3


def test_a_loaded_policy_requires_its_hidden_state(lstm_checkpoint):
    policy, env = combatrl.load_policy(lstm_checkpoint), combatrl.make_parallel(HUNT, **COUNTING)
    memory, (observations, _), actions = policy.new_memory(), env.reset(), []
    with pytest.raises(InputError, match=r"new_memory\(\)"):
        policy.act(observations["player_0"])
    with pytest.raises(InputError, match=r"new_memory\(2\)"):
        policy.act([observations["player_0"]] * 2, memory=memory)
    while env.agents:
        actions.append(policy.act(observations["player_0"], memory=memory))
        observations, *_ = env.step({"player_0": actions[-1]})
    assert actions == [1, 1, 1, 0]


def test_the_rl_module_reads_sequences_in_rllibs_layout(lstm_checkpoint):
    module, policy = (
        BatchedPPO.from_checkpoint(lstm_checkpoint).get_module("player"),
        combatrl.load_policy(lstm_checkpoint),
    )
    observations, memory = torch.rand(3, 4, 5), policy.new_memory(3)
    batch = {"obs": observations, "state_in": {"memory": torch.zeros(3, 32)}}
    outputs = module.forward_inference(batch)
    expected = np.stack(
        [policy.probabilities(step.numpy(), memory=memory) for step in observations.unbind(1)], 1
    )
    assert outputs["action_dist_inputs"].softmax(-1).numpy() == pytest.approx(expected, abs=1e-5)
    assert outputs["state_out"]["memory"].numpy() == pytest.approx(memory, abs=1e-5)
    assert module.compute_values(batch).shape == (3, 4)


@pytest.mark.parametrize(
    ("env", "env_config", "settings"),
    [
        (COINS, ROOM | {"observation": "planes"}, {"exploring_starts": 0.3}),
        (
            COINS,
            ROOM | {"seats": {"player_0": "learner:a", "player_1": ["learner:a", "random"]}},
            {},
        ),
        (COINS, ROOM | {"observation": "rgb"}, {"centralised_critic": True}),
        (
            TEAMS,
            {"seats": SHARED, "decision_interval_ticks": 30},
            {"self_play": {"bots": ["kiter"]}},
        ),
    ],
)
def test_the_learner_recomputes_the_sampled_action_probabilities(env, env_config, settings):
    algorithm = build_algorithm(env, env_config, {"use_lstm": True, "max_seq_len": 6}, **settings)
    algorithm.train()
    runner, settings = algorithm.env_runner, algorithm.config.get_settings()
    layout = StageLayout.from_env_config(runner.env_config, runner.settings)
    (module,) = runner.module.values()
    torch.nn.init.normal_(module.actor.mlp.layers[-1].weight)
    rollout = runner.sample()[0]
    network = AutogradPass(module, layout.critic_views)
    buffer = RecurrentRolloutBuffer(rollout, 0, layout, network.estimate_values, 6)
    assert rollout.hidden_states.any()
    assert (rollout.terminated | rollout.truncated).any()
    trained_rows = []
    for selection in buffer.iterate_minibatches(256, np.random.default_rng(0)):
        minibatch, (logits, _) = network.compute_outputs(buffer, selection)
        rows = minibatch.rows
        distribution = ActionDistribution.from_logits(logits.detach().numpy(), minibatch.masks)
        probs = np.ones(len(rows))
        probs[: len(logits)] = distribution.probabilities()[range(len(logits)), minibatch.actions]
        assert probs == pytest.approx(np.exp(buffer.action_log_probs[rows]), abs=1e-4)
        assert (buffer.masks[rows].sum(1) > 1).sum() == len(minibatch.decision_rows)
        trained_rows += rows.tolist()
    assert sorted(trained_rows) == np.flatnonzero(rollout.policy_indices != NO_POLICY).tolist()


def test_a_truncated_episode_is_bootstrapped_with_its_own_hidden_state():
    env_config = {"max_cycles": 5, "seats": SHARED, "regrow_rate": 0.1}
    algorithm = build_algorithm(COINS, env_config, {"use_lstm": True}, lambda_=0, gamma=1)
    algorithm.train()
    runner = algorithm.env_runner
    module, rollout = runner.module["player"], runner.sample()[0]
    layout = StageLayout.from_env_config(runner.env_config, runner.settings)
    critic = AutogradPass(module, None).estimate_values
    buffer = RecurrentRolloutBuffer(rollout, 0, layout, critic, 16)
    step, env_index = rollout.final_indices[-1]
    observations = [
        *rollout.observations[step - 4 : step + 1, env_index, 1],
        rollout.final_observations[-1, 1],
    ]
    batch = {
        "obs": torch.tensor(np.array([observations])),
        "state_in": {"memory": torch.zeros(1, 128)},
    }
    expected = rollout.rewards[step, env_index, 1] + module.compute_values(batch)[0, -1].item()
    targets, _ = get_local_learner(algorithm.learner_group).compute_targets(buffer, 0)
    assert targets.returns.reshape(16, 64, 2)[step, env_index, 1] == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("observation", ["planes", "rgb"])
def test_convolutions_learn_to_walk_to_an_apple(observation):
    env_config = {
        "objective": "F {p}_apple_collected",
        "map": ["#########", "#PP...PP#", "#P..A..P#", "#PP...PP#", "#########"],
        "num_agents": 1,
        "max_cycles": 5,
        "fully_observable": False,
        "observation": observation,
        "stop_when_decided": True,
    }
    algorithm = build_algorithm("combatrl/Harvest-v0", env_config)
    rates = [algorithm.train()["env_runners"]["satisfied_rate"] for _ in range(30)]
    assert rates[0] < 0.2
    assert run_verification(algorithm.save_to_path())["satisfaction"]["player_0"] > 0.8


@pytest.mark.parametrize("model_config", [{}, {"conv_filters": []}])
@pytest.mark.usefixtures("ray_session")
def test_rollouts_keep_uint8_and_a_saved_policy_reads_uint8_or_floats(model_config):
    env_config = ROOM | {"observation": "planes"}
    algorithm = build_algorithm(COINS, env_config, model_config, num_env_runners=2)
    algorithm.train()
    rollout = algorithm.env_runner.sample()[0]
    assert rollout.observations.dtype == np.uint8
    policy, observations = (
        combatrl.load_policy(algorithm.save_to_path()),
        rollout.observations[3, :, 0],
    )
    logits = algorithm.get_module("player").forward_inference(
        {"obs": torch.from_numpy(observations)}
    )
    algorithm.stop()
    expected = logits["action_dist_inputs"].softmax(1).numpy()
    assert expected.std(0).min() > 1e-3
    assert policy.probabilities(observations) == pytest.approx(expected, abs=1e-6)
    assert policy.probabilities(observations / 255) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="uint8, or numbers from 0 to 1"):
        policy.act(observations.astype(float))


def test_invalid_batch_sizes_are_rejected():
    rgb_config = {"observation": "rgb", "rgb_resize": 136}
    with pytest.raises(InputError, match=r"train_batch_size_per_learner: .* GB"):
        build_algorithm(COINS, rgb_config, train_batch_size_per_learner=1 << 20)
    with pytest.raises(InputError, match="max_seq_len: a batch holds only 16 steps"):
        build_algorithm(COINS, {}, {"use_lstm": True, "max_seq_len": 64})
