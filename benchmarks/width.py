"""Every feature through every interface, on small and large inputs.

Rates are on one core. Commands are timed whole, from start to exit, on all cores.
"""

import argparse
import json
import shlex
import sys
import tempfile

from measuring import CHECKOUT, print_results, run_combatrl, run_script
from width_cases import GROUPS

ONE_ITERATION = "--set stop.num_env_steps_sampled_lifetime=1"
RUN = CHECKOUT / "tests/stored/run_format_1"
GAMES = (
    "Combat",
    "StagHunt",
    "Pursuit",
    "Coins",
    "Harvest",
    "Territory",
    "Chemistry",
    "GiftRefinements",
)
COMMANDS = {
    "help": "--help",
    "list": "list",
    "automaton": "automaton 'G(a -> F b)'",
    "check": "check",
    "check a gridworld": "check --env combatrl/Harvest-v0",
    "play": "play",
    "play a gridworld": "play --env combatrl/Harvest-v0",
    "play a run": f"play --policy {RUN} --save-replay --out {{out}}",
    "replay": f"replay {RUN.parent}/combat_replay_1.0 --out {{out}}/a.html",
    "export": f"export {RUN} --out {{out}}",
    "evaluate": f"evaluate {RUN}",
    "evaluate --report": f"evaluate {RUN} --report {{out}}",
    "tournament": "tournament",
    "verify": "verify random --env combatrl/Pursuit-v0 --set num_agents=2 "
    "--set objective=PEClassicConstraint",
    "verify, three agents": "verify random --env combatrl/Pursuit-v0 "
    "--set objective=PEClassicConstraint",
    "init": "init {out}",
    "list runs": f"list runs {RUN.parent}",
    "export for Unity": f"export {RUN} --target unity --out {{out}}",
    "tiers": f"tiers {RUN} --metric mean_return --out {{out}}/tiers",
    "balance, 441 matchups of 2 episodes": "balance all_teams.yaml --episodes 2",
    "best-response, 10,000 steps": "best-response kiter --steps 1e4 --out {out}",
    "train, one iteration": f"train algorithms/stag_hunt.yaml {ONE_ITERATION} --out {{out}}",
    "sweep, one iteration each": f"sweep tune/stag_hunt.yaml {ONE_ITERATION} --out {{out}}",
}
MAXIMUMS = {"help": 0.3} | {name: 2 for name in COMMANDS if name.startswith(("check", "play"))}
MAXIMUMS |= {f"first play of {game}": 30 for game in GAMES}


def time_command(command: str, **options: object) -> float:
    """Return the seconds that `command` takes. `options` go to run_combatrl."""
    with tempfile.TemporaryDirectory() as output_directory:
        return run_combatrl(*shlex.split(command.format(out=output_directory)), **options).seconds


def time_commands() -> dict[str, float]:
    """Take the faster of two runs, because the first may compile."""
    return {name: min(map(time_command, [command] * 2)) for name, command in COMMANDS.items()}


def time_first_runs() -> dict[str, float]:
    results = {}
    for game in GAMES:
        with tempfile.TemporaryDirectory() as cache_directory:
            play = f"play --env combatrl/{game}-v0 --set 'objective=G true'"
            results[f"first play of {game}"] = time_command(play, NUMBA_CACHE_DIR=cache_directory)
    return results


def main() -> None:
    timers = {"commands": time_commands, "compiling": time_first_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join([*GROUPS, *timers])}")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=0.4, help="for each case")
    arguments, results = parser.parse_args(), {}
    for group in arguments.groups or [*GROUPS, *timers]:
        if group in timers:
            measured = timers[group]()
        else:
            measured = run_script("width_cases.py", group, arguments.seconds).parse_json()
        print(group, json.dumps(measured), file=sys.stderr)
        results |= measured
    print_results(results, {}, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
