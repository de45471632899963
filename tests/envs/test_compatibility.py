import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import combatrl
from combatrl import InputError
from combatrl.envs.config.compatibility import check_env_compatibility
from combatrl.envs.registry import load_env_config
from combatrl.policies.files import save_policy
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.policy import Policy
from combatrl.validation.errors import SettingWarning

CHEMISTRY, HARVEST, HUNT, TEAMS = (
    f"combatrl/{name}-v0" for name in ("Chemistry", "Harvest", "StagHunt", "CombatTeams")
)
RED, BLUE = "#ff0000", "#0000ff"


def create_chemistry_keys(observation, **colours):
    species = {name: {"reactivity": "inert", "colour": value} for name, value in colours.items()}
    reactions = {
        "reactivities": {"inert": {"ground": 0, "carried": 0}},
        "species": {"empty": {"reactivity": "inert"}, **species},
        "reactions": {},
    }
    return {"map": ["..."] * 3, "num_agents": 2, "observation": observation, "reactions": reactions}


def create_harvest_keys(side, **keys):
    return {"map": ["P" * side] * side, "num_agents": 2, **keys}


@pytest.fixture
def save_run(stored_run):
    """Save an untrained policy with only the metadata that the first release stored."""

    def save(env_id, keys, seats):
        config, stored = load_env_config(env_id, keys), combatrl.load_policy(stored_run).metadata
        features, actions = list(config.feature_names), list(config.game_class.action_names)
        names = {"feature_names": features, "action_names": actions, "seats": seats}
        metadata = stored.model_copy(
            update={"env": env_id, "env_config": config.to_dict(), **names}
        )
        network = ActorNetwork(len(features), len(actions), stored.architecture, None)
        save_policy(Policy(network, metadata), Path("trained"))

    return save


@pytest.mark.parametrize(
    ("observation", "colours", "message"),
    [
        ("vector", {"b": BLUE, "a": RED}, r"reactions.species\[1\] was a in training, and is b"),
        ("planes", {"b": BLUE, "a": RED}, r"reactions.species\[1\] was a"),
        ("vector", {"a": RED, "b": BLUE, "c": RED}, "length of reactions.species was 3"),
        ("rgb", {"a": BLUE, "b": RED}, f"species.a.colour was {RED} in training, and is {BLUE}"),
        ("rgb", {"a": RED, "c": BLUE}, f"the colour {BLUE} was b"),
        ("vector", {"a": BLUE, "b": RED}, None),
        ("rgb", {"b": BLUE, "a": RED, "c": "#00ff00"}, None),
    ],
)
def test_chemistry_species(observation, colours, message):
    trained = load_env_config(CHEMISTRY, create_chemistry_keys(observation, a=RED, b=BLUE))
    target = load_env_config(CHEMISTRY, create_chemistry_keys(observation, **colours))
    with pytest.raises(InputError, match=message) if message else nullcontext():
        check_env_compatibility(trained, target)


@pytest.mark.parametrize(
    ("trained", "target", "message"),
    [
        ({"side": 6, "egocentric": True}, {"side": 6, "fully_observable": False}, "was egocentric"),
        (
            {"side": 11, "observation": "rgb"},
            {"side": 11, "observation": "rgb", "fully_observable": False},
            "was global in training, and is local",
        ),
        (
            {"side": 4, "observation": "rgb", "rgb_resize": 8},
            {"side": 8, "observation": "rgb", "rgb_resize": 8},
            r"rgb_resize\) was 2 in training, and is 1",
        ),
        ({"side": 4, "fully_observable": False}, {"side": 9, "fully_observable": False}, None),
    ],
)
def test_views_with_equal_feature_names(trained, target, message):
    configs = [load_env_config(HARVEST, create_harvest_keys(**keys)) for keys in (trained, target)]
    assert configs[0].feature_names == configs[1].feature_names
    with pytest.raises(InputError, match=message) if message else nullcontext():
        check_env_compatibility(*configs)


def test_another_player_count_warns_of_the_id_scale():
    configs = [load_env_config(HARVEST, create_harvest_keys(3, num_agents=n)) for n in (2, 4)]
    with pytest.warns(SettingWarning, match="num_agents=2, and this env has 4"):
        check_env_compatibility(*configs)


def test_swapped_combat_formulas_are_incompatible():
    formulas = ["F {p}_won", "G {p}_alive"]
    configs = [
        load_env_config(TEAMS, {"objective": {"team0_*": first, "team1_*": second}})
        for first, second in (formulas, formulas[::-1])
    ]
    assert configs[0].feature_names == configs[1].feature_names
    with pytest.raises(InputError, match="track other formulas"):
        check_env_compatibility(*configs)


def test_a_saved_policy_is_checked_without_its_opponent(save_run):
    keys = create_chemistry_keys("vector", a=RED, b=BLUE)
    save_run(CHEMISTRY, keys, ["player_0"])
    Path("trained").rename("opponent")
    save_run(
        CHEMISTRY, keys | {"seats": {"player_0": "learner", "*": "run:opponent"}}, ["player_0"]
    )
    shutil.rmtree("opponent")
    seats = {"seats": {"*": "run:trained"}}
    assert len(load_env_config(CHEMISTRY, keys | seats).build_assignment().players) == 1
    with pytest.raises(InputError, match="does not fit: its features have another meaning"):
        load_env_config(CHEMISTRY, create_chemistry_keys("vector", b=BLUE, a=RED) | seats)


@pytest.mark.parametrize(
    ("objective", "is_compatible"),
    [
        ("F({p}_stag & {o}_hare)", True),
        ("F player_0_stag", True),
        ({"player_0": "F both_stag", "player_1": "F both_hare"}, False),
    ],
)
def test_policy_transfers_only_between_equivalent_monitors(save_run, objective, is_compatible):
    save_run(HUNT, {"objective": objective}, ["player_0"])
    keys = {"objective": objective, "seats": {"*": "run:trained"}}
    error = r"player_0 \(F both_stag\), and those of player_1 \(F both_hare\)"
    with nullcontext() if is_compatible else pytest.raises(InputError, match=error):
        load_env_config(HUNT, keys)
