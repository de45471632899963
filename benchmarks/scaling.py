"""What a second core gives one run, and what remote runners and learners have to be sent."""

import argparse
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from measuring import measure_steps_per_second, print_results
from workload import BATCH_SIZE, MINIBATCH_SIZE, SINGLE_AGENT_PPO

LAYOUTS = {
    "one_core": {},
    "two_threads": {"num_cpus_for_main_process": 2},
    "remote_runner": {"num_env_runners": 1},
    "two_learners": {"num_learners": 2, "num_cpus_per_learner": 0},
}
WIDTHS = (64, 512)


def build_algorithm(width: int, layout: dict):
    from combatrl.algorithms import BatchedPPOConfig

    num_learners = layout.get("num_learners", 1)
    settings = {
        "seed": 0,
        "num_cpus_for_main_process": 1,
        "model_config": {"fcnet_hiddens": [width, width]},
        "num_envs_per_env_runner": 1024,
        "train_batch_size_per_learner": BATCH_SIZE // num_learners,
        "minibatch_size": MINIBATCH_SIZE // num_learners,
    }
    return BatchedPPOConfig.from_dict(SINGLE_AGENT_PPO | settings | layout).build_algo()


def measure_rate(width: int, layout: dict, seconds: float) -> float:
    algorithm = build_algorithm(width, layout)
    try:
        return measure_steps_per_second(lambda: algorithm.train() and BATCH_SIZE, seconds)
    finally:
        algorithm.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=4, help="for each layout and width")
    arguments = parser.parse_args()

    results, seconds = {}, arguments.seconds
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for width in WIDTHS:
            rates = pool.map(measure_rate, [width] * 2, [{}] * 2, [2 * seconds] * 2)
            results[f"{width}_wide_two_runs_steps_per_s"] = sum(rates)
    for width in WIDTHS:
        for name, layout in LAYOUTS.items():
            results[f"{width}_wide_{name}_steps_per_s"] = measure_rate(width, layout, seconds)
        runner = build_algorithm(width, {}).env_runner
        results[f"{width}_wide_weight_bytes"] = len(pickle.dumps(runner.module.get_state()))
    results["rollout_bytes_per_step"] = len(pickle.dumps(runner.collect_rollout(0))) / BATCH_SIZE
    print_results(dict(sorted(results.items())), {}, arguments.json)


if __name__ == "__main__":
    main()
