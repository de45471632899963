import json

import pytest

CLASSIC_CONFIG = json.dumps({"num_agents": 2, "objective": "PEClassicConstraint"})
VERIFY_RANDOM = (
    "verify",
    "--env",
    "combatrl/Pursuit-v0",
    "--config",
    CLASSIC_CONFIG,
    "--policy",
    "random",
)


def test_uniform_play_is_verified_without_a_run(run, tmp_path):
    result = run(*VERIFY_RANDOM, "--episodes", 100, "--json", "--out", "proof").json
    assert result["satisfaction"] == pytest.approx(
        {"player_0": 0.5330, "player_1": 0.4355}, abs=5e-5
    )
    assert (result["exact"], result["nash_conv"]) == (True, sum(result["gains"].values()))
    assert json.loads((tmp_path / "proof/verification_result.json").read_text()) == result


def test_the_exit_status_says_whether_thresholds_are_met(run):
    assert run(*VERIFY_RANDOM, "--episodes", 10, "--threshold", 0.43).code == 0
    completed = run(*VERIFY_RANDOM, "--episodes", 10, "--threshold", 0.5)
    assert completed.code == 3
    assert "player_0 >= 0.5: met\nplayer_1 >= 0.5: NOT MET" in completed.out


def test_a_formula_is_measured_on_a_policy_that_never_trained_on_one(run, stored_run):
    flags = ("--episodes", 200, "--json")
    unmonitored = run("evaluate", stored_run, *flags).json
    monitored = run(
        "evaluate", stored_run, *flags, "--set", "objective=F({p}_won & {p}_alive)"
    ).json
    assert (
        monitored["satisfied_rate"]
        == unmonitored["win_alive_rate"]
        == monitored["win_alive_rate"]
        > 0.5
    )


def test_both_teams_learners_are_verified_together(run):
    env = ("--env-config", "teams_2v2.yaml", "--set", "objective=G {p}_alive")
    result = run(
        "verify", "defensive", *env, "--episodes", 2, "--deviation-steps", 0, "--json"
    ).json
    assert list(result["satisfaction"].values()) == [1, 1, 1, 1]
    assert result["notes"] == ["defensive plays the learners of both teams."]


def test_the_other_commands_take_temporal_games(run):
    env = ("--env-config", "stag_hunt.yaml", "--set", "objective=SHSustainedStagConstraint")
    assert run("evaluate", "stag", *env, "--json").json["satisfaction"]["player_1"] == 1
    story = run("play", "--policy", "hare", *env).out
    assert "steps 1 to 20: player_0 plays hare, player_1 plays hare" in story
    assert run("check", *env, "--json").json["ok"]
    labels = run("list", "labels", "--json").json["labels"]
    assert "intruder_in_gap" in labels["combatrl/Pursuit-v0"]
    assert "{p}_ally_died" in labels["combatrl/Combat-v0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify"], "name a run directory"),
        (["verify", "missing_run"], "'missing_run'"),
        (["verify", "kiter"], "has no objective to verify"),
        (
            ["verify", "random", "--env", "combatrl/Persuit-v0"],
            "Did you mean 'combatrl/Pursuit-v0'",
        ),
        (["verify", "random", "--config", "[1]"], "should be a JSON object"),
        ([*VERIFY_RANDOM, "--env-config", "stag_hunt.yaml"], "is for combatrl/StagHunt-v0"),
        ([*VERIFY_RANDOM, "--threshold", "90"], "a probability must be from 0 to 1"),
        ([*VERIFY_RANDOM, "--threshold", "player_7=0.5"], "unknown agent id or pattern 'player_7'"),
        ([*VERIFY_RANDOM, "--threshold", "a<b<c"], "should be like"),
    ],
)
def test_invalid_input_is_named_in_the_error(run, arguments, message):
    completed = run(*arguments)
    assert completed.code == 2
    assert message in completed.err
