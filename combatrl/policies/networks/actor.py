"""The network that maps observations to actions, in training, evaluation and export alike."""

import copy
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from combatrl.games.action_layout import ActionLayout
from combatrl.games.entity_layout import EntityLayout
from combatrl.jit import devices
from combatrl.jit.graphs import use_tf32
from combatrl.jit.threads import use_threads
from combatrl.policies.distribution import ActionDistribution, select_greedy_masks
from combatrl.policies.fused.layout import Modules
from combatrl.policies.fused.network import NO_HIDDEN_STATES, OutputFunction, load_fused_actor
from combatrl.policies.networks.architecture import Architecture, ImageShape
from combatrl.policies.networks.convolution import ConvEncoder
from combatrl.policies.networks.entities import DeepSets, EntityAttention, PointerMLP, append_keys
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.networks.normalizer import ObservationNormalizer
from combatrl.policies.networks.observation_decoder import GameFeatures, ObservationDecoder
from combatrl.policies.networks.plugin_network import TRIAL_BATCH_SIZE, build_plugin_network
from combatrl.policies.networks.recurrent import ResettableGRU, ResettableLSTM, ResettableRNN
from combatrl.policies.plugin_registry import DEEP_SETS
from combatrl.policies.threads import limit_torch_threads

# An estimate for the convolutional layers.
_MULTIPLICATIONS_PER_PIXEL = 128
#: About 0.2 ms of multiplications, which is worth waking the other threads for.
_MIN_THREADED_COST = 1 << 23


