"""Speed of the formula compiler, the monitors, the wrappers and the exact solver."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
from interfaces import make_scripted_workload
from measuring import measure_steps_per_second, print_results, run_combatrl

import combatrl
from combatrl import envs
from combatrl.envs.config.objective_definitions import load_builtin_objectives
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.ltlf import compile_formula

PURSUIT = "combatrl/Pursuit-v0"
#: The highest rate measured for nightly/learning-rational-strategies' wrapped envs.
REFERENCE_STEPS_PER_S = 11_000
MINIMUMS = {
    "wrapped_pursuit_steps_per_s": 50_000,
    "wrapped_stag_hunt_steps_per_s": 50_000,
    "batch_speedup_vs_reference": 100,
}
MAXIMUMS = {
    "slowest_shipped_formula_ms": 10,
    "twelve_eventualities_s": 0.5,
    "monitor_overhead": 0.15,
    "verify_2_agents_s": 10,
    "verify_3_agents_s": 300,
}


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_compilation(text: str) -> float:
    return statistics.median(time_call(lambda: compile_formula.__wrapped__(text)) for _ in range(5))


def list_shipped_formulas() -> set[str]:
    return {
        formula.replace("{p}", "player_0").replace("{o}", "player_1")
        for config in ENV_CONFIGS.values()
        for objective in load_builtin_objectives(config.game_name).values()
        for formula in objective.formulas.values()
    }


def measure_batches(num_envs: int = 1024, steps: int = 100) -> dict[str, float]:
    """Time the same episodes with and without monitors, interleaved to share timing noise."""
    actions = np.random.default_rng(0).integers(0, 5, (steps, num_envs, 2))
    batches = [
        combatrl.make_batch(PURSUIT, num_envs, num_agents=2, max_steps=100, objective=objective)
        for objective in (None, "PEClassicConstraint")
    ]

    def step_batch(batch) -> None:
        for row in actions:
            batch.step(row)

    for batch in batches:
        batch.reset()
    plain_seconds, monitored_seconds = np.transpose(
        [[time_call(lambda b=b: step_batch(b)) for b in batches] for _ in range(200)]
    )
    rate = steps * num_envs / np.median(monitored_seconds)
    return {
        "batch_steps_per_s": rate,
        "batch_speedup_vs_reference": rate / REFERENCE_STEPS_PER_S,
        "monitor_overhead": np.median(monitored_seconds / plain_seconds) - 1,
    }


def time_verification(num_agents: int) -> float:
    """Time the whole `verify` command, on briefly trained networks of the default size."""
    overrides = (f"config.env_config.num_agents={num_agents}", "stop.training_iteration=1")
    with tempfile.TemporaryDirectory() as run:
        run_combatrl(
            "train", "pursuit_classic.yaml", "--out", run, *map("--set={}".format, overrides)
        )
        process = run_combatrl("verify", run, "--json")
    assert json.loads(process.stdout)["exact"]
    return process.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    arguments = parser.parse_args()

    parallel_envs = {
        "wrapped_pursuit": envs.PEClassicConstraint(envs.PursuitEvasion(num_agents=2)),
        "wrapped_stag_hunt": envs.SHHandshakeConstraint(envs.StagHuntMatrix()),
        "parallel_pursuit": combatrl.make_parallel(
            PURSUIT, num_agents=2, objective="PEClassicConstraint"
        ),
    }
    results = {
        "slowest_shipped_formula_ms": 1000 * max(map(time_compilation, list_shipped_formulas())),
        "twelve_eventualities_s": time_compilation(" & ".join(f"F a{n}" for n in range(12))),
        **{
            f"{name}_steps_per_s": measure_steps_per_second(make_scripted_workload(env), 2)
            for name, env in parallel_envs.items()
        },
        **measure_batches(),
        **{f"verify_{count}_agents_s": time_verification(count) for count in (2, 3)},
    }
    print_results(results, MINIMUMS, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
