"""The batched algorithms, by the name that an experiment's `run` key has. Imports no Ray."""

from combatrl import algorithms
from combatrl.algorithms.core.settings import TrainingSettings
from combatrl.algorithms.ppo.settings import PPOSettings
from combatrl.algorithms.q_learning.settings import PQNSettings
from combatrl.algorithms.q_learning.tabular.settings import TabularQSettings

DEFAULT_ALGORITHM = "BatchedPPO"
#: `combatrl.algorithms` exports each algorithm's class under the same name.
BATCHED_ALGORITHMS: dict[str, type[TrainingSettings]] = {
    DEFAULT_ALGORITHM: PPOSettings,
    "BatchedPQN": PQNSettings,
    "TabularQ": TabularQSettings,
}


def is_batched_algorithm(run: object) -> bool:
    """`run` is the value of an experiment's `run` key. None stands for `DEFAULT_ALGORITHM`."""
    return run is None or str(run).strip().casefold() in map(str.casefold, BATCHED_ALGORITHMS)


def import_algorithm_class(name: str) -> type:
    return getattr(algorithms, name)
