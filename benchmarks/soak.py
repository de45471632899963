"""A long self-play run with checkpoints: do memory and files stay within bounds?"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import psutil
from learning import monitor_training
from measuring import print_results

MAX_CHECKPOINTS, MAX_SNAPSHOTS, WARMUP_FRACTION = 2, 6, 0.1
MAXIMUMS = {"growth_after_warm_up": 0.1, "checkpoints": MAX_CHECKPOINTS, "snapshots": MAX_SNAPSHOTS}


def get_private_bytes(process: psutil.Process) -> int:
    """Exclude shared libraries' pages, which cannot leak and would reduce the relative growth."""
    info = process.memory_info()
    return info.rss - info.shared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--steps", type=float, default=200e6)
    arguments = parser.parse_args()
    overrides = [
        f"stop.num_env_steps_sampled_lifetime={arguments.steps}",
        f"checkpoint_config={{checkpoint_frequency: 5, num_to_keep: {MAX_CHECKPOINTS}}}",
        f"config.self_play={{snapshot_every: 1e6, max_snapshots: {MAX_SNAPSHOTS}}}",
        "config.model_config.fcnet_hiddens=[64, 64]",
        f"config.lr=[[0, 2e-3], [{arguments.steps}, 2e-5]]",
    ]
    with tempfile.TemporaryDirectory() as parent:
        run = Path(parent, "run")
        seconds, memory = monitor_training(
            "benchmarks/selfplay_pool_only.yaml", overrides, 0, run, get_private_bytes
        )
        # Skip the start-up peak, which would hide growth.
        samples = memory[int(WARMUP_FRACTION * len(memory)) :]
        baseline_mb = statistics.median(samples[:5])
        results = {
            "steps": json.loads((run / "policies/main/policy.json").read_text())["env_steps"],
            "seconds": seconds,
            "baseline_memory_mb": baseline_mb,
            "growth_after_warm_up": max(samples) / baseline_mb - 1,
            "checkpoints": len(list(run.glob("trial_0/checkpoint_*"))),
            "snapshots": max(len(list(pool.glob("step_*"))) for pool in run.rglob("snapshots")),
            "directory_mb": sum(path.stat().st_size for path in run.rglob("*")) / 1e6,
        }
    print_results(results, {}, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
