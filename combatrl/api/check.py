"""`check_env`, the function behind `combatrl check`."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from combatrl.api.arguments import Overrides, parse_env_arguments, parse_integer
from combatrl.api.console import StatusPrinter
from combatrl.api.episode_text import create_formatter
from combatrl.api.paths import PathLike
from combatrl.api.results import Result
from combatrl.arena.arena import Arena
from combatrl.arena.plugin_labels import PluginLabels
from combatrl.arena.replay import find_render_error
from combatrl.arena.sampling import sample_uniform_actions
from combatrl.arena.seeding import spawn_seeds
from combatrl.envs import ArenaParallelEnv, CombatEnvConfig, CombatRLGymEnv
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.feasibility import check_goals_feasible
from combatrl.evaluation.episodes import make_seed_range
from combatrl.evaluation.policy_selection import choose_env
from combatrl.games.temporal import FiniteGame
from combatrl.validation.errors import RunError

_BATCH_SIZE, _API_CYCLES = 8, 1000
_EPISODE_LINE = (
    "  seed {seed}: {terminal_reason} after {steps} steps, return {return:.3f}, digest {digest}"
)


class CheckResult(Result):
    """`result["episodes"]` summarises each random episode."""

    def _format_lines(self) -> Iterator[str]:
        yield f"{self._content['env_id']} is valid and deterministic."
        yield from map(_EPISODE_LINE.format_map, self._content["episodes"])
        if reason := self._content.get("render_error"):
            yield f"Its replays have no video: {reason}"


def check_env(
    env: str | None = None,
    *,
    episodes: int = 3,
    seed: int | None = None,
    env_config: PathLike | Overrides | None = None,
    config: Overrides | None = None,
    overrides: Overrides | None = None,
    progress: bool = True,
) -> CheckResult:
    """Check an env's API and its determinism, as `combatrl check` does.

    `seed` defaults to the env file's. The other arguments are those of `evaluate_policies`.

    Raises:
        InputError: An argument or a setting is invalid.
        RunError: The env is not deterministic, or an observation is outside its space.
    """
    _, loaded = choose_env(env, *parse_env_arguments(env_config, config, overrides))
    without_recording = loaded.without_recording()
    first_seed = (loaded.seed or 0) if seed is None else parse_integer("seed", seed)
    seeds = make_seed_range(first_seed, parse_integer("episodes", episodes)).tolist()
    with StatusPrinter(progress).report_compilation():
        check_goals_feasible(loaded, FiniteGame.max_transitions)
        _check_api(without_recording)
        summaries = [_run_random_episode(loaded, episode_seed) for episode_seed in seeds]
        for summary in summaries:
            if summary != _run_random_episode(without_recording, summary["seed"]):
                raise RunError(f"seed {summary['seed']} gave two different episodes.")
        _check_batch_independence(without_recording, first_seed)
        content = {"env_id": loaded.env_id, "ok": True, "episodes": summaries}
        if loaded.is_external:
            content["render_error"] = find_render_error(without_recording.to_arena_spec())
    return CheckResult(content)


def _check_api(config: EnvConfig) -> None:
    if isinstance(config, CombatEnvConfig):
        from gymnasium.utils import env_checker

        env_checker.check_env(CombatRLGymEnv(config), skip_render_check=True)
    elif config.build_assignment().agent_ids and not config.is_external:
        from pettingzoo.test import parallel_api_test

        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            # This test ignores the action masks.
            unshielded = config.model_copy(update={"shield": None})
            parallel_api_test(ArenaParallelEnv(unshielded), _API_CYCLES)


def _check_batch_independence(config: EnvConfig, seed: int) -> None:
    """An episode must not depend on the others in its batch.

    Envs with a saved policy are skipped: a network's rounding can depend on the batch size.
    """
    if any(player.directory for player in config.build_assignment().players):
        return
    seeds, rng = [*spawn_seeds(_BATCH_SIZE - 1, seed), seed], np.random.default_rng(seed)
    arenas = single, batch = [
        config.create_arena(len(env_seeds), env_seeds, autoreset=False)
        for env_seeds in ([seed], seeds)
    ]
    for arena in arenas:
        arena.reset()
    if not single.game.is_external:
        single.game.draw(0)
    plugin_labels = PluginLabels(config.game_name, config.all_agent_ids)
    while single.running[0]:
        actions, outputs = _sample_actions(batch, rng), []
        for arena in arenas:
            step = arena.step(actions[-arena.num_envs :])
            arena.game.label(arena.max_steps)
            arrays = [*step[:-1], arena.game.labels]
            if plugin_labels.names:
                arrays.append(plugin_labels.compute_values(arena.game))
            outputs.append([array[-1].tobytes() for array in arrays])
        if outputs[0] != outputs[1]:
            raise RunError(
                f"seed {seed} gave other results in a batch than alone, at step "
                f"{single.lengths[0]}. Do the rules mix episodes, or use any random source "
                f"but {'the seed of `reset`' if single.game.is_external else '`draws`'}?"
            )


def _sample_actions(arena: Arena, rng: np.random.Generator) -> np.ndarray:
    layout, masks = arena.game.action_layout, arena.masks
    if layout.is_discrete:
        return (rng.random(masks.shape) + masks).argmax(-1)
    rows = masks.reshape(-1, layout.mask_size)
    return sample_uniform_actions(layout, rows, rng.random(len(rows))).reshape(arena.actions.shape)


def _run_random_episode(config: EnvConfig, seed: int) -> dict[str, Any]:
    arena, rng = config.create_arena(1, seed, autoreset=False), np.random.default_rng(seed)
    formatter, digest = create_formatter(arena), hashlib.sha256(arena.reset()[0].tobytes())
    low, high = arena.game.observation_bounds
    while arena.running[0]:
        step = arena.step(_sample_actions(arena, rng))
        if formatter.error:
            raise RunError(f"seed {seed}: {formatter.error}.")
        if not low <= step.observations.min() <= step.observations.max() <= high:
            raise RunError(f"seed {seed}: an observation is outside its space.")
        digest.update(step.observations.tobytes())
    assert arena.finished
    return {
        "seed": seed,
        **formatter.summarize_termination(),
        "steps": int(arena.lengths[0]),
        "return": float(arena.finished.returns.sum()),
        "digest": digest.hexdigest()[:12],
    }
