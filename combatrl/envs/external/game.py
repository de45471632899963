"""A batch of external envs as a `Game`."""

import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from combatrl.envs.external.gymnasium_steppers import SingleAgentStepper, VectorStepper
from combatrl.envs.external.metrics_recorder import ExternalMetricsRecorder
from combatrl.envs.external.multi_agent_steppers import ParallelStepper, TurnBasedStepper
from combatrl.envs.external.stepper import (
    SEED_MODULUS,
    ExternalRules,
    SharedArrays,
    Stepper,
    load_kernels,
)
from combatrl.envs.external.worker import (
    CLOSE,
    ForkedWorker,
    InlineWorker,
    WorkerError,
    allocate_shared,
)
from combatrl.games.game import (
    NO_EXTRA_COLUMNS,
    AgentStatus,
    ExtraColumns,
    Game,
    GlobalStates,
)
from combatrl.jit.threads import get_thread_count
from combatrl.policies.spaces.actions import name_mask_columns
from combatrl.system.global_generators import seed_global_generators
from combatrl.validation.errors import InputError, RunError

TEAM_OUTCOME_NAMES = ("win", "loss", "draw")
#: The timeout for creating an env is at least this long.
MIN_CREATION_TIMEOUT_SECONDS = 60.0
MAX_WORKERS = 256
#: A further worker pays if each then has this much work in a step.
_MIN_SECONDS_PER_WORKER = 250e-6
#: A command from `_DRAW` upwards renders the env at index `command - _DRAW`.
_STEP, _RESET, _CREATE, _DRAW = range(4)
_GAME_ARRAYS = SharedArrays._fields[: SharedArrays._fields.index("reset_mask")]
_STEPPER_CLASSES: dict[str, type[Stepper]] = {
    "single": SingleAgentStepper,
    "vector": VectorStepper,
    "parallel": ParallelStepper,
    "rllib": ParallelStepper,
    "aec": TurnBasedStepper,
}


