"""The replay formats with one record for each step: those of every env but combat and Battle."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from combatrl.arena.arena import Arena
from combatrl.games.replay_format import FRAMES_FILE, METADATA_FILE, SUMMARY_FILE, ReplayRecord
from combatrl.system.version import VERSION
from combatrl.validation.paths import sanitize_file_name

GAME_REPLAY_FORMAT = 1


class StepReplay(ABC):
    """Implements `Replay`. `metadata` has the keys that identify the format and the env."""

    def __init__(self, arena: Arena, env_name: str, metadata: Mapping[str, Any]) -> None:
        self._arena, self._seed = arena, int(arena.game.seeds[0])
        self._metadata = {**metadata, "seed": self._seed, "combatrl_version": VERSION}
        self.name = f"{sanitize_file_name(env_name)}_seed-{self._seed}"

    @property
    def time(self) -> int:
        return int(self._arena.lengths[0])

    def record_start(self, players: Mapping[str, str]) -> Iterator[ReplayRecord]:
        self._metadata["players"] = dict(players)
        return iter(())

    def record_step(self, has_frame: bool, rewards: Mapping[str, float]) -> Iterator[ReplayRecord]:
        arena = self._arena
        arena.game.label(arena.max_steps)
        frame = {
            "step": self.time,
            "actions": self._encode_actions(),
            "rewards": rewards,
            "labels": sorted(arena.game.get_true_labels(0)),
        }
        yield FRAMES_FILE, frame

    def record_end(self) -> Iterator[ReplayRecord]:
        assert self._arena.finished
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        returns = self._key_by_agent(self._arena.finished.returns[0])
        yield METADATA_FILE, self._metadata | {"created_at_utc": timestamp}
        yield SUMMARY_FILE, {"seed": self._seed, "steps": self.time, "returns": returns}

    @abstractmethod
    def _encode_actions(self) -> dict[str, Any]:
        """Return the actions of the latest step, by agent id."""

    def _key_by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self._arena.agent_ids, values.tolist(), strict=True))


class GameReplay(StepReplay):
    """The default replay format: the env config, seed and actions that reproduce the episode."""

    def __init__(self, arena: Arena, game_name: str, config: Mapping[str, Any]) -> None:
        metadata = {"format_version": GAME_REPLAY_FORMAT, "game": game_name, "config": config}
        super().__init__(arena, game_name, metadata)

    def abridge(self, step_count: int) -> int:
        """Every step is needed to reproduce the episode."""
        return 1

    def _encode_actions(self) -> dict[str, Any]:
        return self._key_by_agent(self._arena.actions[0])
