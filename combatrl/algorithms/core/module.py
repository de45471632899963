"""The RLModule that holds a policy's networks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from combatrl.algorithms.checkpoints.flat_parameters import migrate_module_state
from combatrl.algorithms.core.reward_normalizer import RewardNormalizer
from combatrl.games.action_layout import ActionLayout
from combatrl.games.entity_layout import EntityLayout
from combatrl.jit.devices import Array
from combatrl.policies.distribution import select_greedy_masks
from combatrl.policies.fused.layout import Modules
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.networks.entities import append_keys
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.networks.normalizer import ObservationNormalizer
from combatrl.policies.networks.observation_decoder import GameFeatures
from combatrl.validation.errors import InputError

ACTION_MASK = "action_mask"
#: The output key of unmasked Q-values, as in RLlib's DQN. The action distribution is then greedy.
QF_PREDS = "qf_preds"
#: Keys of `model_config`: how many agents' observations the critic reads, and their image shape.
CRITIC_VIEWS, IMAGE_SHAPE = "critic_views", "image_shape"
#: Keys of `model_config` for an external env: see the arguments of `ActorNetwork`.
ACTION_LAYOUT, OBSERVATION_SPACE = "action_layout", "observation_space"
#: Keys of `model_config`: the size of the global state that the critic reads, and a setting.
STATE_SIZE, SCALE_REWARDS = "state_size", "scale_rewards"
#: The key of `model_config` for the feature names that a plugin's network receives.
FEATURE_NAMES = "feature_names"
#: The key of `model_config` for an entity network's `EntityLayout.to_tuple()`.
ENTITY_LAYOUT = "entity_layout"
#: The key of `model_config` for `TrainingSettings.critic_sizes`.
CRITIC_SIZES = "critic_sizes"
_HIDDEN_STATE = "memory"
_HYPERNETWORK_GAIN = 0.1
# Finite, so that an illegal action's 0 * log(0) is 0 in RLlib's entropy.
_ILLEGAL_LOGIT = -1e9


def mask_logits(logits: Tensor, masks: Tensor) -> Tensor:
    return logits.masked_fill(masks == 0, _ILLEGAL_LOGIT)


class Features(NamedTuple):
    """The inputs of the two MLPs, with a row for each observation."""

    actor: Tensor
    critic: Tensor
    hidden_state: Tensor | None


class ActorCritic(TorchRLModule, ValueFunctionAPI):
    """A batch has raw observations under `obs`, and may have masks under `action_mask`.

    A centralised critic takes `[batch, agents, features]`, with the ego agent's observation first.
    If it reads a global state instead, that follows the features.
    With an RNN, a time axis follows the batch axis, as in RLlib, and `state_in` is required.
    """

    def setup(self) -> None:
        settings = dict(self.model_config)
        view_count, image_shape = settings.pop(CRITIC_VIEWS, 1), settings.pop(IMAGE_SHAPE, None)
        layout = ActionLayout(*settings.pop(ACTION_LAYOUT, None) or [(int(self.action_space.n),)])
        layouts = image_shape, layout, settings.pop(OBSERVATION_SPACE, None)
        self.reward_scaler = RewardNormalizer() if settings.pop(SCALE_REWARDS, False) else None
        state_size = settings.pop(STATE_SIZE, 0)
        self.state_scaler = ObservationNormalizer(state_size) if state_size else None
        space = self.observation_space
        names = settings.pop(FEATURE_NAMES, ())
        features = GameFeatures.from_bounds(names, space.low.min(), space.high.max())
        sizes = settings.pop(CRITIC_SIZES, None)
        content = settings.pop(ENTITY_LAYOUT, None)
        entity_layout = EntityLayout.from_tuple(content) if content else None
        architecture = Architecture.parse(settings)
        (num_features,) = space.shape
        self.actor = ActorNetwork(
            num_features, layout.mask_size, architecture, *layouts, features, entity_layout
        )
        input_size = self.actor.mlp.input_size + self.actor.encoded_size * (view_count - 1)
        sizes = [*architecture.fcnet_hiddens, 1] if sizes is None else sizes
        #: Beside Q-values, it is a mixer's hypernetwork or None.
        self.critic: MLP | None = None
        if sizes:
            layers = architecture.model_copy(update={"fcnet_hiddens": sizes[:-1]})
            gain = _HYPERNETWORK_GAIN if architecture.outputs_q_values else 1.0
            self.critic = MLP(input_size + state_size, sizes[-1], layers, output_gain=gain)
        is_separate = sizes and self.actor.decoder and not architecture.vf_share_layers
        #: The critic's own instance of a plugin's network.
        self.critic_encoder = self.actor.build_encoder() if is_separate else None
        self.eval()

    @property
    def network(self) -> nn.Module:
        """The actor's instance of the plugin's network, for the plugin's losses."""
        if self.actor.encoder is None:
            raise InputError("module.network: model_config.network names no plugin's network.")
        return self.actor.encoder

    def compute_features(
        self,
        observations: Tensor,
        hidden_state: Tensor | None = None,
        resets: Array | None = None,
        is_critic_only: bool = False,
    ) -> Features:
        """`observations` are `[rows, views, features]`, with the ego agent's view first.

        With an RNN, the rows are `[steps, sequences]` flattened: see `ResettableRNN.forward`.
        Its outputs follow the ego agent's columns. A global state may follow the features.
        With `is_critic_only`, ignore the result's `actor`.
        """
        actor, rnn, size = self.actor, self.actor.rnn, self.actor.encoded_size
        (num_features,), states = self.observation_space.shape, []
        if self.state_scaler and observations.shape[2] > num_features:
            states = [self.state_scaler(observations[:, 0, num_features:])]
            observations = observations[..., :num_features]
        encoded, keys = actor.encode_with_keys(observations.flatten(0, 1), self.critic_encoder)
        if keys is not None:
            keys = keys[:: observations.shape[1]]
        ego_features = encoded = encoded.reshape(len(observations), -1)
        if self.critic_encoder is not None and (rnn or not is_critic_only):
            ego_features = actor.encode(observations[:, 0])
        elif observations.shape[1] > 1:
            ego_features = encoded[:, :size]
        if states:
            encoded = torch.cat([encoded, *states], 1)
        if not rnn:
            return Features(append_keys(ego_features, keys), encoded, None)
        assert hidden_state is not None
        sequences = ego_features.unflatten(0, (-1, len(hidden_state)))
        outputs, hidden_state = rnn(sequences, hidden_state, resets)
        actor_features = critic_features = torch.cat([ego_features, outputs.flatten(0, 1)], 1)
        if encoded is not ego_features:
            parts = encoded[:, :size], outputs.flatten(0, 1), encoded[:, size:]
            critic_features = torch.cat(parts, 1)
        return Features(append_keys(actor_features, keys), critic_features, hidden_state)

    def compute_critic_outputs(self, features: Tensor, logits: Any) -> Tensor:
        """Without a critic, return none of the columns of `logits`."""
        return self.critic(features) if self.critic else logits[:, :0]

    def get_critic_modules(self) -> nn.ModuleDict | None:
        """Return what a policy's critic file stores, under the names of `ActorNetwork`."""
        if not self.critic:
            return None
        return nn.ModuleDict({"mlp": self.critic, "encoder": self.critic_encoder})  # type: ignore[dict-item]

    @torch.no_grad()
    def update_normalizer(self, vectors: Tensor) -> None:
        """`vectors` are the columns of a batch of observations that follow the image."""
        actor = self.actor
        if self.state_scaler:
            vectors, states = vectors.tensor_split([len(actor.scaler.mean)], 1)
            self.state_scaler.update(states)
        is_first_update = not actor.scaler.count
        if entities := actor.entity_encoder:
            entities.update_normalizer(actor.scaler, vectors)
        else:
            actor.scaler.update(vectors)
        if not is_first_update or actor.decoder:
            return
        # Zero the weights of constant features. If one varies later, as in a new curriculum stage,
        # its untrained random weights would otherwise perturb the policy.
        is_constant = actor.scaler.gain == 0
        columns = is_constant.nonzero()[:, 0] + actor.encoded_size - vectors.shape[1]
        if entities:
            entities.zero_input_weights(is_constant)
            columns = is_constant[: entities.ego_size].nonzero()[:, 0]
        actor.mlp.get_parameter("layers.0.weight")[:, columns] = 0
        if actor.rnn:
            actor.rnn.projection.weight[:, columns] = 0
        if not self.critic:
            return
        view_indices = range(self.model_config.get(CRITIC_VIEWS, 1) - 1)
        for offset in (0, *(actor.mlp.input_size + i * actor.encoded_size for i in view_indices)):
            self.critic.get_parameter("layers.0.weight")[:, offset + columns] = 0

    def get_modules(self) -> Modules:
        view_count = self.model_config.get(CRITIC_VIEWS, 1)
        return self.actor.get_modules()._replace(
            critic=self.critic,
            view_count=view_count,
            trains_q_values=self.actor.architecture.outputs_q_values,
        )

    def list_tensors(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(migrate_module_state(self, state))

    def get_initial_state(self) -> dict[str, np.ndarray]:
        size = self.actor.memory_size
        return {_HIDDEN_STATE: np.zeros(size, np.float32)} if size else {}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        if self.critic and not self.actor.architecture.outputs_q_values:
            return self._run_head(self.critic, batch)[0][..., 0]
        return self._forward(batch)[Columns.ACTION_DIST_INPUTS].amax(-1)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        logits, outputs = self._run_head(self.actor.mlp, batch)
        masks = batch.get(ACTION_MASK)
        if self.actor.architecture.outputs_q_values:
            outputs[QF_PREDS] = logits
            masks = select_greedy_masks(logits, torch.ones_like(logits) if masks is None else masks)
        if masks is not None:
            logits = mask_logits(logits, masks)
        return {Columns.ACTION_DIST_INPUTS: logits, **outputs}

    def _run_head(self, head: MLP, batch: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        observations, hidden_state = batch[Columns.OBS], None
        if self.actor.rnn:
            observations = observations.transpose(0, 1)
            hidden_state = batch[Columns.STATE_IN][_HIDDEN_STATE]
        shape = observations.shape[: 2 if self.actor.rnn else 1]
        views = observations.reshape(shape.numel(), -1, observations.shape[-1])
        features = self.compute_features(views, hidden_state)
        outputs = head(features.critic if head is self.critic else features.actor)
        if not self.actor.rnn:
            return outputs, {}
        state = {Columns.STATE_OUT: {_HIDDEN_STATE: features.hidden_state}}
        return outputs.unflatten(0, shape).transpose(0, 1), state
