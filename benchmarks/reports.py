"""Time and memory of `evaluate --report` for a trained combat policy, with all baselines."""

import argparse
import tempfile
from pathlib import Path

from measuring import CHECKOUT, ProcessResult, print_results, run_combatrl

RUN = CHECKOUT / "tests/stored/run_format_1"
MAXIMUMS = {
    "seconds_10000": 20,
    "peak_memory_gb_10000": 1,
    "time_ratio_100000": 11,
    "time_ratio_to_previous_10000": 1,
}


def write_report(episode_count: int, checkout: Path = CHECKOUT) -> ProcessResult:
    with tempfile.TemporaryDirectory() as directory:
        flags = "--episodes", episode_count, "--report", directory
        return run_combatrl("evaluate", RUN, *flags, checkout=checkout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--previous", type=Path, help="another checkout to compare with")
    arguments, results = parser.parse_args(), {}
    # The first run compiles the kernels.
    for count in (1, 1000, 10_000, 100_000):
        process = write_report(count)
        if count > 1:
            results |= {
                f"seconds_{count}": process.seconds,
                f"peak_memory_gb_{count}": process.peak_memory_gb,
            }
    results["time_ratio_100000"] = results["seconds_100000"] / results["seconds_10000"]
    if previous := arguments.previous and arguments.previous.resolve():
        write_report(1, previous)
        results["previous_seconds_10000"] = seconds = write_report(10_000, previous).seconds
        results["time_ratio_to_previous_10000"] = results["seconds_10000"] / seconds
    print_results(results, {}, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
