"""Raises an error at a NaN or an infinity. RLlib would zero the gradient and continue."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
import tree  # type: ignore[import-untyped]
from ray.rllib.core.columns import Columns

from combatrl.ray_support.learner_hooks import UpdateHookMixin
from combatrl.ray_support.runner_hooks import wrap_env_call
from combatrl.validation.errors import RunError

_METRIC = "num_non_finite_env_outputs"
_ENV_MESSAGE = "the env returned a NaN or infinite observation or reward."


class FiniteLearnerMixin(UpdateHookMixin):
    """For a TorchLearner. Raises RunError instead of applying a non-finite update."""

    _is_loss_defined = True

    def compute_losses(self, *, fwd_out: Any, batch: Any) -> Any:
        # RLlib divides by the number of unmasked rows, and a minibatch may have none.
        masks = [batch[module_id].get(Columns.LOSS_MASK) for module_id in fwd_out]
        self._is_loss_defined = all(mask is None or mask.any() for mask in masks)
        losses = super().compute_losses(fwd_out=fwd_out, batch=batch)  # type: ignore[misc]
        if self._is_loss_defined:
            for module_id, loss in losses.items():
                _require_finite(f"the loss of {module_id!r}", [loss])
        return losses

    def postprocess_gradients(self, gradients_dict: Any) -> Any:
        # A gradient scaler overflows by design, and then skips the update.
        if self._is_loss_defined and not self.has_grad_scaler():
            _require_finite("a gradient", gradients_dict.values())
        return super().postprocess_gradients(gradients_dict)  # type: ignore[misc]

    def run_update(self, batch: Any, **kwargs: Any) -> Any:
        try:
            result = super().run_update(batch, **kwargs)
        except ValueError as error:
            # torch.distributions validates its parameters before there is a loss.
            if "to satisfy the constraint" not in str(error):
                raise
            raise _create_error("the action distribution") from None
        # The norm also overflows for finite weights that would overflow in a forward pass.
        _require_finite(
            "the weights", (tensor.detach().norm() for tensor in self.get_trainable_parameters())
        )
        return result


def install_env_checks(*, env_runner: Any, **_: Any) -> None:
    """An `on_environment_created` callback. It needs `require_finite_env_outputs` as well."""
    # RLlib calls this again when it replaces a failed env.
    if not hasattr(env_runner, "checks_env_outputs"):
        env_runner.checks_env_outputs = True
        wrap_env_call(env_runner, "reset", partial(_add_output_check, env_runner, 1))
        wrap_env_call(env_runner, "step", partial(_add_output_check, env_runner, 2))


def require_finite_env_outputs(*, result: dict[str, Any], **_: Any) -> None:
    """An `on_train_result` callback, which runs before the iteration's checkpoint."""
    for phase_result in (result, result.get("evaluation", {})):
        if phase_result.get("env_runners", {}).get(_METRIC):
            raise RunError(_ENV_MESSAGE)


def _add_output_check(
    runner: Any, output_count: int, method: Callable[..., Any]
) -> Callable[..., Any]:
    """Check the first `output_count` results of `method`: the observations, then the rewards."""

    def call_and_check(*args: Any, **kwargs: Any) -> Any:
        results = method(*args, **kwargs)
        if not isinstance(results, tuple) or _is_finite(results[:output_count]):
            return results
        if not runner.worker_index:
            raise RunError(_ENV_MESSAGE)
        # RLlib restarts a remote runner that raises, so it reports through a metric instead.
        runner.metrics.log_value(_METRIC, 1, reduce="lifetime_sum")
        return tree.map_structure(_replace_non_finite, results[0]), *results[1:]

    return call_and_check


def _is_finite(values: Any) -> bool:
    for leaf in map(np.asarray, tree.flatten(values)):
        if leaf.dtype.kind == "f" and not np.isfinite(leaf).all():
            return False
        # A multi-agent env's rewards are an array of dicts.
        if leaf.dtype == object and leaf.ndim and not _is_finite(leaf.tolist()):
            return False
    return True


def _replace_non_finite(value: Any) -> Any:
    return np.nan_to_num(value, posinf=0, neginf=0)


def _require_finite(name: str, tensors: Iterable[Any]) -> None:
    if not all(torch.isfinite(tensor).all() for tensor in tensors if torch.is_tensor(tensor)):
        raise _create_error(name)


def _create_error(name: str) -> RunError:
    return RunError(
        f"{name} became NaN or infinite. Lower the learning rate, set grad_clip, or check the "
        "env's observations and rewards."
    )
