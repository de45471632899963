import json
from pathlib import Path

import pytest

import combatrl
from combatrl import InputError
from combatrl.envs import BoolRewardWrapper
from combatrl.envs.registry import load_env_config
from combatrl.replays.loading import open_replay
from combatrl.validation.errors import SettingWarning

HUNT, STAG = "combatrl/StagHunt-v0", 1
WEAK_NEXT = "G({p}_stag -> X {o}_stag)"


@pytest.mark.parametrize(("dialect", "expected"), [("default", [0, 0]), ("spot", [10, 11])])
def test_the_objective_and_extra_rewards_follow_the_dialect(dialect, expected):
    batch = combatrl.make_batch(
        HUNT,
        1,
        objective=WEAK_NEXT,
        dialect=dialect,
        extra_rewards={"bonus": {"pays": 10, "when": WEAK_NEXT}},
        max_steps_per_episode=2,
        capture_replays=True,
    )
    batch.reset()
    assert [batch.step([[STAG, STAG]]).rewards[0, 0] for _ in range(2)] == expected
    (directory,) = Path("replays").iterdir()
    config = json.loads((directory / "metadata.json").read_text())["config"]
    assert config.get("dialect") == {"default": None, "spot": "spot"}[dialect]
    assert load_env_config(HUNT, config).goals["player_0"].dialect == dialect
    assert open_replay(directory).monitors["player_0"].dialect == dialect


def test_builtin_objective_ignores_the_dialect():
    keys = {"objective": "SHHandshakeConstraint"}
    with pytest.warns(SettingWarning, match="dialect has no effect"):
        config = load_env_config(HUNT, keys | {"dialect": "spot"})
    assert config.goals == load_env_config(HUNT, keys).goals


def test_one_word_may_be_a_formula():
    config = load_env_config(HUNT, {"objective": "Fmirrored", "dialect": "Spot"})
    assert config.goals["player_0"].atoms == ("mirrored",)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dialect": "spot"}, "dialect: does nothing without an `objective`"),
        ({"dialect": "spott", "objective": "true"}, "Did you mean 'spot'"),
        ({"objective": "Fboth_stag"}, "`dialect: spot`"),
        ({"dialect": "spot", "objective": "F(mirrored & last)"}, "write 'X false'"),
    ],
)
def test_invalid_keys(keys, message):
    with pytest.raises(InputError, match=message):
        load_env_config(HUNT, keys)


@pytest.mark.parametrize(("dialect", "expected"), [("default", 0), ("spot", 1)])
def test_the_wrapper_takes_a_dialect(dialect, expected):
    env = BoolRewardWrapper(combatrl.make_parallel(HUNT), WEAK_NEXT, 1, dialect=dialect)
    env.reset()
    assert env.step(dict.fromkeys(env.agents, STAG))[1]["player_0"] == expected
