"""RLlib's default modules, with public hooks that post-process their private forward methods."""

from abc import abstractmethod
from typing import Any

from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule

Batch = dict[str, Any]


class HookedPPOModule(DefaultPPOTorchRLModule):
    @abstractmethod
    def postprocess_logits(self, outputs: Batch, batch: Batch) -> Batch:
        """Called in inference, exploration and training."""

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        return self.postprocess_logits(super()._forward(batch, **kwargs), batch)

    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        return self.postprocess_logits(super()._forward_train(batch, **kwargs), batch)


class HookedDQNModule(DefaultDQNTorchRLModule):
    @abstractmethod
    def postprocess_q_values(self, outputs: Batch, batch: Batch) -> Batch:
        """Called for the online network and for the target network."""

    def _qf_forward_helper(self, batch: Batch, encoder: Any, head: Any) -> Batch:
        return self.postprocess_q_values(super()._qf_forward_helper(batch, encoder, head), batch)


class HookedSACModule(DefaultSACTorchRLModule):
    @abstractmethod
    def postprocess_logits(self, outputs: Batch, batch: Batch) -> Batch:
        """Called in inference and exploration."""

    @abstractmethod
    def postprocess_action_probs(self, outputs: Batch, batch: Batch) -> Batch:
        """Called in training, if the actions are discrete."""

    def _forward_inference(self, batch: Batch) -> Batch:
        return self.postprocess_logits(super()._forward_inference(batch), batch)

    def _forward_train_discrete(self, batch: Batch) -> Batch:
        return self.postprocess_action_probs(super()._forward_train_discrete(batch), batch)
