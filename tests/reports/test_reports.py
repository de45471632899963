import errno
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from combatrl.evaluation.metrics import format_interval
from combatrl.evaluation.stats.estimates import estimate_score
from combatrl.evaluation.stats.ratings import fit_ratings
from combatrl.ltlf import compile_formula
from combatrl.reports.writer import create_report
from combatrl.system.formatting import format_percent

FORMULA = "G !both_hare & F both_stag"
STAG_HUNT_FLAGS = [
    "--env",
    "combatrl/StagHunt-v0",
    "--set",
    f"objective={FORMULA}",
    "--set",
    "max_moves=3",
]


def read_table(name, directory="r"):
    return pd.read_csv(f"{directory}/{name}.csv")


def compute_exact_interval(wins, count):
    return pytest.approx(stats.binomtest(round(wins), count).proportion_ci())


def test_every_statistic_follows_from_the_saved_rows(run, run_like, monkeypatch):
    # Use several batches, the last of which is partial.
    monkeypatch.setattr("combatrl.envs.config.base._MAX_AGENTS_PER_BATCH", 4 * 64)
    monkeypatch.setattr("combatrl.evaluation.cross_play.MAX_POLICIES", 3)
    runs = [run_like(f"good_{seed}", seed) for seed in range(4)]
    runs += [run_like(f"bad_{seed}", seed, noise=30) for seed in range(4)]
    result = run("evaluate", *runs, "kiter", "--episodes", 150, "--report", "r", "--json").json
    assert json.loads(Path("r/evaluation_result.json").read_text()) == result
    rows, page = read_table("per_match_metrics"), Path("r/report.html").read_text()
    lines = pd.read_json("r/per_match_metrics.jsonl", lines=True)
    pd.testing.assert_frame_equal(rows, lines, check_dtype=False)

    assert len(result["entrants"]) == 8 + 5
    for policy_result in result["entrants"]:
        subset = rows[rows.entrant == policy_result["name"]]
        assert subset.seed.tolist() == list(range(1000, 1150))
        for name in ("win", "win_alive", "loss", "draw", "timeout", "death"):
            assert policy_result[f"{name}_rate"] == pytest.approx(subset[name].mean())
            assert policy_result["intervals"][f"{name}_rate"] == compute_exact_interval(
                subset[name].sum(), 150
            )
        t_interval = stats.ttest_1samp(subset["return"], 0).confidence_interval()
        assert policy_result["intervals"]["mean_return"] == pytest.approx(t_interval)
        for key, value in policy_result["metrics"].items():
            statistic, _, name = key.partition("_")
            expected = (
                subset[name].std(ddof=0) if statistic == "std" else subset[name].agg(statistic)
            )
            assert np.float64(value) == pytest.approx(expected, nan_ok=True)

    run_means = {}
    for method in result["methods"]:
        subset = rows[rows.method == method["name"]]
        for key, actual in method["outcomes"].items():
            name = key.removesuffix("_rate").removeprefix("mean_")
            scores = subset[name].to_numpy(float).reshape(-1, 150)
            assert actual["value"] == pytest.approx(stats.trim_mean(scores.mean(1), 0.25))
            recomputed = estimate_score(
                scores, subset.opponent[:150].to_numpy(), key.endswith("_rate")
            )
            assert actual["interval"] == pytest.approx(recomputed.interval)
        for opponent, actual in method["by_opponent"].items():
            opponent_wins = subset[subset.opponent == opponent].groupby("entrant").win_alive
            assert actual["matches"] == opponent_wins.size().iloc[0]
            assert actual["value"] == pytest.approx(stats.trim_mean(opponent_wins.mean(), 0.25))
        for name, value in method["behaviour"].items():
            assert np.float64(value) == pytest.approx(subset[name].mean(), nan_ok=True)
        for name, value in method["reward_components"].items():
            assert value == pytest.approx(subset[f"reward/{name}"].mean())
        frames = read_table("positions").groupby("method").frames.sum()[method["name"]]
        assert frames == (np.ceil(subset.survival_ticks / 4) + 1).sum()
        run_means[method["name"]] = subset.groupby("entrant").win_alive.mean()
        value, interval = method["score"].values()
        assert f"{format_percent(value)}<small>{format_interval('win_rate', interval)}<" in page

    (pair,) = (
        comparison
        for comparison in result["comparisons"]
        if "probability_of_improvement" in comparison
    )
    wins = stats.mannwhitneyu(run_means["good_*"], run_means["bad_*"]).statistic
    assert (pair["better"], pair["probability_of_improvement"]["value"]) == ("good_*", wins / 16)
    assert (result["winner"], result["verdict"][:12]) == ("good_*", "good_* beats")
    cross_play = read_table("cross_play").groupby(["entrant", "against", "side"])
    assert len(cross_play) == 2 * 2 * 2
    for (name, other, side), subset in cross_play:
        record = result["cross_play"]["cells"][name][other]["by_side"][side]
        assert record["intervals"]["win_rate"] == compute_exact_interval(subset.win.sum(), 100)
        assert record["draws"] == subset.draw.sum()
    curve = read_table("learning_curves").query("entrant == 'bad_1'")
    assert curve.win_alive_rate.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert [
        point["env_steps"] for point in result["learning_curves"]["bad_1"]
    ] == curve.env_steps.tolist()

    worst = rows[rows.method == "good_*"].sort_values(["win_alive", "return"]).iloc[0]
    summary = json.loads(next(Path("r/replays").glob("2_worst_*/summary.json")).read_text())
    assert (summary["seed"], summary["event_count"]) == (worst.seed, worst.event_count)


