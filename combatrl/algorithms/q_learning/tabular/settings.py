"""TabularQ's settings. Imports no Ray or torch, so that experiment files are checked quickly."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from combatrl.algorithms.core.settings import MAX_BATCH_STEPS, TrainingSettings
from combatrl.algorithms.q_learning.counterfactual_checks import require_sound_counterfactuals
from combatrl.algorithms.q_learning.settings import FractionSchedule
from combatrl.algorithms.q_learning.tabular.table_size import count_game_states, count_goal_states
from combatrl.arena.objective import SHAPING, VERDICT
from combatrl.envs.config.base import EnvConfig
from combatrl.games.temporal import Payoff
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.policies.networks.architecture import MAX_TABLE_VALUES, Architecture
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.settings import Count, Fraction, one_of

INDEPENDENT, NASH, MINIMAX = EQUILIBRIA = "none", "nash", "minimax"
#: The limit on envs times combinations of the goals' states.
MAX_EXPERIENCES_PER_STEP = 1 << 20
_USED_KEYS = (
    *("equilibrium", "counterfactual", "gamma", "lr", "epsilon", "initial_q", "observe_time_left"),
    *("env_config", "curriculum", "seed", "log_level", "framework", "num_cpus_for_main_process"),
    *("train_batch_size_per_learner", "num_envs_per_env_runner"),
    *("min_sample_timesteps_per_iteration", "min_time_s_per_iteration"),
    *("metrics_num_episodes_for_smoothing", "evaluation_interval", "evaluation_duration"),
    "evaluation_config",
)


class TabularQSettings(TrainingSettings):
    """`config` in an experiment file with `run: TabularQ`."""

    #: How agents value the next state. With `none`, each takes its own best Q-value. `nash` and
    #: `minimax` are for two agents, which learn the values of joint actions and play a Nash
    #: equilibrium or the strategy with the best worst case.
    equilibrium: Annotated[str, one_of("equilibrium", EQUILIBRIA)] = INDEPENDENT
    #: Whether each step is also learned from as if the objectives' automata had been in each of
    #: their other states. This needs an `objective`.
    counterfactual: bool = False
    gamma: Fraction = 0.95
    #: The learning rate, as a number or a schedule. By default, the `n`-th update of a Q-value has
    #: the rate `100 / (99 + n)`.
    lr: FractionSchedule | None = None  # type: ignore[assignment]
    #: The probability of a random legal action during training. Give a number or a schedule.
    epsilon: FractionSchedule = Field([(0, 0.1)], validate_default=True)
    #: The value that every Q-value starts at. One above every return makes the agent try each
    #: action. The default is 2, scaled by the weight of `verdict` and by a reward machine's
    #: rewards.
    initial_q: Payoff | None = None
    #: Whether the table has separate rows for each timestep. Use it where the horizon is short
    #: enough to change the best action.
    observe_time_left: bool = False
    #: The number of env steps between reports, and between changes of a schedule.
    train_batch_size_per_learner: Annotated[Count, Field(le=MAX_BATCH_STEPS)] = 8192
    #: The number of parallel envs that share the table. More envs take less time per step, and
    #: fewer envs need fewer steps.
    num_envs_per_env_runner: Annotated[Count, Field(le=MAX_BATCH_STEPS)] = 64
    # These two describe a table to the code that all algorithms share.
    architecture: Architecture = Field(
        default_factory=lambda: Architecture(fcnet_hiddens=[]), alias="model_config"
    )
    minibatch_size: Count = 1

    @classmethod
    def get_usable_key_names(cls) -> tuple[str, ...]:
        return _USED_KEYS

    def get_initial_q(self, config: EnvConfig) -> float:
        """The default is twice the most that a goal can pay, which exceeds shaped returns too."""
        if self.initial_q is not None:
            return float(self.initial_q)
        if not (config.goals and config.weights[VERDICT] > 0):
            return 2.0
        max_value = max(
            -min(goal.potentials) if isinstance(goal, RewardMachine) else 1.0
            for goal in config.goals.values()
        )
        return 2 * max(0.0, max_value) * max(config.weights[VERDICT], config.weights[SHAPING])

    def choose_defaults(self, config: EnvConfig) -> dict[str, Any]:
        defaults = super().choose_defaults(config)
        return {key: value for key, value in defaults.items() if key in _USED_KEYS}

    def check_env(self, config: EnvConfig) -> None:
        if not config.action_layout.is_discrete:
            raise InputError("TabularQ needs one discrete action. Use `run: BatchedPPO`.")
        assignment, objective = config.build_assignment(), config.to_arena_spec().objective
        is_joint, row_count = self.equilibrium != INDEPENDENT, count_game_states(config)
        pools = [assignment.candidates[agent] for agent in assignment.agent_ids]
        if is_joint and not [*map(len, pools), len(assignment.learners)] == [1, 1, 2]:
            raise InputError(
                f"equilibrium: {self.equilibrium} needs exactly two trained agents, each with a "
                f"learner of its own and no pool; got the learners {list(assignment.learners)} "
                f"for the agents {list(assignment.agent_ids)}. See `seats`."
            )
        if self.counterfactual:
            with prefix_errors("counterfactual"):
                require_sound_counterfactuals(config, is_joint)
        if objective and objective.num_features:
            state_count = count_goal_states(objective)
            row_count *= state_count * (objective.horizon if self.observe_time_left else 1)
            if self.counterfactual and state_count * self.num_envs > MAX_EXPERIENCES_PER_STEP:
                raise InputError(
                    f"counterfactual: {state_count:,} automaton states times {self.num_envs:,} "
                    f"envs exceed the limit of {MAX_EXPERIENCES_PER_STEP:,} experiences a step."
                )
        elif self.observe_time_left:
            raise InputError("observe_time_left: needs an `objective` and temporally_extended.")
        column_count = config.action_layout.mask_size ** (1 + is_joint)
        if (value_count := row_count * column_count * len(assignment.learners)) > MAX_TABLE_VALUES:
            raise InputError(
                f"the Q-table could have {value_count:,} values ({row_count:,} states of the game "
                f"and its monitors), and the limit is {MAX_TABLE_VALUES:,}. Use BatchedPQN."
            )

    @model_validator(mode="after")
    def _reject_unused_keys(self) -> Self:
        for name, field in type(self).model_fields.items():
            key, default = field.alias or name, field.get_default(call_default_factory=True)
            if key not in _USED_KEYS and getattr(self, name) != default:
                raise InputError(
                    f"TabularQ does not use {key!r}. It takes: {', '.join(_USED_KEYS)}."
                )
        return self
