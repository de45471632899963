"""The RLlib Algorithm that alternates between collecting a rollout and training on it."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import ALL_MODULES
from ray.rllib.utils import metrics as keys
from ray.tune.utils import flatten_dict

from combatrl.algorithms.checkpoints.migrations import read_early_config
from combatrl.algorithms.checkpoints.state import check_restore
from combatrl.algorithms.core.config import BatchedConfig
from combatrl.algorithms.core.env_runner import StepCounts
from combatrl.algorithms.core.episode_metrics import (
    EPISODE_METRICS_SETTLED,
    NUM_VIOLATIONS,
    VIOLATION_RATE,
    EpisodeMetrics,
    MetricsWindow,
    count_episodes,
)
from combatrl.algorithms.core.learner import RolloutData
from combatrl.algorithms.core.plan import StageLayout, load_stage_configs
from combatrl.algorithms.core.rollout import Rollout
from combatrl.algorithms.core.settings import EXPLOITER
from combatrl.algorithms.core.stall_detector import STALL_WARNING, EndingCounts, StallDetector
from combatrl.algorithms.population.curriculum import Curriculum
from combatrl.algorithms.population.league import League
from combatrl.envs.config.base import REPLAY_KEYS
from combatrl.envs.external.factories import list_named_objects
from combatrl.jit.devices import CPU, CUDA, validate_device
from combatrl.policies.files import load_critic, load_policy, remove_policy, save_policy
from combatrl.policies.policy import Policy, PolicyMetadata
from combatrl.policies.tensor_layout import export_arrays, load_arrays
from combatrl.policies.threads import limit_torch_threads
from combatrl.ray_support.algorithm_internals import (
    DirectMetricsLogger,
    detach_system_monitor,
    get_local_learner,
)
from combatrl.ray_support.deferred_start import defer_ray_start
from combatrl.ray_support.env_registry import share_objects
from combatrl.ray_support.learner_group import bind_learners_to_loopback
from combatrl.ray_support.patching import patch_attributes
from combatrl.ray_support.resources import TRIALS_PER_GPU
from combatrl.ray_support.start import start_ray
from combatrl.storage.checksums import write_manifest
from combatrl.storage.run_layout import (
    CHECKPOINT_METADATA_FILE,
    CONSTRUCTOR_FILE,
    POLICIES,
    SNAPSHOTS,
)
from combatrl.system.atomic_writes import sync_tree
from combatrl.system.version import VERSION
from combatrl.validation.errors import InputError, RunError, SettingWarning, match_choice

#: A checkpoint may be saved into a directory that holds other files too.
_CHECKPOINT_ENTRIES = (
    *("algorithm_state.pkl", CONSTRUCTOR_FILE, CHECKPOINT_METADATA_FILE),
    *(POLICIES, SNAPSHOTS),
    *("env_runner", "eval_env_runner", "learner_group"),
)


class BatchedAlgorithm(Algorithm):
    """A subclass implements `get_default_config`, whose result names the settings and the learner.

    Every checkpoint also contains `policies/`, which `combatrl.load_policy` reads without Ray.
    """

    #: Set while `checkpoints.state` saves or restores, so that no file is verified twice.
    is_checked_by_caller = False
    #: False if the caller issues the warning that a result holds under `STALL_WARNING`.
    issues_stall_warning = True
    _has_reported_stall = False

    def __init__(self, config: BatchedConfig | dict[str, Any] | None = None, **kwargs: Any) -> None:
        if not isinstance(config, BatchedConfig):
            content, config_class = dict(config or {}), type(self.get_default_config())
            # A checkpoint stores the config's state, which names its class.
            parse = config_class.from_state if "class" in content else config_class.from_dict
            config = parse(content)
            if "class" in content:
                config.device = _select_restore_device(config.device)
        config = config.copy_resolved()
        self._settings = settings = config.get_settings()
        # Checkpoints store the config, and must not depend on the source run's directory.
        config.initial_weights = {}
        self._stages = load_stage_configs(config.env, settings)
        self._layouts = [StageLayout.from_env_config(stage, settings) for stage in self._stages]
        #: The policies that a checkpoint publishes: all but self-play's exploiter.
        self._policy_names = list(self._stages[0].build_assignment().learners)
        self.curriculum = Curriculum(settings.curriculum)
        self.league = League(settings.self_play) if settings.self_play else None
        self._learner_results: dict[str, dict[str, float]] = {}
        if config.num_learners:
            bind_learners_to_loopback()
        if config.has_remote_workers:
            start_ray()
            share_objects(list_named_objects(config.env))
        # With a seed and a CPU build of torch, RLlib would turn on deterministic mode. That imports
        # torch's compiler, and our CPU operations are deterministic without it.
        with (
            defer_ray_start(),
            patch_attributes(torch, use_deterministic_algorithms=lambda _: None),
        ):
            super().__init__(config, **kwargs)
        detach_system_monitor(self)
        self._config_dict = self.config.to_dict()
        if settings.device == CUDA:
            self.env_runner.device_module = get_local_learner(self.learner_group).module
        self._discard_episodes()
        for name, directory in settings.initial_weights.items():
            module = self.env_runner.module[name]
            policy = load_policy(directory)
            load_arrays(module.actor, export_arrays(policy.network))
            if module.reward_scaler:
                module.reward_scaler.set_statistics(policy.metadata.reward_statistics or {})
            if critic := module.get_critic_modules():
                load_critic(Path(directory), critic)
            self.set_weights({name: module.get_state()})

    def setup(self, config: BatchedConfig) -> None:
        self.metrics = DirectMetricsLogger(root=True, stats_cls_lookup=config.stats_cls_lookup)
        super().setup(config)

    @classmethod
    def from_checkpoint(cls, path: Any, *args: Any, **kwargs: Any) -> Any:
        if not (isinstance(path, str | Path) and (content := read_early_config(Path(path)))):
            return super().from_checkpoint(path, *args, **kwargs)
        algorithm = cls(content | {"class": type(cls.get_default_config())})
        algorithm.restore_from_path(Path(path).resolve())
        return algorithm

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        """A main process that uses whichever cores are free reserves one."""
        content = config.to_dict() if isinstance(config, BatchedConfig) else config
        num_cpus = content.get("num_cpus_for_main_process") or 1
        content = content | {"num_cpus_for_main_process": num_cpus}
        if content.get("device") == CUDA:
            content |= {"device": CPU, "num_gpus_per_learner": 1 / TRIALS_PER_GPU}
        return super().default_resource_request(content)

    def training_step(self) -> None:
        env_steps, stage = self.env_steps, self.curriculum.stage
        layout, opponents = self._layouts[stage], []
        if self.league:
            self._update_league(self.league, env_steps)
            opponents = self.league.list_opponents()
        with self.metrics.log_time((keys.TIMERS, keys.ENV_RUNNER_SAMPLING_TIMER)):
            group = self.env_runner_group
            samples = group.foreach_env_runner(
                lambda runner: _collect_rollout(runner, env_steps, stage, opponents),
                local_env_runner=group.num_healthy_remote_workers() == 0,
            )
        for error in (sample for sample in samples if isinstance(sample, RunError)):
            raise error
        if not samples:
            return
        rollouts, episode_metrics, league_outcomes, ending_counts = zip(*samples, strict=True)
        rollout = Rollout.concatenate(rollouts)
        self._record_sampling(rollout, episode_metrics, ending_counts)
        if self.league:
            for outcomes in league_outcomes:
                self.league.record_outcomes(outcomes)

        with self.metrics.log_time((keys.TIMERS, keys.LEARNER_UPDATE_TIMER)):
            results, *_ = self.learner_group.update(
                training_data=RolloutData(rollout=rollout, layout=layout),
                timesteps={keys.NUM_ENV_STEPS_SAMPLED_LIFETIME: env_steps},
            )
            self._learner_results |= results
        with self.metrics.log_time((keys.TIMERS, keys.SYNCH_WORKER_WEIGHTS_TIMER)):
            if not self.env_runner.samples_on_device:
                self._sync_weights()

    def step(self) -> dict[str, Any]:
        results = super().step()
        if self.env_runner.samples_on_device:
            # Checkpoints and `get_module` read the copy on the CPU.
            self._sync_weights()
        results[keys.ENV_RUNNER_RESULTS] |= self._metrics_window.reduce()
        results[keys.LEARNER_RESULTS] |= self._learner_results
        results[keys.NUM_ENV_STEPS_SAMPLED_LIFETIME] = self.env_steps
        # Short episodes finish first, so rates are biased until the longest could have finished.
        max_steps = self._layouts[self.curriculum.stage].max_steps
        if not self._stages[self.curriculum.stage].has_step_limit:
            max_steps = min(max_steps, 2 * results[keys.ENV_RUNNER_RESULTS]["episode_len_max"])
        min_steps = max_steps * self._settings.num_envs
        is_settled = (
            self._metrics_window.is_full and self.env_steps - self._window_start_step >= min_steps
        )
        results[EPISODE_METRICS_SETTLED] = is_settled
        self._report_stall(results)
        if self.league:
            results["self_play"] = self.league.compute_metrics()
        if self._settings.curriculum:
            results["curriculum_stage"] = self.curriculum.stage
            metrics = flatten_dict({keys.ENV_RUNNER_RESULTS: results[keys.ENV_RUNNER_RESULTS]})
            if self.curriculum.advance_stage(metrics if is_settled else {}, self.env_steps):
                self._discard_episodes()
        return results

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        stage = (self.curriculum.stage, self.curriculum.stage_start_step)
        league = self.league and self.league.get_state()
        return super().get_state(*args, **kwargs) | {"curriculum": stage, "league": league}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        stage, self.curriculum.stage_start_step = state.get("curriculum", (0, 0))
        self.curriculum.stage = min(stage, len(self._stages) - 1)
        if self.league and state.get("league"):
            self.league.set_state(state["league"], self.env_steps)
        self._discard_episodes()

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.learner_group.set_weights(weights)
        self._sync_weights()

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # Algorithm's own method copies the whole frozen config again for every result.
        metrics = super(Algorithm, self).get_auto_filled_metrics(*args, **kwargs)
        return metrics | {"config": self._config_dict} if "config" in metrics else metrics

    @property
    def env_steps(self) -> int:
        key = (keys.ENV_RUNNER_RESULTS, keys.NUM_ENV_STEPS_SAMPLED_LIFETIME)
        return int(self.metrics.peek(key, default=0))

    def get_trained_policy(self, name: str | None = None) -> Policy:
        """Return a copy of a policy's current state. A run with one learner needs no name."""
        stage = self._stages[self.curriculum.stage]
        agent_indices = self._layouts[self.curriculum.stage].agent_indices
        if name is None and len(self._policy_names) == 1:
            (name,) = self._policy_names
        name = match_choice("policy", name, agent_indices)
        actor = self.env_runner.module[name].actor.copy_with_layout(stage.entity_layout)
        actor.requires_grad_(False)
        agent_ids = stage.build_assignment().agent_ids
        reward_scaler = self.env_runner.module[name].reward_scaler
        spaces = stage.get_space_descriptions(agent_ids[agent_indices[name][0]])
        metadata = PolicyMetadata(
            combatrl_version=VERSION,
            name=name,
            architecture=actor.architecture,
            feature_names=list(stage.feature_names),
            image_shape=stage.image_shape,
            action_names=list(stage.action_names),
            action_layout=None if stage.action_layout.is_discrete else stage.action_layout,
            side_mirror=stage.side_mirror if actor.architecture.mirror_sides else None,
            entity_layout=stage.entity_layout if actor.entity_encoder else None,
            observation_space=spaces[0],
            action_space=spaces[1],
            reward_statistics=reward_scaler and reward_scaler.get_statistics(),
            env_steps=self.env_steps,
            seats=[agent_ids[index] for index in agent_indices[name]],
            samples_by_default=self._settings.learns_mixed_strategy or None,
            env=self.config.env,
            env_config={k: v for k, v in stage.to_dict().items() if k not in REPLAY_KEYS},
        )
        return Policy(actor, metadata)

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.save_to_path(checkpoint_dir)

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        path = Path(super().save_to_path(path, **kwargs))
        for name in self._policy_names:
            critic = self.env_runner.module[name].get_critic_modules()
            # RLlib lets a checkpoint be saved over an older one.
            remove_policy(path / POLICIES / name)
            save_policy(self.get_trained_policy(name), path / POLICIES / name, critic)
        if self.league:
            self.league.save_snapshots(self.get_trained_policy(), path / SNAPSHOTS)
        if not self.is_checked_by_caller:
            write_manifest(path, _CHECKPOINT_ENTRIES)
            sync_tree(path)
        return str(path)

    def restore_from_path(self, path: str | Path, *args: Any, **kwargs: Any) -> None:
        is_full_restore = not (args or kwargs.get("component")) and Path(path).is_dir()
        needs_check = is_full_restore and not self.is_checked_by_caller
        with check_restore(self, Path(path), trust=True) if needs_check else nullcontext():
            super().restore_from_path(path, *args, **kwargs)

    def _update_league(self, league: League, env_steps: int) -> None:
        """Take the snapshots that are due, and start the exploiter as a copy of the learner."""
        (learner,) = self._policy_names
        if league.is_snapshot_due(env_steps):
            modules = self.env_runner.device_module or self.env_runner.module
            league.add_snapshot(export_arrays(modules[learner].actor), env_steps)
            if league.has_exploiter_started:
                league.add_exploiter_snapshot(export_arrays(modules[EXPLOITER].actor), env_steps)
        if league.is_exploiter_due(env_steps):
            league.has_exploiter_started = True
            (weights,) = self.learner_group.get_weights([learner]).values()
            self.set_weights({EXPLOITER: weights})

    def _discard_episodes(self) -> None:
        """Discard running episodes and the metrics window, after a restore or a stage change."""
        self.env_runner_group.foreach_env_runner(lambda runner: runner.discard_episodes())
        self._metrics_window = MetricsWindow(self._settings.metrics_num_episodes_for_smoothing)
        self._window_start_step, stage = self.env_steps, self.curriculum.stage
        self._stall_detector = StallDetector(self._stages[stage], self._settings.num_envs)

    def _report_stall(self, results: dict[str, Any]) -> None:
        if self._has_reported_stall:
            return
        if message := self._stall_detector.describe_stall(self.env_steps - self._window_start_step):
            results[STALL_WARNING], self._has_reported_stall = message, True
            if self.issues_stall_warning:
                warnings.warn(message, SettingWarning, stacklevel=2)

    def _sync_weights(self) -> None:
        runners, learners = self.env_runner_group, self.learner_group
        if runners.num_remote_env_runners() or not learners.is_local:
            runners.sync_weights(from_worker_or_learner_group=learners, timeout_seconds=None)
        else:
            # RLlib's `sync_weights` would use NumPy and the object store even for a local runner.
            with torch.no_grad(), limit_torch_threads():
                for source, target in self._weight_pairs:
                    target.copy_(source)
            if self._settings.architecture.plugin_network:
                # Its forward pass may replace a buffer instead of updating it.
                del self._weight_pairs

    @cached_property
    def _weight_pairs(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each tensor of the local learner, with the local runner's. Both are updated in place."""
        modules = get_local_learner(self.learner_group).module, self.env_runner.module
        return [
            pair
            for name in self._layouts[0].agent_indices
            for pair in zip(*(module[name].list_tensors() for module in modules), strict=True)
        ]

    def _record_sampling(
        self,
        counts: Rollout | StepCounts,
        episode_metrics: Sequence[EpisodeMetrics],
        ending_counts: Sequence[EndingCounts],
    ) -> None:
        """The sequences have one entry for each env runner."""
        self._metrics_window.extend(episode_metrics)
        self._log_counters(counts, count_episodes(episode_metrics))
        self._stall_detector.add_counts(ending_counts)
        if VIOLATION_RATE in episode_metrics[0]:
            count = sum(int(batch[VIOLATION_RATE].sum()) for batch in episode_metrics)
            key = keys.ENV_RUNNER_RESULTS, NUM_VIOLATIONS
            self.metrics.log_value(key, count, reduce="lifetime_sum")

    def _log_counters(self, rollout: Rollout | StepCounts, num_episodes: int) -> None:
        sampled, trained = (keys.ENV_RUNNER_RESULTS,), (keys.LEARNER_RESULTS, ALL_MODULES)
        for group, key, count in (
            (sampled, keys.NUM_EPISODES, num_episodes),
            (sampled, keys.NUM_ENV_STEPS_SAMPLED, rollout.env_steps()),
            (trained, keys.NUM_ENV_STEPS_TRAINED, rollout.env_steps()),
            (trained, keys.NUM_MODULE_STEPS_TRAINED, rollout.agent_steps()),
        ):
            self.metrics.log_value((*group, key), count, reduce="sum")
            self.metrics.log_value((*group, f"{key}_lifetime"), count, reduce="lifetime_sum")


def _collect_rollout(runner: Any, *arguments: Any) -> Any:
    """Return an env's failure. If it were raised, RLlib would restart a remote runner and go on."""
    try:
        return runner.collect_rollout(*arguments)
    except RunError as error:
        return error


def _select_restore_device(stored_device: str) -> str:
    """A checkpoint from a GPU also opens on a machine without one."""
    try:
        return validate_device(stored_device)
    except InputError:
        message = f"device: the checkpoint used {stored_device}. Without a GPU, it runs on the CPU."
        warnings.warn(message, SettingWarning, stacklevel=2)
        return CPU
