"""Time of `combatrl balance` on the example files: 21 teams of five, and a sweep of 11 values."""

import argparse
import tempfile

from measuring import print_results, run_combatrl

MAXIMUMS = {"all_teams_seconds": 15, "all_teams_report_seconds": 25}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    arguments, results = parser.parse_args(), {}
    # This run compiles the kernels.
    run_combatrl("balance", "knight_hp.yaml", "--episodes", 1)
    for name in ("all_teams", "knight_hp"):
        results[f"{name}_seconds"] = run_combatrl("balance", f"{name}.yaml").seconds
        with tempfile.TemporaryDirectory() as directory:
            process = run_combatrl("balance", f"{name}.yaml", "--report", directory)
        results[f"{name}_report_seconds"] = process.seconds
        results[f"{name}_report_peak_memory_gb"] = process.peak_memory_gb
    print_results(results, {}, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
