import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEFAULT_ENV_FILE, MIXED_ENV_FILE = (
    "configs/env/gym_2v2_controlled_ranged.yaml",
    "configs/env/gym_2v2_mixed.yaml",
)
STORED_RUN = ROOT / "tests/stored/run_format_1"


def test_check_gives_the_same_summary_for_the_same_seed(run):
    first, repeated, other = (
        run("check", "--env-config", MIXED_ENV_FILE, "--episodes", 3, "--seed", s)
        for s in (42, 42, 9)
    )
    assert first.code == 0
    assert first.out == repeated.out != other.out
    assert first.out.count("digest") == 3


def test_play_prints_events_and_saves_the_replay(run):
    completed = run(
        "play", "--seed", 42, "--policy", "kiter", "--save-replay", "--out", "été", "--json"
    )
    summary = json.loads(Path(completed.json["replay"], "summary.json").read_text())
    assert completed.json["replay"].startswith("été/")
    assert (summary["seed"], summary["winner_team_id"], summary["final_tick"]) == (
        42,
        0,
        completed.json["final_tick"],
    )
    assert completed.err.count("eliminates") == 3


def test_evaluate_reports_rates_with_intervals(run):
    result = run("evaluate", "aggressive", "--episodes", 10, "--out", "o", "--json").json
    rates = [result[f"{name}_rate"] for name in ("win", "win_alive", "loss", "draw", "timeout")]
    assert (result["episodes"], rates) == (10, [1, 0, 0, 0, 0])
    assert result["intervals"]["win_rate"] == pytest.approx([0.6915, 1], abs=1e-4)
    assert json.loads(Path("o/evaluation_result.json").read_text()) == result
    assert run("evaluate", "--out", "o").code == 2


def test_a_run_defaults_to_its_training_env(run):
    assert (
        run("evaluate", STORED_RUN, "--episodes", 5, "--json").json["env_id"]
        == "CombatRL-2v2-Mixed-v0"
    )
    result = run(
        "evaluate",
        STORED_RUN,
        "--env-config",
        DEFAULT_ENV_FILE,
        "--set",
        "reward_config.win_bonus=7",
        "--json",
    ).json
    assert result["env_id"] == "CombatRL-MVP-v0"
    assert result["reward_components"]["win_bonus"] == pytest.approx(7 * result["win_rate"])


def test_sampled_actions_are_deterministic_and_not_greedy(run):
    greedy, sampled, repeated = (
        run("evaluate", STORED_RUN, "--episodes", 20, "--json", *flags).json
        for flags in ([], ["--sample"], ["--sample"])
    )
    assert greedy != sampled == repeated


def test_list_names_features_and_actions(run):
    names = run("list", "--json").json
    assert [len(names[topic]) for topic in ("features", "actions", "rewards", "profiles")] == [
        49,
        10,
        12,
        5,
    ]
    assert " 9  ATTACK_NEAREST" in run("list", "Actions").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate kitter", "Did you mean 'kiter'?"),
        ("evaluate runs/none", "runs/none: no such directory"),
        ("evaluate --episodes 0", "from 1 to"),
        ("evaluate --seed -1", "a seed is a whole number"),
        ("evaluate kiter --sample", "for trained policies"),
        ("check --env-config configs/env/gym_2v2_mixd.yaml", f"Did you mean '{MIXED_ENV_FILE}'?"),
        ("check --set seed", "KEY.PATH=VALUE"),
        ("play --out here", "--save-replay"),
        ("evaluate --set seed=5", "use --seed"),
        ("tournament kiter", "two or more entrants"),
        ("tournament bots kitter", "Did you mean 'kiter'?"),
        (f"tournament --env-config {MIXED_ENV_FILE}", "is for one learner"),
        ("list feature", "Did you mean 'features'?"),
    ],
)
def test_invalid_input_prints_one_error(run, arguments, message):
    completed = run(*arguments.split())
    assert (completed.code, completed.out) == (2, "")
    assert completed.err.startswith("error: ")
    assert message in completed.err


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("check_env", "check"),
        ("run_2v2_env_episode", "play"),
        ("evaluate_2v2_baseline", "evaluate"),
    ],
)
def test_each_script_matches_its_command(run, script, command):
    flags = ["--env-config", DEFAULT_ENV_FILE, "--seed", "42"]
    output = subprocess.check_output(
        [sys.executable, ROOT / f"scripts/{script}.py", *flags], text=True
    )
    assert output == run(command, *flags).out


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("import combatrl", {"ray", "torch", "numba", "numpy"}),
        ("from combatrl import load_run; import combatrl", {"ray", "torch", "numba"}),
        (
            "import combatrl.cli, combatrl.api.automaton, combatrl.api.export, combatrl.api.replay",
            {"ray", "torch", "numba", "numpy"},
        ),
        (
            "from combatrl import check_env, create_project, list_names, play_episode; "
            "import combatrl.envs, combatrl.experiments.experiment",
            {"ray", "torch"},
        ),
    ],
)
def test_imports_load_no_heavy_libraries(code, forbidden_modules):
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"{code}, sys; print(*sys.modules)"], text=True
    )
    assert not forbidden_modules & set(loaded_modules.split())


def test_a_tournament_of_runs_bots_and_profiles_needs_no_ray():
    program = "import sys; sys.modules['ray'] = None; from combatrl.cli import main; main()"
    arguments = ["tournament", STORED_RUN, "bots", "profiled:kiter", "--episodes", "4", "--json"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", program, *arguments]))
    assert result["matches"] == 7 * 6 * 4
    assert str(STORED_RUN) in [entrant["name"] for entrant in result["standings"]]


def test_a_directory_does_not_shadow_a_bot(run):
    Path("kiter").mkdir()
    assert run("evaluate", "kiter", "--episodes", 2).code == 0


def test_evaluate_play_and_check_take_a_teams_file(run):
    flags = ["--env-config", "teams_2v2_mixed.yaml", "--json"]
    result = run("evaluate", "profiled:kiter", "--episodes", 50, *flags).json
    assert result["agents"] == ["team0_ranged_dps_0", "team0_tank_0"]
    assert result["win_rate"] > 0.8
    assert run("play", "--policy", "kiter", *flags).json["players"]["team0_tank_0"] == "kiter"
    assert run("check", *flags).json["ok"]
