"""The RLlib EnvRunner that steps a whole arena for each forward pass."""

import secrets
import warnings
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics import (
    NUM_ENV_STEPS_SAMPLED,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
    NUM_EPISODES,
)

from combatrl.algorithms.core.collector import Collector
from combatrl.algorithms.core.cpu_tuning import configure_threads
from combatrl.algorithms.core.device_collector import DeviceCollector
from combatrl.algorithms.core.episode_metrics import (
    EpisodeMetrics,
    compute_episode_metrics,
    get_reductions,
)
from combatrl.algorithms.core.plan import load_stage_configs
from combatrl.algorithms.core.rollout import Rollout
from combatrl.algorithms.core.stall_detector import EndingCounts, count_endings
from combatrl.algorithms.population.exploiter import ExploiterRules, build_training_assignment
from combatrl.algorithms.population.league import OpponentSpec, OutcomeCounts
from combatrl.algorithms.population.league_assignment import LeagueAssignment
from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.assignment import PolicyAssignment
from combatrl.arena.builder import find_cuda_incompatibility
from combatrl.arena.seeding import spawn_seeds
from combatrl.envs.adapters import spaces
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.registry import load_env_config
from combatrl.evaluation.episodes import run_episodes
from combatrl.jit.devices import CPU, CUDA
from combatrl.jit.threads import use_threads
from combatrl.ray_support.algorithm_internals import is_component_selected
from combatrl.ray_support.env_registry import receive_objects
from combatrl.validation.errors import SettingWarning

_TRAINING_STREAM, _EVALUATION_STREAM, _ACTION_STREAM = range(3)
#: About 5 ms of multiplications in one step's forward pass.
_MIN_SHARED_COST = 1 << 28


class SamplingResult(NamedTuple):
    rollout: Rollout
    episode_metrics: EpisodeMetrics
    league_outcomes: OutcomeCounts
    ending_counts: EndingCounts


class StepCounts(NamedTuple):
    """The part of an episode's interface that RLlib's evaluation calls."""

    step_count: int
    num_agents: int

    def env_steps(self) -> int:
        return self.step_count

    def agent_steps(self) -> int:
        return self.step_count * self.num_agents


class BatchedEnvRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.settings = config.get_settings()
        receive_objects()
        #: The env of evaluation. Training uses the env of the current curriculum stage.
        self.env_config = load_env_config(config.env, config.env_config)
        self.assignment = self.env_config.build_assignment()
        self._module_ids = list(build_training_assignment(self.env_config, self.settings).learners)
        self._run_seed = secrets.randbits(64) if config.seed is None else config.seed
        game = self.env_config.make_game(self.assignment, 1)
        self._spaces = (spaces.create_observation_space(game), spaces.create_action_space(game))
        self.module = config.get_multi_rl_module_spec(spaces=self.get_spaces()).build()
        #: With `device: cuda`, the learner's modules, which then sample. `module` is on the CPU.
        self.device_module: Any = None
        #: Whether the current stage's arena is on the device.
        self.samples_on_device = False
        self._stage: int | None = None
        self._num_evaluations = 0
        num_cpus = (
            config.num_cpus_per_env_runner
            if self.worker_index
            else config.num_cpus_for_main_process
        )
        self._num_threads = None if num_cpus is None else max(1, int(num_cpus))

    def collect_rollout(
        self, env_steps: int, stage: int = 0, opponents: Sequence[OpponentSpec] = ()
    ) -> SamplingResult:
        """Sample this runner's part of a training batch. `env_steps` is the run's step count."""
        if stage != self._stage:
            self._start_stage(stage, env_steps, opponents)
        arena = self._collector.arena
        if self._league:
            self._league.update_opponents(opponents, arena, env_steps)
        self._collector.epsilon = self.settings.get_epsilon(env_steps)
        rng = self._create_action_rng(env_steps)
        thread_count = self._num_threads
        if self.env_config.is_external:
            # An idle thread polls for milliseconds, on a core that the env's workers need.
            cost = max(module.actor.multiplication_count for module in self.module.values())
            thread_count = thread_count if cost * arena.rewards.size > _MIN_SHARED_COST else 1
        with nullcontext() if self.samples_on_device else configure_threads(thread_count):
            rollout, episodes = self._collector.collect_rollout(self.settings.steps_per_env, rng)
        outcomes = self._league.count_outcomes(arena, episodes) if self._league else {}
        metrics = compute_episode_metrics(arena, episodes)
        return SamplingResult(rollout, metrics, outcomes, count_endings(arena, episodes))

    def sample(self, *, num_episodes: int | None = None, **kwargs: Any) -> list[Any]:
        """Run `num_episodes` evaluation episodes, on seeds that training does not use.

        Without `num_episodes`, return one training rollout.
        """
        env_steps = self.num_env_steps_sampled_lifetime
        if num_episodes is None:
            return [deepcopy(self.collect_rollout(env_steps, self._stage or 0).rollout)]
        self._num_evaluations += 1
        seeds = self._spawn_seeds(
            num_episodes, _EVALUATION_STREAM, env_steps, self._num_evaluations
        )
        assignment = self._build_evaluation_assignment()
        arena = self.env_config.create_arena(1, assignment=assignment)
        with configure_threads(self._num_threads):
            batches = run_episodes(self.env_config, assignment, seeds)
            return [self._log_evaluation(arena, episodes) for episodes in batches]

    def discard_episodes(self) -> None:
        """Make the next rollout start new episodes in every env."""
        self._stage = None

    def stop(self) -> None:
        if collector := vars(self).get("_collector"):
            collector.arena.close()
        self.discard_episodes()

    def get_metrics(self) -> dict[str, Any]:
        return self.metrics.reduce()

    def get_spaces(self) -> dict[str, Any]:
        keys = (INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES, *self._module_ids)
        return dict.fromkeys(keys, self._spaces)

    def assert_healthy(self) -> None:
        assert self.module

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        state = {NUM_ENV_STEPS_SAMPLED_LIFETIME: self.num_env_steps_sampled_lifetime}
        if is_component_selected(self, COMPONENT_RL_MODULE, components, not_components):
            state[COMPONENT_RL_MODULE] = self.module.get_state()
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if (weights := state.get(COMPONENT_RL_MODULE)) is not None:
            self.module.set_state(
                ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            )
        if NUM_ENV_STEPS_SAMPLED_LIFETIME in state:
            self.num_env_steps_sampled_lifetime = int(state[NUM_ENV_STEPS_SAMPLED_LIFETIME])

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def _start_stage(self, stage: int, env_steps: int, opponents: Sequence[OpponentSpec]) -> None:
        settings = self.settings
        config = load_stage_configs(self.config.env, settings)[stage]
        assignment, self._league = build_training_assignment(config, settings), None
        for module in (*self.module.values(), *(self.device_module or {}).values()):
            module.actor.set_entity_layout(config.entity_layout)
        actors = [self.module[name].actor for name in assignment.learners]
        if settings.self_play:
            self._league = LeagueAssignment(config, assignment, settings.self_play, actors[0])
            self._league.update_opponents(opponents, None, env_steps)
            assignment = self._league.assignment
        seeds = self._spawn_training_seeds(env_steps)
        self.samples_on_device = bool(self.device_module) and _check_cuda(config, assignment)
        if self.samples_on_device and self._league:
            self._league.move_to_device()
        device = CUDA if self.samples_on_device else CPU
        arena = config.create_arena(len(seeds), seeds, assignment=assignment, device=device)
        if self.samples_on_device:
            actors = [self.device_module[name].actor for name in assignment.learners]
            self._collector: Collector = DeviceCollector(
                arena, actors, settings.exploring_starts, settings.allows_tf32
            )
        else:
            if settings.centralised_critic:
                arena.game.enable_global_states()
            # Its first reset starts up to this many workers for an external env.
            with use_threads(self._num_threads):
                self._collector = Collector(
                    arena, actors, settings.exploring_starts, settings.aligns_agents
                )
        self._collector.recorder = self.config.create_step_recorder(arena)
        if settings.self_play and settings.has_exploiter:
            column = config.side_mirror.side_column if config.side_mirror else None
            self._collector.exploiter_rules = ExploiterRules(arena, settings.self_play, column)
        self._stage = stage

    def _spawn_training_seeds(self, env_steps: int) -> np.ndarray:
        """The seeds depend on `env_steps`, so that a restored run or runner gets new episodes."""
        return self._spawn_seeds(self.settings.num_envs_per_env_runner, _TRAINING_STREAM, env_steps)

    def _create_action_rng(self, env_steps: int) -> np.random.Generator:
        return np.random.default_rng(self._spawn_seeds(1, _ACTION_STREAM, env_steps))

    def _spawn_seeds(self, count: int, stream: int, *counters: int) -> np.ndarray:
        return spawn_seeds(count, self._run_seed, self.worker_index or 0, stream, *counters)

    def _build_evaluation_assignment(self) -> PolicyAssignment:
        """Give each trained policy its actor, so that the arena computes its actions."""
        config = self.config if self.config.in_evaluation else self.settings.evaluation_config
        actors = {name: module.actor for name, module in self.module.items()}
        if self.settings.architecture.is_entity_network:
            layout = self.env_config.entity_layout
            actors = {name: actor.copy_with_layout(layout) for name, actor in actors.items()}
        players = {
            player: replace(player, actor=actors[player.name], samples=config.explore)
            for player in self.assignment.players
            if player.learns
        }
        replacements = {
            (agent_id, player.name): players[player]
            for agent_id, candidates in self.assignment.candidates.items()
            for player in candidates
            if player.learns
        }
        return self.assignment.replace_learners(
            lambda agent_id, name: replacements[agent_id, name], self.assignment.agent_ids
        )

    def _log_evaluation(self, arena: Arena, episodes: FinishedEpisodes) -> StepCounts:
        for name, values in compute_episode_metrics(arena, episodes).items():
            for metric, reduction in get_reductions(name).items():
                for value in values[~np.isnan(values)].tolist():
                    self.metrics.log_value(tuple(metric.split("/")), value, reduce=reduction)
        step_count = int(episodes.lengths.sum())
        self.metrics.log_value(NUM_EPISODES, len(episodes.lengths), reduce="sum")
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED, step_count, reduce="sum")
        return StepCounts(step_count, len(arena.agent_ids))


def _check_cuda(config: EnvConfig, assignment: PolicyAssignment) -> bool:
    """Return whether the env can run on a CUDA device, and warn if it cannot."""
    if reason := find_cuda_incompatibility(config.to_arena_spec(assignment)):
        message = f"device: the env steps on the CPU, because {reason}. Only learning uses the GPU."
        warnings.warn(message, SettingWarning, stacklevel=2)
    return not reason
