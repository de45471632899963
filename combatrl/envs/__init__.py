"""Gymnasium and PettingZoo adapters for the arena. Importing this package registers the ids."""

from combatrl.envs.adapters.arena_env import ArenaParallelEnv
from combatrl.envs.adapters.battle_env import BattleGymEnv
from combatrl.envs.adapters.combat_env import CombatRLGymEnv, RewardBreakdown
from combatrl.envs.adapters.grid_observations import (
    NativeObjectObservationWrapper,
    NativePlanesObservationWrapper,
    NativeRGBObservationWrapper,
)
from combatrl.envs.adapters.gridworlds import (
    ChemistryFoodBeforeSharedXYConstraint,
    ChemistryFoodBeforeXYConstraint,
    ChemistryFoodConstraint,
    ChemistryLabelMixin,
    ChemistryRGBObservationWrapper,
    ChemistryXYConstraint,
    CHHarvestConstraint,
    CHSafeHarvestConstraint,
    CoinsLabelMixin,
    CoinsOwnCoinFirstConstraint,
    CoinsProsocialConstraint,
    CoinsRGBObservationWrapper,
    GiftBeforeConsumeConstraint,
    GiftConsumeConstraint,
    GiftRefinementsLabelMixin,
    GiftRefinementsRGBObservationWrapper,
    HarvestLabelMixin,
    HarvestRGBObservationWrapper,
    TerritoryClaimConstraint,
    TerritoryLabelMixin,
    TerritoryPeacefulClaimConstraint,
    TerritoryRGBObservationWrapper,
    TerritoryRoleClaimConstraint,
    make_chemistry_env,
    make_coins_env,
    make_gift_refinements_env,
    make_harvest_env,
    make_territory_env,
)
from combatrl.envs.adapters.office_world import OfficeWorldEnv
from combatrl.envs.adapters.pursuit import (
    PECaptureVsStealth,
    PEClassicConstraint,
    PEGapStrategy,
    PEIntruderCoordination,
    PELabelMixin,
    PursuitEvasion,
)
from combatrl.envs.adapters.stag_hunt import (
    SHBothModesConstraint,
    SHHandshakeConstraint,
    SHLabelMixin,
    SHSustainedStagConstraint,
    StagHuntMatrix,
)
from combatrl.envs.adapters.vector_env import CombatVectorEnv
from combatrl.envs.config.battle import BattleConfig
from combatrl.envs.config.combat import CombatEnvConfig
from combatrl.envs.config.combat_teams import CombatTeamsConfig
from combatrl.envs.objectives.bool_reward import BoolRewardWrapper, RewardContext
from combatrl.envs.registry import register_with_gymnasium
from combatrl.games.combat.actions import ACTION_NAMES
from combatrl.games.combat.observations import FEATURE_NAMES

register_with_gymnasium()

__all__ = [
    "ACTION_NAMES",
    "FEATURE_NAMES",
    "ArenaParallelEnv",
    "BattleConfig",
    "BattleGymEnv",
    "BoolRewardWrapper",
    "CHHarvestConstraint",
    "CHSafeHarvestConstraint",
    "ChemistryFoodBeforeSharedXYConstraint",
    "ChemistryFoodBeforeXYConstraint",
    "ChemistryFoodConstraint",
    "ChemistryLabelMixin",
    "ChemistryRGBObservationWrapper",
    "ChemistryXYConstraint",
    "CoinsLabelMixin",
    "CoinsOwnCoinFirstConstraint",
    "CoinsProsocialConstraint",
    "CoinsRGBObservationWrapper",
    "CombatEnvConfig",
    "CombatRLGymEnv",
    "CombatTeamsConfig",
    "CombatVectorEnv",
    "GiftBeforeConsumeConstraint",
    "GiftConsumeConstraint",
    "GiftRefinementsLabelMixin",
    "GiftRefinementsRGBObservationWrapper",
    "HarvestLabelMixin",
    "HarvestRGBObservationWrapper",
    "NativeObjectObservationWrapper",
    "NativePlanesObservationWrapper",
    "NativeRGBObservationWrapper",
    "OfficeWorldEnv",
    "PECaptureVsStealth",
    "PEClassicConstraint",
    "PEGapStrategy",
    "PEIntruderCoordination",
    "PELabelMixin",
    "PursuitEvasion",
    "RewardBreakdown",
    "RewardContext",
    "SHBothModesConstraint",
    "SHHandshakeConstraint",
    "SHLabelMixin",
    "SHSustainedStagConstraint",
    "StagHuntMatrix",
    "TerritoryClaimConstraint",
    "TerritoryLabelMixin",
    "TerritoryPeacefulClaimConstraint",
    "TerritoryRGBObservationWrapper",
    "TerritoryRoleClaimConstraint",
    "make_chemistry_env",
    "make_coins_env",
    "make_gift_refinements_env",
    "make_harvest_env",
    "make_territory_env",
]
