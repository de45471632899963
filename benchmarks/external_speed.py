"""Training speed on other people's envs, beside three peers and the envs' own stepping."""

import argparse
import json
from itertools import product

from external_workloads import ENVS, SIZES
from measuring import measure_trainer, print_results, select_best_rate
from training import CORE_COUNT, make_grid

#: Each system is timed in every layout, and its highest rate counts.
LAYOUTS = {
    "combatrl": [{}],
    "env": [{}],
    "sb3": make_grid(has_workers=(False, True)),
    "cleanrl": make_grid(has_workers=(False, True)),
    "rllib": make_grid(runner_count=(0, 2)),
}
#: A case meets its target with both speedups, or else with the fraction.
TARGETS = {"speedup_vs_sb3_and_cleanrl": 2, "speedup_vs_rllib": 5, "env_rate_fraction": 0.8}


def measure_case(env: str, sizes: str, seconds: float) -> dict[str, float]:
    rates = {}
    for system, layouts in LAYOUTS.items():
        configs = [{"system": system, "env": env, "sizes": sizes, **layout} for layout in layouts]
        process = measure_trainer("external", seconds, configs, core_count=CORE_COUNT)
        by_layout = dict(zip(map(json.dumps, layouts), process.parse_json(), strict=True))
        rates[system] = select_best_rate(f"{env} {sizes} {system}", by_layout)
    ours = rates["combatrl"]
    ratios = ours / max(rates["sb3"], rates["cleanrl"]), ours / rates["rllib"], ours / rates["env"]
    return {"steps_per_s": ours, **dict(zip(TARGETS, ratios, strict=True))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=2, help="for each system and layout")
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=ENVS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    arguments, results, minimums = parser.parse_args(), {}, {}
    for env, sizes in product(arguments.envs, arguments.sizes):
        case = measure_case(env, sizes, arguments.seconds)
        results |= {f"{env}_{sizes}_{key}": value for key, value in case.items()}
        *speedup_keys, fraction_key = TARGETS
        is_env_bound = case[fraction_key] >= TARGETS[fraction_key]
        for key in [fraction_key] if is_env_bound else speedup_keys:
            minimums[f"{env}_{sizes}_{key}"] = TARGETS[key]
    print_results(results, minimums, arguments.json)


if __name__ == "__main__":
    main()
