"""`list_names`, the function behind `combatrl list`."""

import json
from collections.abc import Iterator
from typing import Any

from combatrl.api.arguments import Overrides, parse_env_arguments
from combatrl.api.results import Result
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.objective_definitions import load_builtin_objectives
from combatrl.envs.registry import COMBAT, COMBAT_TEAMS, ENV_CONFIGS, resolve_env_id
from combatrl.games.combat.profiles import ProfileRegistry
from combatrl.games.game import get_label_prefix
from combatrl.storage.imports import allow_imports
from combatrl.validation.errors import match_choice
from combatrl.validation.paths import SHIPPED_DIRECTORY


class NamesResult(Result):
    """Names by topic. Those of `labels` and `objectives` are by env id."""

    def _format_lines(self) -> Iterator[str]:
        return _format_names(self._content)


def list_names(
    topic: str | None = None,
    *,
    env: str | None = None,
    config: Overrides | None = None,
    overrides: Overrides | None = None,
) -> NamesResult:
    """List envs, shipped files, policies, rewards and so on, as `combatrl list` does.

    Args:
        topic: One key of the full result, such as `features`.
        env: List the names in this env alone.
        config: Env keys that override its default file.
        overrides: Env keys that override `config`. Keys may be dotted paths.
    """
    _, overrides = parse_env_arguments(None, config, overrides)
    with allow_imports():
        if env or overrides:
            env_ids = [resolve_env_id(env or COMBAT)]
        else:
            env_ids = [env_id for env_id in ENV_CONFIGS if env_id != COMBAT_TEAMS]
        configs = {env_id: ENV_CONFIGS[env_id].load(None, overrides) for env_id in env_ids}
    topics = ({} if env else _list_shipped_names()) | _list_env_names(configs[env_ids[0]])
    topics["labels"] = {name: _list_labels(loaded) for name, loaded in configs.items()}
    topics["objectives"] = {name: _list_objectives(loaded) for name, loaded in configs.items()}
    if topic:
        topic = match_choice("topic", topic, topics)
        topics = {topic: topics[topic]}
    return NamesResult(topics)


def _format_names(names: Any, heading: str = "", indent: str = "") -> Iterator[str]:
    for index, name in enumerate(names):
        value = names[name] if isinstance(names, dict) else None
        if isinstance(value, dict | list):
            yield f"{indent}{name}:"
            yield from _format_names(value, name, indent + "  ")
        elif isinstance(value, str):
            yield f"{indent}{json.dumps(name)}: {json.dumps(value)}"
        elif value is not None:
            yield f"{indent}{name:24}weight {value:g}"
        else:
            yield (
                f"{indent}{index:2}  {name}"
                if heading in ("actions", "features")
                else indent + name
            )


def _list_shipped_names() -> dict[str, Any]:
    def list_files(pattern: str) -> list[str]:
        return sorted(
            path.relative_to(SHIPPED_DIRECTORY).as_posix()
            for path in SHIPPED_DIRECTORY.glob(pattern)
        )

    scenarios = list_files("configs/env/mvp_*.yaml")
    return {
        "envs": list(ENV_CONFIGS),
        "env-files": [file for file in list_files("configs/env/*.yaml") if file not in scenarios],
        "scenarios": scenarios,
        "experiments": list_files("algorithms/*.yaml"),
        "balance-files": list_files("configs/balance/*.yaml"),
        "profiles": ProfileRegistry().names(),
    }


def _list_env_names(config: EnvConfig) -> dict[str, Any]:
    return {
        "policies": list(config.policy_names),
        "rewards": dict(config.weights),
        "actions": list(config.action_names),
        "features": list(config.feature_names),
    }


def _list_labels(config: EnvConfig) -> list[str]:
    """Per-agent labels are listed once, with `{p}` in place of the agent's prefix."""
    prefixes = sorted(
        (f"{get_label_prefix(agent_id)}_" for agent_id in config.all_agent_ids),
        key=len,
        reverse=True,
    )

    def generalize_label(label: str) -> str:
        prefix = next((prefix for prefix in prefixes if label.startswith(prefix)), None)
        return f"{{p}}_{label.removeprefix(prefix)}" if prefix else label

    return list(dict.fromkeys(map(generalize_label, config.atom_names)))


def _list_objectives(config: EnvConfig) -> dict[str, dict[str, Any]]:
    return {
        name: objective.formulas
        for name, objective in load_builtin_objectives(config.game_name).items()
    }
