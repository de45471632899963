"""Checks and times everything that needs a GPU: gpu.py [--json] [SECTION ...]

The exit status is 1 if a check fails. A timing that misses its target is only reported.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import gpu_check
import torch
from learning import EXPERIMENTS
from measuring import (
    BENCHMARK_DIRECTORY,
    CHECKOUT,
    measure_steps_per_second,
    print_results,
    run_process,
    select_best_rate,
)
from train_combatrl import measure_rate
from width_cases import make_battle_config
from workload import BATCH_SIZE, MINIBATCH_SIZE, MULTI_AGENT_PPO, SINGLE_AGENT_PPO

import combatrl
from combatrl.jit.graphs import run_concurrently

DEMO = EXPERIMENTS["ppo_combat"]
#: By team size, the numbers of envs that each side tries.
STEPPING_NUM_ENVS = {2: (16_384, 65_536, 262_144), 10: (4096, 16_384)}
#: The batch and minibatch sizes, and the numbers of envs that each side tries.
BATCHES = {
    "standard": (BATCH_SIZE, MINIBATCH_SIZE, (512, 1024)),
    "large": (32 * BATCH_SIZE, 32 * MINIBATCH_SIZE, (16_384, 32_768)),
}
DEMO_OVERRIDES = {
    "demo": {},
    "demo_large_batch": {
        "stop.num_env_steps_sampled_lifetime": 14_000_000,
        "checkpoint_config.checkpoint_frequency": 0,
        "config.num_envs_per_env_runner": 2048,
        "config.train_batch_size_per_learner": 32_768,
        "config.minibatch_size": 4096,
        "config.lr": [[0, 7e-3], [3_500_000, 4e-3], [9_000_000, 1.5e-3], [14_000_000, 8e-5]],
        "config.entropy_coeff": [[0, 0.015], [3_500_000, 0.006], [12_000_000, 0]],
        "config.min_sample_timesteps_per_iteration": 1 << 19,
    },
}
SEED_COUNT = 8
MINIMUMS = {
    "speedup_vs_smax_2v2": 5,
    "speedup_vs_smax_10v10": 2,
    **{f"speedup_vs_ippo_{name}": 2 for name in BATCHES},
    "training_large_steps_per_s": 20_000_000,
    **{f"{name}_{key}": value for name in DEMO_OVERRIDES for key, value in DEMO.minimums.items()},
}
MAXIMUMS = {f"{name}_seconds": 5 for name in DEMO_OVERRIDES}


def run_jaxmarl(options: argparse.Namespace, script: str, *arguments: object):
    torch.cuda.empty_cache()
    argv = [Path(options.jaxmarl_python).absolute(), BENCHMARK_DIRECTORY / script]
    variables = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return run_process([*argv, options.seconds, *arguments], CHECKOUT, **variables).parse_json()


def check_games(options: argparse.Namespace) -> dict[str, float]:
    verdicts = [gpu_check.check_case(name, 10_000, options.seconds) for name in gpu_check.CASES]
    if not all([*verdicts, gpu_check.check_evaluation(10_000)]):
        sys.exit("The GPU's episodes differ from the CPU's.")
    return {}


def check_training(options: argparse.Namespace) -> dict[str, float]:
    """These tests use the GPU if there is one."""
    import pytest

    if pytest.main(["-q", str(CHECKOUT / "tests/algorithms/test_device_training.py")]):
        sys.exit("Training on the GPU differs from the CPU.")
    return {}


def time_stepping(options: argparse.Namespace) -> dict[str, float]:
    """As in SMAX, one team takes actions and the other is scripted."""
    seats, results = {"team0_*": "learner", "team1_*": "aggressive"}, {}
    for team_size, counts in STEPPING_NUM_ENVS.items():
        name, config = f"{team_size}v{team_size}", make_battle_config(team_size) | {"seats": seats}
        rates = {
            count: gpu_check.measure_step_rate(gpu_check.TEAMS, config, count, options.seconds)
            for count in counts
        }
        results[f"stepping_{name}_steps_per_s"] = rate = select_best_rate(name, rates)
        if options.jaxmarl_python:
            rates = run_jaxmarl(options, "smax.py", f"--team-size={team_size}", *counts)
            results[f"speedup_vs_smax_{name}"] = rate / select_best_rate(f"SMAX {name}", rates)
    return results


def measure_best_training_rate(label: str, workload: dict, batch: tuple, seconds: float) -> float:
    batch_size, minibatch_size, counts = batch
    config = workload | {
        "device": "cuda",
        "train_batch_size_per_learner": batch_size,
        "minibatch_size": minibatch_size,
    }
    rates = {n: measure_rate(seconds, **config, num_envs_per_env_runner=n) for n in counts}
    return select_best_rate(label, rates)


def time_training(options: argparse.Namespace) -> dict[str, float]:
    """Both sides of a ratio train two agents in each env step."""
    results = {}
    for name, batch in BATCHES.items():
        for key, workload in (("training", SINGLE_AGENT_PPO), ("team_training", MULTI_AGENT_PPO)):
            rate = measure_best_training_rate(f"{key} {name}", workload, batch, options.seconds)
            results[f"{key}_{name}_steps_per_s"] = rate
        if options.jaxmarl_python:
            sizes, counts = {"batch_size": batch[0], "minibatch_size": batch[1]}, batch[2]
            configs = [json.dumps(sizes | {"num_envs": n, "num_devices": 1}) for n in counts]
            rates = dict(
                zip(counts, run_jaxmarl(options, "train_jaxmarl.py", *configs), strict=True)
            )
            results[f"speedup_vs_ippo_{name}"] = rate / select_best_rate(f"IPPO {name}", rates)
    return results


def time_demo(options: argparse.Namespace) -> dict[str, float]:
    """The seconds are those of all iterations, after a short run has compiled the kernels."""
    file, results = CHECKOUT / "algorithms/ppo_combat.yaml", {}
    warmup = {"stop.num_env_steps_sampled_lifetime": 1}
    for name, overrides in {"warmup": warmup, **DEMO_OVERRIDES}.items():
        with tempfile.TemporaryDirectory() as directory:
            run = combatrl.run_experiment(
                file,
                seed=1,
                output_directory=directory,
                overrides=overrides | {"config.device": "cuda"},
                progress=False,
            )
            if name in DEMO_OVERRIDES:
                results[f"{name}_seconds"] = float(run.metrics["time_total_s"].iloc[-1])
                results |= {f"{name}_{k}": value for k, value in DEMO.evaluate(directory).items()}
    return results


def time_seeds(options: argparse.Namespace) -> dict[str, float]:
    """Compare concurrent seeds of the standard workload with the same seeds in sequence."""
    from combatrl.algorithms import BatchedPPOConfig

    algorithms = [
        BatchedPPOConfig.from_dict(SINGLE_AGENT_PPO | {"device": "cuda", "seed": seed}).build_algo()
        for seed in range(SEED_COUNT)
    ]
    functions = [algorithm.train for algorithm in algorithms]
    sequential_rate, concurrent_rate = (
        measure_steps_per_second(lambda run=run: len(run()) * BATCH_SIZE, options.seconds, 3)
        for run in (lambda: [train() for train in functions], lambda: run_concurrently(functions))
    )
    for algorithm in algorithms:
        algorithm.stop()
    return {
        "concurrent_seeds_steps_per_s": concurrent_rate,
        "concurrent_seeds_speedup": concurrent_rate / sequential_rate,
    }


SECTIONS = {
    "games": check_games,
    "tests": check_training,
    "stepping": time_stepping,
    "training": time_training,
    "demo": time_demo,
    "seeds": time_seeds,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=1, help="for each timing")
    parser.add_argument("--jaxmarl-python", help="with JaxMARL and JAX for CUDA, for the ratios")
    options = parser.parse_args()
    if unknown_names := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown_names)}. Choices: {', '.join(SECTIONS)}.")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU.")
    results = {"gpu": torch.cuda.get_device_name()}
    for name in options.sections or SECTIONS:
        results |= SECTIONS[name](options)
    print_results(results, MINIMUMS, options.json, MAXIMUMS)


if __name__ == "__main__":
    main()
