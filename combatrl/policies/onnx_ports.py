"""The inputs and outputs of an exported model, with their conversions as torch operations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor

from combatrl.policies.onnx_distribution import TracedDistribution
from combatrl.policies.policy import Policy
from combatrl.policies.spaces.actions import ACTION_MASK_KEY, ActionCodec
from combatrl.policies.spaces.leaves import SpacePath, list_leaves
from combatrl.policies.spaces.observations import Segment


class ActorInputs(NamedTuple):
    observations: Tensor
    masks: Tensor
    memory: Tensor | None = None
    #: `[batch, 1]`: 0 or 1, for a mirrored policy whose features do not identify its team.
    teams: Tensor | None = None


class Ports(ABC):
    """The named tensors of one export target. Each has a batch axis before its shape."""

    #: Whether the target's runtime lacks 64-bit integers.
    is_32_bit: ClassVar[bool] = False

    def __init__(self, policy: Policy) -> None:
        mirror, self._memory_size = policy.metadata.side_mirror, policy.network.memory_size
        self.needs_teams = bool(mirror and mirror.side_column is None)
        self.input_shapes: dict[str, tuple[int, ...]] = {}
        self.output_names: list[str] = []

    @abstractmethod
    def encode_inputs(self, inputs: Mapping[str, Tensor]) -> ActorInputs: ...

    @abstractmethod
    def decode_outputs(
        self, distribution: TracedDistribution, memory: Tensor | None, inputs: Mapping[str, Tensor]
    ) -> list[Tensor]:
        """Return the tensors of `output_names`. `memory` is the next hidden state."""

    def finish_model(self, model: onnx.ModelProto) -> None:  # noqa: B027
        """Check or extend the traced `model`."""

    def _add_memory_ports(self) -> None:
        if self._memory_size:
            self.input_shapes["memory"] = (self._memory_size,)
            self.output_names.append("next_memory")


class GamePorts(Ports):
    """For one of our games: rows of features and masks, and one categorical action."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        metadata = policy.metadata
        self._has_image = bool(metadata.image_shape)
        self.input_shapes = {
            "observations": (len(metadata.feature_names),),
            "masks": (len(metadata.action_names),),
            **({"team": (1,)} if self.needs_teams else {}),
        }
        self.output_names = ["actions", "probabilities"]
        self._add_memory_ports()

    def encode_inputs(self, inputs: Mapping[str, Tensor]) -> ActorInputs:
        rows = inputs["observations"] / 255 if self._has_image else inputs["observations"]
        return ActorInputs(rows, inputs["masks"], inputs.get("memory"), inputs.get("team"))

    def decode_outputs(
        self, distribution: TracedDistribution, memory: Tensor | None, inputs: Mapping[str, Tensor]
    ) -> list[Tensor]:
        outputs = [distribution.logits[0].argmax(1), distribution.probs[0]]
        return outputs if memory is None else [*outputs, memory]


class SpacePorts(Ports):
    """For an external env: one port for each leaf of its observation and action space."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        assert policy.env_interface
        self._segments = policy.env_interface.observation_codec.segments
        self._codec = codec = policy.env_interface.action_codec
        leaves = list_leaves(policy.env_interface.observation_codec.space)
        self.input_shapes = {_name_port("observations", path): leaf.shape for path, leaf in leaves}
        self._padding_size = policy.padding_size
        if policy.monitor_feature_count:
            self.input_shapes["monitors"] = (policy.monitor_feature_count,)
        self._mask_port = _name_port("observations", (ACTION_MASK_KEY,))
        if len(codec.choice_columns) and self._mask_port not in self.input_shapes:
            self._mask_port = "masks"
            self.input_shapes["masks"] = (len(codec.choice_columns),)
        self.output_names = [_name_port("actions", path) for path, _ in list_leaves(codec.space)]
        self.output_names += ["probabilities"] * bool(len(codec.choice_columns))
        self._add_memory_ports()

    def encode_inputs(self, inputs: Mapping[str, Tensor]) -> ActorInputs:
        parts = [
            _encode_leaf(inputs[_name_port("observations", segment.path)], segment)
            for segment in self._segments
        ]
        zeros = torch.zeros_like(parts[0][:, :1])
        parts += [zeros.repeat(1, self._padding_size)] * bool(self._padding_size)
        if "monitors" in inputs:
            parts.append(inputs["monitors"])
        masks = expand_masks(self._codec, inputs.get(self._mask_port), parts[0])
        return ActorInputs(torch.cat(parts, 1), masks, inputs.get("memory"))

    def decode_outputs(
        self, distribution: TracedDistribution, memory: Tensor | None, inputs: Mapping[str, Tensor]
    ) -> list[Tensor]:
        codec, outputs = self._codec, []
        choices, first = [part.argmax(1) for part in distribution.logits], 0
        for _, leaf in list_leaves(codec.space):
            width = math.prod(leaf.shape)
            if isinstance(leaf, Box):
                span, first = slice(first, first + width), first + width
                values = distribution.means[:, span] * _to_tensor(codec.half_range[span])
                values = values + _to_tensor(codec.center[span])
                values = values.maximum(_to_tensor(codec.low[span]))
                values = values.minimum(_to_tensor(codec.high[span]))
                values = values if np.dtype(leaf.dtype).kind == "f" else values.round().long()
            else:
                starts = torch.tensor(np.ravel(getattr(leaf, "start", 0)), dtype=torch.int64)
                values, choices = torch.stack(choices[:width], 1) + starts, choices[width:]
            outputs.append(values.reshape(-1, *leaf.shape))
        if len(codec.choice_columns):
            probs = torch.cat(list(distribution.probs), 1)
            outputs.append(probs.index_select(1, torch.from_numpy(codec.choice_columns)))
        return outputs if memory is None else [*outputs, memory]


def expand_masks(codec: ActionCodec, env_masks: Tensor | None, rows: Tensor) -> Tensor:
    """As `ActionCodec.encode_masks`, for a batch with as many rows as `rows`."""
    masks = torch.zeros_like(rows[:, :1]) + _to_tensor(codec.full_mask)
    if env_masks is None or not (count := len(codec.choice_columns)):
        return masks
    # The env's mask replaces the columns of the agent's own choices.
    indices = np.arange(len(codec.full_mask)) + count
    indices[codec.choice_columns] = np.arange(count)
    return torch.cat([env_masks.flatten(1), masks], 1).index_select(1, torch.from_numpy(indices))


def _name_port(root: str, path: SpacePath) -> str:
    return ".".join(map(str, (root, *path)))


def _to_tensor(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _encode_leaf(values: Tensor, segment: Segment) -> Tensor:
    """As `ObservationCodec.encode`, with every image scaled to floats."""
    leaf = segment.space
    if segment.axes:
        values = values.permute(0, *(axis + 1 for axis in segment.axes)) / segment.scale
    values = values.reshape(-1, math.prod(leaf.shape))
    if isinstance(leaf, Box | MultiBinary):
        return values
    assert isinstance(leaf, Discrete | MultiDiscrete)
    sizes = np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec)
    components = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))
    starts = np.ravel(leaf.start)
    choices = [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
    return (values.index_select(1, components) == _to_tensor(np.concatenate(choices))).float()
