"""The text and summary that `play` and `check` print for an arena with one episode."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from combatrl.arena.arena import Arena
from combatrl.arena.plugin_labels import PluginLabels
from combatrl.evaluation.descriptions import describe_combat_ending, describe_unit
from combatrl.games.battle.episode_view import BattleView
from combatrl.games.battle.game import BattleGame
from combatrl.games.combat.episode_view import EpisodeView
from combatrl.games.combat.game import CombatGame
from combatrl.games.game import GameEvent
from combatrl.replays.events import EventLog, TimedEvent

#: The actions of a longer episode are omitted.
_MAX_LISTED_STEPS = 20
_MAX_LISTED_EVENTS, _MAX_TOTALS = 30, 10


class EpisodeFormatter:
    """Lists an episode's key events and verdicts, and counts its other events."""

    _time_unit = "step"

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._action_log, self._event_log = EventLog(), EventLog()
        self._plugin_labels = PluginLabels(arena.game_name, arena.game.all_agent_ids)
        #: When each agent's formula was decided.
        self._verdict_times: dict[str, int] = {}

    @property
    def error(self) -> str | None:
        """The game's invariant violation, if any."""
        return None

    def format_episode_id(self) -> str:
        return f"seed {self._arena.game.seeds[0]}"

    def list_roles(self) -> list[str]:
        return [style.role for style in self._arena.game.list_agent_styles(0)]

    def add_step(self, columns: list[int]) -> None:
        """Add the latest step, in which the agents in `columns` acted."""
        self._add_events(columns)
        if monitors := self._arena.monitors:
            rows = zip(monitors.agents, monitors.automata, monitors.states[0], strict=False)
            for agent_id, automaton, state in rows:
                if automaton.decided[state]:
                    self._verdict_times.setdefault(agent_id, self._get_time())

    def format_events(self, verdicts: dict[str, bool]) -> Iterator[str]:
        """Call it once, after the last step. `verdicts` says who satisfied its objective."""
        log, end_time = self._event_log, self._get_time()
        log.promote_if_few()
        for agent_id, is_satisfied in verdicts.items():
            log.add_verdict(self._verdict_times.get(agent_id, end_time), agent_id, is_satisfied)
        events, listed = log.list_events(), []
        if self._arena.lengths[0] <= _MAX_LISTED_STEPS:
            listed = self._action_log.list_events()
        key_events = [event for event in events if event.is_key]
        # Keep both ends, because the last events decide the episode.
        omitted = key_events[_MAX_LISTED_EVENTS // 2 : -_MAX_LISTED_EVENTS // 2]
        if omitted:
            text = f"({len(omitted):,} more)"
            summary = TimedEvent(omitted[0].time, omitted[-1].time, text)
            key_events[_MAX_LISTED_EVENTS // 2 : -_MAX_LISTED_EVENTS // 2] = [summary]
        for event in sorted(listed + key_events, key=lambda event: event.time):
            yield f"{event.format_time(self._time_unit)}: {event.description}"
        yield f"{self._time_unit} {end_time}: {self._describe_ending()}"
        unlisted_texts = {event.text for event in events if not event.is_key}
        unlisted_texts |= {event.text for event in omitted}
        yield from self._format_totals([event for event in events if event.text in unlisted_texts])

    def summarize_termination(self) -> dict[str, Any]:
        return {"terminal_reason": "terminated" if self._arena.terminated[0] else "truncated"}

    def summarize_outcome(self) -> dict[str, Any]:
        return self.summarize_termination()

    def _get_time(self) -> int:
        return int(self._arena.lengths[0])

    def _describe_ending(self) -> str:
        reason = self.summarize_termination()["terminal_reason"]
        is_timeout = self._arena.lengths[0] >= self._arena.max_steps or reason == "truncated"
        return "the episode reaches its time limit" if is_timeout else "the episode ends"

    def _add_events(self, columns: list[int]) -> None:
        game, step = self._arena.game, self._get_time()
        game.label(self._arena.max_steps)
        labels = game.get_true_labels(0) | self._plugin_labels.get_true_labels(game)
        self._event_log.add_step(step, game, labels)
        if step <= _MAX_LISTED_STEPS:
            agent_indices = game.controlled_indices
            text = ", ".join(
                f"{game.all_agent_ids[agent_indices[column]]} plays {game.format_action(0, column)}"
                for column in sorted(columns, key=agent_indices.__getitem__)
            )
            self._action_log.add_conditions(step, [GameEvent(text)])

    def _format_totals(self, events: list[TimedEvent]) -> Iterator[str]:
        counts = defaultdict[str, Counter[str]](Counter)
        for event in events:
            counts[event.text][event.agent_id] += event.end_time - event.time + 1
        if counts:
            yield f"Totals, in {self._time_unit}s:"
        for text, agent_counts in list(counts.items())[:_MAX_TOTALS]:
            agent_ids = (
                agent for agent in ("", *self._arena.game.all_agent_ids) if agent in agent_counts
            )
            parts = (f"{agent} {agent_counts[agent]:,}".lstrip() for agent in agent_ids)
            yield f"  {text}: {', '.join(parts)}"
        if len(counts) > _MAX_TOTALS:
            yield f"  ({len(counts) - _MAX_TOTALS:,} more)"


class CombatEpisodeFormatter(EpisodeFormatter):
    """Its events are the eliminations, the captures of the zone and plugins' labels."""

    _time_unit = "tick"

    def __init__(self, arena: Arena, view: EpisodeView) -> None:
        super().__init__(arena)
        self._view = view

    @property
    def error(self) -> str | None:
        return self._view.error and f"tick {self._view.tick}: {self._view.error}"

    def format_episode_id(self) -> str:
        return self._view.match_id

    def list_roles(self) -> list[str]:
        units = self._view.agents
        return [
            describe_unit(units[agent_id]) if agent_id in units else "absent"
            for agent_id in self._view.agent_ids
        ]

    def summarize_termination(self) -> dict[str, Any]:
        return {
            key: getattr(self._view, key) for key in ("tick", "terminal_reason", "winner_team_id")
        }

    def summarize_outcome(self) -> dict[str, Any]:
        return {"final_tick": self._view.tick, **self._view.scoreboard}

    def _get_time(self) -> int:
        return self._view.tick

    def _describe_ending(self) -> str:
        return describe_combat_ending(self._view.terminal_reason, self._view.winner_team_id)

    def _add_events(self, columns: list[int]) -> None:
        view, log = self._view, self._event_log
        for event in view.events if view.units["died"].any() else ():
            if event["event_type"] == "agent_eliminated":
                log.add_elimination(
                    event["tick"], event["source_agent_id"], event["target_agent_id"]
                )
        log.add_zone_scores(view.tick, view.scoreboard)
        log.add_labels(view.tick, self._plugin_labels.get_true_labels(self._arena.game))


def create_formatter(arena: Arena) -> EpisodeFormatter:
    if isinstance(arena.game, CombatGame):
        return CombatEpisodeFormatter(arena, EpisodeView(arena.game))
    if isinstance(arena.game, BattleGame):
        return CombatEpisodeFormatter(arena, BattleView(arena.game))
    return EpisodeFormatter(arena)
