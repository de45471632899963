"""Conversion of a step's events to labels (atomic propositions)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import make_record_dtype

TERMINATION_LABELS = ("terminal", "timeout", "stochastic_termination")
_TERMINAL, _TIMEOUT, _STOCHASTIC = (1 << bit for bit in range(60, 63))
MAX_EVENTS = 60
_ANY_AGENT = -1
_LABEL = make_record_dtype(int64="bit", int32="agent_index", bool="is_cumulative is_negated")


class Event(NamedTuple):
    """A per-avatar event, and the labels derived from it."""

    name: str
    #: Define `{p}_name` for each agent.
    per_agent: bool = True
    #: Define `name`, true if the event occurs for any agent.
    any_agent: bool = True
    #: Also define these labels with the suffix `_ever`, which stay true once set.
    ever: bool = False
    #: The name of a label that is true if the event occurs for no agent.
    no_agent_label: str | None = None
    #: The text and flag of its `GameEvent`. Replays and `play` omit an event without a text.
    text: str | None = None
    is_key: bool = False


def make_unlabeled_event(name: str, text: str | None = None, is_key: bool = False) -> Event:
    return Event(name, per_agent=False, any_agent=False, text=text, is_key=is_key)


def iter_label_rows(
    events: Sequence[Event], all_agent_ids: Sequence[str]
) -> Iterator[tuple[str, tuple[int, int, bool, bool]]]:
    for index, event in enumerate(events):
        for suffix in ("", "_ever")[: 1 + event.ever]:
            for agent_index, agent_id in enumerate(all_agent_ids if event.per_agent else ()):
                yield (
                    f"{agent_id}_{event.name}{suffix}",
                    (1 << index, agent_index, bool(suffix), False),
                )
            if event.any_agent:
                yield event.name + suffix, (1 << index, _ANY_AGENT, bool(suffix), False)
        if event.no_agent_label:
            yield event.no_agent_label, (1 << index, _ANY_AGENT, False, True)
    for name, bit in zip(TERMINATION_LABELS, (_TERMINAL, _TIMEOUT, _STOCHASTIC), strict=True):
        yield name, (bit, _ANY_AGENT, False, False)


def build_label_table(events: Sequence[Event], all_agent_ids: Sequence[str]) -> np.ndarray:
    return np.array([row for _, row in iter_label_rows(events, all_agent_ids)], _LABEL)


@batch_kernel(chunk_size=256)
def fill_labels(
    env_index: int,
    table: np.ndarray,
    avatars: np.ndarray,
    timesteps: np.ndarray,
    terminated: np.ndarray,
    horizon: int,
    labels: np.ndarray,
) -> None:
    events = cumulative_events = 0
    for avatar in avatars[env_index]:
        events |= avatar.events
        cumulative_events |= avatar.cumulative_events
    if timesteps[env_index] >= horizon:
        events |= _TERMINAL | _TIMEOUT
    elif terminated[env_index]:
        events |= _TERMINAL | _STOCHASTIC
    for index, label in enumerate(table):
        if label.agent_index == _ANY_AGENT:
            bits = cumulative_events if label.is_cumulative else events
        else:
            avatar = avatars[env_index, label.agent_index]
            bits = avatar.cumulative_events if label.is_cumulative else avatar.events
        labels[env_index, index] = (bits & label.bit != 0) != label.is_negated
