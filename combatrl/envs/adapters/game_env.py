"""A builtin temporal game as a PettingZoo parallel env, with native rewards and snapshots."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Space

from combatrl.arena.seeding import derive_next_seed
from combatrl.envs.adapters.parallel_env import BaseParallelEnv
from combatrl.games.game import validate_seed
from combatrl.games.streams import STREAM_WORDS
from combatrl.games.temporal import Rules, TemporalGame
from combatrl.validation.errors import InputError


class GameEnv[GameType: TemporalGame](BaseParallelEnv[GameType]):
    """Steps the game without an arena. A seed gives the same episodes as it does in a batch.

    `render_mode="human"` prints the state as text.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["human", "rgb_array"], "render_fps": 4}

    def __init__(
        self,
        rules: Rules,
        game: GameType,
        space: Space[Any],
        render_mode: str | None,
        seed: int | None,
    ) -> None:
        super().__init__(game, rules.game_name, game.all_agent_ids, space, render_mode)
        self.rules = rules
        self._root_seed, self._episode_count = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self.reseed(seed or 0)
        game.reset(np.ones(1, bool))

    def render(self) -> np.ndarray | None:
        if self.render_mode == "human":
            print(self.game.render_text(0), end="\n\n")
        return super().render()

    def resolve_horizon(self, max_steps: int | None) -> int:
        return self.rules.resolve_horizon(max_steps)

    def action_names(self, action: int) -> str:
        names = self.game.action_names
        return names[action] if 0 <= action < len(names) else f"action_{action}"

    def reseed(self, seed: int) -> None:
        """Restart the random stream from `seed`, for the current episode and the next."""
        self._root_seed[0], self._episode_count[0] = validate_seed(seed), 0
        self.game.reseed(0, self._root_seed[0])

    def get_rng_state(self) -> tuple[int, ...]:
        return (self._root_seed.item(), self._episode_count.item(), *self.game.streams[0].tolist())

    def set_rng_state(self, state: Sequence[int]) -> None:
        try:
            values = np.array(state, np.uint64).reshape(2 + STREAM_WORDS)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"state must come from get_rng_state(); got {state!r}.") from None
        self._root_seed[:], self._episode_count[:] = values[:1], values[1:2]
        self.game.streams[0] = values[2:]

    def _start_episode(self, seed: int | None) -> None:
        if seed is not None:
            self.reseed(seed)
        self.game.seeds[0] = derive_next_seed(self._root_seed, self._episode_count)
        self.game.reset(np.ones(1, bool))

    def _step_game(self) -> tuple[dict[str, float], bool, bool]:
        game = self.game
        game.step()
        rewards = dict(zip(self.agents, game.components.ravel().tolist()))  # noqa: B905 (faster)
        return rewards, game.terminated.item(), game.truncated.item()

    def _validate_snapshot(self, agents: Sequence[str], timestep: int) -> None:
        if list(agents) not in ([], self.possible_agents):
            raise InputError(f"agents must be {self.possible_agents} or empty; got {agents}.")
        max_timestep = self.game.max_steps - bool(agents)
        if not isinstance(timestep, int | np.integer) or not 0 <= timestep <= max_timestep:
            raise InputError(f"the timestep must be from 0 to {max_timestep}; got {timestep!r}.")
