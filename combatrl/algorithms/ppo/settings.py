"""PPO's own settings. Imports no Ray, so that experiment files are checked quickly."""

import math
from typing import Any

from pydantic import Field, model_validator

from combatrl.algorithms.core.settings import NonNegative, Positive, Schedule, TrainingSettings
from combatrl.envs.config.base import EnvConfig
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Fraction

#: It does not depend on the budget, so that a run can be continued with a larger one.
_EXTERNAL_LR = (0, 1e-3), (200_000, 5e-4), (1_000_000, 2e-4)
_MIN_LR_FACTOR = 0.3


class PPOSettings(TrainingSettings):
    """`config` in an experiment file with `run: BatchedPPO`."""

    #: The trace decay of generalised advantage estimation (GAE). A lower value relies more on the
    #: critic, and a higher one on the sampled rewards.
    lambda_: Fraction = 0.95
    #: How far one update may move the policy. The ratio of an action's new probability to its old
    #: one is clipped to within this distance of 1.
    clip_param: Positive = 0.2
    #: The weight of the entropy bonus, which keeps the policy exploring. Give a number or a
    #: schedule. Self-play's exploiter keeps a schedule's first value.
    entropy_coeff: Schedule = Field(0.01, validate_default=True)
    #: The weight of the critic's loss in the total loss.
    vf_loss_coeff: NonNegative = 0.5

    @model_validator(mode="before")
    @classmethod
    def _reject_counterfactual(cls, content: Any) -> Any:
        if isinstance(content, dict) and "counterfactual" in content:
            raise InputError(
                "counterfactual: is unsound with PPO, which learns only from the actions that its "
                "policy sampled in the real automaton state. Use `run: BatchedPQN`."
            )
        return content

    def choose_defaults(self, config: EnvConfig) -> dict[str, Any]:
        defaults = super().choose_defaults(config)
        continuous_count = config.action_layout.continuous_count
        defaults["model_config"]["fcnet_activation"] = "tanh"
        # One update's KL divergence grows with the number of continuous components.
        lr_factor = max(_MIN_LR_FACTOR, 1 / math.sqrt(max(1, continuous_count)))
        if continuous_count:
            defaults["entropy_coeff"] = 0
        elif len(config.all_agent_ids) == 1:
            # Once a task is solved, the bonus is the only signal, and it undoes the solution.
            defaults["entropy_coeff"] = [(0, 0.01), (500_000, 0.001)]
        return defaults | {
            "scale_rewards": True,
            "num_epochs": 10,
            "lambda_": max(0.8, round(1 - 5 * (1 - defaults["gamma"]), 3)),
            "lr": [(steps, round(lr * lr_factor, 5)) for steps, lr in _EXTERNAL_LR],
        }
