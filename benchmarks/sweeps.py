"""The shipped reward sweep: its time, its CPU utilisation, and its speedup over stock PPO."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from measuring import print_results, run_combatrl

MINIMUMS = {"cpu_utilization": 0.85, "speedup_vs_stock_sweep": 10, "loitering_rank": 2}
MAXIMUMS = {"seconds": 600}
#: Stock PPO on the same network and batches, with one of our vector envs in each trial.
STOCK_OVERRIDES = (
    "run=PPO",
    "config.num_env_runners=0",
    "config.gym_env_vectorize_mode=vector_entry_point",
    "config.model_config={fcnet_hiddens: [64, 64], fcnet_activation: relu}",
    "config.use_kl_loss=false",
    "config.min_sample_timesteps_per_iteration=0",
    # One candidate for each core is enough to time.
    "stop.num_env_steps_sampled_lifetime=4e5",
    f"sweep={{search: random, samples: {len(os.sched_getaffinity(0))}, seeds: 1, finalists: 0}}",
)


def run_sweep(*overrides: str) -> tuple[dict, float, int, float]:
    """Return the result, the command's seconds, and the steps and seconds of its training."""
    with tempfile.TemporaryDirectory() as directory:
        flags = (f"--set={override}" for override in overrides)
        process = run_combatrl("sweep", "combat_rewards.yaml", "--json", "--out", directory, *flags)
        files = Path(directory).glob("*/result.json")
        trials = [list(map(json.loads, file.read_text().splitlines())) for file in files]
    steps = sum(rows[-1]["trained_steps"] for rows in trials)
    training_seconds = sum(row["training_seconds"] for rows in trials for row in rows)
    return json.loads(process.stdout), process.seconds, steps, training_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    arguments = parser.parse_args()

    core_count = len(os.sched_getaffinity(0))
    result, seconds, steps, training_seconds = run_sweep()
    *_, stock_steps, stock_training_seconds = run_sweep(*STOCK_OVERRIDES)
    # As if the stock sweep spent no time on starting, measuring or waiting.
    stock_rate = core_count * stock_steps / stock_training_seconds
    (loitering,) = (row for row in result["candidates"] if row["params"]["reward"] == "loitering")
    results = {
        "seconds": seconds,
        "steps_per_s": steps / seconds,
        "cpu_utilization": training_seconds / (core_count * seconds),
        "stock_steps_per_s": stock_rate,
        "speedup_vs_stock_sweep": steps / seconds / stock_rate,
        "loitering_rank": loitering["rank"],
    }
    print_results(results, MINIMUMS, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
