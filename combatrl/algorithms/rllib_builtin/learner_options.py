"""Settings that only RLlib's old API stack implemented: adam_epsilon, vtrace and clip_rewards."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI
from ray.rllib.utils import force_list

from combatrl.ray_support.config_attributes import get_connector_factory


def add_learner_mixin(config: AlgorithmConfig, mixin: type) -> None:
    if not issubclass(config.learner_class, mixin):
        config.learners(learner_class=_create_subclass(mixin, config.learner_class))


@cache
def _create_subclass(mixin: type, learner_class: type) -> type:
    return type(learner_class.__name__, (mixin, learner_class), {"__module__": __name__})


class AdamEpsilonMixin:
    """For a TorchLearner whose config has `adam_epsilon`."""

    def configure_optimizers_for_module(self: Any, module_id: str, config: Any = None) -> None:
        super().configure_optimizers_for_module(module_id, config)  # type: ignore[misc]
        for _, optimizer in self.get_optimizers_for_module(module_id):
            for group in optimizer.param_groups:
                group["eps"] = config.adam_epsilon


class NoVTraceMixin:
    """For APPO's or IMPALA's learner. With importance ratios of 1, V-trace gives n-step returns.

    IMPALA's loss becomes A3C's. APPO's becomes PPO's surrogate against the behaviour policy.
    """

    def compute_loss_for_module(
        self: Any, *, module_id: str, config: Any, batch: Any, fwd_out: Any
    ) -> Any:
        module = self.module[module_id].unwrapped()
        if isinstance(module, TargetNetworkAPI):
            module.forward_target = _get_behaviour_inputs
        else:
            inputs = fwd_out[Columns.ACTION_DIST_INPUTS].detach()
            distribution = module.get_train_action_dist_cls().from_logits(inputs)
            batch[Columns.ACTION_LOGP] = distribution.logp(batch[Columns.ACTIONS])
        return super().compute_loss_for_module(  # type: ignore[misc]
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )


def _get_behaviour_inputs(batch: Any) -> dict[str, Any]:
    return {TARGET_NETWORK_ACTION_DIST_INPUTS: batch[Columns.ACTION_DIST_INPUTS]}


class ClipRewards(ConnectorV2):
    """A learner connector. Episodes keep the env's rewards, so reported returns are unclipped."""

    def __init__(self, *spaces: Any, limit: bool | float = True, **kwargs: Any) -> None:
        """`limit=True` keeps only the sign."""
        super().__init__(*spaces, **kwargs)
        self._limit = limit

    def __call__(self, *, batch: Any, episodes: Any, **_: Any) -> Any:
        limit = self._limit
        for episode in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False):
            rewards = np.asarray(episode.get_rewards(slice(0, len(episode))), np.float32)
            clipped = np.sign(rewards) if limit is True else np.clip(rewards, -limit, limit)
            self.add_n_batch_items(batch, Columns.REWARDS, clipped, len(episode), episode)
        return batch


def add_reward_clipping(config: AlgorithmConfig, limit: bool | float) -> None:
    create_user_connectors = get_connector_factory(config, "learner")
    config.learners(
        learner_connector=partial(_create_clipping_connectors, limit, create_user_connectors)
    )


def _create_clipping_connectors(
    limit: bool | float, create_user_connectors: Callable[..., Any] | None, *spaces: Any
) -> list[Any]:
    return [
        *force_list(create_user_connectors and create_user_connectors(*spaces)),
        ClipRewards(limit=limit),
    ]
