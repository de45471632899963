"""Times default combat or Battle with random actions: interfaces.py INTERFACE SECONDS ENVS...

Bots, observations, masks, rewards, resets and the copies that callers get are all included.
"""

import json
import sys

import gymnasium
import numpy as np
from measuring import Workload, measure_steps_per_second

import combatrl
from combatrl.envs import CombatRLGymEnv, CombatTeamsConfig
from combatrl.evaluation.tournament import play_tournament
from combatrl.games.combat.profiles import ProfileRegistry
from combatrl.games.combat.scripts import POLICY_NAMES

ENV, TEAMS = "combatrl/Combat-v0", "combatrl/CombatTeams-v0"
#: Longer than an episode, so that every timed call includes resets.
STEPS = 320


def make_batch_workload(env, num_envs: int, action_count: int = 10, shape=()) -> Workload:
    actions = np.random.default_rng(0).integers(0, action_count, (STEPS, num_envs, *shape))
    env.reset(seed=0)

    def run_steps() -> int:
        for row in actions:
            env.step(row)
        return STEPS * num_envs

    return run_steps


def make_battle_workload(team_size: int, num_envs: int) -> Workload:
    """One team acts at random and observes every unit. The other is the focus-fire bot."""
    env_file = f"battle_{team_size}v{team_size}.yaml"
    batch = combatrl.make_batch("combatrl/Battle-v0", num_envs, env_file=env_file)
    return make_batch_workload(batch, num_envs, batch.masks.shape[-1], (team_size,))


def make_single_env_workload(_: int) -> Workload:
    env, actions = CombatRLGymEnv(), np.random.default_rng(0).integers(0, 10, 3000).tolist()
    env.reset(seed=0)

    def run_steps() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return run_steps


def make_scripted_workload(env, steps: int = 3000) -> Workload:
    """Step the PettingZoo `env` with random actions drawn in advance."""
    agents, rng = env.possible_agents, np.random.default_rng(0)
    rows = rng.integers(0, env.action_space(agents[0]).n, (steps, len(agents))).tolist()
    actions = [dict(zip(agents, row, strict=True)) for row in rows]

    def run_steps() -> int:
        for step_actions in actions:
            if not env.agents:
                env.reset()
            env.step(step_actions)
        return len(actions)

    return run_steps


def make_tournament_workload(num_seeds: int) -> Workload:
    """Play all bots and profiles, and compute the ratings. Counts episodes instead of steps."""
    names = [*POLICY_NAMES, *(f"profiled:{name}" for name in ProfileRegistry().names())]
    config, entries = CombatTeamsConfig.load(), dict(zip(names, names, strict=True))
    return lambda: play_tournament(config, entries, np.arange(num_seeds))["matches"]


INTERFACES = {
    "parallel": lambda _: make_scripted_workload(combatrl.make_parallel(TEAMS)),
    "tournament": make_tournament_workload,
    "batch": lambda num_envs: make_batch_workload(combatrl.make_batch(ENV, num_envs), num_envs),
    "vector": lambda num_envs: make_batch_workload(gymnasium.make_vec(ENV, num_envs), num_envs),
    "battle_5v5": lambda num_envs: make_battle_workload(5, num_envs),
    "battle_10v10": lambda num_envs: make_battle_workload(10, num_envs),
    "single": make_single_env_workload,
}

if __name__ == "__main__":
    interface, seconds, *counts = sys.argv[1:]
    build = INTERFACES[interface]
    print(json.dumps({n: measure_steps_per_second(build(int(n)), float(seconds)) for n in counts}))
