"""The four files of a combat replay."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from combatrl.games.combat.episode_view import EpisodeView
from combatrl.games.combat.events import make_event
from combatrl.games.replay_format import (
    AGENTS_FILE,
    EVENTS_FILE,
    FRAMES_FILE,
    METADATA_FILE,
    SUMMARY_FILE,
    ReplayRecord,
)
from combatrl.system.version import VERSION
from combatrl.validation.paths import sanitize_file_name

REPLAY_SCHEMA_VERSION = "1.0"
#: Units times ticks. Each takes about 0.8 kB, mostly in events.
MAX_UNABRIDGED_UNIT_TICKS = 10_000
#: Units times frames. Each takes about 0.45 kB.
MAX_ABRIDGED_UNIT_FRAMES = 10_000
_ABRIDGED_EVENT_TYPES = (
    "match_started",
    "agent_damaged",
    "agent_healed",
    "agent_eliminated",
    "match_ended",
)


def compute_config_hash(config: Any) -> str:
    compact = json.dumps(config, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(compact.encode()).hexdigest()


class CombatReplay:
    def __init__(self, view: EpisodeView) -> None:
        self._view = view
        self.name = f"{sanitize_file_name(view.scenario.scenario_id)}_seed-{view.seed}"
        self._header = {"replay_schema_version": REPLAY_SCHEMA_VERSION, "match_id": view.match_id}
        self._scenario_fields = {"scenario_id": view.scenario.scenario_id, "seed": view.seed}
        self._config = view.dump_scenario()
        self._is_abridged = False
        self._frame_count = self._event_count = 0
        #: Summed over the steps since the previous frame.
        self._rewards = defaultdict[str, float](float)

    @property
    def time(self) -> int:
        return self._view.tick

    def abridge(self, step_count: int) -> int:
        """Return the steps per frame. A long episode also keeps only _ABRIDGED_EVENT_TYPES."""
        unit_steps = step_count * len(self._view.agent_ids)
        unit_ticks = unit_steps * self._view.game.ticks_per_step
        self._is_abridged = unit_ticks > MAX_UNABRIDGED_UNIT_TICKS
        return math.ceil(unit_steps / MAX_ABRIDGED_UNIT_FRAMES)

    def record_start(self, players: Mapping[str, str]) -> Iterator[ReplayRecord]:
        view = self._view
        policy_ids = [script.policy_id for script in view.scripts]
        payload = {
            **self._scenario_fields,
            "policy_ids": dict(zip(view.agent_ids, policy_ids, strict=True)),
            "players": dict(players),
        }
        event = make_event(view.match_id, 0, 0, "match_started", payload)
        return self._record_events_and_frame([event], has_frame=True)

    def record_step(self, has_frame: bool, rewards: Mapping[str, float]) -> Iterator[ReplayRecord]:
        yield from self._record_events_and_frame(self._view.events, has_frame)
        for agent_id, reward in rewards.items():
            self._rewards[agent_id] += reward
        if has_frame:
            yield (
                AGENTS_FILE,
                {"actions": self._view.format_actions(), "rewards": {**self._rewards}},
            )
            self._rewards.clear()

    def record_end(self) -> Iterator[ReplayRecord]:
        view = self._view
        metadata = {
            "config": self._config,
            "config_hash": compute_config_hash(self._config),
            "tick_rate_hz": view.scenario.tick_rate_hz,
            "decision_rate_hz": None,
            "created_at_utc": datetime.now(UTC).isoformat(timespec="seconds"),
            "combatrl_version": VERSION,
            **({"abridged": True} if self._is_abridged else {}),
        }
        summary = {
            "final_tick": view.tick,
            "terminal": view.done,
            "frame_count": self._frame_count,
            "event_count": self._event_count,
            **view.scoreboard,
        }
        yield METADATA_FILE, self._header | self._scenario_fields | metadata
        yield SUMMARY_FILE, self._header | self._scenario_fields | summary

    def _record_events_and_frame(
        self, events: list[dict[str, Any]], has_frame: bool
    ) -> Iterator[ReplayRecord]:
        view, tick = self._view, self._view.tick
        if self._is_abridged:
            events = [event for event in events if event["event_type"] in _ABRIDGED_EVENT_TYPES]
        self._event_count += len(events)
        yield from ((EVENTS_FILE, event) for event in events)
        if has_frame:
            self._frame_count += 1
            frame = {
                "tick": tick,
                "sim_time_seconds": tick / view.scenario.tick_rate_hz,
                "agents": list(view.agents.values()),
                "events": [event for event in events if event["tick"] == tick],
                "scoreboard": view.scoreboard,
            }
            yield FRAMES_FILE, self._header | frame
