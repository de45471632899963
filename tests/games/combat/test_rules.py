import pytest

from combatrl import InputError, SimulationEngine

ATTACK = "ATTACK_NEAREST"


def summarize_events(events):
    return [
        (event["event_type"], event["source_agent_id"], event["target_agent_id"])
        for event in events
    ]


def repeat_actions(engine, actions, ticks):
    return [event for _ in range(ticks) for event in engine.step(actions)]


@pytest.fixture
def make_duel(scenario_of):
    def build_engine(distance=10, **overrides):
        return SimulationEngine(
            scenario_of(
                a=(0, "ranged_dps", 10, 30), b=(1, "ranged_dps", 10 + distance, 30), **overrides
            )
        )

    return build_engine


@pytest.mark.parametrize(
    ("action", "position"),
    [
        ("NO_OP", [10, 30]),
        ("MOVE_UP", [10, 29.85]),
        ("MOVE_DOWN", [10, 30.15]),
        ("MOVE_LEFT", [9.85, 30]),
        ("MOVE_RIGHT", [10.15, 30]),
        ("MOVE_UP_LEFT", [9.893934, 29.893934]),
        ("MOVE_UP_RIGHT", [10.106066, 29.893934]),
        ("MOVE_DOWN_LEFT", [9.893934, 30.106066]),
        ("MOVE_DOWN_RIGHT", [10.106066, 30.106066]),
        (ATTACK, [10, 30]),
    ],
)
def test_position_after_one_tick_of_each_action(make_duel, action, position):
    engine = make_duel()
    engine.step({"a": action})
    assert engine.agents["a"]["position"] == pytest.approx(position, abs=1e-6)


def test_wall_clamps_position_but_not_velocity(scenario_of):
    engine = SimulationEngine(scenario_of(a=(0, "tank", 0, 5), b=(1, "tank", 50, 5)))
    events = engine.step({"a": "MOVE_LEFT"})
    unit = engine.agents["a"]
    assert (unit["position"], unit["velocity"], unit["facing_vector"]) == (
        [0, 5],
        [-2.2, 0],
        [-1, 0],
    )
    assert "agent_moved" not in [event["event_type"] for event in events]
    engine.step()
    assert (engine.agents["a"]["velocity"], engine.agents["a"]["facing_vector"]) == (
        [0, 0],
        [-1, 0],
    )


@pytest.mark.parametrize(
    ("role", "attack_range", "damage", "interval"),
    [("tank", 8, 14, 17), ("ranged_dps", 18, 10, 13), ("support", 14, 5, 19)],
)
def test_role_range_damage_and_attack_interval(scenario_of, role, attack_range, damage, interval):
    engine = SimulationEngine(scenario_of(a=(0, role, 0, 0), b=(1, "tank", attack_range, 0)))
    hits = [
        event
        for event in repeat_actions(engine, {"a": ATTACK}, 2 * interval + 1)
        if event["event_type"] == "agent_damaged"
    ]
    assert [(event["tick"], event["payload"]["damage"]) for event in hits] == [
        (1 + n * interval, damage) for n in range(3)
    ]

    engine = SimulationEngine(scenario_of(a=(0, role, 0, 0), b=(1, "tank", attack_range + 1e-9, 0)))
    engine.step({"a": ATTACK})
    assert (engine.agents["b"]["hp"], engine.agents["a"]["attack_cooldown_ticks"]) == (160, 0)


def test_range_is_measured_after_move(make_duel):
    engine = make_duel(distance=18.1)
    engine.step({"a": ATTACK, "b": "MOVE_LEFT"})
    assert engine.agents["b"]["hp"] == 80


def test_target_ties_break_by_id_order(scenario_of):
    engine = SimulationEngine(
        scenario_of(a=(0, "tank", 5, 5), z=(1, "tank", 9, 5), y=(1, "tank", 1, 5))
    )
    engine.step({"a": ATTACK})
    assert engine.agents["a"]["current_target_id"] == "y"


