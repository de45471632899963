"""Timing loops, subprocesses with a fixed number of cores, and the table of results."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
CHECKOUT = BENCHMARK_DIRECTORY.parent
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
#: These would stop OpenBLAS from selecting the fastest kernel for the CPU.
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

#: Runs some steps, and returns how many.
Workload = Callable[[], int]


def measure_steps_per_second(
    run_steps: Workload, seconds: float, warmup_seconds: float = 1.0
) -> float:
    """Return the median rate of at least 3 calls of `run_steps`, after at least 1 untimed call."""
    start = time.perf_counter()
    run_steps()
    while time.perf_counter() - start < warmup_seconds:
        run_steps()
    rates: list[float] = []
    start = time.perf_counter()
    while len(rates) < 3 or time.perf_counter() - start < seconds:
        call_start = time.perf_counter()
        rates.append(run_steps() / (time.perf_counter() - call_start))
    return statistics.median(rates)


def print_trainer_rates(measure_rate: Callable[..., float]) -> None:
    """The entry point of a `train_*.py` script, whose arguments come from `measure_trainer`."""
    seconds, *configs = map(json.loads, sys.argv[1:])
    print(json.dumps([measure_rate(seconds, **config) for config in configs]))


class ProcessResult(NamedTuple):
    stdout: str
    seconds: float
    #: The peak resident memory of the largest process.
    peak_memory_gb: float

    def parse_json(self):
        """Parse the last line of `stdout`."""
        return json.loads(self.stdout.splitlines()[-1])


def build_environment(checkout: Path) -> dict[str, str]:
    """Return environment variables under which `import combatrl` loads `checkout`."""
    environment = {key: value for key, value in os.environ.items() if key not in _BLAS_OVERRIDES}
    return environment | {"PYTHONPATH": f"{checkout}{os.pathsep}{BENCHMARK_DIRECTORY}"}


def run_process(
    argv: Sequence[object], checkout: Path, core_count: int | None = None, **variables: str
) -> ProcessResult:
    """Run `argv` in `checkout`, on `core_count` cores or on all. Exit if it fails."""
    cores = sorted(os.sched_getaffinity(0))
    if core_count:
        if core_count > len(cores):
            sys.exit(f"This benchmark needs {core_count} cores; {len(cores)} available.")
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(core_count))
    start = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as stderr,
        subprocess.Popen(
            list(map(str, argv)),
            cwd=checkout,
            env=build_environment(checkout) | variables,
            preexec_fn=lambda: os.sched_setaffinity(0, cores[:core_count]),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        ) as process,
    ):
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            stderr.seek(0)
            sys.exit(f"{process.args} failed:\n{stderr.read()}")
    return ProcessResult(stdout, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def run_script(
    name: str,
    *arguments: object,
    python: str = sys.executable,
    core_count: int = 1,
    checkout: Path = CHECKOUT,
) -> ProcessResult:
    """Run the benchmark script `name`, with all its threads and children on `core_count` cores."""
    argv = [Path(python).absolute(), BENCHMARK_DIRECTORY / name, *arguments]
    xla_flags = f"--xla_cpu_multi_thread_eigen={str(core_count > 1).lower()}"
    return run_process(argv, checkout, core_count, JAX_PLATFORMS="cpu", XLA_FLAGS=xla_flags)


def run_combatrl(*arguments: object, checkout: Path = CHECKOUT, **variables: str) -> ProcessResult:
    """Run the `combatrl` command of `checkout`, on all cores."""
    return run_process([sys.executable, "-m", "combatrl", *arguments], checkout, **variables)


def measure_trainer(
    trainer: str, seconds: float, configs: Sequence[dict], **options: object
) -> ProcessResult:
    """Run `train_{trainer}.py`, which prints a rate for each config. `options` go to run_script."""
    return run_script(f"train_{trainer}.py", seconds, *map(json.dumps, configs), **options)


def select_best_rate(name: str, rates: dict[str, float]) -> float:
    """Log a system's rate for each of its settings, and return the highest."""
    for setting, rate in rates.items():
        print(f"{name}, {setting}: {rate:,.0f} steps/s", file=sys.stderr)
    return max(rates.values())


def print_results(
    results: dict[str, float | str],
    minimums: dict[str, float],
    as_json: bool,
    maximums: dict[str, float] | None = None,
) -> None:
    """Print each result beside its target. Targets without a result are omitted."""
    stream, maximums = sys.stderr if as_json else sys.stdout, maximums or {}
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), None)
    print(f"CPU: {cpu or platform.machine()}", file=stream)
    targets = {key: target for key, target in (minimums | maximums).items() if key in results}
    missed = [
        key
        for key, target in targets.items()
        if not (results[key] >= target if key in minimums else results[key] <= target)
    ]
    for key, value in results.items():
        status = "MISSED" if key in missed else "met"
        target = f"  target {targets[key]:,}: {status}" if key in targets else ""
        text = value if isinstance(value, str) else f"{value:,.{3 if value < 1000 else 0}f}"
        print(f"{key:46}{text:>14}{target}", file=stream)
    if as_json:
        print(json.dumps({**results, "targets": targets, "missed": missed}))
