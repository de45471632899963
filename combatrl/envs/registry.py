"""Registers the builtin env ids, and builds configs and envs from an id."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from numpy.typing import ArrayLike

from combatrl.arena.arena import Arena
from combatrl.envs.adapters.arena_env import ArenaParallelEnv
from combatrl.envs.config import env_ids, temporal
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.battle import BattleConfig
from combatrl.envs.config.combat import CombatEnvConfig
from combatrl.envs.config.combat_teams import CombatTeamsConfig
from combatrl.envs.config.data_files import read_env_file
from combatrl.envs.config.env_ids import is_external_env_id, resolve_env_id
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.external.factories import name_factory
from combatrl.jit.devices import CPU
from combatrl.storage.imports import allow_imports
from combatrl.storage.plugins import add_plugin_hint, load_inherited_plugins
from combatrl.validation.errors import InputError, match_choice, prefix_errors
from combatrl.validation.paths import find_file

COMBAT, COMBAT_TEAMS = "combatrl/Combat-v0", "combatrl/CombatTeams-v0"
OFFICE_WORLD = "combatrl/OfficeWorld-v0"
BATTLE = "combatrl/Battle-v0"
#: The table of `env_ids`, with its full type.
ENV_CONFIGS: dict[str, type[EnvConfig]] = env_ids.CONFIG_CLASSES
ENV_CONFIGS |= {
    COMBAT: CombatEnvConfig,
    COMBAT_TEAMS: CombatTeamsConfig,
    BATTLE: BattleConfig,
    "combatrl/StagHunt-v0": temporal.StagHuntConfig,
    "combatrl/Pursuit-v0": temporal.PursuitConfig,
    OFFICE_WORLD: temporal.OfficeWorldConfig,
    "combatrl/Coins-v0": temporal.CoinsConfig,
    "combatrl/Harvest-v0": temporal.HarvestConfig,
    "combatrl/Territory-v0": temporal.TerritoryConfig,
    "combatrl/Chemistry-v0": temporal.ChemistryConfig,
    "combatrl/GiftRefinements-v0": temporal.GiftRefinementsConfig,
}
env_ids.CONFIG_CLASSES.create_external_class = ExternalConfig.create_subclass
_ENV_ID_PATTERN = re.compile(r"(?i)^combatrl/|-v\d+$")


def get_config_class(env_id: str) -> type[EnvConfig]:
    return ENV_CONFIGS[resolve_env_id(env_id)]


def find_env_id(config: EnvConfig) -> str:
    """Return the id that loads `config`. A combat file may have any name as its own `env_id`."""
    return next((key for key, cls in ENV_CONFIGS.items() if cls is type(config)), config.env_id)


def get_game_env_id(name: object) -> str:
    load_inherited_plugins()
    ids = {config.game_name: env_id for env_id, config in ENV_CONFIGS.items()}
    if name not in ids and is_external_env_id(str(name)):
        return resolve_env_id(str(name))
    with add_plugin_hint():
        return ids[match_choice("game", name, ids)]


def read_env_id(file: str) -> str:
    """Return the registered env id that `file` configures.

    A combat file may have any name as its `env_id`. It resolves to the single-agent env if it has a
    key that only that env defines.
    """
    path = find_file(file, shipped_subdirectory="configs/env")
    content = read_env_file(path)
    env_id = str(content.get("env_id")).strip()
    if env_id.casefold() == BATTLE.casefold():
        return BATTLE
    is_combat = any(key in content for key in CombatEnvConfig.exclusive_keys)
    if not is_combat and "env_id" not in content:
        raise InputError(f"{path}: env_id: is required. Choices: {', '.join(ENV_CONFIGS)}.")
    if not is_combat and (_ENV_ID_PATTERN.search(env_id) or is_external_env_id(env_id)):
        with prefix_errors(f"{path}: env_id"), allow_imports([path.parent]):
            return resolve_env_id(env_id)
    single_agent_keys = CombatEnvConfig.model_fields.keys() - CombatTeamsConfig.model_fields.keys()
    return COMBAT if single_agent_keys & content.keys() else COMBAT_TEAMS


def load_env_config(
    env_id: str, env_config: Mapping[str, Any] | None = None, search_paths: Sequence[Path] = ()
) -> EnvConfig:
    return get_config_class(env_id).load(env_config, search_paths=search_paths)


def load_user_config(env: Any, env_config: Mapping[str, Any]) -> EnvConfig:
    """Load an env that the user names, which may import code. `env` is an id or a callable."""
    with allow_imports():
        return load_env_config(name_factory(env) if callable(env) else env, env_config)


def make_parallel(
    env_id: str, render_mode: str | None = None, **env_config: Any
) -> ArenaParallelEnv:
    """Create one of CombatRL's games as a PettingZoo parallel env.

    Args:
        env_id: A game's id, such as `combatrl/CombatTeams-v0`.
        render_mode: `rgb_array` makes `render()` return an image.
        env_config: `env_file`, and any keys of an env file, which override that file's.
    """
    if isinstance(config := load_user_config(env_id, env_config), ExternalConfig):
        raise InputError(f"make_parallel is for CombatRL's games. Use make_batch for {env_id}.")
    return ArenaParallelEnv(config, render_mode)


def make_batch(
    env_id: str | Callable[..., Any],
    num_envs: int,
    seed: int | ArrayLike | None = None,
    *,
    autoreset: bool = True,
    device: str = CPU,
    **env_config: Any,
) -> Arena:
    """Create a batch of envs that step together on arrays, and return it as an `Arena`.

    Args:
        env_id: A game's id, an external env's name, or a class or function that returns an env.
        num_envs: The number of envs.
        seed: The first env's seed, from which the others count up, or one seed for each env.
        autoreset: Whether an env starts a new episode in the step that ends its current one.
        device: `cpu`, or `cuda` to run on the GPU and return torch tensors.
        env_config: `env_file`, and any keys of an env file, which override that file's.

    >>> batch = make_batch("combatrl/Combat-v0", 1024, seed=0)
    >>> observations, masks = batch.reset()
    >>> observations.shape
    (1024, 1, 49)
    """
    config = load_user_config(env_id, env_config)
    return config.create_arena(num_envs, seed, autoreset=autoreset, device=device)


def register_with_gymnasium() -> None:
    if COMBAT not in gymnasium.registry:
        gymnasium.register(
            COMBAT,
            entry_point="combatrl.envs:CombatRLGymEnv",
            vector_entry_point="combatrl.envs:CombatVectorEnv",
        )
        gymnasium.register(BATTLE, entry_point="combatrl.envs:BattleGymEnv")
        gymnasium.register(OFFICE_WORLD, entry_point="combatrl.envs:OfficeWorldEnv")
