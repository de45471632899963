"""RLlib's default modules, for observations that end with the action mask."""

from typing import Any

import torch
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.sac import sac_learner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS

from combatrl.algorithms.core.module import mask_logits
from combatrl.algorithms.rllib_builtin.action_masks import get_mask_size
from combatrl.ray_support.module_hooks import (
    Batch,
    HookedDQNModule,
    HookedPPOModule,
    HookedSACModule,
)


class ActionMaskMixin:
    """A base class of every masked module."""

    action_space: Any

    def get_masks(self, batch: Batch) -> torch.Tensor:
        return batch[Columns.OBS][..., -get_mask_size(self.action_space) :]

    def postprocess_logits(
        self, outputs: Batch, batch: Batch, key: str = Columns.ACTION_DIST_INPUTS
    ) -> Batch:
        return outputs | {key: mask_logits(outputs[key], self.get_masks(batch))}


class MaskedPPOModule(ActionMaskMixin, HookedPPOModule):
    """The module of PPO and IMPALA, for observations that end with the action mask."""


class MaskedAPPOModule(MaskedPPOModule, DefaultAPPOTorchRLModule):
    def forward_target(self, batch: Batch) -> Batch:
        outputs = super().forward_target(batch)
        return self.postprocess_logits(outputs, batch, TARGET_NETWORK_ACTION_DIST_INPUTS)


class MaskedDQNModule(ActionMaskMixin, HookedDQNModule):
    """RLlib's exploration, greedy action and target all skip a Q-value of -inf."""

    def postprocess_q_values(self, outputs: Batch, batch: Batch) -> Batch:
        masks = self.get_masks(batch)
        # A padded row has no legal action.
        is_illegal = (masks == 0) & masks.any(-1, keepdim=True)
        return outputs | {QF_PREDS: outputs[QF_PREDS].masked_fill(is_illegal, -torch.inf)}


class MaskedSACModule(ActionMaskMixin, HookedSACModule):
    def postprocess_action_probs(self, outputs: Batch, batch: Batch) -> Batch:
        for column, probs_key, log_probs_key in (
            (Columns.OBS, sac_learner.ACTION_PROBS, sac_learner.ACTION_LOG_PROBS),
            (Columns.NEXT_OBS, sac_learner.ACTION_PROBS_NEXT, sac_learner.ACTION_LOG_PROBS_NEXT),
        ):
            inputs = {Columns.OBS: batch[column]}
            log_probs = self.forward_inference(inputs)[Columns.ACTION_DIST_INPUTS].log_softmax(-1)
            outputs[probs_key] = log_probs.exp()
            outputs[log_probs_key] = log_probs * self.get_masks(inputs)
        return outputs
