"""Pursuit for PettingZoo, and its objectives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from combatrl.envs.adapters.game_env import GameEnv
from combatrl.envs.adapters.parallel_env import Infos, translate_state_errors
from combatrl.envs.objectives.wrappers import BuiltinObjectiveWrapper, LabelMixin
from combatrl.games.pursuit.game import PursuitGame, PursuitRules
from combatrl.games.pursuit.rules import FIRST_CELL_COLUMN
from combatrl.validation.errors import InputError


class PursuitEvasion(GameEnv[PursuitGame]):
    """player_0 guards a goal against one or two intruders. See docs/reference/games/pursuit.md.

    Further keywords are the options of `PursuitRules`.
    """

    metadata = {**GameEnv.metadata, "name": "pursuit"}  # noqa: RUF012
    rules: PursuitRules

    def __init__(
        self,
        *,
        flatten_observations: bool = True,
        render_mode: str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        rules = PursuitRules.parse(options)
        game = PursuitGame(rules, range(rules.num_agents), 1)
        planes_shape = (*rules.layout.grid.shape, len(rules.channel_names))
        shape = (len(game.feature_names),) if flatten_observations else planes_shape
        self.state_space, self.max_steps = Box(0, 1, shape, np.float32), rules.step_limit
        super().__init__(rules, game, self.state_space, render_mode, seed)

    def state(self) -> np.ndarray:
        return self.game.observations[0, 0].reshape(self.state_space.shape).copy()

    def channel_names(self) -> list[str]:
        return self.rules.channel_names

    def num_cells(self) -> int:
        return self.rules.layout.grid.size

    def get_state(self) -> tuple[Any, ...]:
        """Return (agents, timestep, collision ever, goal, collision, positions, RNG state)."""
        goal, collision, collision_ever = map(bool, self.game.states[0, :FIRST_CELL_COLUMN])
        header = tuple(self.agents), self.game.timesteps.item()
        return (
            *header,
            collision_ever,
            goal,
            collision,
            self.game.get_positions(0),
            self.get_rng_state(),
        )

    @translate_state_errors()
    def set_state(self, state: Sequence[Any]) -> None:
        """Restore a result of `get_state`. An RNG state of None keeps the current one."""
        if len(state) != 7:
            raise InputError(f"a state of Pursuit has 7 entries, not {len(state)}.")
        agents, timestep, collision_ever, goal, collision, positions, rng_state = state
        self._validate_snapshot(agents, timestep)
        if len(positions) != self.rules.num_agents:
            raise InputError(f"expected {self.rules.num_agents} positions, not {len(positions)}.")
        cells = [self.rules.layout.get_cell_index(position) for position in positions]
        flags = [*map(bool, (goal, collision, collision_ever))]
        if rng_state is not None:
            self.set_rng_state(rng_state)
        self.game.load(np.array([[*flags, *cells]]), timestep)
        self.agents = list(agents)

    def _get_observations(self) -> dict[str, np.ndarray]:
        observation = self.game.observations[0, 0].reshape(self.state_space.shape)
        return {agent: observation.copy() for agent in self.possible_agents}

    def _get_infos(self) -> Infos:
        goal, collision, collision_ever, *_ = self.game.states.tolist()[0]
        info = {
            "t": self.game.timesteps.item(),
            "collision": bool(collision),
            "goal_reached": bool(goal),
            "property_satisfied": goal > collision_ever,
        }
        return {agent: info.copy() for agent in self.possible_agents}


class PELabelMixin(LabelMixin):
    game_env = PursuitEvasion


class PEClassicConstraint(PELabelMixin, BuiltinObjectiveWrapper):
    """The guard keeps intruders out of the goal. They reach it with no collision."""


class PECaptureVsStealth(PELabelMixin, BuiltinObjectiveWrapper):
    """The guard catches an intruder. The intruders avoid every collision."""


class PEIntruderCoordination(PELabelMixin, BuiltinObjectiveWrapper):
    """The guard keeps intruders out of the goal. They reach it without running into each other."""


class PEGapStrategy(PELabelMixin, BuiltinObjectiveWrapper):
    """The guard keeps intruders out of the goal. They reach a gap with no collision."""
