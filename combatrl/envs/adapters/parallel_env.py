"""The PettingZoo parallel API over a game with one env. Subclasses supply the dynamics."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete, Space
from pettingzoo import ParallelEnv

from combatrl.envs.adapters import spaces
from combatrl.games.game import Game, parse_action
from combatrl.validation.errors import InputError, make_unknown_name_error, warn_no_effect

Infos = dict[str, dict[str, Any]]
#: Rewards, terminations, truncations and infos.
StepOutcome = tuple[dict[str, float], dict[str, bool], dict[str, bool], Infos]
StepResult = tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], Infos]


@contextmanager
def translate_state_errors() -> Iterator[None]:
    """Report a malformed argument of `set_state`, which must unpack it before any mutation."""
    try:
        yield
    except InputError:
        raise
    except (TypeError, LookupError, ValueError) as error:
        raise InputError(f"state must come from get_state(): {error!r}.") from None


class BaseParallelEnv[GameType: Game](ParallelEnv):
    """All agents stay until the episode ends. An agent without an action takes the idle action."""

    def __init__(
        self,
        game: GameType,
        game_name: str,
        agent_ids: Sequence[str],
        space: Space[Any],
        render_mode: str | None,
    ) -> None:
        self.game, self.game_name = game, game_name
        self.render_mode = spaces.validate_render_mode(render_mode, self.metadata["render_modes"])
        self.possible_agents, self.agents = list(agent_ids), list[str]()
        self.observation_spaces = {agent: deepcopy(space) for agent in agent_ids}
        self.action_spaces = {agent: spaces.create_action_space(game) for agent in agent_ids}
        #: The agents of the current episode, with their indices on the game's agent axis.
        self._agent_indices = {agent: index for index, agent in enumerate(agent_ids)}

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Discrete:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        """Start the episode of `seed`, or the next episode of the seed sequence if that is None."""
        if options:
            # Not an error, because PettingZoo's API test passes options.
            warn_no_effect("options", "reset takes none.")
        self._start_episode(seed)
        self.agents = list(self._agent_indices)
        return self._get_observations(), self._get_infos()

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        rewards, terminations, truncations, infos = self.apply_actions(actions)
        return self._get_observations(), rewards, terminations, truncations, infos

    def apply_actions(self, actions: Mapping[str, Any]) -> StepOutcome:
        """Step without computing observations, for wrappers that encode their own."""
        if not self.agents:
            raise ResetNeeded("No episode is running. Call reset() before step().")
        self._write_actions(actions)
        rewards, terminated, truncated = self._step_game()
        if terminated or truncated:
            self.agents = []
        if self.render_mode == "human":
            self.render()
        terminations = dict.fromkeys(rewards, terminated)
        return rewards, terminations, dict.fromkeys(rewards, truncated), self._get_infos()

    def render(self) -> np.ndarray | None:
        return self.game.draw(0) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.agents = []

    def get_true_labels(self, horizon: int | None = None) -> frozenset[str]:
        """Return the true labels of the latest step, in an episode limited to `horizon` steps."""
        self.game.label(horizon or self.game.max_steps)
        return self.game.get_true_labels(0)

    @abstractmethod
    def resolve_horizon(self, max_steps: int | None) -> int:
        """Return an objective's horizon, given its requested `max_steps`."""

    def _write_actions(self, actions: Mapping[str, Any]) -> None:
        game, agent_indices = self.game, self._agent_indices
        action_buffer, num_actions = game.actions, len(game.action_names)
        if len(actions) < action_buffer.size:
            action_buffer.fill(game.idle_action)
        for agent, action in actions.items():
            if agent not in agent_indices:
                raise make_unknown_name_error("agent", agent, agent_indices)
            # Fast path: an int that is in range needs no parsing.
            if not (type(action) is int and 0 <= action < num_actions):
                parsed_action = parse_action(action)
                if not (game.accepts_invalid_actions or 0 <= parsed_action < num_actions):
                    raise game.make_unknown_action_error(action)
                action = parsed_action
            action_buffer[0, agent_indices[agent]] = action

    @abstractmethod
    def _start_episode(self, seed: int | None) -> None:
        """Reset the game. If only some agents take part, update `_agent_indices`."""

    @abstractmethod
    def _step_game(self) -> tuple[dict[str, float], bool, bool]:
        """Apply `game.actions`. Return the rewards of `agents`, terminated and truncated."""

    @abstractmethod
    def _get_observations(self) -> dict[str, Any]: ...

    @abstractmethod
    def _get_infos(self) -> Infos: ...
