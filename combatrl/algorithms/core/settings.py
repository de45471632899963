"""The settings of every batched algorithm, under RLlib's names. Imports no Ray."""

import math
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.seat_map import MAX_POOL_SIZE
from combatrl.evaluation.episodes import MAX_EPISODES
from combatrl.jit.devices import CPU, CUDA, DEVICES
from combatrl.policies.networks.architecture import Architecture
from combatrl.validation.errors import InputError
from combatrl.validation.settings import (
    Count,
    Fraction,
    Integer,
    Number,
    Settings,
    merge_settings,
    one_of,
)

MAX_BATCH_STEPS = 1 << 22
MAX_STAGES = 100
MAX_EPOCHS = 10_000
MAX_THREADS = 1024
MAX_DAMAGE_FACTOR = 100
#: RLlib's default `max_seq_len`, which is accepted even if a rollout is shorter.
_RLLIB_MAX_SEQ_LEN = 20
STAGE_STEPS = "steps"
#: The name of the policy that `self_play.exploiter_share` adds.
EXPLOITER = "exploiter"
_BATCH_KEY, _ENV_COUNT_KEY = "train_batch_size_per_learner", "num_envs_per_env_runner"
_EXTERNAL_BATCH_SIZE, _EXTERNAL_ENV_COUNT = 2048, 32
#: RLlib adds a runner's index to the seed and passes it to NumPy's 32-bit global generator.
MAX_TRAINING_SEED = (1 << 31) - 1

NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
NonNegativeInteger = Annotated[Integer, Field(ge=0)]


def _check_schedule(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    if points[0][0] != 0 or any(before[0] >= after[0] for before, after in pairwise(points)):
        raise InputError("a schedule must be [[steps, value], ...], with steps increasing from 0.")
    return points


def _serialize_schedule(points: list[tuple[int, float]]) -> Any:
    return points[0][1] if len(points) == 1 else points


_SchedulePoints = list[tuple[NonNegativeInteger, NonNegative]]
#: A constant, or `[[env steps, value], ...]`: linear interpolation, then the last value.
Schedule = Annotated[
    _SchedulePoints,
    BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [(0, value)],
        NonNegative | _SchedulePoints,
    ),
    Field(min_length=1),
    AfterValidator(_check_schedule),
    PlainSerializer(_serialize_schedule),
]


def interpolate_schedule(schedule: list[tuple[int, float]], env_steps: int) -> float:
    steps, values = np.transpose(schedule)
    return float(np.interp(env_steps, steps, values))


class EvaluationOverrides(Settings):
    #: Whether evaluation samples actions, instead of taking the most likely one.
    explore: bool = False
    #: The env to evaluate in: an `env_file`, or keys that override the training env's.
    env_config: dict[str, Any] = Field({})


class StageSettings(Settings):
    """One stage of a curriculum."""

    #: The stage's env: an `env_file`, or keys that override `config.env_config`.
    env_config: dict[str, Any] = Field({})
    #: The stage ends when any of these values is reached. A key is `steps`, for the env steps in
    #: this stage, or an episode metric such as `env_runners/win_rate`.
    until: dict[str, Number] = Field({})


