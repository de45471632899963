"""Violations in a million training steps with and without a shield, and the shield's costs."""

import argparse
import tempfile
import time
from contextlib import suppress

import numpy as np
from measuring import print_results

import combatrl
from combatrl.arena.shield_synthesis import synthesize_shield
from combatrl.envs.registry import load_env_config

PURSUIT = "combatrl/Pursuit-v0"
ENV_IDS = {"office_world": "combatrl/OfficeWorld-v0", "pursuit": PURSUIT}
MINIMUMS = {f"{game}_unshielded_violations": 500 for game in ENV_IDS}
MAXIMUMS = {f"{game}_shielded_violations": 0 for game in ENV_IDS}
LARGE_LAYOUT = {"rows": ["." * 30] * 30, "starts": [[5, 5], [15, 15], [25, 25]]}
SYNTHESIS_CASES = {
    **{game: (env_id, {"env_file": f"{game}_shield.yaml"}) for game, env_id in ENV_IDS.items()},
    "pursuit_3_agents": (
        PURSUIT,
        {"objective": "PECaptureVsStealth", "slip_intruder_prob": 0},
    ),
    "oversized_pursuit_refusal": (PURSUIT, {"objective": "true", "layout": LARGE_LAYOUT}),
}


def count_violations(game: str, shield: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        run = combatrl.run_experiment(
            f"{game}_shielded.yaml",
            output_directory=directory,
            overrides={"config.env_config.shield": shield},
            progress=False,
        )
        metrics = run.metrics.iloc[-1]
    prefix = f"{game}_{'shielded' if shield else 'unshielded'}"
    return {
        f"{prefix}_violations": metrics["env_runners/num_violations_lifetime"],
        f"{prefix}_satisfied_rate": metrics["env_runners/satisfied_rate"],
    }


def time_synthesis(env_id: str, keys: dict) -> float:
    """Return the CPU seconds until every agent's shield is built or refused."""
    config = load_env_config(env_id, keys | {"shield": False})
    start = time.process_time()
    with suppress(combatrl.InputError):
        synthesize_shield(config.to_arena_spec(), config.all_agent_ids)
    return time.process_time() - start


def time_steps(game: str, num_envs: int = 1024, step_count: int = 100) -> dict[str, float]:
    """Return the CPU nanoseconds per env step, on the same episodes with and without the shield."""
    batches = [
        combatrl.make_batch(ENV_IDS[game], num_envs, env_file=f"{game}_shield.yaml", shield=shield)
        for shield in (True, False)
    ]
    masks, rng, actions = batches[0].reset(0)[1], np.random.default_rng(0), []
    for _ in range(step_count):
        actions.append((rng.random(masks.shape) + masks).argmax(2))
        masks = batches[0].step(actions[-1]).masks

    def replay_actions(batch) -> float:
        batch.reset(0)
        start = time.process_time()
        for step_actions in actions:
            batch.step(step_actions, copy=False)
        return 1e9 * (time.process_time() - start) / (num_envs * step_count)

    shielded, unshielded = np.median([[*map(replay_actions, batches)] for _ in range(15)], 0)
    return {f"{game}_shielded_step_ns": shielded, f"{game}_unshielded_step_ns": unshielded}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--no-training", action="store_true", help="measure only the costs")
    arguments = parser.parse_args()

    results: dict[str, float | str] = {}
    for game in ENV_IDS:
        results |= time_steps(game)
        for shield in () if arguments.no_training else (True, False):
            results |= count_violations(game, shield)
    for name, case in SYNTHESIS_CASES.items():
        results[f"{name}_synthesis_s"] = time_synthesis(*case)
    print_results(results, MINIMUMS, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
