"""Checks on a GPU that every game equals its CPU build bit for bit, and times its steps.

    python benchmarks/gpu_check.py [--episodes 10000] [--seconds 0.5] [CASE ...]

Both batches take the same random actions. The exit status is 1 if any result differs.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch

import combatrl
from combatrl.jit.devices import to_numpy

COMBAT, TEAMS = "combatrl/Combat-v0", "combatrl/CombatTeams-v0"
OPPONENTS = ["aggressive", "defensive", "kiter", "protector", "random", "profiled:kiter:balanced"]
CASES = {
    "combat": (COMBAT, {}),
    "combat_mixed": (COMBAT, {"env_file": "gym_2v2_mixed.yaml", "objective": "WinAndProtect"}),
    "teams_2v2": (TEAMS, {}),
    "teams_5v5": (
        TEAMS,
        {"env_file": "teams_5v5.yaml", "seats": {"team0_*": "learner", "team1_*": OPPONENTS}},
    ),
    "stag_hunt": ("combatrl/StagHunt-v0", {"objective": "SHHandshakeConstraint"}),
    "pursuit": ("combatrl/Pursuit-v0", {"objective": "PEClassicConstraint"}),
    "coins": ("combatrl/Coins-v0", {"objective": "CoinsProsocialConstraint"}),
    "harvest": ("combatrl/Harvest-v0", {"objective": "CHSafeHarvestConstraint"}),
    "territory": ("combatrl/Territory-v0", {"objective": "TerritoryClaimConstraint"}),
    "chemistry": ("combatrl/Chemistry-v0", {"objective": "ChemistryFoodConstraint"}),
    "gift_refinements": ("combatrl/GiftRefinements-v0", {"objective": "GiftConsumeConstraint"}),
}
STORED_RUN = Path(__file__).resolve().parents[1] / "tests/stored/run_format_1"
TIMED_ENV_COUNTS = (4096, 65_536)
MAX_OBSERVATION_BYTES = 2 << 30
#: Copying observations takes most of the time, so a large array is compared only every few steps.
COMPARED_BYTES_PER_STEP = 8 << 20
GRAPH_STEP_COUNT = 8


def capture_steps(batch, actions: torch.Tensor) -> torch.cuda.CUDAGraph:
    """Capture a step for each row of `actions`. Every kernel of `batch` must have run before."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for step_actions in actions:
            batch.actions.copy_(step_actions)
            batch.advance()
    return graph


def sample_actions(batch, step_count: int) -> torch.Tensor:
    shape = step_count, *batch.actions.shape
    return torch.randint(batch.masks.shape[-1], shape, device="cuda")


def have_equal_bits(expected: np.ndarray, actual: torch.Tensor) -> bool:
    return np.array_equal(expected.view(np.uint8), to_numpy(actual).view(np.uint8))


def compare_episodes(env_id: str, env_config: dict, episode_count: int) -> str | None:
    """Step until each env has finished an episode. Return the first difference, if there is one.

    After its first step, the GPU's batch runs as a CUDA graph.
    """
    cpu, gpu = (
        combatrl.make_batch(env_id, episode_count, 0, device=device, **env_config)
        for device in ("cpu", "cuda")
    )
    if not have_equal_bits(cpu.reset()[0], gpu.reset()[0]):
        return "observations after the reset"
    actions, graph = sample_actions(gpu, 1), None
    interval = 1 + cpu.observations.nbytes // COMPARED_BYTES_PER_STEP
    has_finished, step = np.zeros(episode_count, bool), 0
    while not has_finished.all():
        step += 1
        actions.copy_(sample_actions(gpu, 1))
        if graph:
            graph.replay()
        else:
            gpu.step(actions[0])
            graph = capture_steps(gpu, actions)
        cpu.step(to_numpy(actions[0]), copy=False)
        has_finished |= cpu.ended
        names = ["rewards", "terminated", "truncated", "masks"]
        for name in names + ["observations"] * (step % interval == 0):
            if not have_equal_bits(getattr(cpu, name), getattr(gpu, name)):
                return f"{name} at step {step}"
    for name, expected in cpu.last_episodes._asdict().items():
        if not have_equal_bits(expected, getattr(gpu.last_episodes, name)):
            return f"{name} of the finished episodes"
    return None


def measure_step_rate(env_id: str, env_config: dict, num_envs: int, seconds: float) -> float:
    """Return the env steps per second of a CUDA graph, resets included."""
    batch = combatrl.make_batch(env_id, num_envs, 0, device="cuda", **env_config)
    batch.reset()
    batch.advance()
    # The graph reads `actions` by address, and does not keep it alive.
    actions = sample_actions(batch, GRAPH_STEP_COUNT)
    graph = capture_steps(batch, actions)
    start, step_count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        graph.replay()
        torch.cuda.synchronize()
        step_count += GRAPH_STEP_COUNT * num_envs
    return step_count / (time.perf_counter() - start)


def check_case(name: str, episode_count: int, seconds: float) -> bool:
    env_id, env_config = CASES[name]
    difference = compare_episodes(env_id, env_config, episode_count)
    bytes_per_env = combatrl.make_batch(env_id, 1, **env_config).observations.nbytes
    rates = [
        f"{measure_step_rate(env_id, env_config, count, seconds):,.0f} steps/s at {count:,} envs"
        for count in TIMED_ENV_COUNTS
        if count * bytes_per_env <= MAX_OBSERVATION_BYTES
    ]
    verdict = f"DIFFERENT {difference}" if difference else f"{episode_count:,} episodes equal"
    print(f"{name:17}{verdict}", *rates, sep="; ", flush=True)
    return not difference


def check_evaluation(episode_count: int) -> bool:
    """Compare the results of a trained policy, greedy and sampling, and of a tournament."""
    calls = {
        "evaluate": (combatrl.evaluate_policies, STORED_RUN, {}),
        "evaluate --sample": (combatrl.evaluate_policies, STORED_RUN, {"sample": True}),
        "tournament": (combatrl.run_tournament, ["kiter", "random", "profiled:balanced"], {}),
    }
    are_all_equal = True
    for name, (function, policies, options) in calls.items():
        results, durations = [], []
        for device in ("cpu", "cuda", "cpu", "cuda"):  # The first two may compile.
            start = time.perf_counter()
            result = function(
                policies, episodes=episode_count, device=device, progress=False, **options
            )
            results.append(result.to_dict())
            durations.append(time.perf_counter() - start)
        are_all_equal &= (is_equal := results[2] == results[3])
        verdict = "equal" if is_equal else "DIFFERENT"
        print(
            f"{name}: {verdict}; {durations[2]:.2f} s on the CPU, {durations[3]:.2f} s on the GPU"
        )
    return are_all_equal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = [*CASES, "evaluation"]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"among {', '.join(names)}")
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.cases) - set(names):
        parser.error(f"unknown case {min(unknown_names)}. Choices: {', '.join(names)}.")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU.")
    print(torch.cuda.get_device_name(), flush=True)
    torch.manual_seed(0)
    results = [
        check_case(name, arguments.episodes, arguments.seconds)
        if name in CASES
        else check_evaluation(arguments.episodes)
        for name in arguments.cases or names
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
