"""The parts of a Learner that RLlib's checkpoints omit, or restore when they should not.

Every function takes the Learner first, so that `LearnerGroup.foreach_learner` can run it.
"""

from collections.abc import Mapping
from typing import Any

#: Attributes that training adapts, each a map from module id to a number or a tensor, and the
#: metric under which a Learner logs each.
VARIABLE_METRICS = {
    "curr_log_alpha": "log_alpha_value",
    "curr_kl_coeffs_per_module": "curr_kl_coeff",
    "last_update_ts_by_mid": "last_target_update_ts",
    "_last_update_ts_by_mid": "last_target_update_ts",
}

Variables = dict[str, dict[str, float]]


def get_variables(learner: Any) -> Variables:
    return {
        name: {
            module_id: value.item() if hasattr(value, "item") else value
            for module_id, value in getattr(learner, name).items()
        }
        for name in VARIABLE_METRICS
        if hasattr(learner, name)
    }


def set_variables(learner: Any, variables: Variables) -> None:
    for name in (name for name in VARIABLE_METRICS if hasattr(learner, name)):
        values = getattr(learner, name)
        for module_id, value in variables.get(name, {}).items():
            if hasattr(values[module_id], "fill_"):
                # In place, because an optimizer may hold the tensor.
                values[module_id].data.fill_(value)
            else:
                values[module_id] = value


def get_model_configs(learner: Any) -> dict[str, Any]:
    return {name: module.unwrapped().model_config for name, module in learner.module.items()}


def get_settings(learner: Any) -> dict[str, Any]:
    """Return the values that come from the config, and that a restore would overwrite."""
    return {
        "policies_to_train": learner.config.policies_to_train,
        "param_groups": {
            name: [
                {key: value for key, value in group.items() if key != "params"}
                for group in optimizer.param_groups
            ]
            for name, optimizer in learner._named_optimizers.items()
        },
    }


def set_settings(learner: Any, settings: Mapping[str, Any], env_steps: int) -> None:
    """Apply the result of `get_settings`, and advance the schedules to `env_steps`."""
    learner.config.multi_agent(policies_to_train=settings["policies_to_train"])
    for name, optimizer in learner._named_optimizers.items():
        for group, values in zip(
            optimizer.param_groups, settings["param_groups"][name], strict=True
        ):
            group.update(values)
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        learner._set_optimizer_lr(optimizer, schedule.update(env_steps))
    if hasattr(learner, "entropy_coeff_schedulers_per_module"):
        for module_id, _ in learner.module.items():
            learner.entropy_coeff_schedulers_per_module[module_id].update(env_steps)
