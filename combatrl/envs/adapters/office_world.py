"""`combatrl/OfficeWorld-v0` for Gymnasium."""

from typing import Any

from combatrl.envs.adapters import spaces
from combatrl.envs.adapters.arena_env import ArenaParallelEnv
from combatrl.envs.adapters.single_agent_env import SingleAgentEnv
from combatrl.envs.config.temporal import OfficeWorldConfig
from combatrl.games.office_world import OfficeWorldGame


class OfficeWorldEnv(SingleAgentEnv):
    """Walks through the office for an objective. See docs/reference/games/office-world.md.

    `env_config` is an env file or a map of its keys; further keywords override single keys. The
    infos are those of `ArenaParallelEnv`. `render_mode="ansi"` renders text.
    """

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, env_config: Any = None, render_mode: str | None = None, **overrides: Any
    ) -> None:
        self.render_mode = spaces.validate_render_mode(render_mode, self.metadata["render_modes"])
        env = ArenaParallelEnv(OfficeWorldConfig.load(env_config, overrides))
        super().__init__(env)
        self.feature_names, self.action_names = env.arena.feature_names, env.game.action_names

    def render(self) -> Any:
        game = self._env.game
        assert isinstance(game, OfficeWorldGame)
        if self.render_mode == "ansi":
            return game.render_text(0)
        return game.draw(0) if self.render_mode else None
