"""`list runs`, and reading a run while it trains."""

import json
import shutil
from pathlib import Path

import pytest

import combatrl
from combatrl.experiments.run_directory import lock_run, open_run
from combatrl.policies import files
from combatrl.storage.live_runs import pin_runs


def get_states():
    return {row["path"]: row["state"] for row in combatrl.list_runs()["runs"]}


def commit_checkpoint(stored_run, index):
    """Commit a checkpoint of `live` after `index` steps, and prune the earlier ones."""
    shutil.rmtree("live/trial_0", ignore_errors=True)
    checkpoint = Path(f"live/trial_0/checkpoint_{index:06}")
    shutil.copytree(stored_run / "policies", checkpoint / "policies")
    path = checkpoint / "policies/default_policy/policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"env_steps": index}))
    (checkpoint / "sealed.json").write_text("{}")


def test_the_state_follows_the_process():
    experiments = {"x": {"env": "CartPole-v1", "config": {}}}
    with open_run(Path("stopped"), "x", 0, experiments, False):
        assert get_states() == {"stopped": "training"}
    with pytest.raises(RuntimeError), open_run(Path("crashed"), "x", 0, experiments, False):
        raise RuntimeError
    Path("damaged").mkdir()
    Path("damaged/run.json").write_text("[")
    assert get_states() == {"stopped": "interrupted", "crashed": "failed", "damaged": "unreadable"}


def test_a_training_run_is_listed_and_evaluated(run, run_like):
    directory = run_like("runs/live", 0)
    with (directory / "trial_0/result.json").open("a") as log:
        log.write('{"partial": ')
    with lock_run(directory):
        output = run("list", "runs", "--json")
        notes = run("evaluate", directory, "--metric", "win_rate", "--episodes", 1, "--json").json
    (row,) = output.json["runs"]
    assert (row["state"], row["env_steps"], row["score"]) == ("training", 5000, 0.5)
    assert "50.0% won and alive" in output.err
    assert notes["notes"] == ["Still training, so these results are not final: runs/live."]
    assert run("list", "runs", "missing").code == 2


def test_only_the_tail_of_a_log_is_parsed_if_it_has_a_score(run_like):
    path = run_like("runs/long", 0) / "trial_0/result.json"
    scored_rows, unscored_rows = path.read_text(), (json.dumps({"key": "x" * 999}) + "\n") * 99
    for text in (f"damaged\n{unscored_rows}{scored_rows}", scored_rows + unscored_rows):
        path.write_text(text)
        (row,) = combatrl.list_runs()["runs"]
        assert (row["env_steps"], row["score"]) == (5000, 0.5)
    path.write_text(f"{unscored_rows}damaged\n")
    assert "line 100:" in combatrl.list_runs()["runs"][0]["error"]


def test_a_checkpoint_that_is_pruned_while_it_is_read_is_replaced(stored_run, monkeypatch):
    def prune_then_read(path):
        monkeypatch.setattr(files, "_read_tensors", read_tensors)
        commit_checkpoint(stored_run, 2)
        return read_tensors(path)

    commit_checkpoint(stored_run, 1)
    read_tensors = files._read_tensors
    monkeypatch.setattr(files, "_read_tensors", prune_then_read)
    with pin_runs():
        assert files.load_policies("live")["default_policy"].metadata.env_steps == 2
        commit_checkpoint(stored_run, 3)
        assert files.load_policies("live")["default_policy"].metadata.env_steps == 2
    assert files.load_policy("live").metadata.env_steps == 3
