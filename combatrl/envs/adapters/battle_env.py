"""`combatrl/Battle-v0` for Gymnasium."""

from typing import Any

import numpy as np

from combatrl.envs.adapters import spaces
from combatrl.envs.adapters.arena_env import ArenaParallelEnv
from combatrl.envs.adapters.single_agent_env import SingleAgentEnv
from combatrl.envs.config.battle import BattleConfig

_DEFAULT_SEATS = {"team0_unit_0": "learner", "*": "focus_fire"}


class BattleGymEnv(SingleAgentEnv):
    """Controls the one learner in `seats`, by default `team0_unit_0` among `focus_fire` bots.

    `env_config` holds `env_file` and overrides of its keys. Infos are those of `make_parallel`.
    """

    metadata = {"render_modes": spaces.RENDER_MODES, "render_fps": 2}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **env_config: Any) -> None:
        config = BattleConfig.load(env_config)
        if config.seats is None:
            config = BattleConfig.load(config, {"seats": _DEFAULT_SEATS})
        super().__init__(ArenaParallelEnv(config, render_mode))
        self.render_mode = render_mode
        steps_per_second = config.scenario.tick_rate_hz / config.decision_interval_ticks
        self.metadata = {**self.metadata, "render_fps": steps_per_second}

    def action_masks(self) -> np.ndarray:
        return self._env.arena.masks[0, 0].astype(bool)

    def render(self) -> Any:
        return self._env.render()
