"""Runs a sweep's search, then retrains its finalists. The trial directories hold all state."""

import hashlib
import json
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from combatrl.algorithms.checkpoints.migrations import is_from_early_release
from combatrl.envs.registry import load_env_config
from combatrl.evaluation.opponents import OpponentAssigner
from combatrl.experiments.dependencies import Dependencies
from combatrl.experiments.experiment import CheckpointSettings
from combatrl.experiments.training import (
    build_job,
    build_trial_config,
    prepare_workers,
    read_earlier_rows,
)
from combatrl.experiments.trial_directory import DEFAULT_CHECKPOINT_COUNT, TrialDirectory
from combatrl.experiments.tune_loop import FixedJobs, Job, Metrics, run_jobs
from combatrl.jit.devices import CUDA
from combatrl.policies.publishing import publish_policies
from combatrl.ray_support.resources import Placement
from combatrl.storage.run_layout import ENV_STEPS, ERROR_FILE, TRIAL_CONFIG_FILE
from combatrl.system.atomic_writes import replace_file
from combatrl.tune import search
from combatrl.tune.candidate import SCORE, CandidateTrainer
from combatrl.tune.ranking import CandidateResult, Scores, rank_candidates
from combatrl.tune.space import Params
from combatrl.tune.sweep_file import Candidate, Sweep
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json

_FIRST_EPISODE_SEED = 1000
_PARAMS_FILE = "candidate.json"


