import numpy as np
import pytest

from combatrl.envs.registry import load_env_config
from combatrl.evaluation.solver import solve_game
from combatrl.evaluation.stats.intervals import compute_gain_lower_bound
from combatrl.evaluation.thresholds import parse_thresholds
from combatrl.evaluation.verification import verify_assignment
from combatrl.games.temporal import FiniteGame

PURSUIT, STAG_HUNT = "combatrl/Pursuit-v0", "combatrl/StagHunt-v0"


def load_assigned_env(env_id, seats="random", **overrides):
    seats = seats if isinstance(seats, dict) else {"*": seats}
    config = load_env_config(env_id, {"seats": seats, **overrides})
    return config, config.build_assignment().replace_learners(None, config.all_agent_ids)


@pytest.mark.parametrize(
    ("num_agents", "objective", "guard", "intruder", "length"),
    [
        (2, "PEClassicConstraint", 0.5330, 0.4355, 64.56),
        (2, "PECaptureVsStealth", 0.2515, 0.7485, 64.56),
        (2, "PEIntruderCoordination", 0.5330, 0.4670, 64.56),
        (2, "PEGapStrategy", 0.5330, 0.5787, 64.56),
        (3, "PEClassicConstraint", 0.6131, 0.3544, 29.98),
        (3, "PECaptureVsStealth", 0.1456, 0.3669, 29.98),
        (3, "PEIntruderCoordination", 0.6131, 0.3853, 29.98),
        (3, "PEGapStrategy", 0.6131, 0.3637, 29.98),
    ],
)
def test_uniform_pursuit_has_the_published_probabilities(
    num_agents, objective, guard, intruder, length
):
    env = load_assigned_env(PURSUIT, num_agents=num_agents, objective=objective)
    result = verify_assignment(*env, np.arange(4000), {}, None)
    expected = [guard] + [intruder] * (num_agents - 1)
    assert [round(probability, 4) for probability in result["satisfaction"].values()] == expected
    assert round(result["mean_length"], 2) == length
    for agent, (low, high) in result["intervals"].items():
        assert low < result["satisfaction"][agent] < high


def test_uniform_stag_hunt_has_the_published_probability():
    solution = solve_game(*load_assigned_env(STAG_HUNT, objective="SHSustainedStagConstraint"))
    assert round(solution.satisfaction["player_0"], 4) == 0.0909


def test_matching_pennies_has_its_textbook_best_responses():
    overrides = {"objective": {"player_0": "mirrored", "player_1": "unmirrored"}, "max_moves": 1}
    mixed = verify_assignment(*load_assigned_env(STAG_HUNT, **overrides), np.arange(10), {}, None)
    assert (mixed["satisfaction"]["player_0"], mixed["nash_conv"]) == (0.5, 0)
    one_pure = verify_assignment(
        *load_assigned_env(STAG_HUNT, {"player_0": "stag", "player_1": "random"}, **overrides),
        np.arange(10),
        {},
        None,
    )
    assert (one_pure["best_response"], one_pure["nash_conv"]) == (
        {"player_0": 0.5, "player_1": 1},
        0.5,
    )


@pytest.mark.parametrize(("horizon", "expected"), [(1, 0), (2, 0.95), (4, 1 - 0.05**2)])
def test_best_response_accounts_for_slips_and_the_horizon(horizon, expected):
    """A slip from the dead end moves forward. Half of the slips from the middle move back."""
    layout = {"rows": [".#..g"], "starts": [[0, 0], [0, 2]]}
    overrides = {"num_agents": 2, "layout": layout, "max_steps_per_episode": horizon}
    solution = solve_game(
        *load_assigned_env(PURSUIT, "stay", **overrides, objective="PEClassicConstraint")
    )
    assert solution.best_response["player_1"] == pytest.approx(expected)


def test_random_starts_are_averaged_and_the_timeout_label_is_observed():
    overrides = {
        "num_agents": 2,
        "layout": {"rows": ["...g"]},
        "max_steps": 2,
        "slip_intruder_prob": 0,
    }
    objective = {"player_0": "X timeout & !timeout", "player_1": "F goal_reached"}
    solution = solve_game(*load_assigned_env(PURSUIT, "stay", **overrides, objective=objective))
    assert solution.satisfaction == pytest.approx({"player_0": 1, "player_1": 0})
    assert solution.best_response["player_1"] == pytest.approx(2 / 3)


def test_an_unsolvable_game_is_sampled_and_reports_the_reason(monkeypatch):
    pooled = verify_assignment(
        *load_assigned_env(STAG_HUNT, ["stag", "hare"], objective="G mirrored"),
        np.arange(999),
        {},
        None,
    )
    assert (pooled["exact"], pooled["nash_conv"]) == (False, None)
    assert "pool" in pooled["why_not_exact"]
    assert pooled["satisfaction"]["player_0"] == pytest.approx(0.5, abs=0.05)
    monkeypatch.setattr(FiniteGame, "max_transitions", 1000)
    large = verify_assignment(
        *load_assigned_env(PURSUIT, objective="PEGapStrategy"), np.arange(9), {}, None
    )
    assert "states or more" in large["why_not_exact"]


def test_a_sampled_rate_meets_a_threshold_only_if_its_joint_interval_does():
    env = load_assigned_env(STAG_HUNT, "stag", objective="G both_stag")
    thresholds = parse_thresholds(
        ["player_0=0.95", "PLAYER_1>0.96", "<=1"], ["player_0", "player_1"]
    )
    sampled = verify_assignment(*env, np.arange(100), thresholds, None, try_exact=False)
    assert sampled["intervals"]["player_0"] == pytest.approx((0.0125**0.01, 1))
    assert [threshold["met"] for threshold in sampled["thresholds"]] == [True, True, False, True]
    exact = verify_assignment(*env, np.arange(100), thresholds, None)
    assert all(threshold["met"] for threshold in exact["thresholds"])


def test_gain_lower_bound_has_nominal_coverage():
    before, after = np.random.default_rng(0).random((2, 400, 300)) < [[[0.4]], [[0.6]]]
    lower_bounds = np.array(list(map(compute_gain_lower_bound, before, after, strict=True)))
    assert (lower_bounds <= 0.2).mean() >= 0.95
    assert lower_bounds.mean() > 0.05
