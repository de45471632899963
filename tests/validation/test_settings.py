import pytest

from combatrl import InputError
from combatrl.envs import BattleConfig
from combatrl.evaluation.balance.settings import BalanceSettings
from combatrl.validation.settings import merge_settings


@pytest.mark.parametrize("key", [1, " 1"])
def test_keys_that_convert_to_the_same_string_are_rejected(key):
    with pytest.raises(InputError, match=f"teams.1: is given twice, as {key!r} and '1'"):
        BalanceSettings.parse({"teams": {key: ["knight"], "1": ["archer"]}})
    seats = {"team0_*": "learner", "team1_*": {"kiter": 1, "kiter ": 2}}
    with pytest.raises(InputError, match=r"seats\.team1_\*\.kiter: is given twice"):
        BattleConfig.load("battle_5v5.yaml", {"seats": seats})


def test_an_override_with_a_string_key_updates_the_numeric_key():
    assert merge_settings({1: {"a": 2}}, {"1": {"b": 3}}) == {1: {"a": 2, "b": 3}}
    assert merge_settings({1: "a"}, {1: "b", "1": "c"}) == {1: "b", "1": "c"}