class SweepRunner:
    """The constructor validates every planned candidate, and needs no running Ray."""

    def __init__(
        self, sweep: Sweep, directory: Path, dependencies: Dependencies, trust: bool
    ) -> None:
        self._dependencies, self._trust = dependencies, trust
        for example in sweep.examples:
            # So that every candidate's policies are copied, whichever the search chooses later.
            dependencies.pin([example.experiment.to_dict(), example.evaluation_env])
        self.sweep, self._directory, settings = sweep, directory, sweep.settings
        self._is_pbt = settings.scheduler == "pbt"
        planned = search.list_planned_params(sweep)
        self.count = len(planned) if planned else settings.samples or 0
        self._names = [f"trial_{index}" for index in range(self.count)]
        self.params = dict(zip(self._names, planned or (), strict=False))
        self.params |= {name: stored for name in self._names if (stored := self._read_params(name))}
        self._optuna = None if planned else search.OptunaSearcher(sweep, len(self.params))
        self.jobs = {name: self._build_job(name, params) for name, params in self.params.items()}
        for job in self.jobs.values():
            self._check_files_unchanged(job)
        self._check_scores_comparable()
        self._pending_names = iter(self._names)
        self.is_adaptive = self._optuna is not None

    def list_example_jobs(self) -> list[Job]:
        """Return jobs with the resource requests of the candidates, including unchosen ones."""
        jobs = list(self.jobs.values())
        if len(jobs) < self.count:
            examples = self.sweep.examples
            # Twice, because candidates with the same request may run concurrently.
            jobs += 2 * [build_job(0, item.experiment, self._dependencies) for item in examples]
        return jobs

    def run(
        self,
        on_result: Callable[[Job, Metrics], None],
        placement: Placement,
        callbacks: Sequence[Any],
    ) -> tuple[list[CandidateResult], bool]:
        """Return the ranking, and whether a stop signal arrived."""
        prepare_workers(self.sweep.base, placement)
        scheduler = search.make_scheduler(
            self.sweep, self._build_config, partial(read_earlier_rows, self._directory, self.jobs)
        )
        run = partial(
            run_jobs,
            self._directory,
            on_result=on_result,
            callbacks=callbacks,
            placement=placement,
            trust=self._trust,
        )
        interrupted = run(self, scheduler=scheduler).is_interrupted
        results = [self._read_result(name) for name in self._names if name in self.params]
        finished = [
            item for item in rank_candidates(results, self.sweep.mode) if item.status == "finished"
        ]
        final_jobs = {
            result.trial_name: self._build_job(
                self._get_final_name(result), result.params, is_final=True
            )
            for result in finished[: self.sweep.settings.finalists * (not interrupted)]
        }
        if final_jobs:
            interrupted = run(FixedJobs([*final_jobs.values()])).is_interrupted
        final_results = {name: self._read_result(job.name) for name, job in final_jobs.items()}
        if all(item.status == "finished" for item in final_results.values()):
            results = [
                result._replace(final_scores=final_results[result.trial_name].scores)
                if result.trial_name in final_results
                else result
                for result in results
            ]
        else:
            results += [item for item in final_results.values() if item.status == "failed"]
        return rank_candidates(results, self.sweep.mode), interrupted

    def __next__(self) -> Job:
        while (name := next(self._pending_names)) not in self.jobs:
            assert self._optuna
            self.params[name] = params = self._optuna.ask(name)
            self._write_trial_file(name, _PARAMS_FILE, json.dumps(params))
            try:
                self.jobs[name] = self._build_job(name, params)
                break
            except InputError as error:
                # Each value is valid, but their combination is not.
                self._write_trial_file(name, ERROR_FILE, str(error))
                self._optuna.tell(name, params, None)
        return self.jobs[name]

    def on_job_finished(self, job: Job, metrics: Metrics | None) -> None:
        if self._optuna:
            score = (metrics or {}).get(SCORE, math.nan)
            self._optuna.tell(job.name, self.params[job.name], None if math.isnan(score) else score)

    def _build_job(self, name: str, params: Params, is_final: bool = False) -> Job:
        candidate = self.sweep.build_candidate(params)
        experiment = candidate.experiment
        config = self._build_config(params, is_final, candidate)
        request = config["algorithm"].default_resource_request(config["algorithm_config"])
        # PBT may copy a checkpoint while its trial saves the next.
        checkpoints = CheckpointSettings(
            checkpoint_frequency=1, num_to_keep=3 if self._is_pbt else DEFAULT_CHECKPOINT_COUNT
        )
        return Job(
            *(name, CandidateTrainer, config, request),
            lambda metrics: metrics[ENV_STEPS] >= self.sweep.budget,
            checkpoints,
            max_failures=experiment.max_failures,
            is_on_gpu=config["algorithm_config"].get("device") == CUDA,
            needs_ray=experiment.needs_ray,
        )

    def _build_config(
        self, params: Params, is_final: bool = False, candidate: Candidate | None = None
    ) -> dict[str, Any]:
        """Resolve the candidate here, because its worker may not have the files."""
        sweep, settings = self.sweep, self.sweep.settings
        experiment, evaluation_env, _ = candidate or sweep.build_candidate(params)
        first_seed = (sweep.base.seed or 0) + is_final * settings.seeds
        protocol = {
            "seeds": list(range(first_seed, first_seed + settings.seeds)),
            "first_episode_seed": _FIRST_EPISODE_SEED + is_final * settings.episodes,
            "episodes": settings.episodes,
            "metric": sweep.metric,
            "budget": sweep.budget,
            "rounds": settings.rounds,
            "evaluates_each_round": settings.scheduler != "none" and not is_final,
        }
        return {
            "params": params,
            "protocol": protocol,
            "algorithm": experiment.get_trainable(),
            "algorithm_config": self._dependencies.pin(
                build_trial_config(experiment, self._directory)
            ),
            "evaluation_env": self._dependencies.pin(evaluation_env),
        }

    def _check_files_unchanged(self, job: Job) -> None:
        """Tune's params.json has the env that a trial ran in."""
        if (path := self._directory / job.name / TRIAL_CONFIG_FILE).exists():
            stored_config = read_json(path)
            envs = (item["algorithm_config"]["env_config"] for item in (stored_config, job.config))
            is_same_candidate = stored_config["params"] == job.config["params"]
            if is_same_candidate and operator.ne(*map(self._dependencies.pin, envs)):
                raise InputError(
                    f"--resume: a file of its env has changed since {path.parent} ran."
                )

    def _check_scores_comparable(self) -> None:
        """Early releases scored a candidate against itself where bots now play."""
        for example in self.sweep.examples if is_from_early_release(self._directory) else ():
            if OpponentAssigner(
                load_env_config(example.experiment.env, example.evaluation_env)
            ).notes:
                raise InputError(
                    f"--resume: {self._directory} scored each candidate against itself, and this "
                    "release scores it against bots. Its results stay readable. Start a new sweep."
                )

    def _read_result(self, name: str) -> CandidateResult:
        directory = TrialDirectory(self._directory / name)
        latest, error = directory.read_latest_checkpoint(), directory.read_error()
        params = self._read_params(name) or self.params.get(name, {})
        if not latest:
            return CandidateResult(name, params, "failed" if error else "unfinished", error=error)
        metrics, settings = latest.metrics, self.sweep.settings
        if metrics[ENV_STEPS] >= self.sweep.budget:
            status, error = "finished", None
            for seed in latest.path.glob("seed_*"):
                publish_policies(seed, directory.path / seed.name)
        else:
            status = "stopped" if latest.is_culled else "failed" if error else "unfinished"
        episode_count = settings.episodes if self.sweep.metric.endswith("_rate") else None
        scores = (
            None
            if math.isnan(metrics[SCORE])
            else Scores(_select_group("scores", metrics), episode_count)
        )
        return CandidateResult(name, params, status, metrics[ENV_STEPS], scores, error=error)

    def _get_final_name(self, result: CandidateResult) -> str:
        """Under PBT a trial's params change, so a longer budget can bring other finalists."""
        digest = hashlib.sha256(json.dumps(result.params).encode()).hexdigest()[:6]
        return result.trial_name.replace("trial", "final") + f"_{digest}" * self._is_pbt

    def _read_params(self, name: str) -> Params | None:
        if latest := TrialDirectory(self._directory / name).read_latest_checkpoint():
            stored = _select_group("params", latest.metrics)
            return {key: stored[key] for key in self.sweep.settings.space}
        path = self._directory / name / _PARAMS_FILE
        return read_json(path) if path.exists() else None

    def _write_trial_file(self, name: str, file: str, text: str) -> None:
        (self._directory / name).mkdir(exist_ok=True)
        replace_file(self._directory / name / file, text + "\n")


def _select_group(group: str, metrics: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{group}/"
    return {
        key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)
    }
