"""Training in this checkout beside another, such as `git worktree add ../previous COMMIT`.

Both run on this Python and its libraries, and each trains from its own experiment files.
"""

import argparse
import tempfile
import time
from bisect import bisect_left
from functools import cache, partial
from pathlib import Path

from hardware_limit import count_flops_per_step
from learning import EXPERIMENTS, run_json_command
from measuring import CHECKOUT, measure_trainer, print_results, run_combatrl, run_script
from width import COMMANDS, time_command
from width_cases import TRAINING_CONFIGS
from workload import SINGLE_AGENT_CONFIG

#: The env of the standard workload. Skipping dead units would inflate the fraction of the limit.
_NO_DEATHS = {"env_config": SINGLE_AGENT_CONFIG}
NETWORK_CASES = {
    "width_256": TRAINING_CONFIGS["256 wide"] | _NO_DEATHS,
    "width_512": TRAINING_CONFIGS["512 wide"] | _NO_DEATHS,
    "lstm": TRAINING_CONFIGS["LSTM"] | _NO_DEATHS,
    "convolutional": TRAINING_CONFIGS["Harvest planes"],
}
RATE_CASES = NETWORK_CASES | {"team_of_20": TRAINING_CONFIGS["20v20"]}
#: A network needs either this speedup or this fraction of the hardware's limit.
MIN_NETWORK_SPEEDUP, MIN_FLOPS_FRACTION = 2, 0.65
MAX_NASH_CONV = 0.01
MINIMUMS = {
    "team_of_20_speedup": 3,
    **{f"ppo_combat_{key}": value for key, value in EXPERIMENTS["ppo_combat"].minimums.items()},
}
MAXIMUMS = {
    "one_iteration_time_ratio": 1 / 3,
    "ppo_combat_time_ratio": 0.35,
    "pursuit_time_ratio": 1 / 3,
    "pursuit_nash_conv": MAX_NASH_CONV,
}


@cache
def measure_matrix_rate(core_count: int) -> float:
    return run_script("hardware_limit.py", core_count=core_count).parse_json()["flops_per_s"]


def measure_rate(config: dict, checkout: Path, options: argparse.Namespace) -> dict[str, float]:
    config = config | {"num_cpus_for_main_process": options.cores}
    (rate,) = measure_trainer(
        "combatrl", options.seconds, [config], core_count=options.cores, checkout=checkout
    ).parse_json()
    limit = measure_matrix_rate(options.cores) / count_flops_per_step(config)
    return {"steps_per_s": rate, "flops_fraction": rate / limit}


def time_one_iteration(checkout: Path, options: argparse.Namespace) -> dict[str, float]:
    """Take the faster of two runs, because the first may compile."""
    command = COMMANDS["train, one iteration"]
    return {"seconds": min(time_command(command, checkout=checkout) for _ in range(2))}


def compile_kernels(file: str, checkout: Path) -> None:
    time_command(f"train {file} --set stop.training_iteration=1 --out {{out}}", checkout=checkout)


def time_ppo_combat(checkout: Path, options: argparse.Namespace) -> dict[str, float]:
    file = "algorithms/ppo_combat.yaml"
    compile_kernels(file, checkout)
    with tempfile.TemporaryDirectory() as run:
        process = run_combatrl(
            "train", file, "--seed", options.seed, "--out", run, checkout=checkout
        )
        return {"seconds": process.seconds} | EXPERIMENTS["ppo_combat"].evaluate(run)


def time_pursuit(checkout: Path, options: argparse.Namespace) -> dict[str, float]:
    """Return the time from the command's start to the first checkpoint within MAX_NASH_CONV.

    Bisection assumes that NashConv then stays within it. If none is, return the last checkpoint's.
    """
    file = "algorithms/pursuit_capture.yaml"
    compile_kernels(file, checkout)

    @cache
    def compute_nash_conv(checkpoint: Path) -> float:
        return run_json_command("verify", checkpoint, "--episodes", 100)["nash_conv"]

    with tempfile.TemporaryDirectory() as run:
        start = time.time()
        run_combatrl(
            *("train", file, "--seed", options.seed, "--out", run),
            "--set=checkpoint_config={checkpoint_frequency: 2, num_to_keep: 1000}",
            checkout=checkout,
        )
        checkpoints = sorted(Path(run).glob("trial_0/checkpoint_*"))
        index = bisect_left(
            checkpoints[:-1], True, key=lambda path: compute_nash_conv(path) <= MAX_NASH_CONV
        )
        return {
            "seconds": (checkpoints[index] / "sealed.json").stat().st_mtime - start,
            "nash_conv": compute_nash_conv(checkpoints[index]),
        }


CASES = {
    "one_iteration": time_one_iteration,
    "ppo_combat": time_ppo_combat,
    **{name: partial(measure_rate, config) for name, config in RATE_CASES.items()},
    "pursuit": time_pursuit,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="the directory of the other checkout")
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=3, help="for each rate")
    parser.add_argument("--cores", type=int, default=1, help="for each rate; commands get all")
    parser.add_argument("--seed", type=int, default=1, help="for ppo_combat and pursuit")
    options = parser.parse_args()
    if not (options.baseline / "combatrl/__main__.py").is_file():
        parser.error(f"{options.baseline} is not a checkout of CombatRL.")

    results, minimums = {}, dict(MINIMUMS)
    for name in options.cases or CASES:
        baseline, current = (
            CASES[name](checkout, options) for checkout in (options.baseline.resolve(), CHECKOUT)
        )
        results |= {f"{name}_baseline_{key}": value for key, value in baseline.items()}
        results |= {f"{name}_{key}": value for key, value in current.items()}
        if name in RATE_CASES:
            results[f"{name}_speedup"] = current["steps_per_s"] / baseline["steps_per_s"]
        else:
            results[f"{name}_time_ratio"] = current["seconds"] / baseline["seconds"]
        if name in NETWORK_CASES and current["flops_fraction"] >= MIN_FLOPS_FRACTION:
            minimums[f"{name}_flops_fraction"] = MIN_FLOPS_FRACTION
        elif name in NETWORK_CASES:
            minimums[f"{name}_speedup"] = MIN_NETWORK_SPEEDUP
    print_results(results, minimums, options.json, MAXIMUMS)


if __name__ == "__main__":
    main()
