import pickle
from dataclasses import replace

import pytest

from combatrl.arena.builder import build_arena
from combatrl.envs.registry import load_env_config


@pytest.mark.parametrize("env_id", ["combatrl/Combat-v0", "combatrl/Pursuit-v0"])
def test_pickled_spec_builds_the_same_arena_as_its_config(env_id):
    config = load_env_config(env_id, {"objective": "X X true", "seed": 3})
    spec = pickle.loads(pickle.dumps(config.to_arena_spec()))
    actual, expected = build_arena(spec, 4), config.create_arena(4, seed=3)
    assert (actual.reset()[0] == expected.reset()[0]).all()
    for _ in range(20):
        steps = [arena.step(arena.actions * 0 + 1) for arena in (actual, expected)]
        assert (steps[0].observations == steps[1].observations).all()
        assert (steps[0].rewards == steps[1].rewards).all()


def test_spec_fields_determine_rewards_and_recording(tmp_path):
    spec = load_env_config("combatrl/StagHunt-v0", {"max_moves": 1}).to_arena_spec()
    directory = tmp_path / "recorded"
    arena = build_arena(replace(spec, reward_weights={"native": 2}, replay_directory=directory), 1)
    arena.reset()
    assert arena.step([[1, 1]]).rewards.tolist() == [[8, 8]]
    assert list(directory.iterdir()) == [arena.recorder.latest]
