import csv
import json
import pickle
import signal
from pathlib import Path

import pytest
import yaml

import combatrl
from combatrl.tune.runner import SweepRunner

pytestmark = pytest.mark.usefixtures("sequential_trials")
STEPS = "num_env_steps_sampled_lifetime"
HUNT = {"objective": "G {p}_stag", "max_moves": 3, "seats": {"*": "learner:hunter"}}
SMALL = {"num_envs_per_env_runner": 64, "train_batch_size_per_learner": 512, "minibatch_size": 256}


def write_sweep_file(sweep, budget=8192, run="BatchedPPO", config=SMALL):
    experiment = {"run": run, "env": "combatrl/StagHunt-v0", "stop": {STEPS: budget}}
    experiment |= {"config": config | {"env_config": HUNT}, "sweep": {"episodes": 200} | sweep}
    Path("f.yaml").write_text(yaml.dump({"x": experiment}, sort_keys=False))


def read_rows(trial):
    return list(map(json.loads, Path("s", trial, "result.json").read_text().splitlines()))


def interrupt_after(method):
    def call(self):
        job = method(self)
        if job.name == "trial_8":
            signal.raise_signal(signal.SIGINT)
        return job

    return call


def test_ranking_uses_the_outcome_and_survives_a_failed_candidate(load_experiment, run):
    options = {
        "=plain": {},
        "rich": {"extra_rewards": {"hares": {"pays": 100, "when": "F({p}_hare & last)"}}},
        "diverges": {"lr": 1e30, "grad_clip": None},
    }
    write_sweep_file({"space": {"reward": {"options": options}}})
    result = run("sweep", "f.yaml", "--out", "s", "--seed", 10, "--json")
    best, rich, failed = result.json["candidates"]
    assert (result.json["best"], result.json["is_clear"]) == ({"reward": "=plain"}, True)
    assert best["fresh_low"] > 0.9 > 0.1 > rich["fresh_high"]
    assert (list(best["scores"]), list(best["fresh_scores"])) == (
        ["10", "11", "12"],
        ["13", "14", "15"],
    )
    assert (failed["status"], "NaN" in failed["error"]) == ("failed", True)
    assert json.loads(Path("s/ranking.json").read_text())["candidates"] == result.json["candidates"]
    with Path("s/ranking.csv").open() as file:
        assert [row["reward"] for row in csv.DictReader(file)] == ["'=plain", "rich", "diverges"]
    assert not load_experiment("s/best.yaml").env_config["extra_rewards"]
    again = run("evaluate", "s/trial_0/seed_11", "--episodes", 200, "--json").json
    assert again["satisfied_rate"] == best["scores"]["11"]
    assert "already exists" in run("sweep", "f.yaml", "--out", "s").err

    with Path("s/report/scores.csv").open() as file:
        scores = [row for row in csv.DictReader(file) if row["trial"] == best["trial"]]
    assert {r["training_seed"]: float(r["score"]) for r in scores} == (
        best["scores"] | best["fresh_scores"]
    )
    page = Path("s/report/report.html").read_text()
    assert "reward==plain is the best" in page
    assert "combatrl sweep f.yaml --seed 10" in page
    methods = run("evaluate", "s/trial_0", "s/trial_1", "--episodes", 200, "--json").json
    assert methods["winner"] == "s/trial_0"
    assert methods["methods"][0]["score"]["value"] == pytest.approx(best["score"])


def test_optuna_with_asha_stops_poor_candidates_and_resumes_with_more_samples(run, monkeypatch):
    space = {"reward_config.verdict": {"uniform": [-1, 1]}}
    write_sweep_file(
        {
            "space": space,
            "search": "optuna",
            "samples": 8,
            "scheduler": "asha",
            "seeds": 2,
            "finalists": 0,
        }
    )
    first = run("sweep", "f.yaml", "--out", "s", "--json").json
    stopped = [row for row in first["candidates"] if row["status"] == "stopped"]
    assert stopped
    assert all(row["env_steps"] < 8192 for row in stopped)
    assert first["best"]["reward_config.verdict"] > 0
    assert "cannot be told" in first["verdict"] or "Only" in first["verdict"]
    resume = ("sweep", "--out", "s", "--resume")
    results = {path: path.read_bytes() for path in Path("s").glob("[br]*.*")}
    with monkeypatch.context() as patch:
        patch.setattr(SweepRunner, "__next__", interrupt_after(SweepRunner.__next__))
        assert run(*resume, "--set", "sweep.samples=9").code == 130
    assert {path: path.read_bytes() for path in results} == results
    Path("s/best.yaml").write_text("edited")
    Path("s/report/notes.txt").write_text("mine")
    more = run(
        "sweep", "f.yaml", "--out", "s", "--resume", "--set", "sweep.samples=9", "--json"
    ).json
    old = [row | {"rank": 0} for row in more["candidates"] if row["trial"] != "trial_8"]
    assert old == [row | {"rank": 0} for row in first["candidates"]]
    assert len({row["params"]["reward_config.verdict"] for row in more["candidates"]}) == 9
    assert Path("s/best_previous.yaml").read_text() == "edited"
    assert Path("s/report/notes.txt").read_text() == "mine"
    assert "trial_8" in Path("s/report/scores.csv").read_text()


def test_pbt_copies_the_best_trial_to_the_worst(run):
    write_sweep_file(
        {"space": {"lr": [0, 1e-9, 1e-3]}, "scheduler": "pbt", "seeds": 1, "finalists": 0}
    )
    result = run("sweep", "f.yaml", "--out", "s", "--json").json
    assert [row["status"] for row in result["candidates"]] == ["finished"] * 3
    # Untrained, a hunter goes for the stag three times running once in eight.
    firsts = sorted(read_rows(f"trial_{number}")[0]["score"] for number in range(3))
    assert firsts[1] < 0.2 < firsts[2]
    assert sorted(row["score"] for row in result["candidates"])[1] > 0.2


def test_a_sweep_of_builtin_ppo():
    config = {"num_workers": 0, "train_batch_size": 256, "num_sgd_iter": 4}
    write_sweep_file({"space": {"lr": [0, 0.003]}, "seeds": 1, "finalists": 0}, 1024, "PPO", config)
    result = combatrl.run_sweep("f.yaml", output_directory="s")
    page = pickle.loads(pickle.dumps(result)).write_report("copy")
    assert page.read_text() == Path("s/report/report.html").read_text()
    assert [row["score"] > 0.5 for row in result["candidates"]] == [True, False]
    assert "one training seed cannot tell" in result["verdict"]
