"""Reads and validates a combat replay."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from combatrl.evaluation.descriptions import describe_combat_ending, describe_unit
from combatrl.games.battle.scenario import Obstacle, Zone
from combatrl.games.combat.drawing import TEAM_COLORS, draw_units
from combatrl.games.combat.replay import REPLAY_SCHEMA_VERSION, compute_config_hash
from combatrl.games.combat.scenario import MAX_LENGTH, ROLES, Length, TeamId
from combatrl.games.game import AgentStyle, GameEvent
from combatrl.games.replay_format import (
    AGENTS_FILE,
    EVENTS_FILE,
    FRAMES_FILE,
    METADATA_FILE,
    SUMMARY_FILE,
)
from combatrl.replays.animation import AgentFrame, Animation, require
from combatrl.replays.events import EventLog
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import check_version, read_json, read_json_lines
from combatrl.validation.settings import Count, StoredModel, one_of

NonNegativeFloat = Annotated[float, Field(ge=0, le=MAX_LENGTH)]
#: The verb and the payload's key, by event type.
_HIT_EVENTS = {"agent_damaged": ("hits", "damage"), "agent_healed": ("heals", "healing")}
_SHAPES = {"tank": "square", "ranged_dps": "circle", "support": "triangle"}


class _ArenaConfig(StoredModel):
    arena_width: Length
    arena_height: Length
    obstacles: list[Obstacle] = Field([])
    zone: Zone | None = None


class _Header(StoredModel):
    replay_schema_version: str
    match_id: str


class _Metadata(_Header):
    scenario_id: str
    seed: int
    config: _ArenaConfig
    config_hash: str
    tick_rate_hz: Count


class _Unit(StoredModel):
    agent_id: str
    team_id: TeamId
    role: Annotated[str, one_of("role", ROLES)]
    position: tuple[NonNegativeFloat, NonNegativeFloat]
    hp: NonNegativeFloat
    max_hp: Length
    alive: bool
    attack_range: NonNegativeFloat
    unit_type: str | None = None


class _Scoreboard(StoredModel):
    winner_team_id: TeamId | None
    terminal_reason: str | None
    team0_zone_score: int = 0
    team1_zone_score: int = 0


class _Event(StoredModel):
    event_id: str
    tick: int
    event_type: str
    source_agent_id: str | None = None
    target_agent_id: str | None = None
    payload: dict[str, Any] = Field({})


class _Frame(_Header):
    tick: int
    sim_time_seconds: float
    events: list[Any]
    agents: Annotated[list[_Unit], Field(min_length=1)]
    scoreboard: _Scoreboard


class _Summary(_Header, _Scoreboard):
    seed: int
    final_tick: int
    frame_count: int
    event_count: int


class CombatAnimation(Animation):
    """Streams the frames from their file on each use, to bound memory."""

    time_unit = "tick"

    def __init__(self, directory: Path, raw_metadata: dict[str, Any]) -> None:
        with prefix_errors(directory / METADATA_FILE):
            check_version(raw_metadata, "replay_schema_version", REPLAY_SCHEMA_VERSION)
            self._metadata = metadata = _Metadata.parse(raw_metadata)
            is_hash_valid = metadata.config_hash == compute_config_hash(raw_metadata["config"])
            require(is_hash_valid, "config_hash does not match config.")
        content = read_json(directory / SUMMARY_FILE)
        with prefix_errors(directory / SUMMARY_FILE):
            summary = _Summary.parse(content)
            self._check_header(summary)
        self._frames_path = directory / FRAMES_FILE
        self.title, self.times, self._event_log = metadata.match_id, [], EventLog()
        self._check_frames(summary)
        self.styles = [
            AgentStyle(describe_unit(vars(unit)), TEAM_COLORS[unit.team_id], _SHAPES[unit.role])
            for unit in self._initial_units
        ]

        self._agents_path, self._events_path = directory / AGENTS_FILE, directory / EVENTS_FILE
        if self._agents_path.exists():
            self._check_step_count(self._agents_path, sum(1 for _ in self.read_agent_frames()))
        #: (source, target) by frame index.
        self._hits: dict[int, list[tuple[str, str]]] = {}
        self._read_events(self._events_path, summary)
        self.ending = describe_combat_ending(summary.terminal_reason, summary.winner_team_id)
        ticks_per_frame = self.times[1] if len(self.times) > 1 else 1
        self.frames_per_second = metadata.tick_rate_hz / ticks_per_frame
        super().__init__(directory, self._event_log)

    def read_agent_frames(self) -> Iterator[AgentFrame]:
        if self._agents_path.exists():
            return AgentFrame.read_lines(self._agents_path)
        # Before version 0.3, a replay had no rewards, and its actions were only in its events.
        frames = [AgentFrame() for _ in self.times]
        for event in _Event.read_lines(self._events_path):
            if event.source_agent_id and event.event_type == "agent_action_selected":
                actions = frames[bisect_left(self.times, event.tick)].actions
                actions[event.source_agent_id] = str(event.payload.get("action_type", ""))
        return iter(frames[1:])

    def render_frames(self, frames: range) -> Iterator[np.ndarray]:
        scenario = self._metadata.config.model_dump()
        for index, frame in zip(frames, self._read_frames(frames), strict=False):
            caption = f"tick {frame.tick}  {self.ending if frame.tick == self.times[-1] else ''}"
            units, hits = [vars(unit) for unit in frame.agents], self._hits.get(index, [])
            yield draw_units(scenario, units, hits, vars(frame.scoreboard), caption)

    def build_scene(self) -> dict[str, Any]:
        unit_indices = {agent_id: index for index, agent_id in enumerate(self.players)}
        static_fields = {"team_id", "max_hp", "attack_range"}
        indices, frames, zone_scores = range(len(self.times)), [], []
        for frame in self._read_frames(indices):
            frames.append(
                [[round(value, 2) for value in (*unit.position, unit.hp)] for unit in frame.agents]
            )
            zone_scores.append(
                (frame.scoreboard.team0_zone_score, frame.scoreboard.team1_zone_score)
            )
        return {
            "kind": "units",
            "width": self._metadata.config.arena_width,
            "height": self._metadata.config.arena_height,
            **self._metadata.config.model_dump(include={"obstacles", "zone"}),
            "units": [unit.model_dump(include=static_fields) for unit in self._initial_units],
            "frames": frames,
            "zoneScores": zone_scores if self._metadata.config.zone else None,
            "hits": [
                [
                    (unit_indices[source], unit_indices[target])
                    for source, target in self._hits.get(index, ())
                ]
                for index in indices
            ],
        }

    def _read_frames(self, indices: range) -> Iterator[_Frame]:
        lines = read_json_lines(self._frames_path)
        return map(_Frame.parse, islice(lines, indices.start, indices.stop, indices.step))

    def _check_header(self, record: _Header) -> None:
        for key in _Header.model_fields:
            actual, expected = getattr(record, key), getattr(self._metadata, key)
            require(
                actual == expected, f"{key} is {actual!r}, but {METADATA_FILE} has {expected!r}."
            )

    def _check_frames(self, summary: _Summary) -> None:
        frame = None
        for frame in _Frame.read_lines(self._frames_path):
            with prefix_errors(self._frames_path):
                self._add_frame(frame)
        with prefix_errors(self._frames_path):
            actual, count = len(self.times), summary.frame_count
            require(actual == count, f"has {actual} frames, but {SUMMARY_FILE} counts {count}.")
            if frame is None:
                raise InputError("does not begin at tick 0.")
            for key, value in {"final_tick": frame.tick, **vars(frame.scoreboard)}.items():
                expected = getattr(summary, key)
                message = f"ends with {key} {value!r}, but {SUMMARY_FILE} has {expected!r}."
                require(value == expected, message)

    def _add_frame(self, frame: _Frame) -> None:
        agent_ids = [unit.agent_id for unit in frame.agents]
        if self.times:
            previous = self.times[-1]
            require(previous < frame.tick, f"tick {frame.tick} follows tick {previous}.")
        else:
            require(frame.tick == 0, "does not begin at tick 0.")
            self._initial_units, self.players = frame.agents, dict.fromkeys(agent_ids, "")
            require(len(self.players) == len(agent_ids), f"has duplicate agent ids: {agent_ids}.")
        with prefix_errors(f"tick {frame.tick}"):
            self._check_header(frame)
            expected_ids = list(self.players)
            require(agent_ids == expected_ids, f"has agents {agent_ids}; expected {expected_ids}.")
        self.times.append(frame.tick)
        self._event_log.add_zone_scores(frame.tick, vars(frame.scoreboard))

    def _read_events(self, path: Path, summary: _Summary) -> None:
        id_hashes = array("q")
        for event in _Event.read_lines(path):
            with prefix_errors(f"{path}: {event.event_id}"):
                require(0 <= event.tick <= self.times[-1], f"no frame covers tick {event.tick}.")
                for unit in {event.source_agent_id, event.target_agent_id} - {None}:
                    require(unit in self.players, f"{unit!r} is not a unit of this episode.")
            id_hashes.append(hash(event.event_id))
            self._add_event(event)
        _check_unique_ids(path, np.frombuffer(id_hashes, np.int64))
        with prefix_errors(path):
            actual, count = len(id_hashes), summary.event_count
            require(actual == count, f"has {actual} events, but {SUMMARY_FILE} counts {count}.")

    def _add_event(self, event: _Event) -> None:
        frame, payload = bisect_left(self.times, event.tick), event.payload
        source, target = event.source_agent_id, event.target_agent_id
        if event.event_type == "match_started":
            names = payload.get("players") or payload.get("policy_ids")
            if isinstance(names, dict):
                self.players = {unit: str(names.get(unit, "")) for unit in self.players}
        elif event.event_type in _HIT_EVENTS and source and target:
            self._hits.setdefault(frame, []).append((source, target))
            verb, key = _HIT_EVENTS[event.event_type]
            amount = f" for {payload[key]:g}" if isinstance(payload.get(key), float) else ""
            self._event_log.add_event(
                event.tick, GameEvent(f"{verb} {target}{amount}", False, source)
            )
        elif event.event_type == "agent_eliminated":
            self._event_log.add_elimination(event.tick, str(source), str(target))


def _check_unique_ids(path: Path, id_hashes: np.ndarray) -> None:
    """Sort `id_hashes` in place, and compare only the event ids whose hashes are equal."""
    id_hashes.sort()
    repeated_hashes = set(id_hashes[1:][id_hashes[1:] == id_hashes[:-1]].tolist())
    event_ids: set[str] = set()
    for event in _Event.read_lines(path) if repeated_hashes else ():
        if hash(event.event_id) in repeated_hashes:
            require(event.event_id not in event_ids, f"{path}: {event.event_id}: occurs twice.")
            event_ids.add(event.event_id)
