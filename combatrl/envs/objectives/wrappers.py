"""Base classes for the wrappers of the builtin objectives."""

from typing import Any, ClassVar

from pettingzoo import ParallelEnv

from combatrl.envs.config.objective_definitions import load_builtin_objectives
from combatrl.envs.objectives.bool_reward import BoolRewardWrapper
from combatrl.validation.errors import InputError


def unwrap_game_env(wrapper: Any, env: ParallelEnv) -> Any:
    """Return `env.unwrapped`, which must be an instance of `wrapper.game_env`."""
    if not isinstance(base_env := getattr(env, "unwrapped", env), wrapper.game_env):
        raise InputError(
            f"{type(wrapper).__name__} wraps {wrapper.game_env.__name__}, "
            f"not {type(base_env).__name__}."
        )
    return base_env


class LabelMixin:
    """Restricts a `BoolRewardWrapper` to the builtin game `game_env`, whose labels it reads."""

    game_env: ClassVar[type]

    def __init__(self, env: ParallelEnv, *arguments: Any, **options: Any) -> None:
        unwrap_game_env(self, env)
        super().__init__(env, *arguments, **options)  # type: ignore[call-arg]


class BuiltinObjectiveWrapper(BoolRewardWrapper):
    """Loads its formulas and handcrafted rewards by class name from envs/GAME/objectives.yaml."""

    def __init__(
        self, env: ParallelEnv, max_steps_per_episode: int | None = None, **options: Any
    ) -> None:
        definitions = load_builtin_objectives(env.unwrapped.rules.game_name)
        name = next(cls.__name__ for cls in type(self).__mro__ if cls.__name__ in definitions)
        super().__init__(env, definitions[name], max_steps_per_episode, **options)
