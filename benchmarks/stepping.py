"""Simulator speed through each interface, against JaxMARL's SMAX."""

import argparse
from pathlib import Path

from measuring import print_results, run_script, select_best_rate

MINIMUMS = {
    "speedup_vs_jaxmarl": 20,
    "battle_5v5_speedup_vs_jaxmarl": 10,
    "battle_10v10_speedup_vs_jaxmarl": 10,
    "single_steps_per_s": 50_000,
    "tournament_episodes_per_s": 3000,
}
NUM_ENVS = {
    "batch": (1, 16, 256, 1024, 4096, 16384),
    "vector": (16, 1024, 4096),
    "single": (1,),
    "parallel": (1,),
}
SMAX_NUM_ENVS = (32, 64, 128, 256, 1024)
BATTLE_TEAM_SIZES, BATTLE_NUM_ENVS = (5, 10), (16, 64, 256, 1024)


def measure_battle(team_size: int, seconds: float, jaxmarl_python: str) -> dict[str, float]:
    name = f"battle_{team_size}v{team_size}"
    battle = run_script("interfaces.py", name, seconds, *BATTLE_NUM_ENVS)
    smax_arguments = (seconds, f"--team-size={team_size}", *BATTLE_NUM_ENVS)
    smax = run_script("smax.py", *smax_arguments, python=jaxmarl_python)
    rate = select_best_rate(name, battle.parse_json())
    smax_rate = select_best_rate(f"{name}_jaxmarl", smax.parse_json())
    return {
        f"{name}_steps_per_s": rate,
        f"{name}_jaxmarl_steps_per_s": smax_rate,
        f"{name}_speedup_vs_jaxmarl": rate / smax_rate,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=2, help="for each system and size")
    parser.add_argument("--jaxmarl-python", default=".venv-jaxmarl/bin/python")
    arguments = parser.parse_args()
    if not Path(arguments.jaxmarl_python).exists():
        parser.error(f"no {arguments.jaxmarl_python}. `make benchmark` installs JaxMARL there.")

    seconds = arguments.seconds
    rates = {
        name: select_best_rate(
            name, run_script("interfaces.py", name, seconds, *counts).parse_json()
        )
        for name, counts in NUM_ENVS.items()
    }
    smax = run_script("smax.py", seconds, *SMAX_NUM_ENVS, python=arguments.jaxmarl_python)
    rates["jaxmarl"] = select_best_rate("jaxmarl", smax.parse_json())
    results = {f"{name}_steps_per_s": rate for name, rate in rates.items()}
    tournament = run_script("interfaces.py", "tournament", seconds, 200)
    (results["tournament_episodes_per_s"],) = tournament.parse_json().values()
    results["speedup_vs_jaxmarl"] = rates["batch"] / rates["jaxmarl"]
    for team_size in BATTLE_TEAM_SIZES:
        results |= measure_battle(team_size, seconds, arguments.jaxmarl_python)
    print_results(results, MINIMUMS, arguments.json)


if __name__ == "__main__":
    main()
