"""An output flag or another policy on the command line never changes a policy's results."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import combatrl
from combatrl.algorithms import BatchedPPOConfig
from combatrl.algorithms.rllib_builtin.actors import assign_algorithm_policies
from combatrl.envs import CombatRLGymEnv, CombatTeamsConfig
from combatrl.validation.paths import SHIPPED_DIRECTORY

TEAMS_FLAGS = ("--env-config", "teams_2v2.yaml")
SHORT_RUN_FLAGS = ("--episodes", 6, "--json")
RESULT_KEYS = ("win_rate", "mean_return", "mean_length", "intervals", "reward_components")


def get_results(result, name):
    entries = result.get("entrants", ())
    policy_result = next((entry for entry in entries if entry["name"] == name), result)
    return {key: policy_result[key] for key in RESULT_KEYS}


@pytest.fixture
def create_run(run_like):
    """Return a function that copies the stored run, with overrides to its training env."""

    def create(name, seed, **overrides):
        path = run_like(name, seed, noise=0.01 * seed) / "policies/default_policy/policy.json"
        metadata = json.loads(path.read_text())
        path.write_text(json.dumps(metadata | {"env_config": metadata["env_config"] | overrides}))

    return create


def test_opposing_learners_are_bots_with_any_flags(run, stored_run):
    name = str(stored_run)
    expected = get_results(run("evaluate", name, *TEAMS_FLAGS, *SHORT_RUN_FLAGS).json, name)
    # Against itself, its win rate would be about 1/3.
    assert expected["win_rate"] == 1
    for arguments in (
        [name, "--report", "report"],
        [name, "--metric", "mean_length"],
        [name, "--out", "rollouts.pkl", "--track-progress", "--steps", "1e6"],
        ["kiter", name],
    ):
        assert (
            get_results(run("evaluate", *arguments, *TEAMS_FLAGS, *SHORT_RUN_FLAGS).json, name)
            == expected
        )


def test_play_and_sweeps_use_the_opponents_of_evaluate(run):
    evaluate_result = run(
        "evaluate", "kiter", *TEAMS_FLAGS, "--episodes", 1, "--seed", 0, "--json"
    ).json
    play_result = run("play", "--policy", "kiter", *TEAMS_FLAGS, "--seed", 0, "--json").json
    assert (play_result["players"]["team1_tank_0"], play_result["steps"]) == (
        "random",
        evaluate_result["mean_length"],
    )

    class Algorithm:
        config = BatchedPPOConfig()
        get_module = staticmethod(lambda _: type("Module", (), {"actor": object()}))

    assignment = assign_algorithm_policies(Algorithm, CombatTeamsConfig.load(), samples=False)
    opponents = [player.name for player in assignment.candidates["team1_tank_0"]]
    assert opponents == ["aggressive", "defensive", "kiter", "protector", "random"]


def test_each_run_keeps_its_own_rewards(run, create_run):
    create_run("plain", 1)
    create_run("rich", 2, reward_config={"win_bonus": 7})
    forward, backward = (
        run("evaluate", *names, *SHORT_RUN_FLAGS).json
        for names in (["plain", "rich"], ["rich", "plain"])
    )
    for name in ("plain", "rich"):
        expected = get_results(run("evaluate", name, *SHORT_RUN_FLAGS).json, name)
        assert get_results(forward, name) == get_results(backward, name) == expected
    assert (expected["win_rate"], expected["reward_components"]["win_bonus"]) == (1, 7)
    assert get_results(forward, "kiter") == get_results(backward, "kiter")
    assert "cannot rank" in run("evaluate", "plain", "rich", "--metric", "mean_return").err


@pytest.mark.parametrize(
    ("overrides", "flags", "resolving_flags"),
    [
        ({"opponent_policy_ids": ["kiter"]}, (), TEAMS_FLAGS),
        (
            {"objective": "F {p}_won", "temporally_extended": False},
            TEAMS_FLAGS,
            ("--set", "objective=null"),
        ),
    ],
)
def test_runs_from_different_envs_require_an_explicit_env(
    run, create_run, overrides, flags, resolving_flags
):
    create_run("first", 1)
    create_run("second", 2, **overrides)
    output = run("evaluate", "first", "second", *flags)
    assert (output.code, f"differ in {next(iter(overrides))}," in output.err) == (2, True), (
        output.err
    )
    assert run("evaluate", "first", "second", *flags, *resolving_flags, "--episodes", 1).code == 0


def test_rollouts_hold_the_envs_own_values_and_replace_no_file(run, stored_run):
    command = ("evaluate", stored_run, "--episodes", 2, "--out", "rollouts.pkl", "--save-info")
    assert run(*command).code == 0
    content = Path("rollouts.pkl").read_bytes()
    env = CombatRLGymEnv(combatrl.load_policy(stored_run).metadata.env_config)
    for seed, rows in zip((1000, 1001), pickle.loads(content), strict=True):
        observation, _ = env.reset(seed=seed)
        for *row, info in rows:
            *transition, expected_info = env.step(row[1])
            np.testing.assert_equal(row, [observation, row[1], *transition])
            assert info["reward_components"] == expected_info["reward_breakdown"]["components"]
            observation = transition[0]
        assert (row[4], info["outcome"]["win"]) == (True, True)
    assert "rollouts.pkl already exists" in run(*command).err
    assert Path("rollouts.pkl").read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--steps", "1e15"], "from 0 to 1,000,000,000"),
        (["--steps", "nan"], "should be an integer"),
        (["--steps", "1e9", "--env", "combatrl/StagHunt-v0"], "more than the limit"),
    ],
)
def test_invalid_step_counts_are_rejected(run, arguments, message):
    output = run("evaluate", *arguments)
    assert (output.code, message in output.err) == (2, True), output.err


def test_a_plain_evaluation_reads_no_run_metadata(run, stored_run):
    shutil.copytree(stored_run, "run")
    for name in ("run.json", "experiment.yaml"):
        Path("run", name).write_text("[")
    assert run("evaluate", "run", *SHORT_RUN_FLAGS).json["win_rate"] == 1


def test_profiles_with_the_same_id_are_reported_separately(run):
    profile = yaml.safe_load((SHIPPED_DIRECTORY / "configs/profiles/balanced.yaml").read_text())
    Path("a.yaml").write_text(yaml.dump(profile))
    Path("A.yaml").write_text(yaml.dump(profile | {"caution": 1}))
    names = ["profiled:a.yaml", "profiled:A.yaml"]
    flags = ("--set", f"opponent_policy_ids=[{json.dumps(names)}]", "--episodes", 20, "--json")
    result = run("evaluate", *names, *flags).json
    assert [entry["name"] for entry in result["entrants"][:2]] == names
    first, second = (f"profiled:aggressive:balanced ({name})" for name in ("A.yaml", "a.yaml"))
    assert set(result["methods"][0]["by_opponent"]) == {first, second, f"{first} + {second}"}
    standings = run("tournament", *names, "--episodes", 1, "--json").json["standings"]
    assert {entry["name"] for entry in standings} == set(names)
