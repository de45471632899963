import torch
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import nn

from combatrl.algorithms import BatchedPPOConfig
from combatrl.algorithms.core.module import ActorCritic
from combatrl.algorithms.ppo.algorithm import BatchedPPOLearner


class ModuleWithExtraHead(ActorCritic):
    def setup(self):
        super().setup()
        self.extra_head = nn.Linear(self.actor.encoded_size, 1)


class LearnerWithExtraLoss(BatchedPPOLearner):
    """Regresses the extra head on 1, and rewards the logit of action 3."""

    def compute_minibatch_loss(self, module, minibatch, outputs, targets):
        loss, metrics = super().compute_minibatch_loss(module, minibatch, outputs, targets)
        extra_loss = (module.extra_head(minibatch.features) - 1).square().mean()
        loss = loss + extra_loss - outputs.logits.log_softmax(1)[:, 3].mean()
        return loss, metrics | {"extra_loss": extra_loss.item()}


def test_a_users_linear_layer_and_loss_terms_are_trained():
    algorithm = (
        BatchedPPOConfig()
        .env_runners(num_envs_per_env_runner=32)
        .training(train_batch_size_per_learner=1024, minibatch_size=128, lr=1e-2)
        .training(precision="float32")
        .rl_module(rl_module_spec=RLModuleSpec(ModuleWithExtraHead))
        .learners(learner_class=LearnerWithExtraLoss)
        .debugging(seed=0)
        .build_algo()
    )
    losses = [algorithm.train()["learners"]["default_policy"]["extra_loss"] for _ in range(10)]
    assert losses[-1] < 0.2 * losses[0]
    observations = torch.from_numpy(algorithm.env_runner.sample()[0].observations[0, :, 0])
    logits = algorithm.get_module().forward_inference({"obs": observations})["action_dist_inputs"]
    assert logits.softmax(1)[:, 3].min() > 0.9
