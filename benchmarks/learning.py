"""Trains a shipped experiment with the real command, and measures time, memory and the result."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil
from measuring import CHECKOUT, build_environment, print_results, run_combatrl

_SAMPLING_INTERVAL_S = 0.5
_ATTACK_STEPS = 10_000_000
OPEN_LOOP_PLUGIN = Path(__file__).resolve().with_name("battle_open_loop.py")
SINGLE_AGENT_ENV_FILES = {
    "default": "gym_2v2_controlled_ranged.yaml",
    "mixed": "gym_2v2_mixed.yaml",
}


def get_proportional_bytes(process: psutil.Process) -> int:
    """Count each page that several processes share once."""
    return process.memory_full_info().pss


def measure_process_tree_mb(
    root: psutil.Process, measure: Callable[[psutil.Process], int]
) -> float:
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += measure(process)
    return total / 1e6


def monitor_training(
    file: str,
    overrides: Sequence[str],
    seed: int,
    directory: Path,
    measure: Callable[[psutil.Process], int] = get_proportional_bytes,
    plugin: Path | None = None,
) -> tuple[float, list[float]]:
    """Return the seconds that `train` took, and its memory in MB at each sampling interval."""
    start, memory = time.perf_counter(), []
    argv = [sys.executable, "-m", "combatrl", "train", file, f"--seed={seed}", f"--out={directory}"]
    argv += [f"--set={override}" for override in overrides]
    argv += [f"--plugin={plugin}"] if plugin else []
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(argv, cwd=CHECKOUT, env=build_environment(CHECKOUT), **streams) as process:
        while process.returncode is None:
            memory.append(measure_process_tree_mb(process, measure))
            with suppress(psutil.TimeoutExpired):
                process.wait(timeout=_SAMPLING_INTERVAL_S)
    if process.returncode:
        sys.exit(f"{' '.join(argv)} failed.")
    return time.perf_counter() - start, memory


def measure_training(
    file: str, overrides: Sequence[str], seed: int, directory: Path, plugin: Path | None = None
) -> dict[str, float]:
    seconds, memory = monitor_training(file, overrides, seed, directory, plugin=plugin)
    half = len(memory) // 2
    return {
        "seconds": seconds,
        "memory_mb": max(memory),
        "late_growth_mb": max(memory[half:]) - max(memory[:half]),
    }


def run_json_command(*argv: object) -> dict:
    return json.loads(run_combatrl(*argv, "--json").stdout)


def evaluate_single_agent(run: str) -> dict[str, float]:
    results = {
        name: run_json_command("evaluate", run, "--env-config", file)
        for name, file in SINGLE_AGENT_ENV_FILES.items()
    }
    return {f"win_alive_{name}": result["win_alive_rate"] for name, result in results.items()}


def evaluate_team(run: str) -> dict[str, float]:
    return {
        "win_mixed": run_json_command("evaluate", run, "--env-config", "teams_2v2_mixed.yaml")[
            "win_rate"
        ]
    }


def evaluate_battle(run: str) -> dict[str, float]:
    """Play against `focus_fire`, from both sides."""
    seats = json.dumps({"seats": {"team0_*": "focus_fire", "team1_*": "learner"}})
    return {
        f"win_{size}{suffix}": run_json_command(
            "evaluate", run, "--env-config", f"battle_{size}.yaml", "--episodes", 1000, *flags
        )["win_rate"]
        for size in ("5v5", "10v10")
        for suffix, flags in (("", ()), ("_as_team1", ("--config", seats)))
    }


def evaluate_open_loop(run: str) -> dict[str, float]:
    """Return the better of greedy and sampled play, in the training env."""
    arguments = "evaluate", run, "--plugin", OPEN_LOOP_PLUGIN, "--episodes", 1000
    results = [run_json_command(*arguments, flag) for flag in ("--greedy", "--sample")]
    return {"win_5v5": max(result["win_rate"] for result in results)}


def evaluate_return(run: str) -> dict[str, float]:
    return {"return": run_json_command("evaluate", run, "--episodes", 100)["mean_return"]}


def evaluate_self_play(run: str) -> dict[str, float]:
    """Play all bots and profiles, and train attackers against the policy's sampled actions."""
    standings = run_json_command("tournament", run, "bots", "profiles")["standings"]
    (records,) = (entry["against"].values() for entry in standings if entry["name"] == run)
    return {
        "win_rate_vs_scripted": statistics.mean(record["win_rate"] for record in records),
        "max_loss_rate_vs_scripted": max(record["loss_rate"] for record in records),
        "plain_attack_gain": measure_plain_attack(run),
        "exploitability": measure_exploitability(run),
    }


def measure_exploitability(run: str) -> float:
    with tempfile.TemporaryDirectory() as attackers:
        arguments = "--steps", _ATTACK_STEPS, "--out", attackers
        return run_json_command("best-response", run, *arguments)["exploitability"]


def measure_plain_attack(run: str) -> float:
    """Return the wins minus losses of ordinary PPO as team 0, started from the policy's weights."""
    seats = {"team0_*": "learner", "team1_*": f"sampled:{run}"}
    overrides = [f"seats={json.dumps(seats)}", f"config.initial_weights={run}"]
    with tempfile.TemporaryDirectory() as attacker:
        monitor_training("benchmarks/plain_attack.yaml", overrides, 0, Path(attacker))
        result = run_json_command("evaluate", attacker)
    return result["win_rate"] - result["loss_rate"]


def evaluate_formulas(run: str) -> dict[str, float]:
    result = run_json_command("verify", run, "--deviation-steps", 0)
    metrics = {"satisfaction": min(result["satisfaction"].values())}
    return metrics | {"nash_conv": result["nash_conv"]} if result["exact"] else metrics


