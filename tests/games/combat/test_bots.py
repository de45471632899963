"""The bot is `a`, at (50, 30). `b` is its ally, and `x` and `y` are its enemies."""

from collections import Counter

import pytest

from combatrl import SimulationEngine

RANGED, TANK = "ranged_dps", "tank"


@pytest.fixture
def select_action(scenario_of):
    def select_first_action(policy, hp=(), cooldown=0, role=RANGED, tick=0, **others):
        engine = SimulationEngine(
            scenario_of(a=(0, role, 50, 30), **others), policies={"a": policy}
        )
        units = engine.game.units[0]
        for agent_id, value in dict(hp).items():
            units["hp"][engine.agent_ids.index(agent_id)] = value
        units["cooldown"][0], engine.game.episode_records["tick"] = cooldown, tick
        engine.step()
        return engine.actions["a"]

    return select_first_action


def make_enemy(x, y=30, role=TANK):
    return (1, role, x, y)


def make_ally(x, y=30):
    return (0, TANK, x, y)


@pytest.mark.parametrize(
    ("policy", "state", "action"),
    [
        ("aggressive", {"x": make_enemy(60)}, "ATTACK_NEAREST"),
        ("aggressive", {"x": make_enemy(60), "cooldown": 3}, "MOVE_RIGHT"),
        ("aggressive", {"x": make_enemy(60), "y": make_enemy(10, 29.999, RANGED)}, "MOVE_UP_LEFT"),
        ("aggressive", {"x": make_enemy(50), "cooldown": 3}, "NO_OP"),
        ("defensive", {"x": make_enemy(60)}, "MOVE_LEFT"),
        ("defensive", {"x": make_enemy(61)}, "ATTACK_NEAREST"),
        ("defensive", {"x": make_enemy(90), "hp": {"a": 35}}, "MOVE_LEFT"),
        ("defensive", {"x": make_enemy(90), "b": make_ally(50, 47)}, "MOVE_DOWN"),
        ("defensive", {"x": make_enemy(90), "b": make_ally(50, 46)}, "NO_OP"),
        ("kiter", {"x": make_enemy(58)}, "MOVE_LEFT"),
        ("kiter", {"x": make_enemy(90)}, "MOVE_RIGHT"),
        ("kiter", {"x": make_enemy(67.5)}, "ATTACK_NEAREST"),
        ("kiter", {"x": make_enemy(67.5), "cooldown": 3}, "MOVE_RIGHT"),
        # The code of "a" is odd, so tick 0 is phase 1.
        ("kiter", {"x": make_enemy(62), "cooldown": 3}, "MOVE_DOWN"),
        ("kiter", {"x": make_enemy(62), "cooldown": 3, "tick": 1}, "MOVE_UP"),
        ("kiter", {"x": make_enemy(50, 42), "cooldown": 3}, "MOVE_RIGHT"),
        ("kiter", {"x": make_enemy(60, 40), "cooldown": 3}, "MOVE_DOWN_LEFT"),
        ("kiter", {"x": make_enemy(60, 20), "cooldown": 3, "tick": 1}, "MOVE_UP_LEFT"),
        ("protector", {"x": make_enemy(90)}, "MOVE_RIGHT"),
        ("protector", {"x": make_enemy(60), "b": make_ally(39)}, "MOVE_LEFT"),
        ("protector", {"x": make_enemy(60), "b": make_ally(45)}, "ATTACK_NEAREST"),
        ("protector", {"x": make_enemy(60), "b": make_ally(55), "cooldown": 3}, "MOVE_RIGHT"),
        ("protector", {"x": make_enemy(90), "b": make_ally(55)}, "NO_OP"),
        (
            "protector",
            {"x": make_enemy(90), "b": make_ally(70), "c": make_ally(30), "hp": {"c": 9}},
            "MOVE_LEFT",
        ),
        ("protector", {"x": make_enemy(90), "b": make_ally(30), "c": make_ally(70)}, "MOVE_RIGHT"),
    ],
)
def test_scripted_policy_selects_expected_action(select_action, policy, state, action):
    assert select_action(policy, **state) == action


@pytest.mark.parametrize(
    ("policy", "state", "action"),
    [
        # Approaching scores 0.55 * 0.9, more than the 0.05 bonus of the proposed NO_OP.
        ("profiled:defensive:aggressive", {"x": make_enemy(90)}, "MOVE_RIGHT"),
        # Fleeing: 0.75 * 0.65 * 0.83 + 0.65 * 0.9 * 0.83 + 0.3 * 0.9 = 1.16. Striking: 0.40.
        ("profiled:aggressive:kiter", {"x": make_enemy(52)}, "MOVE_LEFT"),
        ("profiled:aggressive:kiter", {"x": make_enemy(66)}, "ATTACK_NEAREST"),
        # Joining the ally: 0.55 * 0.85 = 0.47. Closing in: 0.55 * 0.45 - 0.25 * 0.85 + 0.05.
        ("profiled:protective", {"x": make_enemy(90), "b": make_ally(20)}, "MOVE_LEFT"),
    ],
)
def test_profile_overrides_base_policy_action(select_action, policy, state, action):
    assert select_action(policy, **state) == action


def test_zero_weight_profile_keeps_proposed_action(select_action, tmp_path):
    axes = "aggression caution cohesion protectiveness focus_fire greed spacing objective_bias"
    lines = [
        'profile_schema_version: "1.0"',
        "profile_id: Blank",
        *(f"{axis}: 0" for axis in axes.split()),
    ]
    (tmp_path / "configs/profiles").mkdir(parents=True)
    (tmp_path / "configs/profiles/Blank.yaml").write_text("\n".join(lines))
    assert select_action("Profiled:Kiter:BLANK", x=make_enemy(52, 33)) == "MOVE_UP_LEFT"


def test_random_policy_is_uniform(scenario_of):
    scenario = scenario_of(a=(0, TANK, 5, 5), x=make_enemy(95, 55), max_ticks=5000)
    engine, counts = SimulationEngine(scenario, policies={"a": "random"}), Counter()
    while not engine.done:
        engine.step()
        counts[engine.actions["a"]] += 1
    assert len(counts) == 10
    assert all(430 < count < 570 for count in counts.values())