class ActorNetwork(nn.Module):
    """Raw observations go through `encode`, then `rnn` if there is one, then `mlp`, to logits.

    `conv_encoder` reads the image at the start of an observation, and `scaler` the other columns.
    A plugin's network, `encoder`, instead reads the output of `decoder`, and `entity_encoder` reads
    the blocks of an `EntityLayout`.
    """

    def __init__(
        self,
        num_features: int,
        num_actions: int,
        architecture: Architecture,
        image_shape: ImageShape | None = None,
        action_layout: ActionLayout | None = None,
        observation_space: Any = None,
        features: GameFeatures | None = None,
        entity_layout: EntityLayout | None = None,
    ) -> None:
        """`num_actions` counts a mask's columns. `observation_space` is an external env's.

        Without it, a plugin's network needs `features`. An entity network needs `entity_layout`.
        """
        super().__init__()
        self.architecture, self.observation_space = architecture, observation_space
        self.feature_count = num_features
        self.action_layout = action_layout or ActionLayout((num_actions,))
        self.conv_encoder: ConvEncoder | None = None
        self.decoder: ObservationDecoder | None = None
        self.encoder: Any = None
        #: The number of columns that `conv_encoder` reads, and that `encode` returns.
        self.image_size, self.encoded_size = 0, num_features
        if image_shape and architecture.conv_filters:
            self.conv_encoder = ConvEncoder(image_shape, architecture.conv_filters)
            self.image_size = self.conv_encoder.input_size
            self.encoded_size += self.conv_encoder.output_size - self.image_size
        if architecture.plugin_network:
            self.decoder = ObservationDecoder(
                num_features, image_shape, observation_space or features
            )
            self.image_size = self.decoder.image_size
        self.entity_encoder: DeepSets | None = None
        scaler_size = num_features - self.image_size
        if architecture.is_entity_network:
            assert entity_layout
            encoder_class = DeepSets if architecture.network == DEEP_SETS else EntityAttention
            self.entity_encoder = encoder = encoder_class(entity_layout, architecture)
            self.encoded_size, scaler_size = encoder.output_size, encoder.scaler_size
        # Policy files name its tensors `scaler.*`.
        self.scaler = ObservationNormalizer(scaler_size)
        if self.decoder:
            self.encoder = self.build_encoder()
            self.encoded_size = int(self.encoder.output_dim) + self.decoder.extra_size
        sizes = self.encoded_size, architecture.rnn_output_size
        self.lstm = ResettableLSTM(*sizes) if architecture.use_lstm else None
        self.gru = ResettableGRU(*sizes) if architecture.use_gru else None
        self.memory_size = self.rnn.state_size if self.rnn else 0
        self.mlp: MLP
        if self.entity_encoder and self.entity_encoder.layout.target_groups:
            self.mlp = PointerMLP(sum(sizes), self.entity_encoder.layout, architecture)
        else:
            log_std_count = self.action_layout.continuous_count
            self.mlp = MLP(sum(sizes), num_actions, architecture, 0.01, log_std_count)
        #: An estimate, for one row of the forward pass.
        self.multiplication_count = (
            self.mlp.parameter_count + _MULTIPLICATIONS_PER_PIXEL * self.image_size
        )
        if self.decoder:
            self.multiplication_count += sum(map(Tensor.numel, self.encoder.parameters()))
        if self.entity_encoder:
            weight_count = sum(map(Tensor.numel, self.entity_encoder.parameters()))
            self.multiplication_count += weight_count * max(self.entity_encoder.layout.slot_counts)

    @property
    def rnn(self) -> ResettableRNN | None:
        return self.lstm or self.gru

    @property
    def mirrors_sides(self) -> bool:
        """If so, the caller reflects team 1's inputs and outputs: see `Reflector`."""
        return self.architecture.mirror_sides

    @property
    def is_builtin(self) -> bool:
        """Whether `get_modules` describes the whole network."""
        return type(self) is ActorNetwork and not self.decoder

    def set_entity_layout(self, layout: EntityLayout | None) -> None:
        """Make an entity network read other slot counts. Other networks are unchanged."""
        if self.entity_encoder:
            assert layout
            self.entity_encoder.layout, self.feature_count = layout, layout.feature_count
            self.action_layout = ActionLayout((layout.action_count,))
            if isinstance(self.mlp, PointerMLP):
                self.mlp.layout = layout

    def copy_with_layout(self, layout: EntityLayout | None) -> "ActorNetwork":
        """Return an independent copy, after `set_entity_layout`."""
        network = copy.deepcopy(self)
        network.set_entity_layout(layout)
        return network

    def build_encoder(self) -> nn.Module:
        """Return a new instance of the plugin's network."""
        assert self.decoder
        rows = torch.zeros(TRIAL_BATCH_SIZE, self.feature_count)
        inputs, _ = self.decoder(rows, self.scaler)
        return build_plugin_network(self.architecture, self.decoder.space, inputs)

    def forward(
        self, observations: Tensor, hidden_state: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the logits for one timestep, and the next hidden state."""
        features, keys = self.encode_with_keys(observations)
        if self.rnn:
            outputs, hidden_state = self.rnn(features[None], hidden_state)
            features = torch.cat([features, outputs[0]], 1)
        return self.mlp(append_keys(features, keys)), hidden_state

    def encode_with_keys(
        self, observations: Tensor, encoder: nn.Module | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the result of `encode`, and the embeddings that a `PointerMLP` reads."""
        if self.entity_encoder:
            return self.entity_encoder(observations, self.scaler)
        return self.encode(observations, encoder), None

    def encode(self, observations: Tensor, encoder: nn.Module | None = None) -> Tensor:
        """`encoder` replaces this actor's instance of a plugin's network."""
        if self.entity_encoder:
            return self.encode_with_keys(observations)[0]
        if self.decoder:
            inputs, extra_columns = self.decoder(observations, self.scaler)
            outputs = (self.encoder if encoder is None else encoder)(inputs)
            return torch.cat([outputs, extra_columns], 1) if self.decoder.extra_size else outputs
        if not self.conv_encoder:
            return self.scaler(observations)
        images, vectors = observations[:, : self.image_size], observations[:, self.image_size :]
        if self.encoded_size == self.conv_encoder.output_size:
            return self.conv_encoder(images)
        return torch.cat([self.conv_encoder(images), self.scaler(vectors)], 1)

    def get_modules(self) -> Modules:
        return Modules(self.scaler, self.conv_encoder, self.rnn, self.mlp, self.entity_encoder)

    def create_logits_function(self) -> OutputFunction:
        """Return `forward` for NumPy arrays. Create another when the weights change."""
        network = load_fused_actor(self, self.get_modules()) if self.is_builtin else None
        return network.compute_outputs if network else self._compute_logits

    def compute_distribution(
        self, observations: np.ndarray, masks: np.ndarray, memory: np.ndarray | None = None
    ) -> ActionDistribution:
        """`memory [rows, memory_size]` is the hidden state, and is updated in place.

        Q-values give the greedy action a probability of 1.
        """
        memory = NO_HIDDEN_STATES if memory is None else memory
        is_large = len(masks) * self.multiplication_count >= _MIN_THREADED_COST
        with use_threads() if is_large else nullcontext():
            logits = self.create_logits_function()(observations, np.arange(len(masks)), memory)
            if self.architecture.outputs_q_values:
                masks = select_greedy_masks(logits, masks)
            return ActionDistribution.from_logits(logits, masks, self.action_layout)

    def probabilities(
        self, observations: np.ndarray, masks: np.ndarray, memory: np.ndarray | None = None
    ) -> np.ndarray:
        return self.compute_distribution(observations, masks, memory).probabilities()

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        return self.compute_distribution(observations, masks, memory).select_actions(uniforms)

    def get_device_copy(self, device: str) -> "ActorNetwork":
        """Return this network if it is on `device`, or else a copy that does not follow it."""
        target = torch.device(device) if device == devices.CPU else devices.get_torch_device()
        return self if next(self.buffers()).device == target else copy.deepcopy(self).to(target)

    @torch.no_grad()
    @use_tf32(False)
    def compute_action_weights(self, observations: Tensor, masks: Tensor, memory: Tensor) -> Tensor:
        """Return the probabilities of the actions, and update `memory` in place.

        TF32's rounding errors would exceed the tie margin of `FrozenPolicies.matches_cpu`.
        """
        logits, hidden_state = self.forward(observations, memory if self.memory_size else None)
        if hidden_state is not None:
            memory.copy_(hidden_state)
        return logits.masked_fill(masks == 0, -torch.inf).softmax(1)

    @torch.no_grad()
    def _compute_logits(
        self, observations: np.ndarray, rows: np.ndarray, hidden_states: np.ndarray
    ) -> np.ndarray:
        hidden_state = torch.from_numpy(hidden_states) if self.memory_size else None
        with limit_torch_threads(len(rows) * self.multiplication_count):
            logits, next_state = self(torch.from_numpy(observations.take(rows, 0)), hidden_state)
        if hidden_state is not None:
            hidden_state.copy_(next_state)
        return logits.numpy()
