"""Tests of the policy outputs that a replay stores, against the module that training uses."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import combatrl
from combatrl.algorithms.core.module import ActorCritic
from combatrl.envs.registry import load_env_config
from combatrl.policies.files import save_policy
from combatrl.policies.policy import Policy, PolicyMetadata
from combatrl.replays.loading import open_replay
from combatrl.system.version import VERSION

HUNT, REWARD_GAIN = "combatrl/StagHunt-v0", 0.25


def save_random_policy(env_id, env_config, model_config):
    """Save a module with random weights as the policy `policy`, and return it."""
    config = load_env_config(env_id, env_config)
    torch.manual_seed(0)
    module = ActorCritic(
        observation_space=Box(0, 1, (len(config.feature_names),)),
        action_space=Discrete(len(config.action_names)),
        model_config={"fcnet_hiddens": [8], **model_config},
    )
    for parameter in module.get_modules().list_parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    observation_space, action_space = config.get_space_descriptions(config.all_agent_ids[0])
    metadata = PolicyMetadata(
        combatrl_version=VERSION,
        name="policy",
        architecture=module.actor.architecture,
        feature_names=list(config.feature_names),
        action_names=list(config.action_names),
        action_layout=config.action_layout,
        observation_space=observation_space,
        action_space=action_space,
        reward_statistics={"gain": REWARD_GAIN},
        env_steps=0,
        env=env_id,
        env_config=config.to_dict(),
    )
    save_policy(Policy(module.actor, metadata), Path("policy"), module.get_critic_modules())
    return module.requires_grad_(False)


def play_and_read_decisions(agent_id):
    animation = open_replay(Path(combatrl.play_episode("policy", save_replay=True)["replay"]))
    return animation, [decisions[agent_id] for decisions in animation.read_decisions()]


@pytest.mark.parametrize(
    "model_config",
    [{}, {"use_lstm": True}, {"critic_views": 2}, {"outputs_q_values": True, "critic_sizes": []}],
    ids=["mlp", "lstm", "centralised_critic", "q_values"],
)
def test_decisions_equal_the_modules_outputs_in_reward_units(model_config):
    module = save_random_policy(HUNT, {}, model_config)
    animation, decisions = play_and_read_decisions("player_1")
    batch = combatrl.make_batch(HUNT, 1, autoreset=False)
    observations, frames = [batch.reset()[0][0, 1]], list(animation.read_agent_frames())
    for frame in frames[:-1]:
        actions = [batch.game.action_names.index(name) for name in frame.actions.values()]
        observations.append(batch.step([actions]).observations[0, 1])
    inputs = {"obs": torch.tensor(np.array(observations))}
    if size := module.actor.memory_size:
        inputs = {"obs": inputs["obs"][None], "state_in": {"memory": torch.zeros(1, size)}}
    outputs = module.forward_inference(inputs)

    is_q_policy = "qf_preds" in outputs
    choices = [
        decision.q_values if is_q_policy else decision.probabilities for decision in decisions
    ]
    expected = outputs["action_dist_inputs"].softmax(-1).reshape(-1, 2)
    if is_q_policy:
        expected = outputs["qf_preds"] / REWARD_GAIN
    scores = np.array([[score for _, score, _ in row] for row in choices])
    assert scores == pytest.approx(expected.numpy(), rel=1e-3)
    selected = [name for row in choices for name, _, is_selected in row if is_selected]
    assert selected == [frame.actions["player_1"] for frame in frames]
    values = [decision.value for decision in decisions]
    if "critic_views" in model_config:
        assert set(values) == {None}
    else:
        expected = module.compute_values(inputs).ravel().numpy() / REWARD_GAIN
        assert values == pytest.approx(expected, rel=1e-3)


def test_a_continuous_action_has_a_mean_and_spread_in_the_envs_units():
    env_config = {"env_id": "Pendulum-v1", "max_steps_per_episode": 3}
    module = save_random_policy("Pendulum-v1", env_config, {"action_layout": ((), 1)})
    ((_, mean, std),) = play_and_read_decisions("agent_0")[1][0].normals
    observations, _ = combatrl.make_batch("Pendulum-v1", 1).reset()
    scaled_mean, log_std = module.actor(torch.tensor(observations[0]))[0][0].tolist()
    # Pendulum's torque is from -2 to 2.
    assert (mean, std) == pytest.approx((2 * scaled_mean, 2 * np.exp(log_std)), rel=1e-3)
