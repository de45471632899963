"""Errors for the keys of RLlib's PPO and Stable-Baselines3 in a batched algorithm's `config`.

The nearest spelling is often an unrelated setting, such as `clip_param` for `vf_clip_param`.
"""

from collections.abc import Collection, Iterable

from combatrl.validation.errors import InputError

_EQUIVALENT_KEYS = {
    "observation_filter": "scale_observations",
    "horizon": "env_config.max_steps_per_episode",
    "learning_rate": "lr",
    "policy_kwargs": "model_config",
    "n_envs": "num_envs_per_env_runner",
    "n_epochs": "num_epochs",
    "batch_size": "minibatch_size",
    "gae_lambda": "lambda_",
    "clip_range": "clip_param",
    "max_grad_norm": "grad_clip",
    "ent_coef": "entropy_coeff",
    "vf_coef": "vf_loss_coeff",
}
_UNSUPPORTED_KEYS = (
    *("vf_clip_param", "kl_coeff", "kl_target", "use_kl_loss"),
    *("clip_range_vf", "target_kl", "use_sde"),
)


def reject_foreign_keys(user_keys: Iterable[str], valid_keys: Collection[str]) -> None:
    """Raise one InputError that says what to do with each such key in `user_keys`."""
    messages = []
    for key in user_keys:
        if key in _UNSUPPORTED_KEYS:
            messages.append(f"{key!r} is not supported. Remove it.")
        elif key == "n_steps":
            messages.append(
                f"replace {key!r} with 'train_batch_size_per_learner': n_steps * n_envs."
            )
        elif (equivalent_key := _EQUIVALENT_KEYS.get(key, "")).partition(".")[0] in valid_keys:
            messages.append(f"replace {key!r} with {equivalent_key!r}.")
    if messages:
        raise InputError("\n  ".join(messages))