def evaluate_gridworld(run: str) -> dict[str, float]:
    """The margin is the least distance of an agent's interval above that of random play."""
    metadata = json.loads(next(Path(run).glob("policies/*/policy.json")).read_text())
    env = "--env", metadata["env"], "--config", json.dumps(metadata["env_config"])
    sampling = "--episodes", 1000, "--deviation-steps", 0
    trained, random = (
        run_json_command("verify", *policy_arguments, *sampling)
        for policy_arguments in ([run], ["--policy=random", *env])
    )
    margins = (
        low - random["intervals"][agent][1] for agent, (low, _) in trained["intervals"].items()
    )
    return {
        "satisfaction": min(trained["satisfaction"].values()),
        "random_satisfaction": max(random["satisfaction"].values()),
        "margin_over_random": min(margins),
    }


class Experiment(NamedTuple):
    evaluate: Callable[[str], dict[str, float]]
    seeds: list[int]
    #: For the worst seed.
    minimums: dict[str, float]
    maximums: dict[str, float]
    #: Each is trained with every seed. None is the file's own.
    objectives: Sequence[str | None] = (None,)
    plugin: Path | None = None
    #: The directory of its file.
    directory: str = "algorithms"


EXPERIMENTS = {
    "ppo_combat": Experiment(
        evaluate_single_agent,
        [1, 2, 3, 4, 5],
        {"win_alive_default": 0.99, "win_alive_mixed": 0.97},
        {"seconds": 90, "memory_mb": 2000, "late_growth_mb": 50},
    ),
    **{
        f"{method}_combat_team": Experiment(
            evaluate_team, [1, 2, 3], {"win_mixed": 0.95}, {"seconds": 300}
        )
        for method in ("mappo", "vdn", "qmix")
    },
    "battle": Experiment(
        evaluate_battle,
        [1, 2, 3],
        {"win_5v5": 0.9, "win_5v5_as_team1": 0.9, "win_10v10": 0.8, "win_10v10_as_team1": 0.8},
        {"seconds": 900},
    ),
    "battle_open_loop": Experiment(
        evaluate_open_loop,
        [1],
        {},
        {"win_5v5": 0.3},
        plugin=OPEN_LOOP_PLUGIN,
        directory="benchmarks",
    ),
    # The returns of CleanRL's PQN.
    "pqn_cartpole": Experiment(evaluate_return, [1, 2, 3], {"return": 495}, {}),
    "pqn_acrobot": Experiment(evaluate_return, [1, 2, 3], {"return": -96}, {}),
    "selfplay_combat": Experiment(
        evaluate_self_play,
        [1, 2, 3, 4, 5],
        {"win_rate_vs_scripted": 0.8},
        {
            "seconds": 600,
            "max_loss_rate_vs_scripted": 0.05,
            "plain_attack_gain": 0.3,
            "exploitability": 0.3,
        },
    ),
    # A control: the same attacks must beat the policy of the first release's settings.
    "selfplay_pool_only": Experiment(
        evaluate_self_play,
        [1],
        {"plain_attack_gain": 0.3, "exploitability": 0.3},
        {},
        directory="benchmarks",
    ),
    "stag_hunt": Experiment(
        evaluate_formulas,
        [1, 2, 3, 4, 5],
        {"satisfaction": 0.99},
        {"seconds": 60},
        ["SHHandshakeConstraint", "SHSustainedStagConstraint", "SHBothModesConstraint"],
    ),
    **{
        name: Experiment(evaluate_formulas, [1, 2, 3], {}, {"seconds": 600, "nash_conv": 0.05})
        for name in ("pursuit_classic", "pursuit_capture")
    },
    **{
        name: Experiment(evaluate_formulas, [1, 2, 3], {}, {})
        for name in ("office_world_shielded", "pursuit_shielded")
    },
    "ppo_combat_objective": Experiment(evaluate_formulas, [1, 2, 3], {"satisfaction": 0.95}, {}),
    **{
        name: Experiment(evaluate_gridworld, [1], minimums, {"seconds": 600})
        for name, minimums in {
            "coins": {"satisfaction": 0.95},
            "harvest_safe": {"satisfaction": 0.9},
            "territory_peaceful": {"margin_over_random": 0},
            "chemistry_food": {"margin_over_random": 0},
            "chemistry_xy": {"margin_over_random": 0},
            "gift_before_consume": {"margin_over_random": 0},
        }.items()
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seeds", type=int, nargs="+")
    arguments = parser.parse_args()

    experiment, rows = EXPERIMENTS[arguments.experiment], []
    plugin = experiment.plugin
    file = f"{experiment.directory}/{arguments.experiment}.yaml"
    for objective, seed in product(experiment.objectives, arguments.seeds or experiment.seeds):
        overrides = [f"config.env_config.objective={objective}"] if objective else []
        with tempfile.TemporaryDirectory() as run:
            row = measure_training(file, overrides, seed, Path(run), plugin)
            row |= experiment.evaluate(run)
        metrics = (f"{key} {value:.4g}" for key, value in row.items())
        print(
            f"{objective or arguments.experiment}, seed {seed}:",
            *metrics,
            sep="  ",
            file=sys.stderr,
        )
        rows.append(row)
    worst = {key: min(row[key] for row in rows) for key in experiment.minimums}
    worst |= {key: max(row[key] for row in rows) for key in experiment.maximums}
    print_results(worst, experiment.minimums, arguments.json, experiment.maximums)


if __name__ == "__main__":
    main()