def test_one_training_seed_never_wins(run, run_like):
    runs = run_like("good", 0), run_like("bad", 0, noise=30)
    result = run("evaluate", *runs, "--episodes", 100, "--json").json
    assert result["comparisons"][0]["lead"] > 0.5
    assert (result["winner"], result["comparisons"][0]["interval"]) == (None, None)
    assert "one training seed cannot tell it from bad" in result["verdict"]


def test_scripted_policies_need_no_seeds_and_are_flagged(run):
    output = run("evaluate", "random", "Kiter", "--metric", "WIN_RATE", "--episodes", 100, "--json")
    assert (output.json["winner"], len(output.json["methods"])) == ("Kiter", 5)
    assert "Flag: Kiter: It wins only by dying" in output.err
    lowest = run("evaluate", "defensive", "kiter", "--metric", "death_rate", "--episodes", 100)
    assert lowest.out.startswith("defensive beats kiter")


def test_opposed_objectives_give_no_ranking(run):
    flags = ["--env", "combatrl/Pursuit-v0", "--set", "objective=PEClassicConstraint", "--json"]
    result = run("evaluate", "stay", "down", "--episodes", 30, *flags).json
    assert (result["winner"], result["comparisons"]) == (None, [])
    assert result["verdict"].startswith("The goals are opposed")
    fixed = ["--set", "seats={player_0: learner, '*': random}"]
    assert run("evaluate", "stay", "down", "--episodes", 30, *flags, *fixed).json["comparisons"]


def test_cross_play_scores_each_side_of_a_game_without_teams(run):
    flags = "--set", "objective=G {p}_stag", "--episodes", 8, "--report", "r", "--json"
    run("evaluate", "stag", *STAG_HUNT_FLAGS, *flags)
    rates = read_table("cross_play").groupby(["entrant", "against", "side"]).satisfied.mean()
    assert rates["stag", "hare"].to_dict() == {"player_0": 1, "player_1": 1}
    assert rates["hare", "stag"].to_dict() == {"player_0": 0, "player_1": 0}


def test_notes_name_unfinished_runs_and_runs_from_another_env(run, run_like):
    metadata = run_like("short", 1) / "policies/default_policy/policy.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"env_steps": 5}))
    arguments = [
        "evaluate",
        run_like("whole", 0),
        "short",
        "kiter",
        "KITER",
        "--episodes",
        3,
        "--json",
    ]
    result = run(*arguments, "--set", "capture_replays=true", "--config", '{"explore": true}').json
    assert result["notes"][1:] == ["Stopped before the end of their budget: short."]
    assert len(list(Path("replays").iterdir())) == 3 * 3
    other_env_result = run(*arguments, "--set", "opponent_policy_ids=[kiter]").json
    assert other_env_result["notes"][-1].endswith("other players: whole, short.")


def test_a_report_does_not_overwrite_a_concurrently_created_file():
    with pytest.raises(FileExistsError), create_report(Path("r")) as writer:  # noqa: PT012
        writer.write_rows("scores", {"score": [1]})
        Path("r").mkdir()
        Path("r/scores.csv").write_text("existing")
    assert [path.read_text() for path in Path("r").iterdir()] == ["existing"]


def test_a_team_is_not_measured_against_itself(run):
    flags = ["--env-config", "teams_2v2.yaml", "--episodes", 60, "--json"]
    result = run("evaluate", "kiter", "aggressive", *flags).json
    assert [len(method["by_opponent"]) for method in result["methods"]] == [5] * 5


