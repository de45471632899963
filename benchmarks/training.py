"""Training speed on the standard workload, beside the hardware's limit and five peers."""

import argparse
import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
from hardware_limit import count_flops_per_step
from measuring import measure_trainer, print_results, run_script, select_best_rate
from workload import MULTI_AGENT_PPO, SINGLE_AGENT_PPO

import combatrl

CORE_COUNT = 2
MINIMUMS = {
    "peak_flops_fraction": 0.65,
    "two_core_speedup": 1.7,
    "speedup_vs_rllib": 20,
    "speedup_vs_sb3": 4,
    "speedup_vs_rllib_multi_agent": 70,
    "speedup_vs_pufferlib": 2,
    "speedup_vs_jaxmarl_ippo": 2,
}
MAXIMUMS = {"peak_memory_gb": 2}


def make_grid(**choices: tuple) -> list[dict]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


#: Each peer's trainer and layouts. It is timed in every layout, and its highest rate counts.
PEERS = {
    "rllib": (
        "rllib",
        make_grid(num_envs=(256, 1024), num_threads=(1, 2), num_runners=(0,))
        + make_grid(num_envs=(512, 2048), num_threads=(2,), num_runners=(2,)),
    ),
    "sb3": ("sb3", make_grid(num_envs=(1024, 4096, 8192), num_threads=(1, 2))),
    "pufferlib": ("pufferlib", make_grid(num_envs=(1024, 2048, 4096), num_threads=(1, 2))),
    "rllib_multi_agent": (
        "rllib",
        make_grid(num_envs=(64,), num_threads=(2,), num_runners=(0,), multi_agent=(True,))
        + make_grid(num_envs=(64, 256), num_threads=(2,), num_runners=(2,), multi_agent=(True,)),
    ),
    "jaxmarl_ippo": ("jaxmarl", make_grid(num_envs=(64, 256), num_devices=(1, 2))),
}
MULTI_AGENT_PEERS = ("rllib_multi_agent", "jaxmarl_ippo")
NUM_ENVS = (512, 1024, 2048)


def check_no_unit_dies(config: dict) -> None:
    """Exit unless all actions stay legal while the learners charge at the enemy and attack."""
    batch = combatrl.make_batch(config["env"], 64, seed=0, **config["env_config"])
    batch.reset()
    action_names, rng = batch.game.action_names, np.random.default_rng(0)
    choices = [action_names.index(name) for name in ("MOVE_RIGHT", "ATTACK_NEAREST")]
    attack_probs = np.linspace(0, 1, batch.num_envs)[:, None]
    for _ in range(batch.max_steps):
        step = batch.step(np.take(choices, rng.random(batch.actions.shape) < attack_probs))
        if not step.masks.all() or step.terminated.any():
            sys.exit(f"A unit died in the standard workload of {config['env']}.")


def measure_combatrl(config: dict, core_count: int, seconds: float) -> tuple[float, float]:
    """Return the best env steps/s over NUM_ENVS, and the peak memory in GB."""
    # The limit and the peers are in float32, also on a CPU that has bfloat16.
    config = config | {"num_cpus_for_main_process": core_count, "precision": "float32"}
    configs = [config | {"num_envs_per_env_runner": count} for count in NUM_ENVS]
    process = measure_trainer("combatrl", seconds, configs, core_count=core_count)
    labels = (f"num_envs={count} num_threads={core_count}" for count in NUM_ENVS)
    rates = dict(zip(labels, process.parse_json(), strict=True))
    return select_best_rate(config["env"], rates), process.peak_memory_gb


def measure_peer(name: str, python: str, seconds: float) -> float:
    trainer, layouts = PEERS[name]
    process = measure_trainer(trainer, seconds, layouts, python=python, core_count=CORE_COUNT)
    return select_best_rate(
        name, dict(zip(map(json.dumps, layouts), process.parse_json(), strict=True))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=2, help="for each system and layout")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--jaxmarl-python", default=".venv-jaxmarl/bin/python")
    parser.add_argument("--pufferlib-python", default=".venv-pufferlib/bin/python")
    arguments = parser.parse_args()
    pythons = {"jaxmarl_ippo": arguments.jaxmarl_python, "pufferlib": arguments.pufferlib_python}
    for peer, python in pythons.items():
        if peer in arguments.peers and not Path(python).exists():
            parser.error(f"{python} does not exist. `make benchmark` installs {peer} there.")
    for config in (SINGLE_AGENT_PPO, MULTI_AGENT_PPO):
        check_no_unit_dies(config)

    seconds, flops_per_step = arguments.seconds, count_flops_per_step(SINGLE_AGENT_PPO)
    one_core, two_cores = (
        run_script("hardware_limit.py", core_count=count).parse_json() for count in (1, CORE_COUNT)
    )
    one_core_rate, one_core_memory = measure_combatrl(SINGLE_AGENT_PPO, 1, seconds)
    rate, memory = measure_combatrl(SINGLE_AGENT_PPO, CORE_COUNT, seconds)
    team_rate, team_memory = measure_combatrl(MULTI_AGENT_PPO, CORE_COUNT, seconds)
    results = {
        "blas_kernel": one_core["blas_kernel"],
        "one_core_gflops": one_core["flops_per_s"] / 1e9,
        "two_core_gflops": two_cores["flops_per_s"] / 1e9,
        "flops_per_step": flops_per_step,
        "one_core_steps_per_s": one_core_rate,
        "one_core_steps_per_s_limit": one_core["flops_per_s"] / flops_per_step,
        "peak_flops_fraction": one_core_rate * flops_per_step / one_core["flops_per_s"],
        "two_core_steps_per_s": rate,
        "two_core_speedup": rate / one_core_rate,
        "two_core_speedup_limit": two_cores["flops_per_s"] / one_core["flops_per_s"],
        "multi_agent_steps_per_s": team_rate,
        "peak_memory_gb": max(one_core_memory, memory, team_memory),
    }
    for peer in arguments.peers:
        peer_rate = measure_peer(peer, pythons.get(peer, sys.executable), seconds)
        our_rate, config = (
            (team_rate, MULTI_AGENT_PPO) if peer in MULTI_AGENT_PEERS else (rate, SINGLE_AGENT_PPO)
        )
        limit = two_cores["flops_per_s"] / count_flops_per_step(config)
        results[f"{peer}_steps_per_s"] = peer_rate
        results[f"speedup_vs_{peer}"] = our_rate / peer_rate
        results[f"speedup_vs_{peer}_limit"] = limit / peer_rate
    print_results(results, MINIMUMS, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
