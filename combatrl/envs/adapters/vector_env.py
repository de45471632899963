"""`combatrl/Combat-v0` as a Gymnasium vector env."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from combatrl.arena.seeding import expand_seeds
from combatrl.envs.adapters import spaces
from combatrl.envs.adapters.combat_env import EnvSource
from combatrl.envs.config.combat import CombatEnvConfig
from combatrl.validation.errors import InputError, make_unknown_name_error, match_choice


class CombatVectorEnv(VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """The env of `make_vec`. Sub-env i runs the episodes of a single env reset with `seed + i`.

    Infos hold `action_mask` and `seed` for every sub-env, and `outcome` for those whose episode
    just ended. All three of Gymnasium's autoreset modes are supported.
    """

    metadata = {"render_modes": spaces.RENDER_MODES, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        env_config: EnvSource = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **overrides: Any,
    ) -> None:
        arena = CombatEnvConfig.load(env_config, overrides).create_arena(num_envs, autoreset=False)
        if isinstance(autoreset_mode, str):
            modes = [mode.value for mode in AutoresetMode]
            autoreset_mode = AutoresetMode(match_choice("autoreset mode", autoreset_mode, modes))
        self.arena, self.num_envs = arena, arena.num_envs
        self.autoreset_mode = autoreset_mode
        arena.autoreset = autoreset_mode == AutoresetMode.SAME_STEP
        self.metadata = {**self.metadata, "autoreset_mode": autoreset_mode}
        self.render_mode = spaces.validate_render_mode(render_mode)
        self.single_observation_space = spaces.create_observation_space(arena.game)
        self.single_action_space = spaces.create_action_space(arena.game)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = dict(options or {})
        reset_mask = options.pop("reset_mask", None)
        for option in options:
            raise make_unknown_name_error("reset option", option, ["reset_mask"])
        if reset_mask is not None and seed is not None:
            if np.ndim(seed) == 0:
                seed = expand_seeds(seed, self.num_envs)
            if len(seed) != self.num_envs:
                raise InputError(f"seed must have {self.num_envs} entries; got {len(seed)}.")
            seed = np.array(seed, object)[reset_mask].tolist()
        observations, _ = self.arena.reset(seed, reset_mask)
        super().reset(seed=None if seed is None else int(self.arena.game.seeds[0]))
        return observations[:, 0], self._get_infos()

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        arena = self.arena
        done_indices = np.flatnonzero(~arena.running)
        if len(done_indices) and self.autoreset_mode == AutoresetMode.DISABLED:
            raise ResetNeeded(f"Sub-env {done_indices[0]} has no running episode. Reset it first.")
        arena.load_actions(actions)
        arena.advance()
        if len(done_indices):
            arena.restart(done_indices)
        flags = arena.terminated.copy(), arena.truncated.copy()
        infos = self._get_infos() | self._get_final_infos(flags[0] | flags[1])
        return arena.observations[:, 0].copy(), arena.rewards[:, 0].copy(), *flags, infos

    def render(self) -> Any:
        return tuple(map(self.arena.game.draw, range(self.num_envs))) if self.render_mode else None

    def _get_infos(self) -> dict[str, Any]:
        all_true = np.ones(self.num_envs, bool)
        masks, seeds = self.arena.masks[:, 0].copy(), self.arena.game.seeds.copy()
        return {"action_mask": masks, "_action_mask": all_true, "seed": seeds, "_seed": all_true}

    def _get_final_infos(self, ended: np.ndarray) -> dict[str, Any]:
        episodes, names = self.arena.finished, self.arena.outcome_names
        if episodes is None:
            return {}
        columns = np.zeros((len(names), self.num_envs), bool)
        columns[:, episodes.env_indices] = episodes.outcomes[:, 0].T
        outcome = dict(zip(names, columns, strict=True)) | {f"_{name}": ended for name in names}
        infos: dict[str, Any] = {"outcome": outcome, "_outcome": ended}
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            return infos
        final_observations = np.full(self.num_envs, None, object)
        for row_index, env_index in enumerate(episodes.env_indices):
            final_observations[env_index] = episodes.observations[row_index, 0]
        return {
            "final_obs": final_observations,
            "_final_obs": ended,
            "final_info": infos,
            "_final_info": ended,
        }
