"""The commands have no game-specific code."""

import json

import pytest

OBJECTIVE_BY_GAME = {
    "Coins": "CoinsOwnCoinFirstConstraint",
    "Harvest": "CHSafeHarvestConstraint",
    "Territory": "TerritoryClaimConstraint",
    "Chemistry": "ChemistryFoodConstraint",
    "GiftRefinements": "GiftConsumeConstraint",
}


def test_play_prints_only_the_events_of_a_long_episode(run):
    lines = run("play", "--env", "combatrl/Coins-v0").out.splitlines()
    steps = [line for line in lines if line.startswith("step")]
    assert all(" coin" in line for line in steps[:-1])
    assert steps[-1].startswith("step 256")
    assert len(steps) > 1


@pytest.mark.parametrize("game", OBJECTIVE_BY_GAME)
def test_every_command_takes_a_gridworld(run, game):
    config = {"objective": OBJECTIVE_BY_GAME[game], "max_cycles": 60, "observation": "planes"}
    env = ("--env", f"combatrl/{game}-v0", "--config", json.dumps(config))
    assert run("check", *env).code == 0
    assert "player_1" in run("play", *env).out
    assert "timeout" in run("list", "labels", "--env", env[1]).out
    evaluated = run("evaluate", "random", *env, "--episodes", 200, "--json").json
    assert evaluated["mean_length"] == 60
    sampling_flags = ("--episodes", 200, "--deviation-steps", 0, "--seed", 1000, "--json")
    verified = run("verify", "--policy", "random", *env, *sampling_flags).json
    assert not verified["exact"]
    assert verified["satisfaction"] == pytest.approx(evaluated["satisfaction"])
    assert sum(verified["satisfaction"].values()) > 0
    noop_result = run("evaluate", "noop", *env, "--episodes", 20, "--json").json
    assert noop_result["satisfied_rate"] < 0.1
