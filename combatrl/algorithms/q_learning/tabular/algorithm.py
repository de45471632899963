"""TabularQ on RLlib. The env runner learns as it samples, so the learner has nothing to do."""

from typing import Any

from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils import metrics as keys

from combatrl.algorithms.core.algorithm import BatchedAlgorithm
from combatrl.algorithms.core.config import BatchedConfig
from combatrl.algorithms.core.env_runner import BatchedEnvRunner, StepCounts
from combatrl.algorithms.core.episode_metrics import compute_episode_metrics
from combatrl.algorithms.core.plan import load_stage_configs
from combatrl.algorithms.core.stall_detector import count_endings
from combatrl.algorithms.q_learning.tabular.settings import TabularQSettings
from combatrl.algorithms.q_learning.tabular.trainer import TabularTrainer, create_table
from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.policies.networks.lookup_table import LookupTable
from combatrl.policies.policy import Policy
from combatrl.ray_support.algorithm_internals import UnwrappedTorchLearner

_TABLE_KEY = "q_table"


class TabularQ(BatchedAlgorithm):
    """Q-learning, Nash-Q (Hu and Wellman 2003) and minimax-Q (Littman 1994)."""

    @classmethod
    def get_default_config(cls) -> "TabularQConfig":
        return TabularQConfig()

    def training_step(self) -> None:
        with self.metrics.log_time((keys.TIMERS, keys.ENV_RUNNER_SAMPLING_TIMER)):
            arena, episodes, metrics = self.env_runner.train_batch(
                self.env_steps, self.curriculum.stage
            )
        self._record_sampling(
            StepCounts(self._settings.batch_size, len(arena.agent_ids)),
            [compute_episode_metrics(arena, episodes)],
            [count_endings(arena, episodes)],
        )
        self._learner_results = {_TABLE_KEY: metrics}

    def get_trained_policy(self, name: str | None = None) -> Policy:
        self._update_actors(self.env_runner)
        policy = super().get_trained_policy(name)
        assert isinstance(policy.network, LookupTable)
        policy.metadata.table = policy.network.shape
        return policy

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        self._update_actors(self.eval_env_runner or self.env_runner)
        return super().evaluate(*args, **kwargs)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return super().get_state(*args, **kwargs) | self.get_weights()

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.set_weights(state)

    def get_weights(self) -> dict[str, Any]:
        """Return a copy of the table, which all policies share."""
        return {_TABLE_KEY: self.env_runner.table.get_state()}

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.env_runner.table.set_state(weights[_TABLE_KEY])

    def _update_actors(self, runner: BatchedEnvRunner) -> None:
        for policy_index, name in enumerate(sorted(runner.assignment.learners)):
            runner.module[name].actor = self.env_runner.table.create_actor(policy_index)


class TabularQConfig(BatchedConfig):
    """The `AlgorithmConfig` of TabularQ. A setting that it would ignore is an error.

    >>> config = TabularQConfig().environment("combatrl/OfficeWorld-v0").training(gamma=0.9)
    """

    default_algorithm_class = TabularQ
    settings_class = TabularQSettings

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.env_runner_cls = TabularEnvRunner

    def get_default_learner_class(self) -> type:
        return EmptyLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=TableModule)


class TabularEnvRunner(BatchedEnvRunner):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = create_table(self.env_config, self.settings)

    def train_batch(
        self, env_steps: int, stage: int
    ) -> tuple[Arena, FinishedEpisodes, dict[str, float]]:
        """Learn from one batch of steps. `env_steps` is the run's step count."""
        if stage != self._stage:
            config = load_stage_configs(self.config.env, self.settings)[stage]
            seeds = self._spawn_training_seeds(env_steps)
            arena = config.create_arena(len(seeds), seeds, autoreset=False)
            self._trainer, self._stage = TabularTrainer(arena, self.table, self.settings), stage
        rng = self._create_action_rng(env_steps)
        episodes, metrics = self._trainer.train_steps(self.settings.steps_per_env, env_steps, rng)
        return self._trainer.arena, episodes, metrics


class TableModule(TorchRLModule):
    """Holds a policy's latest `LookupTable`, which is derived from the Q-table and has no state."""

    actor: LookupTable
    reward_scaler = None

    def get_critic_modules(self) -> None:
        return None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass


class EmptyLearner(UnwrappedTorchLearner):
    """RLlib's algorithms and checkpoints require a learner."""

    def configure_optimizers(self) -> None:
        pass

    def compute_loss_for_module(self, **kwargs: Any) -> Any:
        raise NotImplementedError("TabularQ learns in its env runner.")
