"""A validated replay of any game, in the form that the HTML player and the GIF encoder need."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from combatrl.arena.replay import DECISIONS_FILE, MONITORS, list_stored_edges
from combatrl.games.game import AgentStyle
from combatrl.ltlf import compile_formula
from combatrl.ltlf.formula import DEFAULT_DIALECT
from combatrl.replays.events import EventLog
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import read_json
from combatrl.validation.settings import StoredModel

StateIndex = Annotated[int, Field(ge=0)]
Edge = tuple[StateIndex, StateIndex, str]


class MonitorTrace(StoredModel):
    formula: str
    dialect: str = DEFAULT_DIALECT
    accepting: list[StateIndex]
    decided: list[StateIndex]
    #: The automaton's state at each frame.
    states: list[StateIndex]
    #: (source, target, guard). Empty for a large automaton, and missing before version 0.3.
    edges: list[Edge] | None = None
    #: When it entered a decided state, which may be between two frames.
    decision_time: int | None = None

    def list_edges(self) -> list[Edge]:
        """Without stored edges, compile the formula, and use it if it has the same states."""
        if self.edges is not None:
            return self.edges
        with suppress(InputError):
            goal = compile_formula(self.formula, self.dialect)
            if (goal.accepting_states, goal.decided_states) == (self.accepting, self.decided):
                return list_stored_edges(goal)
        return []


class Decision(StoredModel):
    """A learned policy's outputs for the state in one frame."""

    #: (action name, score, whether it was selected)
    probabilities: list[tuple[str, float, bool]] = Field([])
    q_values: list[tuple[str, float, bool]] = Field([])
    #: (component name, mean, standard deviation)
    normals: list[tuple[str, float, float]] = Field([])
    value: float | None = None


class _Decisions(StoredModel):
    agents: dict[str, Decision]


class AgentFrame(StoredModel):
    """By agent id: the action that led to a frame, and the rewards since the previous frame."""

    #: None for an agent that is out of the game. An agent that did not act has no entry.
    actions: dict[str, str | None] = Field({})
    rewards: dict[str, float] = Field({})
    #: The labels that are true in the frame.
    labels: list[str] = Field([])


class Animation(ABC):
    """The constructor validates the whole replay directory. Frame 0 is the initial state."""

    #: The unit of `times`.
    time_unit: ClassVar[str]
    title: str
    ending: str
    #: Player names by agent id.
    players: dict[str, str]
    #: In the order of `players`.
    styles: list[AgentStyle]
    times: list[int]
    frames_per_second: float
    #: Why there are no images, if that is so.
    render_error: str | None = None

    def __init__(self, directory: Path, event_log: EventLog) -> None:
        self.monitors: dict[str, MonitorTrace] = {}
        if (directory / MONITORS).exists():
            for agent, content in read_json(directory / MONITORS).items():
                with prefix_errors(f"{directory / MONITORS}: {agent}"):
                    self.monitors[agent] = monitor = MonitorTrace.parse(content)
                    time = self._find_verdict_time(monitor)
                event_log.add_verdict(time, agent, monitor.states[-1] in monitor.accepting)
        self.events = event_log.list_events()
        self._decisions_path = directory / DECISIONS_FILE
        if self._decisions_path.exists():
            self._check_step_count(self._decisions_path, sum(1 for _ in self.read_decisions()))

    def read_decisions(self) -> Iterator[dict[str, Decision]]:
        """Yield the decisions by agent id in each frame but the last, if the replay has any."""
        if self._decisions_path.exists():
            yield from (line.agents for line in _Decisions.read_lines(self._decisions_path))

    @abstractmethod
    def read_agent_frames(self) -> Iterator[AgentFrame]:
        """Yield one for each frame but the first."""

    @abstractmethod
    def render_frames(self, frames: range) -> Iterator[np.ndarray]:
        """Yield an RGB image for each index in `frames`. All images have the same size."""

    @abstractmethod
    def build_scene(self) -> dict[str, Any]:
        """Return the JSON data from which scenes.js draws the frames."""

    def _check_step_count(self, path: Path, line_count: int) -> None:
        expected = len(self.times) - 1
        require(line_count == expected, f"{path}: has {line_count} lines; expected {expected}.")

    def _find_verdict_time(self, monitor: MonitorTrace) -> int:
        """A formula that is never decided gets its verdict at the end of the episode."""
        if len(monitor.states) != len(self.times):
            raise InputError(f"has {len(monitor.states)} states for {len(self.times)} frames.")
        if (time := monitor.decision_time) is not None:
            require(0 <= time <= self.times[-1], f"no frame covers decision_time {time}.")
            return time
        pairs = zip(self.times, monitor.states, strict=True)
        return next((time for time, state in pairs if state in monitor.decided), self.times[-1])


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)
