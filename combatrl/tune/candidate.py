"""The Tune trial of one candidate: all its seeds, trained and evaluated together.

So a scheduler or a search acts on the mean over seeds, and not on one seed's noise.
"""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune

from combatrl.algorithms.checkpoints.state import restore_algorithm, save_algorithm
from combatrl.algorithms.core.cpu_tuning import configure_threads
from combatrl.algorithms.rllib_builtin.actors import assign_algorithm_policies
from combatrl.envs.registry import load_env_config
from combatrl.evaluation import summary
from combatrl.evaluation.episodes import make_seed_range
from combatrl.evaluation.learning_curves import TRAINING_METRICS, select_episode_metrics
from combatrl.jit.devices import CUDA
from combatrl.jit.graphs import run_concurrently
from combatrl.ray_support.algorithm_internals import detach_system_monitor
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.tune.sweep_file import LEAST_SATISFIED

SCORE, ROUND = "score", "round"


class CandidateTrainer(tune.Trainable):
    """Its config has the `params`, what they resolve to, and the `protocol` that all share."""

    #: Whether a checkpoint may run code. The trial's actor sets it.
    trust = False

    def setup(self, config: dict[str, Any]) -> None:
        self._protocol, seeds = config["protocol"], config["protocol"]["seeds"]
        settings = config["algorithm_config"]
        # The seeds train in sequence, so their remote runners and learners share one trial's CPUs.
        cpu_fraction = math.floor(1e4 / len(seeds)) / 1e4
        for count, cpus in (
            ("num_env_runners", "num_cpus_per_env_runner"),
            ("num_learners", "num_cpus_per_learner"),
        ):
            if settings.get(count) or settings.get(f"evaluation_{count}"):
                settings = settings | {cpus: cpu_fraction}
        if settings.get("num_learners") and (gpus := settings.get("num_gpus_per_learner")):
            settings |= {"num_gpus_per_learner": gpus * cpu_fraction, "num_cpus_per_learner": 0}
        self._algorithms = {seed: config["algorithm"](settings | {"seed": seed}) for seed in seeds}
        self._steps = dict.fromkeys(seeds, 0)
        self._evaluation_config = load_env_config(settings["env"], config["evaluation_env"])

    def step(self) -> dict[str, Any]:
        budget, rounds = self._protocol["budget"], self._protocol["rounds"]
        round_number = min(rounds, min(self._steps.values()) * rounds // budget + 1)
        start_time = time.monotonic()
        training: dict[str, dict[str, Any]] = {str(seed): {} for seed in self._algorithms}

        def train_seed(seed: int) -> None:
            while self._steps[seed] * rounds < round_number * budget:
                metrics = self._algorithms[seed].train()
                self._steps[seed] = int(metrics[ENV_STEPS])
                training[str(seed)] |= select_episode_metrics(metrics.get("env_runners", {}))

        if self.config["algorithm_config"].get("device") == CUDA:
            run_concurrently([partial(train_seed, seed) for seed in self._algorithms])
        else:
            for seed in self._algorithms:
                train_seed(seed)
        steps = min(self._steps.values())
        result = {
            ROUND: min(rounds, steps * rounds // budget),
            ENV_STEPS: steps,
            "trained_steps": sum(self._steps.values()),
            "training_seconds": time.monotonic() - start_time,
            "params": self.config["params"],
            TRAINING_METRICS: training,
        }
        if self._protocol["evaluates_each_round"] or steps >= budget:
            scores = {
                str(seed): self._evaluate(algorithm) for seed, algorithm in self._algorithms.items()
            }
            return result | {SCORE: float(np.mean([*scores.values()])), "scores": scores}
        return result | {SCORE: math.nan, "scores": dict.fromkeys(map(str, self._steps), math.nan)}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        for seed, algorithm in self._algorithms.items():
            save_algorithm(algorithm, Path(checkpoint_dir, f"seed_{seed}"))

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        for seed, algorithm in self._algorithms.items():
            restore_algorithm(algorithm, Path(checkpoint_dir, f"seed_{seed}"), self.trust)
            self._steps[seed] = int(algorithm.metrics.peek(("env_runners", ENV_STEPS), default=0))

    def cleanup(self) -> None:
        for algorithm in self._algorithms.values():
            detach_system_monitor(algorithm)
            algorithm.stop()

    def _evaluate(self, algorithm: Any) -> float:
        env, protocol = self._evaluation_config, self._protocol
        seeds = make_seed_range(protocol["first_episode_seed"], protocol["episodes"])
        with configure_threads(1):
            result = summary.evaluate_assignment(
                env, assign_algorithm_policies(algorithm, env, env.samples_by_default), seeds
            )
        if protocol["metric"] == LEAST_SATISFIED:
            return min(result["satisfaction"].values())
        return result[protocol["metric"]]
