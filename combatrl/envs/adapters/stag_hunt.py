"""Stag Hunt for PettingZoo, and its objectives."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from combatrl.envs.adapters.game_env import GameEnv
from combatrl.envs.adapters.parallel_env import Infos, StepResult, translate_state_errors
from combatrl.envs.objectives.wrappers import BuiltinObjectiveWrapper, LabelMixin
from combatrl.games.stag_hunt import (
    ACTION_NAMES,
    FEATURES,
    HARE,
    NO_PREVIOUS_ACTION,
    STAG,
    StagHuntGame,
    StagHuntRules,
)
from combatrl.validation.errors import InputError


class StagHuntMatrix(GameEnv[StagHuntGame]):
    """Two hunters choose 0 (hare) or 1 (stag) for `max_moves` rounds.

    See docs/reference/games/stag-hunt.md.

    Further keywords are the options of `StagHuntRules`.
    """

    metadata = {**GameEnv.metadata, "name": "stag_hunt"}  # noqa: RUF012

    def __init__(
        self,
        *,
        flatten_observations: bool = True,
        render_mode: str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        rules = StagHuntRules.parse(options)
        shape = (len(FEATURES),) if flatten_observations else (1, 1, len(FEATURES))
        self.state_space, self.max_moves = Box(0, 1, shape, np.uint8), rules.max_moves
        self._payoffs, self._is_image = [0.0, 0.0], not flatten_observations
        super().__init__(
            rules, StagHuntGame(rules, range(2), 1), self.state_space, render_mode, seed
        )

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        rewards, terminations, truncations, infos = self.apply_actions(actions)
        self._payoffs[0] += rewards["player_0"]
        self._payoffs[1] += rewards["player_1"]
        return self._get_observations(), rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        return self._get_observations()["player_0"]

    def channel_names(self) -> list[str]:
        return list(FEATURES)

    def num_cells(self) -> int:
        return 1

    def get_state(self) -> tuple[Any, ...]:
        """Return (agents, round, last actions or None, unmirrored, summed payoffs, RNG state)."""
        first, second = self.game.states[0].tolist()
        actions = None if first == NO_PREVIOUS_ACTION else (first, second)
        header = tuple(self.agents), self.game.timesteps.item()
        return *header, actions, first != second, tuple(self._payoffs), self.get_rng_state()

    @translate_state_errors()
    def set_state(self, state: Sequence[Any]) -> None:
        if len(state) != 6:
            raise InputError(f"a state of Stag Hunt has 6 entries, not {len(state)}.")
        agents, timestep, actions, _, payoffs, rng_state = state
        self._validate_snapshot(agents, timestep)
        if len(payoffs) != 2 or not (
            actions is None or np.isin(actions, (HARE, STAG)).tolist() == [True, True]
        ):
            raise InputError("a state of Stag Hunt has two last actions, 0 or 1, and two payoffs.")
        payoffs = [float(payoff) for payoff in payoffs]
        if rng_state is not None:
            self.set_rng_state(rng_state)
        self.game.load(
            np.array([(NO_PREVIOUS_ACTION,) * 2 if actions is None else actions], np.int64),
            timestep,
        )
        self.agents, self._payoffs = list(agents), payoffs

    def _start_episode(self, seed: int | None) -> None:
        self._payoffs = [0.0, 0.0]
        super()._start_episode(seed)

    def _get_observations(self) -> dict[str, np.ndarray]:
        state = self.game.observations[0, 0].astype(np.uint8)
        if self._is_image:
            state = state[None, None]
        return {"player_0": state, "player_1": state.copy()}

    def _get_infos(self) -> Infos:
        timestep = self.game.timesteps.item()
        first, second = _build_round_infos(*self.game.states.tolist()[0])
        return {"player_0": {"round": timestep, **first}, "player_1": {"round": timestep, **second}}


@cache
def _build_round_infos(first: int, second: int) -> list[dict[str, Any]]:
    """Return each agent's info for a round with the actions `first` and `second`."""
    has_actions = first != NO_PREVIOUS_ACTION
    shared = {
        "outcome": f"{ACTION_NAMES[first]}-{ACTION_NAMES[second]}".title() if has_actions else None,
        "both_hare": first == second == HARE,
        "both_stag": first == second == STAG,
        "unmirrored": first != second,
    }
    return [
        shared | {"last_actions": last_actions if has_actions else None}
        for last_actions in ((first, second), (second, first))
    ]


class SHLabelMixin(LabelMixin):
    game_env = StagHuntMatrix


class SHHandshakeConstraint(SHLabelMixin, BuiltinObjectiveWrapper):
    """Hunt a hare together and a stag in the next round, and never differ."""


class SHSustainedStagConstraint(SHLabelMixin, BuiltinObjectiveWrapper):
    """Hunt a stag together in two consecutive rounds, and never differ after that."""


class SHBothModesConstraint(SHLabelMixin, BuiltinObjectiveWrapper):
    """Hunt each animal together at some time, and never differ."""
