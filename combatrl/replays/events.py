"""An episode's events, which the replay player and `play` both show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from combatrl.games.game import Game, GameEvent

#: In an episode with at most this many events, all count as key events.
MAX_PROMOTED_EVENTS = 20


@dataclass(slots=True)
class TimedEvent:
    """`time` and `end_time` differ for a label that stays true for several steps."""

    time: int
    end_time: int
    text: str
    is_key: bool = False
    agent_id: str = ""

    @property
    def description(self) -> str:
        return f"{self.agent_id} {self.text}" if self.agent_id else self.text

    def format_time(self, unit: str) -> str:
        if self.time == self.end_time:
            return f"{unit} {self.time}"
        return f"{unit}s {self.time} to {self.end_time}"


class EventLog:
    """Collects events. It merges a label's consecutive steps into one, and drops none."""

    def __init__(self) -> None:
        self._events: list[TimedEvent] = []
        self._ongoing_events: dict[GameEvent, TimedEvent] = {}
        self._zone_scores, self._zone_team = [0, 0], -1

    def add_event(self, time: int, event: GameEvent) -> TimedEvent:
        self._events.append(timed_event := TimedEvent(time, time, *event))
        return timed_event

    def add_conditions(self, time: int, conditions: Iterable[GameEvent]) -> None:
        """Add what holds in the step at `time`. Call it for every step."""
        self._ongoing_events = {
            condition: self._ongoing_events.get(condition) or self.add_event(time, condition)
            for condition in conditions
        }
        for event in self._ongoing_events.values():
            event.end_time = time

    def add_labels(self, time: int, labels: Iterable[str]) -> None:
        self.add_conditions(time, map(_describe_label, sorted(labels)))

    def add_step(self, time: int, game: Game, labels: Iterable[str]) -> None:
        """Add the latest step of the first env of `game`. `labels` may include plugins' labels."""
        for event in game.list_events(0):
            self.add_event(time, event)
        if (label_events := game.label_events) is None:
            return self.add_labels(time, labels)
        conditions = (
            label_events.get(label) if label in game.builtin_label_names else _describe_label(label)
            for label in sorted(labels)
        )
        return self.add_conditions(time, filter(None, conditions))

    def add_elimination(self, tick: int, source_id: str, target_id: str) -> None:
        self.add_event(tick, GameEvent(f"eliminates {target_id}", True, source_id))

    def add_zone_scores(self, tick: int, scoreboard: Mapping[str, Any]) -> None:
        """Add a capture if another team has begun to score, which it does once in each tick."""
        for team, previous_score in enumerate(self._zone_scores):
            self._zone_scores[team] = score = scoreboard.get(f"team{team}_zone_score", 0)
            if score > previous_score and team != self._zone_team:
                self._zone_team, first_tick = team, tick - (score - previous_score) + 1
                self.add_event(first_tick, GameEvent(f"team {team} captures the zone", True))

    def add_verdict(self, time: int, agent_id: str, is_satisfied: bool) -> None:
        verb = "satisfies" if is_satisfied else "violates"
        self.add_event(time, GameEvent(f"{verb} its objective", True, agent_id))

    def promote_if_few(self) -> None:
        for event in self._events if len(self._events) <= MAX_PROMOTED_EVENTS else ():
            event.is_key = True

    def list_events(self) -> list[TimedEvent]:
        return sorted(self._events, key=lambda event: event.time)


def _describe_label(label: str) -> GameEvent:
    return GameEvent(f"{label} is true")