def test_formula_failures_agree_with_the_recorded_traces(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    capture = ["--set", "capture_replays=true", "--set", "replay_dir=all"]
    result = run(
        "verify", "random", *STAG_HUNT_FLAGS, *capture, "--episodes", 60, "--report", "r", "--json"
    ).json
    rows, automaton = (
        read_table("per_match_metrics").fillna({"failed_on/player_0": ""}),
        compile_formula(FORMULA),
    )
    visit_rates, violation_steps = np.zeros(automaton.num_states), []
    for row in rows.to_dict("records"):
        frames = next(Path("all").glob(f"*_seed-{row['seed']}/frames.jsonl")).read_text()
        trace = [json.loads(line)["labels"] for line in frames.splitlines()]
        visit_rates[list(set(automaton.run(trace)))] += 1 / 60
        hare_steps = [step for step, labels in enumerate(trace, 1) if "both_hare" in labels]
        is_satisfied = not hare_steps and any("both_stag" in labels for labels in trace)
        step = np.nan if is_satisfied else min(hare_steps, default=3)
        assert row["satisfied/player_0"] == is_satisfied
        assert row["failed_at/player_0"] == pytest.approx(step, nan_ok=True)
        assert row["failed_on/player_0"] == "both_hare" * bool(hare_steps)
        violation_steps += hare_steps[:1]

    formula = result["methods"][0]["formulas"]["player_0"]
    assert list(formula["reached"].values()) == pytest.approx(visit_rates)
    violated, unmet = formula["failures"]
    assert (violated["labels"], violated["share"]) == (["both_hare"], len(violation_steps) / 60)
    assert (violated["step_quartiles"][1], unmet["is_final"]) == (np.median(violation_steps), False)
    assert result["sampled"]["player_0"] == rows["satisfied/player_0"].mean() == formula["value"]
    assert result["satisfaction"]["player_0"] == pytest.approx(0.75**3 - 0.5**3)
    assert "| From state | To | When |" in Path("r/report.md").read_text()


def test_a_tournaments_ratings_come_from_its_rows(run):
    names = ["kiter", "random", "aggressive"]
    result = run("tournament", *names, "--episodes", 20, "--report", "r", "--json").json
    points = np.zeros((3, 3))
    for row in read_table("per_match_metrics").itertuples():
        home, away = names.index(row.entrant), names.index(row.opponent)
        points[home, away] += (1 + row.win - row.loss) / 2
        points[away, home] += (1 - row.win + row.loss) / 2
    ratings = dict(zip(names, fit_ratings(points), strict=True))
    assert points.sum() == result["matches"] == 120
    assert {
        standing["name"]: standing["rating"] for standing in result["standings"]
    } == pytest.approx(ratings)
    assert result["verdict"] in Path("r/report.html").read_text()


def test_a_moved_run_is_reported_without_ray_and_its_command_repeats_it(run, run_like):
    shutil.move(run_like("here/run", 0), "déjà vu")
    program = "import sys; sys.modules['ray'] = None; from combatrl.cli import main; main()"
    arguments = ["evaluate", "déjà vu", "--episodes", "5", "--report=r", "--json"]
    first = json.loads(subprocess.check_output([sys.executable, "-c", program, *arguments]))
    repeated = run(*shlex.split(first["command"])[1:]).json
    assert first | {"command": ""} == repeated | {"command": ""}
    assert first["learning_curves"]["déjà vu"]
    assert "r/report.html already exists" in run(*arguments).err


@pytest.mark.parametrize(
    "file",
    [
        "run.json",
        "experiment.yaml",
        "trial_0/result.json",
        "policies/default_policy/policy.json",
        "policies/default_policy/weights.safetensors",
    ],
)
@pytest.mark.parametrize("damage", ["truncated", "wrong_schema"])
def test_the_error_for_a_damaged_run_names_the_file(run, run_like, file, damage):
    path = run_like("run", 0) / file
    path.write_bytes(path.read_bytes()[:30] + b"\n" if damage == "truncated" else b"[1, 2]\n")
    output = run("evaluate", "run", "--report", "r")
    assert (output.code, f"run/{file}: " in output.err, Path("r").exists()) == (2, True, False), (
        output.err
    )


def test_a_copy_of_a_run_is_not_another_seed(run, run_like):
    assert "same run twice" in run("evaluate", run_like("a", 0), run_like("b", 0)).err


@pytest.mark.parametrize("directory_exists", [False, True])
def test_a_full_disk_leaves_no_partial_report(run, monkeypatch, directory_exists):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("combatrl.reports.writer.render_report_page", raise_disk_full)
    Path("r" if directory_exists else "other").mkdir()
    output = run("evaluate", *STAG_HUNT_FLAGS, "--episodes", 5, "--report", "r")
    assert (output.code, "No space left" in output.err) == (1, True)
    assert [path.name for path in Path().rglob("*")] == ["r" if directory_exists else "other"]
