"""Training on RLlib. Ray is imported only when one of its classes is accessed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from combatrl.algorithms.policy_mapping import multi_agent_settings as multi_agent_settings
    from combatrl.algorithms.ppo.algorithm import BatchedPPO as BatchedPPO
    from combatrl.algorithms.ppo.algorithm import BatchedPPOConfig as BatchedPPOConfig
    from combatrl.algorithms.q_learning.pqn import BatchedPQN as BatchedPQN
    from combatrl.algorithms.q_learning.pqn import BatchedPQNConfig as BatchedPQNConfig
    from combatrl.algorithms.q_learning.tabular.algorithm import TabularQ as TabularQ
    from combatrl.algorithms.q_learning.tabular.algorithm import TabularQConfig as TabularQConfig
    from combatrl.algorithms.rllib_builtin.env_setup import with_env as with_env
    from combatrl.algorithms.rllib_builtin.envs import (
        CombatTeamsMultiAgentEnv as CombatTeamsMultiAgentEnv,
    )
    from combatrl.algorithms.rllib_builtin.masked_modules import MaskedPPOModule as MaskedPPOModule

_MODULE_BY_NAME = {
    "BatchedPPO": "ppo.algorithm",
    "BatchedPPOConfig": "ppo.algorithm",
    "BatchedPQN": "q_learning.pqn",
    "BatchedPQNConfig": "q_learning.pqn",
    "CombatTeamsMultiAgentEnv": "rllib_builtin.envs",
    "MaskedPPOModule": "rllib_builtin.masked_modules",
    "TabularQ": "q_learning.tabular.algorithm",
    "TabularQConfig": "q_learning.tabular.algorithm",
    "multi_agent_settings": "policy_mapping",
    "with_env": "rllib_builtin.env_setup",
}

__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
