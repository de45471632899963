"""Public hooks into the update of a TorchLearner."""

import threading
from collections.abc import Callable, Iterable
from typing import Any


class UpdateHookMixin:
    """For a TorchLearner. A subclass overrides `run_update`, and its errors reach the caller."""

    _params: Any
    _grad_scalers: Any
    _deferred_error: Exception | None = None

    def run_update(self, batch: Any, **kwargs: Any) -> Any:
        """Run one minibatch's forward pass, backward pass and optimizer step."""
        return super()._uncompiled_update(batch, **kwargs)  # type: ignore[misc]

    def get_trainable_parameters(self) -> Iterable[Any]:
        return self._params.values()

    def has_grad_scaler(self) -> bool:
        return bool(self._grad_scalers)

    def build(self) -> None:
        super().build()  # type: ignore[misc]
        if thread := getattr(self, "_learner_thread", None):
            thread._update_method = self._defer_errors(thread._update_method)

    def update(self, *args: Any, **kwargs: Any) -> Any:
        self._raise_deferred_error()
        return super().update(*args, **kwargs)  # type: ignore[misc]

    def get_state(self, *args: Any, **kwargs: Any) -> Any:
        self._raise_deferred_error()
        return super().get_state(*args, **kwargs)  # type: ignore[misc]

    def _uncompiled_update(self, batch: Any, **kwargs: Any) -> Any:
        return self.run_update(batch, **kwargs)

    def _defer_errors(self, update: Callable[..., Any]) -> Callable[..., None]:
        """APPO and IMPALA update in a thread, and would block forever if it raised."""

        def update_until_error(**kwargs: Any) -> None:
            try:
                if not self._deferred_error:
                    update(**kwargs)
            except Exception as error:
                self._deferred_error = error

        return update_until_error

    def _raise_deferred_error(self) -> None:
        if self._deferred_error and threading.current_thread() is not vars(self)["_learner_thread"]:
            raise self._deferred_error
