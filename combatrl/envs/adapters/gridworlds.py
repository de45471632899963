"""The five gridworlds for PettingZoo: their factories, RGB wrappers and objectives."""

from typing import Any

from gymnasium.spaces import Dict
from pettingzoo import ParallelEnv

from combatrl.envs.adapters.grid_env import GridEnv
from combatrl.envs.adapters.grid_observations import (
    NativeObjectObservationWrapper,
    NativeRGBObservationWrapper,
)
from combatrl.envs.objectives.wrappers import BuiltinObjectiveWrapper, LabelMixin, unwrap_game_env
from combatrl.games.chemistry.game import ChemistryGame, ChemistryRules
from combatrl.games.coins import CoinsGame, CoinsRules
from combatrl.games.gift_refinements import GiftRefinementsGame, GiftRefinementsRules
from combatrl.games.grid.observation_settings import ImageSize
from combatrl.games.harvest import HarvestGame, HarvestRules
from combatrl.games.territory import TerritoryGame, TerritoryRules
from combatrl.validation.errors import InputError, make_unknown_name_error


class _ObservationOptions(ImageSize):
    flatten_observations: bool = False
    render_mode: str | None = None


def _make_grid_env(
    rgb_wrapper: type[NativeRGBObservationWrapper], substrate: str | None, options: dict[str, Any]
) -> ParallelEnv:
    game_env: Any = rgb_wrapper.game_env
    keys = ["seed", *_ObservationOptions.model_fields, *game_env.rules_class.model_fields]
    for key in options.keys() - {*keys}:
        raise make_unknown_name_error("key", key, keys)
    observation_options = _ObservationOptions.parse(
        {key: options.pop(key) for key in _ObservationOptions.model_fields if key in options}
    )
    if observation_options.flatten_observations and observation_options.render_mode:
        raise InputError(
            "flatten_observations selects vectors, and render_mode selects images. Set only one."
        )
    env = game_env(substrate_name=substrate, render_mode=observation_options.render_mode, **options)
    if observation_options.render_mode:
        return rgb_wrapper(
            env, observation_options.rgb_resize, observation_options.rgb_preprocessing
        )
    observation_options.check_unused("Set render_mode.")
    return NativeObjectObservationWrapper(env) if observation_options.flatten_observations else env


class _GridLabelMixin(LabelMixin):
    """Flattens a dict observation to a vector before the monitor features are appended."""

    def __init__(self, env: ParallelEnv, *arguments: Any, **options: Any) -> None:
        base_env = unwrap_game_env(self, env)
        agent = base_env.possible_agents[0]
        space = env.observation_space(agent)
        is_dict_space = isinstance(space, Dict) and space == base_env.observation_space(agent)
        if is_dict_space and options.get("temporally_extended", True):
            env = NativeObjectObservationWrapper(env)
        super().__init__(env, *arguments, **options)


class CoinsEnv(GridEnv):
    rules_class, game_class = CoinsRules, CoinsGame


class CoinsRGBObservationWrapper(NativeRGBObservationWrapper):
    game_env = CoinsEnv


def make_coins_env(substrate_name: str | None = None, **options: Any) -> ParallelEnv:
    """See docs/reference/games/coins.md."""
    return _make_grid_env(CoinsRGBObservationWrapper, substrate_name, options)


class CoinsLabelMixin(_GridLabelMixin):
    game_env = CoinsEnv


class CoinsOwnCoinFirstConstraint(CoinsLabelMixin, BuiltinObjectiveWrapper):
    """Take a coin of your own colour before any of the partner's."""


class CoinsProsocialConstraint(CoinsLabelMixin, BuiltinObjectiveWrapper):
    """An alias of `CoinsOwnCoinFirstConstraint`."""


class HarvestEnv(GridEnv):
    rules_class, game_class = HarvestRules, HarvestGame


class HarvestRGBObservationWrapper(NativeRGBObservationWrapper):
    game_env = HarvestEnv


def make_harvest_env(substrate_name: str | None = None, **options: Any) -> ParallelEnv:
    """See docs/reference/games/harvest.md."""
    return _make_grid_env(HarvestRGBObservationWrapper, substrate_name, options)


class HarvestLabelMixin(_GridLabelMixin):
    game_env = HarvestEnv


class CHHarvestConstraint(HarvestLabelMixin, BuiltinObjectiveWrapper):
    """Eat an apple."""


class CHSafeHarvestConstraint(HarvestLabelMixin, BuiltinObjectiveWrapper):
    """Eat an apple, and never be zapped."""


class TerritoryEnv(GridEnv):
    rules_class, game_class = TerritoryRules, TerritoryGame


class TerritoryRGBObservationWrapper(NativeRGBObservationWrapper):
    game_env = TerritoryEnv


def make_territory_env(substrate_name: str | None = None, **options: Any) -> ParallelEnv:
    """See docs/reference/games/territory.md."""
    return _make_grid_env(TerritoryRGBObservationWrapper, substrate_name, options)


class TerritoryLabelMixin(_GridLabelMixin):
    game_env = TerritoryEnv


class TerritoryClaimConstraint(TerritoryLabelMixin, BuiltinObjectiveWrapper):
    """Claim a resource."""


class TerritoryPeacefulClaimConstraint(TerritoryLabelMixin, BuiltinObjectiveWrapper):
    """Claim a resource in an episode in which no agent zaps."""


class TerritoryRoleClaimConstraint(TerritoryLabelMixin, BuiltinObjectiveWrapper):
    """Claim a resource before the other of two agents does."""


class ChemistryEnv(GridEnv):
    rules_class, game_class = ChemistryRules, ChemistryGame


class ChemistryRGBObservationWrapper(NativeRGBObservationWrapper):
    game_env = ChemistryEnv


def make_chemistry_env(substrate_name: str | None = None, **options: Any) -> ParallelEnv:
    """See docs/reference/games/chemistry.md."""
    return _make_grid_env(ChemistryRGBObservationWrapper, substrate_name, options)


class ChemistryLabelMixin(_GridLabelMixin):
    game_env = ChemistryEnv


class ChemistryFoodConstraint(ChemistryLabelMixin, BuiltinObjectiveWrapper):
    """Metabolise a food."""


class ChemistryFoodBeforeSharedXYConstraint(ChemistryLabelMixin, BuiltinObjectiveWrapper):
    """Any agent metabolises XY, and you metabolise a food before that."""


class ChemistryFoodBeforeXYConstraint(ChemistryLabelMixin, BuiltinObjectiveWrapper):
    """Metabolise XY, and a food before that."""


class ChemistryXYConstraint(ChemistryLabelMixin, BuiltinObjectiveWrapper):
    """Metabolise XY."""


class GiftRefinementsEnv(GridEnv):
    rules_class, game_class = GiftRefinementsRules, GiftRefinementsGame


class GiftRefinementsRGBObservationWrapper(NativeRGBObservationWrapper):
    game_env = GiftRefinementsEnv


def make_gift_refinements_env(substrate_name: str | None = None, **options: Any) -> ParallelEnv:
    """See docs/reference/games/gift-refinements.md."""
    return _make_grid_env(GiftRefinementsRGBObservationWrapper, substrate_name, options)


class GiftRefinementsLabelMixin(_GridLabelMixin):
    game_env = GiftRefinementsEnv


class GiftConsumeConstraint(GiftRefinementsLabelMixin, BuiltinObjectiveWrapper):
    """Consume a token."""


class GiftBeforeConsumeConstraint(GiftRefinementsLabelMixin, BuiltinObjectiveWrapper):
    """Consume a token, and receive a refined gift before that."""
