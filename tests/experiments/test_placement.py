"""Where trials run: in the calling process, or in Ray's actors."""

import os
from pathlib import Path

import pytest
from ray.tune import PlacementGroupFactory, Trainable

import combatrl
from combatrl.experiments.process_state import use_worker_defaults
from combatrl.experiments.run_directory import choose_run_directory
from combatrl.experiments.tune_loop import FixedJobs, Job, run_jobs
from combatrl.jit.threads import get_default_thread_count
from combatrl.ray_support.resources import Placement, can_run_in_process

WEIGHTS = "policies/default_policy/weights.safetensors"
ONE_CPU = [{"CPU": 1}]


@pytest.mark.parametrize(
    ("trial_bundles", "total_cpus", "expected"),
    [
        ([ONE_CPU], 8, True),
        ([ONE_CPU, ONE_CPU], 1, True),
        ([ONE_CPU, ONE_CPU], 2, False),
        ([[{"CPU": 2}], [{"CPU": 2}]], 3, True),
        ([ONE_CPU * 2], 8, False),
        ([[{"CPU": 1, "GPU": 1}]], 8, False),
    ],
)
def test_only_sequential_trials_without_workers_run_in_process(trial_bundles, total_cpus, expected):
    requests = list(map(PlacementGroupFactory, trial_bundles))
    assert can_run_in_process(requests, total_cpus) == expected


def test_a_trial_in_process_gets_all_threads_and_recovers_from_a_failure():
    class FailsOnce(Trainable):
        has_failed = False

        def step(self):
            if self.iteration == 1 and not FailsOnce.has_failed:
                FailsOnce.has_failed = True
                raise SystemExit("from the env")
            return {"threads": get_default_thread_count()}

        def save_checkpoint(self, checkpoint_dir):
            pass

    results = []
    job = Job(
        *("trial_0", FailsOnce, {}, PlacementGroupFactory(ONE_CPU)),
        is_done=lambda metrics: metrics["training_iteration"] == 2,
        max_failures=1,
    )
    with use_worker_defaults(1):
        run_jobs(
            Path("run"),
            FixedJobs([job]),
            lambda _, metrics: results.append((metrics["training_iteration"], metrics["threads"])),
            Placement(is_in_process=True, thread_count=5),
        )
    assert results == [(1, 5), (1, 5), (2, 5)]
    assert "SystemExit: from the env" in Path("run/trial_0/error.txt").read_text()


def test_a_trial_in_process_cannot_change_the_callers_working_directory():
    class ChangesDirectory(Trainable):
        def step(self):
            os.chdir(self.logdir)
            return {}

        def save_checkpoint(self, checkpoint_dir):
            pass

    job = Job("trial_0", ChangesDirectory, {}, PlacementGroupFactory(ONE_CPU), lambda _: True)
    with use_worker_defaults(1):
        run_jobs(Path("run"), FixedJobs([job]), lambda *_: None, Placement(True, 1))
    assert Path("run/trial_0/checkpoint_000000").is_dir()


def test_a_directory_that_is_chosen_but_not_yet_created_is_not_chosen_again():
    first, second = (choose_run_directory(None, "name", None, is_resuming=False) for _ in range(2))
    assert first < second
    assert not first.exists()


def test_runs_that_start_within_a_second_get_their_own_directories():
    directories = []
    for _ in range(3):
        directories.append(choose_run_directory(None, "name", None, is_resuming=False))
        directories[-1].mkdir(parents=True)
        (directories[-1] / "run.json").touch()
    assert choose_run_directory(None, "name", None, is_resuming=True) == directories[-1]


def test_concurrent_trials_reuse_their_actors_and_equal_separate_runs():
    config = {"num_envs_per_env_runner": 16, "train_batch_size_per_learner": 256}
    experiment = {"run": "BatchedPPO", "env": "combatrl/Combat-v0"}
    experiment |= {"stop": {"training_iteration": 2}, "config": config | {"minibatch_size": 128}}
    run = combatrl.run_experiment(
        experiment | {"num_samples": 4}, ray=combatrl.RayOptions(num_cpus=2), progress=False
    )
    process_ids = set(run.metrics["pid"])
    assert len(process_ids) <= 2
    assert os.getpid() not in process_ids
    for seed, trial in enumerate(run.trials):
        separate = combatrl.run_experiment(
            experiment, seed=seed, output_directory=str(seed), progress=False
        )
        assert set(separate.metrics["pid"]) == {os.getpid()}
        assert Path(trial, WEIGHTS).read_bytes() == Path(separate, WEIGHTS).read_bytes()
