"""Times JaxMARL's SMAX against heuristic enemies: smax.py SECONDS [--team-size=2] ENVS...

Runs in JaxMARL's own environment. Actions are drawn beforehand, and whole rollouts are compiled.
"""

import argparse
import json

import jax
from jaxmarl.environments.smax import HeuristicEnemySMAX
from measuring import Workload, measure_steps_per_second

STEPS = 32


def make_step_workload(num_envs: int, team_size: int) -> Workload:
    env = HeuristicEnemySMAX(num_allies=team_size, num_enemies=team_size)
    key = jax.random.key(0)
    _, state = jax.vmap(env.reset)(jax.random.split(key, num_envs))
    keys = jax.random.split(key, (STEPS, num_envs))
    actions = {
        agent: jax.random.randint(jax.random.key(n), keys.shape, 0, env.action_space(agent).n)
        for n, agent in enumerate(env.agents)
    }

    def step(state, inputs):
        observations, state, rewards, dones, _ = jax.vmap(env.step)(inputs[0], state, inputs[1])
        return state, ([observations[agent] for agent in env.agents], rewards, dones)

    rollout = jax.jit(lambda state: jax.lax.scan(step, state, (keys, actions)))

    def run_steps() -> int:
        nonlocal state
        state, _ = jax.block_until_ready(rollout(state))
        return STEPS * num_envs

    return run_steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("seconds", type=float)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--team-size", type=int, default=2)
    options = parser.parse_intermixed_args()
    print(
        json.dumps(
            {
                n: measure_steps_per_second(
                    make_step_workload(n, options.team_size), options.seconds
                )
                for n in options.counts
            }
        )
    )