def test_mutual_kill_is_draw(make_duel):
    engine = make_duel()
    events = repeat_actions(engine, {"a": ATTACK, "b": ATTACK}, 200)
    assert (engine.tick, engine.terminal_reason, engine.winner_team_id) == (
        105,
        "elimination",
        None,
    )
    assert summarize_events(events[-3:]) == [
        ("agent_eliminated", "b", "a"),
        ("agent_eliminated", "a", "b"),
        ("match_ended", None, None),
    ]


def test_kill_is_attributed_to_last_attacker_even_at_zero_damage(scenario_of):
    engine = SimulationEngine(
        scenario_of(a=(0, "ranged_dps", 1, 1), b=(0, "ranged_dps", 2, 2), c=(1, "ranged_dps", 5, 5))
    )
    events = repeat_actions(engine, {"a": ATTACK, "b": ATTACK}, 53)
    damages = [
        event["payload"]["damage"] for event in events if event["event_type"] == "agent_damaged"
    ]
    assert damages == [10] * 9 + [0]
    assert ("agent_eliminated", "b", "c") in summarize_events(events)
    assert engine.winner_team_id == 0


def test_timeout_has_no_winner_and_later_steps_are_no_ops(make_duel):
    engine = make_duel(max_ticks=3)
    repeat_actions(engine, {"a": ATTACK}, 3)
    assert (engine.terminal_reason, engine.winner_team_id) == ("timeout", None)
    before = engine.agents
    assert engine.step({"a": "MOVE_UP"}) == []
    assert (engine.tick, engine.agents) == (3, before)


def test_single_team_can_only_time_out(scenario_of):
    scenario = scenario_of(a=(1, "tank", 1, 1), b=(1, "support", 2, 2), max_ticks=50)
    engine = SimulationEngine(scenario, policies={"a": "profiled:kiter:balanced", "b": "random"})
    assert engine.run()["terminal_reason"] == "timeout"


def test_events_are_in_phase_order(make_duel):
    events = make_duel().step({"a": ATTACK, "b": "MOVE_UP"})
    assert summarize_events(events) == [
        ("agent_action_selected", "a", None),
        ("agent_action_selected", "b", None),
        ("agent_moved", "b", None),
        ("agent_attacked", "a", "b"),
        ("agent_damaged", "a", "b"),
        ("cooldown_started", "a", None),
    ]
    assert events[2]["event_id"] == "test_seed_0:tick-1:event-2"
    assert events[0]["payload"]["target_intent_id"] == "b"
    assert events[2]["payload"]["velocity"] == [0, -3]


@pytest.mark.parametrize(
    ("field", "value", "text"),
    [
        ("hp", 500, "max_hp"),
        ("hp", 0, "alive exactly"),
        ("cooldown", -3, "cooldown"),
        ("x", float("nan"), "arena"),
    ],
)
def test_invariant_violation_ends_episode(make_duel, field, value, text):
    engine = make_duel()
    engine.game.units[field][0, 0] = value
    engine.step()
    assert engine.terminal_reason == "invariant_failure"
    assert text in engine.error
    engine.reset()
    assert (engine.done, engine.error) == (False, None)


@pytest.mark.parametrize(
    ("field", "value", "text"),
    [("speed", 0, "stats"), ("vx", float("inf"), "finite"), ("target", 9, "target")],
)
def test_invariants_are_checked_on_reset(make_duel, field, value, text):
    engine = make_duel()
    engine.game._initial_units[field][0] = value
    engine.reset()
    assert text in engine.error


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"c": 0}, "unknown agent id"),
        ({"a": "MOVE_UPP"}, "'MOVE_UP'"),
        ({"a": 4.9}, "must be an integer"),
    ],
)
def test_invalid_actions_raise_input_error(make_duel, actions, message):
    with pytest.raises(InputError, match=message):
        make_duel().step(actions)
