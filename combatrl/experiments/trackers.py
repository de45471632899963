"""Tune's logging callbacks, by the names that the command line gives them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray.tune import Callback

from combatrl.validation.errors import InputError


def make_trackers(
    wandb_project: str | None,
    wandb_key: str | None,
    wandb_run_name: str | None,
    mlflow_uri: str | None,
    name: str,
) -> list[Callback]:
    callbacks = []
    if wandb_project or wandb_key or wandb_run_name:
        with _require_package("wandb"):
            import wandb  # noqa: F401
            from ray.air.integrations.wandb import WandbLoggerCallback

        named = {"name": wandb_run_name} if wandb_run_name else {}
        callbacks.append(
            WandbLoggerCallback(wandb_project or name, name, api_key=wandb_key, **named)
        )
    if mlflow_uri:
        with _require_package("mlflow"):
            import mlflow  # noqa: F401
            from ray.air.integrations.mlflow import MLflowLoggerCallback

        callbacks.append(MLflowLoggerCallback(mlflow_uri, experiment_name=name))
    return callbacks


@contextmanager
def _require_package(package: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(f"this needs a package: pip install {package}") from None
