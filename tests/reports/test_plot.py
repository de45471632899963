"""`plot`, `plot_learning_curves` and the statistics over runs behind them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import combatrl
from combatrl.evaluation.stats.aggregates import compute_performance_profile, estimate_from_runs
from combatrl.evaluation.stats.estimates import compute_improvement_probability
from combatrl.reports.charts import LabelledEstimate, plot_intervals

STEPS = "num_env_steps_sampled_lifetime"
FINAL_RATES = {"high": [0.9, 0.8, 0.7, 0.2], "low": [0.5, 0.4, 0.3, 0.2]}


def write_run(name, seed, results, **config):
    """Write a run with no policy. `results` are its `env_runners` metrics, every 100 steps."""
    Path(name, "trial_0").mkdir(parents=True)
    Path(name, "run.json").write_text('{"format_version": 1}')
    experiment = {"run": "PPO", "env": "CartPole-v1", "config": {"seed": seed, **config}}
    Path(name, "experiment.yaml").write_text(json.dumps({"x": experiment}))
    rows = ({STEPS: 100 * index, "env_runners": row} for index, row in enumerate(results, 1))
    Path(name, "trial_0/result.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.fixture
def runs():
    return [
        write_run(f"{name}_{seed}", seed, [{"win_rate": 0}, {"win_rate": rate}], lr=rates[0])
        for name, rates in FINAL_RATES.items()
        for seed, rate in enumerate(rates)
    ]


def test_three_runs_get_students_interval():
    scores = np.array([1.0, 4.0, 10.0])
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert estimate_from_runs(scores, False).interval == pytest.approx(expected, abs=0.4)
    assert estimate_from_runs(scores[:1], False).interval is None


@pytest.mark.parametrize("run_count", [2, 5, 10])
def test_the_interval_over_runs_covers_the_true_value(run_count):
    samples = np.random.default_rng(1).normal(size=(400, run_count))
    intervals = np.array([estimate_from_runs(scores, False).interval for scores in samples])
    assert 0.92 < np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) < 0.995


def test_intervals_across_tasks_cover_the_true_values():
    rng, task_means, hits = np.random.default_rng(2), np.array([[-1], [0], [1]]), []
    for _ in range(100):
        first, second = (
            estimate_from_runs(task_means + rng.normal(size=(3, 4)), False) for _ in range(2)
        )
        _, (low, high) = compute_improvement_probability(first, second)
        hits.append((first.interval[0] < 0 < first.interval[1], low < 0.5 < high))
    assert np.mean(hits, 0).min() >= 0.92
    # Ten equal tasks have 10 degrees of freedom and not 1, which would give a half-width above 2.
    assert estimate_from_runs(np.tile([-1.0, 1], (10, 1)), False).interval[1] < 1.5
    # Differences between tasks add no uncertainty.
    assert estimate_from_runs(np.array([[0.0, 0], [4, 4]]), False).interval == (2, 2)


def test_algorithms_are_compared_across_tasks_by_normalized_returns():
    returns = {(1, 1): [6, 10], (1, 2): [2, 8], (2, 1): [900, 1000], (2, 2): [0, 300], (2, 3): [5]}
    runs = [
        write_run(
            f"t{task}_lr{lr}_{seed}",
            seed,
            [{"episode_return_mean": value} for value in (*[0] * task, final_return)],
            lr=lr,
            env_config={"gravity": task},
        )
        for (task, lr), values in returns.items()
        for seed, final_return in enumerate(values)
    ]
    result = combatrl.plot_runs(runs)
    assert "In CartPole-v1, at 200 steps:\n  t1_lr1_*  8.00 return" in str(result)
    scores = {item["name"]: item["run_scores"] for item in result["across_tasks"]["algorithms"]}
    assert scores == {"lr=1": [0.6, 1, 0.9, 1], "lr=2": [0.2, 0.8, 0, 0.3]}
    assert result["verdict"].startswith("Across 2 tasks, lr=1 ")
    assert "0.95 normalized return, against 0.25" in result["verdict"]
    (pair,) = result["across_tasks"]["comparisons"]
    assert pair["probability_of_improvement"]["value"] == (3 / 4 + 1) / 2
    assert result["notes"][0].startswith("lr=3 is not ranked across tasks")
    assert "--steps" not in result["command"]
    profile = pd.read_csv("plots/figures/performance_profiles.csv").query("threshold == 0.6")
    assert profile.fraction.tolist() == [0.75, 0.25]
    tasks = json.loads(Path("plots/marl_eval.json").read_text())["combatrl"]
    assert [list(task)[:2] for task in tasks.values()] == [["lr=1", "lr=2"]] * 2


def test_the_command_repeats_a_run_whose_name_starts_with_a_dash(run):
    write_run("-a", 0, [{"win_rate": 1}])
    command = run("plot", "./-a", "--out", "a.svg", "--json").json["command"]
    assert run(*command.split()[1:], "--out", "b.svg").code == 0


def test_a_profile_counts_the_runs_above_each_threshold():
    profile = compute_performance_profile(np.array([1, 2, 2, 5]), np.array([0, 2, 5]))
    assert profile[:, 0].tolist() == [1, 0.25, 0]
    assert profile[1, 1:] == pytest.approx(stats.binomtest(1, 4).proportion_ci())


def test_plot_groups_seeds_and_writes_every_figure(run, runs):
    result = run("plot", *runs, "--json").json
    scores = {method["name"]: method["score"]["value"] for method in result["methods"]}
    assert scores == pytest.approx({"high_*": 0.75, "low_*": 0.35})
    wins = stats.mannwhitneyu(*FINAL_RATES.values()).statistic
    assert result["comparisons"][0]["probability_of_improvement"]["value"] == wins / 16
    assert {path.stem for path in Path("plots/figures").iterdir()} == {
        *("learning_win", "scores", "performance_profiles", "probability_of_improvement")
    }
    profile = pd.read_csv("plots/figures/performance_profiles.csv").query("threshold == 0.5")
    assert profile.fraction.tolist() == [0.75, 0]

    algorithms = json.loads(Path("plots/marl_eval.json").read_text())["combatrl"]["CartPole-v1"]
    assert [list(item) for item in algorithms.values()] == [[f"run_{n}" for n in range(1, 5)]] * 2
    first_step, *_, last_step, absolute = algorithms["low_*"]["run_2"].items()
    assert first_step == ("step_1", {"step_count": 100, "win_rate": [0]})
    assert last_step[1] == {"step_count": 200, "win_rate": [0.4]}
    assert absolute == ("absolute_metrics", {"win_rate": [0.4]})


def test_the_figure_has_a_line_and_a_band_that_work_in_greyscale(runs):
    figure = combatrl.plot_learning_curves(map(combatrl.load_run, runs))
    (axes,) = figure.axes
    assert [line.get_ydata()[-1] for line in axes.lines] == pytest.approx([0.75, 0.35])
    assert len(axes.collections) == 2
    assert len({line.get_linestyle() for line in axes.lines}) == 2
    assert len({line.get_marker() for line in axes.lines}) == 2


def test_a_long_label_keeps_its_middle():
    label = f"{'a' * 40} over {'b' * 40}"
    chart = plot_intervals("win_rate", [LabelledEstimate(label, 0.5, None)])
    assert chart.axes[0].texts[0].get_text().split() == label.split()


def test_names_are_not_mathtext(run):
    name = write_run("_$x^$", 0, [{"episode_return_mean": 1}])
    assert run("plot", name, "--out", "curve.SVG").code == 0
    assert ">_$x^$<" in Path("curve.SVG").read_text()
    assert "already exists" in run("plot", name, "--out", "curve.SVG").err


def test_methods_are_compared_at_equal_steps_and_in_one_env(run):
    long = write_run("long", 0, [{"episode_return_mean": value} for value in (1, 2, 9)])
    results = [{"episode_return_mean": value} for value in (1, 3)]
    short = write_run("short", 0, results, env_config={"capture_replays": True})
    result = run("plot", long, short, "--out", "a.svg", "--json").json
    assert result["verdict"].startswith("At 200 steps of training, short scored best")
    result = run("plot", long, short, "--steps", 300, "--out", "b.svg", "--json").json
    assert [method["score"] for method in result["methods"]] == [
        {"value": 9, "interval": None},
        None,
    ]
    other = write_run("other", 0, [{"episode_return_mean": 5}], env_config={"gravity": 1})
    result = run("plot", long, other, "--out", "c.svg", "--json").json
    assert (result["comparisons"], "differ in gravity" in result["notes"][-1]) == ([], True)


@pytest.mark.parametrize(
    "returns",
    [
        {"module_episode_returns_mean": {"shared": 1.0}},
        {"module_episode_returns_mean": {"p": 2}, "agent_episode_returns_mean": {"a": 0, "b": 2}},
    ],
)
def test_the_return_is_per_agent_as_in_an_evaluation(returns):
    name = write_run("team", 0, [{"episode_return_mean": 2.0, **returns}])
    assert combatrl.plot_learning_curves(name).axes[0].lines[0].get_ydata().tolist() == [1]


def test_stored_runs_and_sweeps_are_plotted_and_listed(stored_run):
    with tarfile.open(stored_run.parent / "runs_of_0.2.0.tar.xz") as archive:
        archive.extractall("runs")
    legend = combatrl.plot_learning_curves("runs/sweep").legends[0]
    assert {text.get_text().split()[0] for text in legend.texts} == {"lr=0.001", "lr=0.01"}
    for name in ("lstm", "ppo"):
        assert len(combatrl.plot_learning_curves(f"runs/{name}").axes[0].lines) == 1
    rows = combatrl.list_runs()["runs"]
    assert [row["state"] for row in rows] == ["finished"] * 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing: no such directory"),
        (["."], "is not a run"),
        (["empty"], "has logged no finished episode"),
        (["a", "--metric", "win_rat"], "Did you mean 'win_rate'"),
        (["a", "--steps", 500], "no method has a score at 500 steps"),
        (["a", "--out", "a.jpeg"], "svg"),
    ],
)
def test_bad_input_is_named(run, arguments, message):
    write_run("a", 0, [{"win_rate": 1}])
    write_run("empty", 0, [])
    output = run("plot", *arguments)
    assert (output.code, message in output.err) == (2, True), output.err
