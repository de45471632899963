"""Records the actions of a fraction of the episodes. With the seed, they determine an episode."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from combatrl.arena.assignment import Player, PolicyAssignment, Pool
from combatrl.arena.seeding import REPLAY_STREAM, derive_uniforms
from combatrl.games.game import Game
from combatrl.validation.errors import RunError


class ReplayError(RunError):
    """An episode of an external env did not repeat, so a replay of it would be wrong."""

    def __init__(self, seed: int, detail: str) -> None:
        super().__init__(
            f"the env is not reproducible: with seed={seed}, {detail}. A replay needs an env whose "
            "random numbers all come from reset(seed=...)."
        )


def compute_step_checksum(game: Game, env_index: int, has_stepped: bool = True) -> int:
    """Return a checksum of the active agents' observations and masks, and of the rewards."""
    rows = env_index, game.list_active_columns(env_index)
    flags = game.terminated[env_index], game.truncated[env_index]
    arrays: list[Any] = [game.observations[rows], game.masks[rows], *flags]
    if has_stepped:
        arrays.append(game.components[env_index, :, 0])
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


class Recording(NamedTuple):
    seed: int
    #: By agent id.
    players: dict[str, Player]
    open_ids: list[str]
    #: `[steps, len(open_ids), *action shape]`
    actions: np.ndarray
    #: For an external env, `compute_step_checksum` after the reset and after each step.
    checksums: Sequence[int] = ()

    def build_assignment(self, opens_all: bool = False) -> PolicyAssignment:
        """Return an assignment with the same scripts, whose open agents take external actions.

        With `opens_all`, the scripted agents follow them on the agent axis, and so get rewards.
        """
        pools = [
            Pool.from_players(agent, [replace(player, actor=None)])
            for agent, player in self.players.items()
        ]
        agent_ids = dict.fromkeys([*self.open_ids, *(self.players if opens_all else ())])
        return PolicyAssignment(list(self.players), pools, list(agent_ids))


class EpisodeLog:
    """Collects the `Recording` of the episode at `env_index`. Create it after the reset."""

    def __init__(self, game: Game, env_index: int) -> None:
        self._game, self._env_index = game, env_index
        self._actions, self._step_count = bytearray(), 0
        self._checksums = []
        if game.is_external:
            self._checksums.append(compute_step_checksum(game, env_index, has_stepped=False))

    def add_step(self) -> None:
        self._actions.extend(self._game.actions[self._env_index].tobytes())
        self._step_count += 1
        if self._checksums:
            self._checksums.append(compute_step_checksum(self._game, self._env_index))

    def create_recording(self, assignment: PolicyAssignment) -> Recording:
        game, env_index = self._game, self._env_index
        players = [assignment.players[index] for index in game.seating[env_index]]
        actions = np.frombuffer(self._actions, game.actions.dtype)
        return Recording(
            int(game.seeds[env_index]),
            dict(zip(game.all_agent_ids, players, strict=True)),
            [game.all_agent_ids[index] for index in game.controlled_indices],
            actions.reshape(self._step_count, *game.actions.shape[1:]),
            self._checksums,
        )


class Recorder:
    def __init__(
        self,
        game: Game,
        assignment: PolicyAssignment,
        sample_rate: float,
        save_recording: Callable[[Recording], Path],
    ) -> None:
        self._game, self._assignment = game, assignment
        self._sample_rate, self._save_recording = sample_rate, save_recording
        self._logs: dict[int, EpisodeLog] = {}
        self.latest: Path | None = None

    def start_episodes(self, env_indices: np.ndarray) -> None:
        streams = np.full(len(env_indices), REPLAY_STREAM)
        uniforms = derive_uniforms(self._game.seeds[env_indices], streams)
        for env_index, uniform in zip(env_indices.tolist(), uniforms, strict=True):
            self._logs.pop(env_index, None)
            if uniform < self._sample_rate:
                self._logs[env_index] = EpisodeLog(self._game, env_index)

    def add_step(self, ended_indices: np.ndarray) -> None:
        """`ended_indices` are the envs whose episodes ended."""
        for log in self._logs.values():
            log.add_step()
        for env_index in ended_indices.tolist():
            if env_index in self._logs:
                recording = self._logs.pop(env_index).create_recording(self._assignment)
                self.latest = self._save_recording(recording)