class SelfPlaySettings(Settings):
    #: Scripted policies and saved runs (`run:DIRECTORY`) that are always in the opponent pool.
    bots: list[str] = Field([], max_length=MAX_POOL_SIZE)
    #: The number of env steps between the copies of the learner that join the pool.
    snapshot_every: Count = 1_000_000
    #: The largest number of copies in the pool. A full pool drops the one whose neighbours are
    #: closest in time, so that it spans the whole run.
    max_snapshots: Annotated[Integer, Field(ge=2, le=MAX_POOL_SIZE)] = 10
    #: How strongly the sampling prefers opponents that the learner loses to. An opponent's weight
    #: grows with `(1 - score) ** focus`, where `score` is the learner's against it.
    focus: NonNegative = 2
    #: The fraction of episodes in which the learner plays both teams, and learns from both.
    mirror_share: Fraction = 0
    #: The fraction of episodes against the exploiter, a second policy that trains only to beat the
    #: learner. Its snapshots play half of them. The pool gets the episodes that this and
    #: `mirror_share` leave.
    exploiter_share: Fraction = 0
    #: The env step at which the exploiter starts, as a copy of the learner. Until then, its
    #: episodes are mirror play.
    exploiter_start: NonNegativeInteger = 0
    #: In combat and Battle, each of the exploiter's episodes multiplies its damage by a random
    #: factor between 1 and this. The learner then needs a defence with a margin of safety.
    exploiter_damage: Annotated[Number, Field(ge=1, le=MAX_DAMAGE_FACTOR)] = 1
    #: The fraction of the pool's episodes that are played against `bots`. Snapshots get the rest.
    bot_share: Annotated[Fraction, Field(gt=0)] = 0.5

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if (total := self.mirror_share + self.exploiter_share) >= 1:
            raise InputError(f"mirror_share + exploiter_share must be less than 1; got {total:g}.")
        for key in ("exploiter_start", "exploiter_damage"):
            if (
                not self.exploiter_share
                and getattr(self, key) != type(self).model_fields[key].default
            ):
                raise InputError(f"{key}: has no effect without exploiter_share.")
        return self


