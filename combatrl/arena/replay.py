"""Writes an episode's replay directory, for any game."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, Any

import numpy as np

from combatrl.arena.arena import Arena
from combatrl.arena.decision_log import DecisionLog
from combatrl.arena.objective import SHAPING
from combatrl.arena.recording import Recording, ReplayError, compute_step_checksum
from combatrl.arena.spec import ArenaSpec
from combatrl.arena.step_replay import GameReplay
from combatrl.arena.video_replay import VideoReplay
from combatrl.games.replay_format import (
    Replay,
    ReplayRecord,
)
from combatrl.ltlf import Automaton
from combatrl.ltlf.formula import DEFAULT_DIALECT
from combatrl.system.atomic_writes import create_directory
from combatrl.validation.errors import InputError, RunError

MONITORS, DECISIONS_FILE = "monitors.json", "decisions.jsonl"
#: A replay omits the edges of a larger automaton.
_MAX_EDGES = 400


def stream_replay(
    spec: ArenaSpec, recording: Recording, abridge: bool
) -> tuple[str, Iterator[ReplayRecord]]:
    """Return the replay's name, and an iterator that re-simulates `recording` for its records."""
    # An objective's monitors, and so the end of the episode, depend on which agents are open.
    spec = replace(spec, assignment=recording.build_assignment(opens_all=not spec.objective))
    arena = Arena(spec, 1, recording.seed, autoreset=False)
    arena.reset()
    _check_reproduced(arena, recording, 0)
    if arena.game.is_external:
        replay: Replay = VideoReplay(arena, spec.game_name, find_render_error(spec))
    else:
        default_replay = GameReplay(arena, spec.game_name, spec.replay_env_config)
        replay = arena.game.create_replay() or default_replay
    is_abridged = abridge or arena.game.is_external
    steps_per_frame = replay.abridge(len(recording.actions)) if is_abridged else 1
    return replay.name, _generate_records(arena, recording, replay, steps_per_frame)


def find_render_error(spec: ArenaSpec) -> str | None:
    """Return why an external env cannot render. A failure closes an arena, so this has its own."""
    with closing(Arena(spec, 1)) as arena:
        arena.reset()
        try:
            arena.game.draw(0)
        except (InputError, RunError) as error:
            return str(error)
    return None


def _check_reproduced(arena: Arena, recording: Recording, step: int) -> None:
    checksums = recording.checksums
    if checksums and compute_step_checksum(arena.game, 0, step > 0) != checksums[step]:
        raise ReplayError(recording.seed, f"the same actions gave another result at {step=}")


def _generate_records(
    arena: Arena, recording: Recording, replay: Replay, steps_per_frame: int
) -> Iterator[ReplayRecord]:
    monitors, decision_log = arena.monitors, DecisionLog(arena.game, recording, arena.reflector)
    goals = monitors.objective.goals if monitors else {}
    traces = {agent: _describe_monitor(goals[agent]) for agent in arena.agent_ids if agent in goals}
    yield from replay.record_start(
        {agent_id: player.name for agent_id, player in recording.players.items()}
    )
    for step, actions in enumerate(recording.actions, 1):
        arena.actions[0, : len(actions)] = actions
        follows_frame = (step - 1) % steps_per_frame == 0
        if decision_log.has_learned_policy:
            decisions = decision_log.add_step(follows_frame)
            if follows_frame:
                yield DECISIONS_FILE, {"agents": decisions}
        arena.advance()
        _check_reproduced(arena, recording, step)
        has_frame = step % steps_per_frame == 0 or step == len(recording.actions)
        rewards = dict(zip(arena.agent_ids, _compute_scored_rewards(arena).tolist(), strict=True))
        yield from replay.record_step(has_frame, rewards)
        states = monitors.states[0].tolist() if monitors else ()
        for agent, state in zip(arena.agent_ids, states, strict=False):
            if trace := traces.get(agent):
                if goals[agent].decided[state]:
                    trace.setdefault("decision_time", replay.time)
                if has_frame:
                    trace["states"].append(state)
    yield from replay.record_end()
    if monitors:
        yield MONITORS, traces


def _compute_scored_rewards(arena: Arena) -> np.ndarray:
    """Omit a reward machine's shaping, which does not cancel and is no part of the return."""
    if not (arena.monitors and arena.monitors.objective.has_reward_machine):
        return arena.rewards[0]
    weights = arena.weights * np.not_equal(arena.component_names, SHAPING)
    return arena.game.components[0, : len(arena.agent_ids)] @ weights


def _describe_monitor(goal: Automaton) -> dict[str, Any]:
    return {
        "formula": goal.formula,
        **({"dialect": goal.dialect} if goal.dialect != DEFAULT_DIALECT else {}),
        "accepting": goal.accepting_states,
        "decided": goal.decided_states,
        "edges": list_stored_edges(goal),
        "states": [0],
    }


def list_stored_edges(automaton: Automaton) -> list[tuple[int, int, str]]:
    """Return the automaton's edges, or none if there are more than `_MAX_EDGES`."""
    with suppress(InputError):
        if len(edges := automaton.edges()) <= _MAX_EDGES:
            return edges
    return []


def write_replay(directory: Path, records: Iterable[ReplayRecord]) -> None:
    with create_directory(directory) as temporary_path, ExitStack() as stack:
        files: dict[str, IO[str]] = {}
        for name, content in records:
            if name not in files:
                files[name] = stack.enter_context((temporary_path / name).open("w"))
            if name.endswith(".jsonl"):
                files[name].write(json.dumps(content, sort_keys=True))
            else:
                json.dump(content, files[name], sort_keys=True, indent=2)
            files[name].write("\n")


def save_replay(spec: ArenaSpec, parent: Path, recording: Recording) -> Path:
    """Write the full replay of `recording` to a new timestamped directory under `parent`."""
    name, records = stream_replay(spec, recording, abridge=False)
    timestamp = datetime.now(UTC)
    while (directory := parent / f"{timestamp:%Y%m%dT%H%M%SZ}_{name}").exists():
        timestamp += timedelta(seconds=1)
    write_replay(directory, records)
    return directory
