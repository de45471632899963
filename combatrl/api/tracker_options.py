"""The experiment trackers that training also logs to."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TrackerOptions:
    """The `--wandb-*` and `--mlflow-uri` flags."""

    #: The Weights & Biases project to log to.
    wandb_project: str | None = None
    #: The Weights & Biases API key. Defaults to wandb's own login.
    wandb_key: str | None = field(default=None, repr=False)
    #: The run's name in Weights & Biases. Defaults to the trial's name.
    wandb_run_name: str | None = None
    #: The MLflow store to log to.
    mlflow_uri: str | None = None

    @property
    def needs_ray(self) -> bool:
        """Tune's callback for W&B logs through Ray actors."""
        return bool(self.wandb_project or self.wandb_key or self.wandb_run_name)

    def create_callbacks(self, experiment_name: str) -> list[Any]:
        from combatrl.experiments.trackers import make_trackers

        wandb_options = self.wandb_project, self.wandb_key, self.wandb_run_name
        return make_trackers(*wandb_options, self.mlflow_uri, experiment_name)
