import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from combatrl.arena.recording import EpisodeLog
from combatrl.arena.replay import write_replay
from combatrl.envs.registry import load_env_config
from combatrl.games.combat import replay as combat_replay
from combatrl.replays.loading import open_replay


@pytest.fixture
def record_duel(scenario_of):
    """Return an env config, and the episode in which its two units take `action` until the end."""

    def record(max_ticks, action):
        scenario = scenario_of(a=(0, "tank", 1, 1), b=(1, "tank", 2, 1), max_ticks=max_ticks)
        overrides = {"scenario": scenario, "objective": "F {p}_hurt"}
        config = load_env_config("combatrl/CombatTeams-v0", overrides)
        arena = config.create_arena(1, autoreset=False)
        arena.reset()
        log = EpisodeLog(arena.game, 0)
        while arena.running[0]:
            arena.step([[action, 0]])
            log.add_step()
        return config, log.create_recording(arena.seating)

    return record


MEMORY_PROGRAM = """
import pickle, sys, tracemalloc
from pathlib import Path
from combatrl.replays.loading import open_replay
for parent, (config, recording) in pickle.load(sys.stdin.buffer).items():
    if parent == "replays":
        tracemalloc.start()
    open_replay(config.save_replay(Path(parent), recording))
print(tracemalloc.get_traced_memory()[1])
"""


def test_writing_and_validating_take_less_memory_than_the_files(record_duel):
    """tracemalloc also counts the threads that other tests leave, so this uses a new process."""
    episodes = {"warm_up": record_duel(8, action=0), "replays": record_duel(1600, action=0)}
    command = [sys.executable, "-c", MEMORY_PROGRAM]
    peak_bytes = int(subprocess.check_output(command, input=pickle.dumps(episodes)).split()[-1])
    (directory,) = Path("replays").iterdir()
    animation = open_replay(directory)
    assert animation.times == list(range(0, 1601, 4))
    # The buffers of the six open files take 0.79 MB.
    assert peak_bytes < 1_000_000 < sum(path.stat().st_size for path in directory.iterdir())


def test_an_abridged_replay_is_valid_and_keeps_every_hit(record_duel, monkeypatch):
    monkeypatch.setattr(combat_replay, "MAX_UNABRIDGED_UNIT_TICKS", 100)
    monkeypatch.setattr(combat_replay, "MAX_ABRIDGED_UNIT_FRAMES", 20)
    config, recording = record_duel(100, action=9)
    complete = open_replay(config.save_replay(Path("replays"), recording))
    write_replay(Path("abridged"), config.stream_replay(recording)[1])
    abridged = open_replay(Path("abridged"))
    assert (len(complete.times), abridged.times) == (26, [*range(0, 100, 12), 100])
    hits = [event for event in abridged.events if " hits " in event.description]
    assert abridged.events == complete.events
    assert hits
    assert len(Path("abridged/events.jsonl").read_text().splitlines()) == len(hits) + 2
    assert abridged.monitors["b"].states == [0] + [1] * 9
    assert abridged.monitors["b"].decision_time == 4
    returns = [
        sum(frame.rewards["a"] for frame in animation.read_agent_frames())
        for animation in (abridged, complete)
    ]
    assert returns[0] == pytest.approx(returns[1])
    assert abridged.build_scene()["frames"][-1] == complete.build_scene()["frames"][-1]
