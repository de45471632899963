"""Reads the replay of a game other than combat, and validates it by simulating its actions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from combatrl.arena.arena import Arena
from combatrl.arena.step_replay import GAME_REPLAY_FORMAT
from combatrl.envs.registry import get_game_env_id, load_env_config
from combatrl.games.replay_format import FRAMES_FILE, METADATA_FILE
from combatrl.replays.animation import AgentFrame, Animation, require
from combatrl.replays.events import EventLog
from combatrl.replays.steps import StepFrame, StepSummary, choose_frame_rate
from combatrl.replays.tiles import encode_tiles
from combatrl.validation.errors import prefix_errors
from combatrl.validation.json_files import check_version
from combatrl.validation.settings import Seed, StoredModel


class _Metadata(StoredModel):
    game: str
    config: dict[str, Any]
    seed: Seed
    players: dict[str, str]


class _Frame(StepFrame):
    actions: dict[str, Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]]


class GameAnimation(Animation):
    time_unit = "step"

    def __init__(self, directory: Path, raw_metadata: dict[str, Any]) -> None:
        with prefix_errors(directory / METADATA_FILE):
            check_version(raw_metadata, "format_version", GAME_REPLAY_FORMAT)
            metadata = _Metadata.parse(raw_metadata)
            self._config = load_env_config(
                get_game_env_id(metadata.game), metadata.config
            ).without_recording()
            self._seed = metadata.seed
            agent_ids = self._config.all_agent_ids
            message = f"players: has {list(metadata.players)}; expected {list(agent_ids)}."
            require(metadata.players.keys() == set(agent_ids), message)
        summary = StepSummary.read(directory, self._seed)
        self._frames_path = directory / FRAMES_FILE
        event_log = EventLog()
        frames = self._read_reproduced_frames(summary.steps, event_log)
        event_log.promote_if_few()
        with prefix_errors(self._frames_path):
            summary.check_frames(frames, agent_ids)

        self.title = f"{metadata.game}, seed {metadata.seed}"
        self.players = {agent: metadata.players[agent] for agent in agent_ids}
        self.times = list(range(summary.steps + 1))
        self.ending, self.frames_per_second = summary.ending, choose_frame_rate(summary.steps)
        super().__init__(directory, event_log)

    def render_frames(self, frames: range) -> Iterator[np.ndarray]:
        return (
            arena.game.draw(0)
            for step, (arena, _) in enumerate(self._simulate_episode())
            if step in frames
        )

    def read_agent_frames(self) -> Iterator[AgentFrame]:
        for arena, frame in self._simulate_episode():
            if frame:
                names = dict(enumerate(arena.game.action_names))
                actions = {
                    agent: names.get(index, f"invalid ({index})")
                    for agent, index in frame.actions.items()
                }
                removed = dict.fromkeys(arena.game.list_removed_agents(0))
                yield AgentFrame(
                    actions=actions | removed, rewards=frame.rewards, labels=frame.labels
                )

    def build_scene(self) -> dict[str, Any]:
        return {"kind": "tiles", **encode_tiles(self.render_frames(range(len(self.times))))}

    def _simulate_episode(self) -> Iterator[tuple[Arena, _Frame | None]]:
        """Yield the arena at the start, and after each step with that step's stored frame."""
        arena = self._config.create_arena(1, self._seed, autoreset=False)
        arena.reset()
        yield arena, None
        for frame in _Frame.read_lines(self._frames_path):
            with prefix_errors(f"{self._frames_path}: step {frame.step}"):
                require(arena.running[0], "comes after the end of the episode.")
                message = f"has actions for {list(frame.actions)}; expected {arena.agent_ids}."
                require(frame.actions.keys() == set(arena.agent_ids), message)
                arena.load_actions([[frame.actions[agent] for agent in arena.agent_ids]])
            arena.advance()
            yield arena, frame

    def _read_reproduced_frames(self, step_count: int, event_log: EventLog) -> list[_Frame]:
        frames = []
        for arena, frame in self._simulate_episode():
            if frame:
                frames.append(frame)
                arena.game.label(arena.max_steps)
                message = f"step {frame.step}: its actions do not lead to its labels."
                are_labels_equal = arena.game.get_true_labels(0) == set(frame.labels)
                is_misplaced = frame.step != len(frames)  # `check_frames` reports that.
                require(are_labels_equal or is_misplaced, f"{self._frames_path}: {message}")
                event_log.add_step(frame.step, arena.game, frame.labels)
            else:
                self.styles = arena.game.list_agent_styles(0)
        if len(frames) == step_count:
            require(not arena.running[0], f"{self._frames_path}: ends before the episode does.")
        return frames