class ExternalGame(Game):
    """Its arrays are in shared memory. The first reset starts the workers and their envs."""

    default_weights: ClassVar = {"native": 1.0}
    outcome_names = ()
    accepts_invalid_actions = False
    is_external = True
    metrics_recorder_class = ExternalMetricsRecorder

    def __init__(
        self,
        rules: ExternalRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        self.rules, description = rules, rules.description
        vars(self).update(
            action_names=name_mask_columns(description.action_layout),
            outcome_names=TEAM_OUTCOME_NAMES if rules.teams else (),
        )
        super().__init__(
            *(num_envs, description.agent_ids, controlled_indices, description.feature_names),
            description.label_names,
            min(description.max_steps or rules.step_limit, rules.step_limit),
            *(extra_columns, description.image_shape, description.action_layout),
            description.observation_dtype,
        )
        is_uint8 = self.observations.dtype == np.uint8
        self.observation_bounds = (0, 255) if is_uint8 else (-np.inf, np.inf)
        self._columns = np.argsort(self.controlled_indices).tolist()
        for name in _GAME_ARRAYS:
            setattr(self, name, allocate_shared((array := getattr(self, name)).shape, array.dtype))
        self.masks[:, self._columns] = [codec.full_mask for codec in description.action_codecs]
        self.timesteps = allocate_shared([num_envs], np.int64)
        self.step_seconds = allocate_shared([num_envs], np.float64)
        self._reset_mask = allocate_shared([num_envs], bool)
        self._status = AgentStatus(*allocate_shared((3, *self.masks.shape[:2]), bool))
        self._is_multi_agent = description.kind not in ("single", "vector")
        if self._is_multi_agent or not description.resets_partially:
            self.agent_status = self._status
        if not description.resets_partially:
            self.is_resetting = np.zeros(num_envs, bool)
        self._returns = np.zeros(self.masks.shape[:2])
        self._workers: list[ForkedWorker | InlineWorker] = []
        self._step_count = 0
        weakref.finalize(self, _close_workers, self._workers)

    def enable_global_states(self) -> None:
        if size := self.rules.description.state_size:
            self.global_states = GlobalStates(
                *allocate_shared((2, self.num_envs, size), np.float32)
            )

    def reset(self, mask: np.ndarray) -> None:
        self._reset_mask[:] = mask
        if not self._workers:
            self._start_workers()
        if self.rules.teams:
            self._returns[mask] = 0
        self._run_command(_RESET, self._workers)

    def step(self) -> None:
        self._step_count += 1
        if self.is_resetting is not None:
            self.is_resetting[:] = ~(
                self._status.is_active[:, 0] | self.terminated | self.truncated
            )
        self._run_command(_STEP, self._workers)
        if not self._is_multi_agent:
            if self._step_count >= self.rules.step_limit:
                self.truncated |= (self.timesteps >= self.rules.step_limit) & ~self.terminated
            if status := self.agent_status:
                status.terminated[:, 0], status.truncated[:, 0] = self.terminated, self.truncated
        if self.rules.teams:
            self._write_outcomes()

    def draw(self, env_index: int) -> np.ndarray:
        env_id = self.rules.env_id
        if self.rules.description.kind == "vector":
            raise InputError(f"{env_id} is a vector env, which does not render one episode.")
        if not self.rules.description.can_render:
            raise InputError(f"{env_id} has no 'rgb_array' in metadata['render_modes'].")
        (worker,) = (
            worker
            for worker, env_range in zip(self._workers, self._env_ranges, strict=True)
            if env_index in env_range
        )
        return self._run_command(_DRAW + env_index, [worker])

    def format_action(self, env_index: int, column: int) -> str:
        codec = self.rules.description.action_codecs[self.controlled_indices[column]]
        (action,) = codec.decode(self.actions[env_index, column][None])
        with np.printoptions(precision=2, threshold=8, linewidth=1000, suppress=True):
            return str(action)

    def close(self) -> None:
        _close_workers(self._workers)

    def get_cuda_incompatibility(self) -> str:
        return f"{self.rules.env_id} is Python code"

    def _start_workers(self) -> None:
        rules, core_count = self.rules, get_thread_count()
        vector_size = rules.description.vector_size
        instance_count = -(-self.num_envs // vector_size)
        count = _choose_worker_count(rules, instance_count, core_count)
        limits = (np.arange(count + 1) * instance_count // count * vector_size).tolist()
        self._env_ranges = [range(a, min(b, self.num_envs)) for a, b in pairwise(limits)]
        # While every core has a worker, polling would delay one of them.
        self._polls = count == 1 or count < core_count
        members = (
            *(getattr(self, name) for name in _GAME_ARRAYS),
            *(self._reset_mask, self.timesteps, self.step_seconds, *self._status),
            *(self.global_states or np.zeros((2, self.num_envs, 0))),
        )
        arrays = SharedArrays._make(members)
        load_kernels()
        worker_class = InlineWorker if rules.num_workers == 0 else ForkedWorker
        for env_range in self._env_ranges:
            self._workers.append(worker_class(_EnvGroup(rules, arrays, env_range, self._columns)))
        self._run_command(_CREATE, self._workers)

    def _run_command(self, command: int, workers: Sequence[ForkedWorker | InlineWorker]) -> Any:
        if not workers:
            raise RuntimeError(f"the envs of {self.rules.env_id} are closed. Call reset() first.")
        timeout = self.rules.timeout_seconds
        if command >= _CREATE:
            timeout = max(timeout, MIN_CREATION_TIMEOUT_SECONDS)
        try:
            for worker in workers:
                worker.submit(command)
            for worker in workers:
                result = worker.wait(timeout, self._polls)
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerError):
                raise RunError(self._describe_failure(command, error)) from error.__cause__
            raise
        return result

    def _describe_failure(self, command: int, error: WorkerError) -> str:
        step, seed = self.timesteps[error.env_index], self.seeds[error.env_index] % SEED_MODULUS
        call = {_STEP: f"at step {step}", _RESET: "in the reset (step 0)"}.get(
            command, f"to render step {step}"
        )
        location = (
            "in its constructor" if command == _CREATE else f"{call} of the episode with {seed=!s}"
        )
        return f"the env {self.rules.env_id} failed {location}: {error}"

    def _write_outcomes(self) -> None:
        """The team with the higher mean return leads. The arena reads this as an episode ends."""
        self._returns += self.components[:, :, 0]
        teams = [[self._columns[index] for index in team] for team in self.rules.teams]
        lead = self._returns[:, teams[0]].mean(1) - self._returns[:, teams[1]].mean(1)
        for columns, margin in zip(teams, (lead, -lead), strict=True):
            outcomes = np.stack([margin > 0, margin < 0, margin == 0], 1)
            self.outcomes[:, columns, : len(TEAM_OUTCOME_NAMES)] = outcomes[:, None]


class _EnvGroup:
    """Executes one worker's commands. It has no reference to the game, which closes it."""

    def __init__(
        self, rules: ExternalRules, arrays: SharedArrays, env_range: range, columns: Sequence[int]
    ) -> None:
        self._rules, self._arrays, self._env_range, self._columns = (
            rules,
            arrays,
            env_range,
            columns,
        )
        self._steppers: list[Stepper] = []

    def __call__(self, command: int, progress: memoryview) -> np.ndarray | None:
        if command >= _DRAW:
            return self._steppers[0].draw(command - _DRAW)
        if command == _CREATE:
            self._create_steppers(progress)
        elif self._rules.is_probe:
            counters = self._arrays.timesteps if command == _STEP else self._arrays.seeds
            seed_global_generators(int(counters[0]))
        for stepper in self._steppers:
            if command == _STEP:
                stepper.step()
            elif command == _RESET:
                stepper.reset()
            elif command == CLOSE:
                stepper.close()
        return None

    def _create_steppers(self, progress: memoryview) -> None:
        rules, env_range = self._rules, self._env_range
        if rules.num_workers != 0:
            # Forked workers would otherwise repeat each other's global random numbers.
            seed_global_generators(int(self._arrays.seeds[env_range.start]) % SEED_MODULUS)
        kind = rules.description.kind
        size = rules.description.vector_size if kind == "vector" else len(env_range)
        for offset in range(0, len(env_range), size):
            stepper = _STEPPER_CLASSES[kind](
                rules, self._arrays, env_range[offset : offset + size], self._columns, progress
            )
            self._steppers.append(stepper)
            stepper.create_envs()


def _choose_worker_count(rules: ExternalRules, instance_count: int, core_count: int) -> int:
    count = rules.num_workers
    if count is None:
        useful_count = int(instance_count * rules.step_seconds / _MIN_SECONDS_PER_WORKER)
        count = MAX_WORKERS if rules.shares_state else min(core_count, useful_count)
    count = max(1, min(count, instance_count))
    if rules.shares_state and count < instance_count:
        raise InputError(
            f"instances of {rules.env_id} in one process affect each other, as through a global or "
            f"class variable, so each of the {instance_count} envs needs a worker. Remove that "
            f"state, or leave num_workers unset and use at most {MAX_WORKERS} envs."
        )
    return count


def _close_workers(workers: list[ForkedWorker | InlineWorker]) -> None:
    while workers:
        workers.pop().close()
