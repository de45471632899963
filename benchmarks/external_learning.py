"""Trains BatchedPPO on other people's envs with default settings, and compares the returns.

The references are those of CleanRL (training episodes) and RL Baselines3 Zoo (greedy episodes).
"""

import argparse
import sys
import tempfile
import time
from typing import NamedTuple

import gymnasium
import numpy as np
from external_workloads import SIMPLE_SPREAD, create_simple_spread
from measuring import CHECKOUT, print_results

import combatrl

STEPS = "num_env_steps_sampled_lifetime"


class Case(NamedTuple):
    env: str
    step_count: int
    reference: float
    #: Whether the reference is of greedy episodes, or else of the last training episodes.
    is_greedy: bool


CASES = {
    "cartpole": Case("CartPole-v1", 500_000, 490, False),
    "acrobot": Case("Acrobot-v1", 500_000, -86, False),
    "pendulum": Case("Pendulum-v1", 100_000, -172, True),
    "lunar_lander": Case("LunarLander-v3", 1_000_000, 242, True),
    "half_cheetah": Case("HalfCheetah-v5", 1_000_000, 1443, False),
    "simple_spread": Case(SIMPLE_SPREAD, 600_000, -35, True),
}
CONNECT_FOUR = "connect_four"


def play_episodes(policy, env, episode_count: int) -> float:
    """Return the mean return, summed over the agents, in the env itself."""
    total = 0.0
    for seed in range(episode_count):
        observation, is_done = env.reset(seed=seed)[0], False
        while not is_done:
            if hasattr(env, "agents"):
                actions = policy.act(np.array([*observation.values()]))
                observation, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
                reward, is_done = sum(rewards.values()), not env.agents
            else:
                observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
                is_done = terminated or truncated
            total += reward
    return total / episode_count


def measure_return(case: Case, seed: int, directory: str) -> float:
    experiment = {"run": "BatchedPPO", "env": case.env, "stop": {STEPS: case.step_count}}
    run = combatrl.run_experiment(
        {"case": experiment}, seed=seed, output_directory=directory, progress=False
    )
    if not case.is_greedy:
        return float(run.metrics["env_runners/episode_return_mean"].iloc[-1])
    env = create_simple_spread() if case.env == SIMPLE_SPREAD else gymnasium.make(case.env)
    return play_episodes(run.load_policy(), env, 200)


def measure_connect_four(seed: int, directory: str, episode_count: int = 2000) -> float:
    """Return the win rate against random play, over both sides. Exit at an illegal move."""
    from pettingzoo.classic.connect_four import connect_four

    file = CHECKOUT / f"algorithms/{CONNECT_FOUR}.yaml"
    run = combatrl.run_experiment(file, seed=seed, output_directory=directory, progress=False)
    policy, env, rng = run.load_policy(), connect_four.env(), np.random.default_rng(0)
    win_count = 0
    for index in range(episode_count):
        env.reset()
        for agent in env.agent_iter():
            observation, reward, terminated, _, _ = env.last()
            is_ours = agent == env.possible_agents[index % 2]
            if terminated:
                win_count += is_ours and reward > 0
                env.step(None)
                continue
            legal_actions = np.flatnonzero(observation["action_mask"])
            action = policy.act(observation) if is_ours else rng.choice(legal_actions)
            if action not in legal_actions:
                sys.exit(f"The policy made the illegal move {action}.")
            env.step(action)
    return win_count / episode_count


def main() -> None:
    names = [*CASES, CONNECT_FOUR]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    arguments, results = parser.parse_args(), {}
    for name in arguments.cases:
        for seed in arguments.seeds:
            start = time.perf_counter()
            with tempfile.TemporaryDirectory() as directory:
                if name == CONNECT_FOUR:
                    score = measure_connect_four(seed, directory)
                else:
                    score = measure_return(CASES[name], seed, directory)
            seconds = time.perf_counter() - start
            print(f"{name}, seed {seed}: {score:.4g} in {seconds:.0f} s", file=sys.stderr)
            results[name] = min(score, results.get(name, score))
    minimums = {name: case.reference for name, case in CASES.items()} | {CONNECT_FOUR: 0.99}
    print_results(results, minimums, arguments.json)


if __name__ == "__main__":
    main()
