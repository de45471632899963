"""BatchedPQN's steps per CPU second as a fraction of BatchedPPO's, on the standard workload.

Both run on one thread with equal networks and batches, in alternating iterations.
"""

import argparse
import statistics
import time

from measuring import print_results
from workload import MULTI_AGENT_PPO, SINGLE_AGENT_PPO

from combatrl.algorithms import BatchedPPOConfig, BatchedPQNConfig

_PPO_KEYS = ("clip_param", "entropy_coeff", "vf_loss_coeff")
_COMMON = {"num_cpus_for_main_process": 1, "seed": 0}
#: PPO's settings, and what PQN adds to them.
CASES = {
    "single_agent": (SINGLE_AGENT_PPO, {}),
    "independent": (MULTI_AGENT_PPO, {}),
    "vdn": (MULTI_AGENT_PPO, {"mixer": "vdn"}),
    "qmix": (MULTI_AGENT_PPO, {"mixer": "qmix"}),
    "qmix_vs_mappo": (MULTI_AGENT_PPO | {"centralised_critic": True}, {"mixer": "qmix"}),
}


def time_iteration(algorithm) -> float:
    start = time.process_time()
    algorithm.train()
    return time.process_time() - start


def measure_ratio(ppo_settings: dict, overrides: dict, iteration_count: int) -> float:
    pqn_settings = {key: value for key, value in ppo_settings.items() if key not in _PPO_KEYS}
    ppo = BatchedPPOConfig.from_dict(ppo_settings | _COMMON).build_algo()
    pqn = BatchedPQNConfig.from_dict(pqn_settings | overrides | _COMMON).build_algo()
    # The first iterations compile kernels, and find the constant features.
    ratios = [time_iteration(ppo) / time_iteration(pqn) for _ in range(2 + iteration_count)]
    ppo.stop()
    pqn.stop()
    return statistics.median(ratios[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--iterations", type=int, default=15, help="for each case")
    arguments = parser.parse_args()
    results = {name: measure_ratio(*case, arguments.iterations) for name, case in CASES.items()}
    print_results(results, dict.fromkeys(CASES, 0.8), arguments.json)


if __name__ == "__main__":
    main()
