"""PQN's own settings. Imports no Ray, so that experiment files are checked quickly."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from combatrl.algorithms.core.plan import MAX_ALLOCATION_BYTES, list_team_indices
from combatrl.algorithms.core.settings import (
    NonNegativeInteger,
    Positive,
    Schedule,
    TrainingSettings,
    interpolate_schedule,
)
from combatrl.algorithms.q_learning.counterfactual_checks import require_sound_counterfactuals
from combatrl.envs.config.base import EnvConfig
from combatrl.policies.networks.architecture import Architecture, Width
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.settings import Count, Fraction, declare_input, one_of

NO_MIXER, VDN, QMIX = MIXERS = "none", "vdn", "qmix"
#: It does not depend on the budget, so that a run can be continued with a larger one.
_EXTERNAL_LR = [(0, 1e-3), (500_000, 5e-5)]


def _check_fractions(schedule: list[tuple[int, float]]) -> list[tuple[int, float]]:
    if (value := max(value for _, value in schedule)) > 1:
        raise InputError(f"must not exceed 1; got {value:g}.")
    return schedule


FractionSchedule = Annotated[
    Schedule,
    declare_input(Fraction | list[tuple[NonNegativeInteger, Fraction]]),
    AfterValidator(_check_fractions),
]


class PQNSettings(TrainingSettings):
    """`config` in an experiment file with `run: BatchedPQN`."""

    architecture: Architecture = Field(
        default_factory=lambda: Architecture(fcnet_use_layernorm=True, outputs_q_values=True),
        alias="model_config",
    )
    scale_rewards: bool = True
    grad_clip: Positive | None = 1.0
    #: The trace decay of the Q(lambda) returns. 0 gives one-step targets.
    lambda_: Fraction = 0.85
    #: The probability of a random legal action during training. Give a number or a schedule.
    epsilon: FractionSchedule = Field([(0, 1.0), (200_000, 0.05)], validate_default=True)
    #: How the Q-values of teammates combine into the value that is trained. `none` trains each
    #: agent separately, `vdn` adds the values, and `qmix` mixes them with a learned network.
    mixer: Annotated[str, one_of("mixer", MIXERS)] = NO_MIXER
    #: The number of hidden units in the mixing network of `qmix`.
    mixing_embed_dim: Annotated[Count, Field(le=1024)] = 8
    #: The number of hidden units in the hypernetwork that gives the mixing network its weights.
    hypernet_embed_dim: Width = 32
    #: Whether each step is also learned from as if the objective's automaton had been in each of
    #: its other states. This needs an `objective`.
    counterfactual: bool = False

    @property
    def trains_teams(self) -> bool:
        return self.mixer != NO_MIXER

    @property
    def critic_sizes(self) -> list[int]:
        """QMIX's hypernetwork takes the place of a centralised critic. See `mixers`."""
        sizes = [self.hypernet_embed_dim, 3 * self.mixing_embed_dim + 1]
        return sizes if self.mixer == QMIX else []

    def get_epsilon(self, env_steps: int) -> float:
        return interpolate_schedule(self.epsilon, env_steps)

    def choose_defaults(self, config: EnvConfig) -> dict[str, Any]:
        return super().choose_defaults(config) | {"num_epochs": 4, "lr": _EXTERNAL_LR}

    def check_env(self, config: EnvConfig) -> None:
        if not (layout := config.action_layout).is_discrete:
            kind = "continuous" if layout.continuous_count else "multi-part"
            raise InputError(
                f"BatchedPQN takes the maximum over a list of actions, and this env has {kind} "
                "actions. Use `run: BatchedPPO`."
            )
        if self.trains_teams:
            self._check_teams(config)
        if self.counterfactual:
            with prefix_errors("counterfactual"):
                self._check_counterfactual(config)

    def _check_teams(self, config: EnvConfig) -> None:
        assignment = config.build_assignment()
        teams = list_team_indices(config, assignment)
        for name, agents in assignment.learners.items():
            if all(len({*team} & {*agents}) < 2 for team in teams):
                raise InputError(
                    f"mixer: {self.mixer} combines the agents of a team that share a policy, and "
                    f"{name!r} has at most one in each team. Give teammates the same learner in "
                    "`seats`, or use `mixer: none`."
                )

    def _check_counterfactual(self, config: EnvConfig) -> None:
        if self.architecture.rnn_output_size:
            raise InputError(
                "is unsound with a recurrent network, whose hidden state depends on the real "
                "automaton states."
            )
        # Each state has an observation and a next observation, and joining them copies both.
        row_bytes = 16 * len(config.feature_names) * require_sound_counterfactuals(config)
        if row_bytes * self.batch_size > MAX_ALLOCATION_BYTES:
            raise InputError(
                "its automaton has too many states for this batch. train_batch_size_per_learner "
                f"may be at most {MAX_ALLOCATION_BYTES // row_bytes:,}."
            )

    @model_validator(mode="after")
    def _check_inactive_keys(self) -> Self:
        if self.evaluation_config.explore:
            raise InputError("evaluation_config.explore: a Q policy is always evaluated greedily.")
        if self.mixer == QMIX:
            self.centralised_critic = True
            return self
        if self.centralised_critic or self.architecture.vf_share_layers:
            key = "centralised_critic" if self.centralised_critic else "vf_share_layers"
            raise InputError(f"{key}: BatchedPQN has no critic. See `mixer: qmix`.")
        for key in ("mixing_embed_dim", "hypernet_embed_dim"):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"{key}: has no effect without `mixer: qmix`.")
        return self
