"""Access to the env calls and the observation connectors of RLlib's env runners."""

from collections.abc import Callable
from typing import Any, Literal

Function = Callable[..., Any]


def wrap_env_call(
    runner: Any, method: Literal["reset", "step"], wrap: Callable[[Function], Function]
) -> None:
    """Replace `runner`'s call of `env.<method>` by `wrap(call)`, also for a recreated env."""
    name = f"_try_env_{method}"
    setattr(runner, name, wrap(getattr(runner, name)))


def get_observation_connectors(runner: Any) -> list[Any]:
    return list(runner._env_to_module.connectors)


def remove_observation_connector(runner: Any, connector_class: type) -> None:
    runner._env_to_module.remove(connector_class)


def freeze_filter(connector: Any) -> None:
    """Stop a MeanStdFilter connector from updating its statistics."""
    connector._update_stats = False


def get_agent_filter(connector: Any, agent_id: str | None) -> Any:
    """Return one agent's filter in a MeanStdFilter connector. A single agent's id is None."""
    return connector._filters[agent_id]