class TrainingSettings(Settings):
    """`config` in an experiment file. An algorithm's subclass adds its own keys."""

    #: The env's settings: `env_file` names an env file, and any other key overrides that file's.
    #: Without `env_file`, the keys override the game's default file.
    env_config: dict[str, Any] = Field({})
    #: The seed of the initial weights, the sampled actions and the episodes. The default is 0.
    seed: Annotated[NonNegativeInteger, Field(le=MAX_TRAINING_SEED)] | None = None
    #: How much RLlib logs.
    log_level: Annotated[str, one_of("log level", ["DEBUG", "INFO", "WARN", "ERROR"])] = "WARN"
    #: The deep learning framework. Only `torch` is supported.
    framework: Annotated[str, one_of("framework", ["torch"])] = "torch"
    #: Where sampling and learning run. `cuda` keeps the envs and the networks on one GPU.
    device: Annotated[str, one_of("device", DEVICES)] = CPU
    #: The layers of the policy's networks.
    architecture: Architecture = Field(default_factory=Architecture, alias="model_config")
    #: Whether observations are standardised by their running mean and standard deviation, which are
    #: saved with the policy.
    scale_observations: bool = True
    #: Whether rewards are divided by the running standard deviation of the discounted return before
    #: learning. Metrics keep the env's units.
    scale_rewards: bool = False
    #: The number format of the matrix products in the learner's dense layers. `auto` selects
    #: `bfloat16` for wide networks on a CPU with AVX-512 BF16. Weights and acting always use
    #: `float32`.
    precision: Annotated[str, one_of("precision", ["auto", "float32", "bfloat16"])] = "auto"
    #: Whether the critic also reads the other learning agents' observations, or the env's global
    #: state, as in MAPPO. The policy still acts on its own observation.
    centralised_critic: bool = False
    #: The fraction of episodes that begin with a random number of random actions, so that the
    #: policy also learns in states that good play never reaches. Those actions are not learned
    #: from, and those episodes are left out of the metrics.
    exploring_starts: Annotated[Fraction, Field(lt=1)] = 0
    #: Trains against a pool of opponents that holds earlier copies of the learner. `{}` turns it on
    #: with the defaults.
    self_play: SelfPlaySettings | None = None
    #: Stages that are trained in order, each with its own changes to the env.
    curriculum: list[StageSettings] = Field([], max_length=MAX_STAGES)
    #: A saved run whose weights training starts from: one directory for all learners, or a mapping
    #: from learner name to directory.
    initial_weights: Annotated[
        dict[str, str],
        BeforeValidator(
            lambda runs: runs if isinstance(runs, dict) else {"*": str(runs)} if runs else {},
            str | dict[str, str],
        ),
    ] = Field({})

    #: The discount factor. A reward that comes `n` steps later counts `gamma ** n` times as much.
    gamma: Fraction = 0.99
    #: The learning rate of the optimiser. Give a number, or a schedule `[[env steps, value],
    #: ...]` that is interpolated linearly.
    lr: Schedule = Field(1e-3, validate_default=True)
    #: Whether the Muon optimiser updates the weight matrices with more than 16 rows and columns.
    #: Adam updates the other parameters. Muon suits minibatches of several thousand samples.
    use_muon: bool = False
    #: Losses that plugins add, each with its weight. A weight is a number or a schedule.
    extra_losses: dict[str, Schedule] = Field({})
    #: The limit on the norm of the whole gradient. `null` turns clipping off.
    grad_clip: Positive | None = 0.5
    #: The number of env steps that are sampled before each update of the policy. It must be a
    #: multiple of the number of parallel envs.
    train_batch_size_per_learner: Annotated[Count, Field(le=MAX_BATCH_STEPS)] = 16384
    #: The number of samples in each gradient step.
    minibatch_size: Count = 2048
    #: The number of passes over each batch.
    num_epochs: Annotated[Count, Field(le=MAX_EPOCHS)] = 2

    #: The number of remote processes that sample, each with one CPU. With 0 the main process
    #: samples, which is fastest for small networks.
    num_env_runners: NonNegativeInteger = 0
    #: The number of envs that each sampling process steps in parallel.
    num_envs_per_env_runner: Annotated[Count, Field(le=MAX_BATCH_STEPS)] = 512
    #: The number of threads for sampling and learning. The default is the number of cores that the
    #: process may use, up to 16, divided among concurrent trials.
    num_cpus_for_main_process: Annotated[Count, Field(le=MAX_THREADS)] | None = None
    #: The number of remote processes that learn. With 0 the main process learns. Batch and
    #: minibatch sizes are for each learner.
    num_learners: NonNegativeInteger = 0
    #: The fraction of a GPU that each learner uses, while sampling stays on CPUs. To do both on a
    #: GPU, use `device: cuda` instead.
    num_gpus_per_learner: Fraction = 0

    #: An iteration trains on further batches until it has sampled this many env steps. Metrics are
    #: reported once per iteration.
    min_sample_timesteps_per_iteration: NonNegativeInteger = 0
    #: An iteration trains on further batches until it has lasted this many seconds.
    min_time_s_per_iteration: NonNegative | None = None
    #: Episode metrics are averaged over the iteration's episodes, or over this many of the latest
    #: episodes if that is more.
    metrics_num_episodes_for_smoothing: Count = 100
    #: The number of iterations between evaluations during training. By default there are none.
    evaluation_interval: NonNegativeInteger | None = None
    #: The number of episodes in each evaluation during training.
    evaluation_duration: Annotated[Count, Field(le=MAX_EPISODES)] = 100
    #: The number of remote processes that evaluate. With 0 the main process evaluates.
    evaluation_num_env_runners: NonNegativeInteger = 0
    #: How evaluation during training differs from sampling.
    evaluation_config: EvaluationOverrides = Field(default_factory=EvaluationOverrides)

    @property
    def num_envs(self) -> int:
        return self.num_envs_per_env_runner * max(1, self.num_env_runners)

    @property
    def steps_per_env(self) -> int:
        return self.batch_size // self.num_envs

    @property
    def batch_size(self) -> int:
        return self.train_batch_size_per_learner * max(1, self.num_learners)

    @property
    def trains_teams(self) -> bool:
        """Whether the loss is a function of a team's rows, which minibatches then keep together."""
        return False

    @property
    def critic_sizes(self) -> list[int]:
        """The output size of each of the critic's layers. Empty without a critic."""
        return [*self.architecture.fcnet_hiddens, 1]

    @property
    def aligns_agents(self) -> bool:
        """Whether the learner combines the agents of a step. See `Collector`."""
        return self.centralised_critic or self.trains_teams

    @property
    def has_exploiter(self) -> bool:
        return bool(self.self_play and self.self_play.exploiter_share)

    @property
    def learns_mixed_strategy(self) -> bool:
        """Whether the policy is meant to sample its actions, which makes it harder to exploit."""
        has_mirror_play = bool(self.self_play and self.self_play.mirror_share)
        return (has_mirror_play or self.has_exploiter) and not self.architecture.outputs_q_values

    @property
    def allows_tf32(self) -> bool:
        return self.precision != "float32"

    def get_epsilon(self, env_steps: int) -> float | None:
        """Return the probability of a random action, or None to sample from the actor's logits."""
        return None

    def check_env(self, config: EnvConfig) -> None:
        """Raise InputError if the algorithm cannot train on `config`. Called for each stage."""

    def choose_defaults(self, config: EnvConfig) -> dict[str, Any]:
        """Return the defaults for an external env, whose steps cost far more than learning does.

        They may depend on the keys in `model_fields_set`.
        """
        user_config = {key: getattr(self, key) for key in self.model_fields_set}
        runner_count, batch_size = max(1, self.num_env_runners), user_config.get(_BATCH_KEY)
        env_count = user_config.get(_ENV_COUNT_KEY, _EXTERNAL_ENV_COUNT)
        if batch_size is None:
            batch_size = max(_EXTERNAL_BATCH_SIZE, user_config.get("minibatch_size", 1))
            step_count = -(-batch_size // (env_count * runner_count))
            batch_size = max(step_count, self.architecture.max_seq_len) * env_count * runner_count
        elif _ENV_COUNT_KEY not in user_config:
            env_count = math.gcd(env_count, batch_size // runner_count)
        width = 64 if len(config.feature_names) <= 16 else 128
        arena = config.create_arena(1)
        row_count = batch_size * len(arena.agent_ids)
        # A critic that looks far past a short time limit only extrapolates. A verdict is terminal.
        gamma = 0.99 if arena.monitors else min(max(0.9, 1 - 2.5 / arena.max_steps), 0.99)
        return {
            "gamma": round(gamma, 3),
            _ENV_COUNT_KEY: env_count,
            _BATCH_KEY: batch_size,
            "minibatch_size": min(max(1, row_count // 8), batch_size),
            "model_config": {"fcnet_hiddens": [width, width]},
        }

    def apply_env_defaults(self, config: EnvConfig) -> Self:
        """Return a validated copy in which every key has a value."""
        defaults = self.choose_defaults(config) if config.is_external else {}
        user_config = self.model_dump(by_alias=True, exclude_unset=True)
        return self.parse(
            merge_settings(merge_settings(type(self)().to_dict(), defaults), user_config)
        )

    def list_changed_evaluation_keys(self) -> list[str]:
        """Return the evaluation keys whose values differ from the defaults."""
        defaults = type(self)()
        keys = ("evaluation_duration", "evaluation_num_env_runners", "evaluation_config")
        return [key for key in keys if getattr(self, key) != getattr(defaults, key)]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @model_validator(mode="after")
    def _check_device(self) -> Self:
        for key in ("num_env_runners", "num_learners", "num_gpus_per_learner"):
            if self.device == CUDA and getattr(self, key):
                raise InputError(
                    f"{key}: must be 0 with `device: cuda`, which samples and learns in one "
                    "process. To sample on CPUs and learn on GPUs, use `device: cpu` with "
                    "num_gpus_per_learner."
                )
        return self

    @model_validator(mode="after")
    def _check_batch_sizes(self) -> Self:
        if not self.model_fields_set >= {_BATCH_KEY, _ENV_COUNT_KEY, "minibatch_size"}:
            return self  # `apply_env_defaults` has yet to choose the others.
        if self.batch_size % self.num_envs:
            raise InputError(
                f"train_batch_size_per_learner: must be a multiple of the {self.num_envs} "
                "parallel envs (num_envs_per_env_runner on each runner), such as "
                f"{max(1, self.steps_per_env) * self.num_envs}."
            )
        if self.minibatch_size > self.train_batch_size_per_learner:
            raise InputError("minibatch_size: must not exceed train_batch_size_per_learner.")
        if self.architecture.max_seq_len > max(self.steps_per_env, _RLLIB_MAX_SEQ_LEN):
            raise InputError(
                f"model_config.max_seq_len: a batch holds only {self.steps_per_env} steps of each "
                "env. Raise train_batch_size_per_learner, or lower num_envs_per_env_runner."
            )
        return self
