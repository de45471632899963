"""The event log that kernels write. `EpisodeView.events` converts it to the documented events."""

import numpy as np

from combatrl.jit.decorators import Record, helper

EVENT_TYPES = (
    "agent_action_selected",
    "agent_moved",
    "agent_attacked",
    "agent_damaged",
    "cooldown_started",
    "agent_eliminated",
    "match_ended",
    "agent_healed",
)
SELECTED, MOVED, ATTACKED, DAMAGED, COOLDOWN_STARTED, ELIMINATED, ENDED, HEALED = range(
    len(EVENT_TYPES)
)

#: `values` holds the old and new position of a move, or the hp before and after a hit or heal.
EVENT = np.dtype(
    [("tick", "i4"), ("kind", "i4"), ("source", "i4"), ("target", "i4"), ("values", "f8", 4)]
)
NO_VALUES = (0.0, 0.0, 0.0, 0.0)


def get_log_capacity(num_units: int, ticks: int) -> int:
    """Per tick, a unit logs at most a selection, a move, three attack events and its death."""
    return 6 * num_units * ticks + 1


@helper
def log_event(
    episode: Record,
    log: np.ndarray,
    kind: int,
    source: int,
    target: int,
    values: tuple[float, float, float, float],
) -> None:
    """Increment `event_count`, and append the event if `log` has capacity."""
    if episode.event_count < len(log):
        event = log[episode.event_count]
        event.tick, event.kind, event.source, event.target = episode.tick, kind, source, target
        for index in range(4):
            event["values"][index] = values[index]
    episode.event_count += 1
