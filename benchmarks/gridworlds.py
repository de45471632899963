"""Agent steps/s of the gridworlds' local views with random actions, against Melting Pot."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from measuring import measure_steps_per_second, print_results, run_script, select_best_rate

#: The env name, the substrate, Melting Pot's player count, and the target speedup with vectors.
GAMES = {
    "coins": ("Coins", "coins", 2, 40),
    "harvest": ("Harvest", "commons_harvest__open", 7, 40),
    "territory": ("Territory", "territory__rooms", 9, 40),
    "chemistry": ("Chemistry", "chemistry__two_metabolic_cycles", 8, 300),
    "gift_refinements": ("GiftRefinements", "gift_refinements", 6, 300),
}
RGB_TARGET, MAX_RESET_COST_IN_STEPS = 5, 20
OBSERVATIONS = {"vector": {}, "planes": {}, "rgb": {"rgb_resize": 88}}
NUM_ENVS = {"vector": (16, 64, 256), "planes": (64,), "rgb": (4, 16)}
STEPS = 1000


def measure_combatrl(game: str, seconds: float) -> dict[str, dict[int, float]]:
    """Time `step`, including its copies, over whole episodes and their resets."""
    from interfaces import make_scripted_workload

    import combatrl
    from combatrl import envs

    name, substrate, players, _ = GAMES[game]
    options = {"substrate_name": substrate, "num_agents": players, "fully_observable": False}
    rates = {observation: {} for observation in OBSERVATIONS}
    for observation, env_config in OBSERVATIONS.items():
        for num_envs in NUM_ENVS[observation]:
            batch = combatrl.make_batch(
                f"combatrl/{name}-v0", num_envs, observation=observation, **env_config, **options
            )
            actions = np.random.default_rng(0).integers(
                0, batch.masks.shape[-1], (STEPS, num_envs, players)
            )
            batch.reset()

            def run_steps(batch=batch, actions=actions) -> int:
                for row in actions:
                    batch.step(row)
                return actions.size

            rates[observation][num_envs] = measure_steps_per_second(
                run_steps, seconds, warmup_seconds=0
            )
        if observation == "vector":
            start = time.perf_counter()
            for _ in range(100):
                batch.reset()
            reset_seconds = (time.perf_counter() - start) / 100
            step_seconds = num_envs * players / rates[observation][num_envs]
            rates["reset"] = {num_envs: reset_seconds / step_seconds}
    make_env = getattr(envs, f"make_{game}_env")
    parallel_envs = {
        "parallel_vector": make_env(flatten_observations=True, **options),
        "parallel_rgb": make_env(render_mode="rgb_array", rgb_resize=88, **options),
    }
    return rates | {
        key: {
            1: players
            * measure_steps_per_second(
                make_scripted_workload(env, STEPS), seconds, warmup_seconds=0
            )
        }
        for key, env in parallel_envs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=1, help="for each system and size")
    parser.add_argument("--meltingpot-python", default=".venv-meltingpot/bin/python")
    parser.add_argument("--game", choices=GAMES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.game:
        return print(json.dumps(measure_combatrl(arguments.game, arguments.seconds)))
    if not Path(python := arguments.meltingpot_python).exists():
        parser.error(f"no {python}. `make benchmark` installs Melting Pot there.")

    results, minimums, maximums, seconds = {}, {}, {}, arguments.seconds
    for game, (_, substrate, players, target) in GAMES.items():
        process = run_script("melting_pot.py", 3 * seconds, substrate, players, python=python)
        (peer_rate,) = process.parse_json().values()
        our_rates = run_script("gridworlds.py", "--game", game, "--seconds", seconds).parse_json()
        results[f"{game}_melting_pot_per_s"] = peer_rate
        (results[f"{game}_reset_in_steps"],) = our_rates.pop("reset").values()
        for observation, rates in our_rates.items():
            results[f"{game}_{observation}_per_s"] = rate = select_best_rate(
                f"{game} {observation}", rates
            )
            results[f"{game}_{observation}_speedup"] = rate / peer_rate
        minimums |= {f"{game}_vector_speedup": target, f"{game}_rgb_speedup": RGB_TARGET}
        maximums[f"{game}_reset_in_steps"] = MAX_RESET_COST_IN_STEPS
    print_results(results, minimums, arguments.json, maximums)


if __name__ == "__main__":
    main()
