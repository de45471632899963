"""Times feed-forward IPPO on JaxMARL's 2v2 SMAX: train_jaxmarl.py SECONDS CONFIG_JSON...

Runs in JaxMARL's own environment, with the standard workload's networks and settings. As in its
baselines, the two allies share one policy, actions are masked, and sampling and learning compile
into one function. An env step is a step of both allies, as in our multi-agent workload.
"""

import os
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from measuring import measure_steps_per_second, print_trainer_rates
from workload import (
    BATCH_SIZE,
    CLIP_PARAM,
    ENTROPY_COEFF,
    GAE_LAMBDA,
    GAMMA,
    GRAD_CLIP,
    HIDDEN_SIZES,
    LEARNING_RATE,
    MINIBATCH_SIZE,
    NUM_EPOCHS,
    VF_LOSS_COEFF,
)

# Compiling takes much longer than the measurement.
jax.config.update("jax_compilation_cache_dir", os.path.join(sys.prefix, "compilation_cache"))
# Before importing JaxMARL, which initialises JAX's backend.
jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
from jaxmarl.environments.smax import HeuristicEnemySMAX  # noqa: E402


class ActorCritic(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, observations, masks):
        def apply_mlp(output_size: int):
            features = observations
            for width in HIDDEN_SIZES:
                features = nn.relu(nn.Dense(width)(features))
            return nn.Dense(output_size)(features)

        logits = jnp.where(masks, apply_mlp(self.num_actions), -1e9)
        return nn.log_softmax(logits), apply_mlp(1)[..., 0]


def measure_rate(
    seconds: float,
    num_envs: int,
    num_devices: int,
    batch_size: int = BATCH_SIZE,
    minibatch_size: int = MINIBATCH_SIZE,
) -> float:
    """Each device takes an equal part of the envs and of every minibatch."""
    steps_per_env, envs_per_device = batch_size // num_envs, num_envs // num_devices
    env = HeuristicEnemySMAX(num_allies=2, num_enemies=2)
    network = ActorCritic(env.action_space(env.agents[0]).n)
    optimizer = optax.chain(
        optax.clip_by_global_norm(GRAD_CLIP), optax.adam(LEARNING_RATE, eps=1e-5)
    )

    def stack_agents(by_agent):
        return jnp.stack([by_agent[agent] for agent in env.agents])

    def observe(observations, state):
        return stack_agents(observations), stack_agents(
            jax.vmap(env.get_avail_actions)(state)
        ).astype(bool)

    def select_log_probs(log_probs, actions):
        return jnp.take_along_axis(log_probs, actions[..., None], -1)[..., 0]

    def compute_loss(params, observations, actions, old_log_probs, advantages, returns):
        log_probs, values = network.apply(params, *observations)
        ratios = jnp.exp(select_log_probs(log_probs, actions) - old_log_probs)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        surrogate = jnp.minimum(
            ratios * advantages, ratios.clip(1 - CLIP_PARAM, 1 + CLIP_PARAM) * advantages
        )
        entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
        return (
            VF_LOSS_COEFF * (values - returns) ** 2 - surrogate - ENTROPY_COEFF * entropy
        ).mean()

    def apply_gradients(train_state, minibatch):
        params, optimizer_state = train_state
        grads = jax.lax.pmean(jax.grad(compute_loss)(params, *minibatch), "devices")
        updates, optimizer_state = optimizer.update(grads, optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), None

    def accumulate_advantages(carry, step):
        (advantage, next_value), (reward, value, done) = carry, step
        error = reward + GAMMA * next_value * ~done - value
        advantage = error + GAMMA * GAE_LAMBDA * ~done * advantage
        return (advantage, value), advantage

    def run_iteration(train_state, env_state, key):
        def step_envs(env_state, key):
            (observations, state), (action_key, env_key) = env_state, jax.random.split(key)
            log_probs, values = network.apply(train_state[0], *observations)
            actions = jax.random.categorical(action_key, log_probs)
            by_agent = dict(zip(env.agents, actions, strict=True))
            keys = jax.random.split(env_key, envs_per_device)
            next_observations, state, rewards, dones, _ = jax.vmap(env.step)(keys, state, by_agent)
            transitions = (observations, actions, select_log_probs(log_probs, actions))
            return (observe(next_observations, state), state), (
                transitions,
                (stack_agents(rewards), values, dones["__all__"]),
            )

        key, rollout_key, *epoch_keys = jax.random.split(key, 2 + NUM_EPOCHS)
        env_state, (transitions, rewards) = jax.lax.scan(
            step_envs, env_state, jax.random.split(rollout_key, steps_per_env)
        )
        last_values = network.apply(train_state[0], *env_state[0])[1]
        _, advantages = jax.lax.scan(
            accumulate_advantages, (0 * last_values, last_values), rewards, reverse=True
        )
        batch = (*transitions, advantages, advantages + rewards[1])
        batch = jax.tree.map(lambda column: column.reshape(-1, *column.shape[3:]), batch)
        for epoch_key in epoch_keys:
            order = jax.random.permutation(epoch_key, advantages.size)
            order = order.reshape(-1, minibatch_size // num_devices)
            minibatches = jax.tree.map(lambda column, order=order: column[order], batch)
            train_state, _ = jax.lax.scan(apply_gradients, train_state, minibatches)
        return train_state, env_state, key

    def initialize(key):
        observations, state = jax.vmap(env.reset)(jax.random.split(key, envs_per_device))
        observations = observe(observations, state)
        params = network.init(jax.random.key(0), *observations)
        return (params, optimizer.init(params)), (observations, state), key

    carry = jax.pmap(initialize)(jax.random.split(jax.random.key(0), num_devices))
    run_parallel_iteration = jax.pmap(run_iteration, "devices")

    def run_steps() -> int:
        nonlocal carry
        carry = jax.block_until_ready(run_parallel_iteration(*carry))
        return batch_size

    # The first call compiles.
    run_steps()
    return measure_steps_per_second(run_steps, seconds)


if __name__ == "__main__":
    print_trainer_rates(measure_rate)
