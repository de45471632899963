"""Plugins' scripted policies and reward components, as functions of batched observations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from combatrl.arena.observations import NamedObservations
from combatrl.arena.sampling import sample_legal_actions
from combatrl.games.game import Game, broadcast_checked
from combatrl.validation.errors import InputError, prefix_errors

#: Returns an action per row, or sampling weights `[rows, actions]`.
PolicyFunction = Callable[[NamedObservations], ArrayLike]
#: Maps (observations, actions, next observations) to a reward per row.
RewardFunction = Callable[[NamedObservations, np.ndarray, NamedObservations], ArrayLike]


def index_features(feature_names: Sequence[str]) -> dict[str, int]:
    return {name: column for column, name in enumerate(feature_names)}


class FunctionActor(NamedTuple):
    """Acts by `function`, or uniformly over the legal actions if it selects only illegal ones."""

    name: str
    function: PolicyFunction
    columns: Mapping[str, int]
    memory_size: int = 0
    #: Unless an action is one integer, converts `function`'s result, given the number of rows.
    encode_actions: Callable[[Any, int], np.ndarray] | None = None

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        if self.encode_actions:
            with prefix_errors(f"the policy {self.name}"):
                result = self.function(NamedObservations(observations, self.columns))
                return self.encode_actions(result, len(observations))
        assert uniforms is not None
        return sample_legal_actions(self._compute_weights(observations, masks), masks, uniforms)

    def probabilities(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        weights = self._compute_weights(observations, masks)
        return weights / weights.sum(1, keepdims=True)

    def _compute_weights(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        with prefix_errors(f"the policy {self.name}"):
            result = self.function(NamedObservations(observations, self.columns))
            num_actions = masks.shape[1]
            if np.ndim(result) == 2:
                weights = broadcast_checked("its weights", result, masks.shape).astype(float)
                if (weights < 0).any() or not weights.any(1).all():
                    raise InputError("each row's weights must be non-negative, and not all 0.")
                return weights
            actions = broadcast_checked("its actions", result, masks.shape[:1])
            if actions.dtype.kind not in "iub" or ((actions < 0) | (actions >= num_actions)).any():
                raise InputError(f"its actions must be integers from 0 to {num_actions - 1}.")
            return np.eye(num_actions)[actions.astype(int)]


class PluginRewards:
    """Writes the results of `functions` to the first extra columns of `game.components`."""

    def __init__(
        self, functions: Mapping[str, RewardFunction], game: Game, num_agents: int
    ) -> None:
        self._functions, self._game, self._num_agents = functions, game, num_agents
        self._columns = index_features(game.feature_names)

    def _get_observations(self, running: np.ndarray) -> NamedObservations:
        observations = self._game.observations[running, : self._num_agents, : len(self._columns)]
        return NamedObservations(observations.reshape(-1, len(self._columns)), self._columns)

    def record_inputs(self, running: np.ndarray) -> None:
        """Call this before the game's step, and `write_components` after it."""
        status, self._observations = self._game.agent_status, self._get_observations(running)
        self._has_acted = status.is_active[running, : self._num_agents] if status else True

    def write_components(self, running: np.ndarray) -> None:
        game, next_observations = self._game, self._get_observations(running)
        shape = (int(running.sum()), self._num_agents)
        actions = game.actions[running, : self._num_agents].reshape(-1, *game.action_layout.shape)
        for column, (name, function) in enumerate(
            self._functions.items(), len(game.default_weights)
        ):
            game.components[..., column] = 0
            if actions.size:
                with prefix_errors(f"the reward {name}"):
                    result = function(self._observations, actions, next_observations)
                    values = broadcast_checked("it", result, (len(actions),)).reshape(shape)
                game.components[running, : self._num_agents, column] = values * self._has_acted
