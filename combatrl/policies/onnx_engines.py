"""The inputs and outputs that Unity's ML-Agents and the Godot RL Agents plugin look up by name."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor

from combatrl.policies.onnx_distribution import TracedDistribution
from combatrl.policies.onnx_ports import ActorInputs, Ports, expand_masks
from combatrl.policies.policy import Policy
from combatrl.validation.errors import InputError

#: The name of the feature that follows the others for a policy that needs `ActorInputs.teams`.
TEAM_FEATURE = "team"
#: ML-Agents' version of the tensor names.
_UNITY_VERSION_NUMBER = 3
_UNSUPPORTED_UNITY_OPERATORS = {
    *("BitShift", "Det", "EyeLike", "GRU", "If", "Loop", "LpPool", "MaxUnpool", "RNN", "Scan"),
    *("ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SplitToSequence", "Unique"),
}


class EnginePorts(Ports):
    """Takes the network's own features, and gives continuous actions with bounds of -1 and 1.

    An image's values are from 0 to 1, and a discrete observation is one-hot.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        metadata, interface = policy.metadata, policy.env_interface
        self._codec = codec = interface.action_codec if interface else None
        self.image_shape = metadata.image_shape
        self._image_size = math.prod(self.image_shape or (0,))
        names = list(metadata.feature_names)
        self._feature_count, self._padding_start = len(names), len(names)
        self._padding_size = policy.padding_size if interface else 0
        #: The number of choices of each categorical component of the policy's own action space.
        self.branch_sizes = [len(metadata.action_names)]
        #: `[2, components]`: the lower and upper bounds of the continuous outputs.
        self.continuous_bounds = np.zeros((2, 0), np.float32)
        if interface and codec:
            self._padding_start = interface.observation_codec.size
            codec_names = interface.observation_codec.feature_names
            names[: self._padding_start + self._padding_size] = codec_names
            self.branch_sizes = list(codec.sizes)
            bounds = (np.stack([codec.low, codec.high]) - codec.center) / codec.divisors
            self.continuous_bounds = bounds.astype(np.float32)
        #: The features that the game supplies, starting with those of an image.
        self.feature_names = names + [TEAM_FEATURE] * self.needs_teams
        self.continuous_count = self.continuous_bounds.shape[1]
        #: The outputs that do not depend on the inputs, and those that are sampled.
        self.constants: dict[str, list[object]] = {}
        self.sampled_outputs: list[str] = []

    def create_inputs(
        self, observations: np.ndarray, masks: np.ndarray, teams: np.ndarray, memory: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Invert `encode_inputs`, for float rows of the policy's own env."""
        padding = slice(self._padding_start, self._padding_start + self._padding_size)
        features = np.delete(observations[:, : self._feature_count], padding, 1)
        features = np.column_stack([features, *[teams] * self.needs_teams])
        masks = masks[:, self._codec.choice_columns] if self._codec else masks
        arrays = self._arrange_inputs(features, masks, memory)
        return {name: np.array(arrays[name], np.float32) for name in self.input_shapes}

    @abstractmethod
    def _arrange_inputs(
        self, features: np.ndarray, masks: np.ndarray, memory: np.ndarray
    ) -> Mapping[str, np.ndarray]:
        """Return at least the arrays that `input_shapes` names."""

    def _build_actor_inputs(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> ActorInputs:
        teams = None
        if self.needs_teams:
            features, teams = features[:, :-1], features[:, -1:]
        if self._padding_size:
            zeros = torch.zeros_like(features[:, :1]).repeat(1, self._padding_size)
            start = self._padding_start
            features = torch.cat([features[:, :start], zeros, features[:, start:]], 1)
        masks = expand_masks(self._codec, masks, features) if self._codec else masks
        assert masks is not None
        return ActorInputs(features, masks, memory, teams)

    def _clip_values(self, values: Tensor) -> Tensor:
        low, high = map(torch.tensor, self.continuous_bounds)
        return values[:, : self.continuous_count].maximum(low).minimum(high)


class UnityPorts(EnginePorts):
    """An image is the first sensor, with channels first. The other features are one vector."""

    is_32_bit = True

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._layout = policy.network.action_layout
        self._vector_size = len(self.feature_names) - self._image_size
        shapes: list[tuple[int, ...]] = [(self._vector_size,)] * bool(self._vector_size)
        if self.image_shape:
            shapes.insert(0, (self.image_shape[2], *self.image_shape[:2]))
        self._sensor_names = [f"obs_{index}" for index in range(len(shapes))]
        self.input_shapes = dict(zip(self._sensor_names, shapes, strict=True))
        self.constants["version_number"] = [_UNITY_VERSION_NUMBER]
        self.constants["memory_size"] = [self._memory_size]
        for kind, shape in (("continuous", self.continuous_count), ("discrete", self.branch_sizes)):
            if shape:
                self.constants[f"{kind}_action_output_shape"] = [shape]
                self.sampled_outputs.append(f"{kind}_actions")
                self.output_names += [f"{kind}_actions", f"deterministic_{kind}_actions"]
        if self.branch_sizes:
            self.input_shapes["action_masks"] = (sum(self.branch_sizes),)
        if self._memory_size:
            self.input_shapes["recurrent_in"] = (1, self._memory_size)
            self.output_names.append("recurrent_out")

    def encode_inputs(self, inputs: Mapping[str, Tensor]) -> ActorInputs:
        parts = [inputs[name] for name in self._sensor_names]
        if self.image_shape:
            parts[0] = parts[0].permute(0, 2, 3, 1).flatten(1)
        memory = inputs["recurrent_in"].flatten(1) if self._memory_size else None
        return self._build_actor_inputs(torch.cat(parts, 1), inputs.get("action_masks"), memory)

    def decode_outputs(
        self, distribution: TracedDistribution, memory: Tensor | None, inputs: Mapping[str, Tensor]
    ) -> list[Tensor]:
        outputs: list[Tensor] = []
        if self.continuous_count:
            outputs += map(self._clip_values, (distribution.sample_values(), distribution.means))
        if count := len(self.branch_sizes):
            greedy_choices = [part.argmax(1) for part in distribution.logits]
            for choices in (distribution.sample_choices(self._layout), greedy_choices):
                outputs.append(torch.stack(choices[:count], 1))
        return outputs if memory is None else [*outputs, memory[:, None]]

    def finish_model(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        if operators := {node.op_type for node in graph.node} & _UNSUPPORTED_UNITY_OPERATORS:
            raise InputError(f"Unity's runtime lacks the operators {', '.join(sorted(operators))}.")
        # As in ML-Agents' own models, each constant output is an Identity of an initializer.
        for name, values in self.constants.items():
            tensor = onnx.numpy_helper.from_array(np.array(values, np.float32), f"{name}.value")
            graph.initializer.append(tensor)
            graph.node.append(onnx.helper.make_node("Identity", [tensor.name], [name]))
            graph.output.append(
                onnx.helper.make_tensor_value_info(name, tensor.data_type, list(tensor.dims))
            )

    def _arrange_inputs(
        self, features: np.ndarray, masks: np.ndarray, memory: np.ndarray
    ) -> Mapping[str, np.ndarray]:
        sensors = [features[:, self._image_size :]] * bool(self._vector_size)
        if self.image_shape:
            images = features[:, : self._image_size].reshape(-1, *self.image_shape)
            sensors.insert(0, images.transpose(0, 3, 1, 2))
        arrays = dict(zip(self._sensor_names, sensors, strict=True))
        return arrays | {"action_masks": masks, "recurrent_in": memory[:, None]}


class GodotPorts(EnginePorts):
    """The plugin has no input for a mask, so the mask follows the features in `obs`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        if self._memory_size:
            raise InputError(
                "it is recurrent, and the Godot RL Agents plugin keeps no hidden state between "
                "steps. Use --target onnx and keep `memory` in your own code, or train without "
                "an LSTM or GRU."
            )
        if (abs(self.continuous_bounds) > 1 + 1e-6).any():
            raise InputError(
                "its continuous actions are unbounded, and the Godot RL Agents plugin clips them "
                "to the range from -1 to 1. Use --target onnx, or bound the action space."
            )
        obs_size = len(self.feature_names) + sum(self.branch_sizes)
        self.input_shapes = {"obs": (obs_size,), "state_ins": ()}
        self.output_names = ["output", "state_outs"]

    def encode_inputs(self, inputs: Mapping[str, Tensor]) -> ActorInputs:
        rows, count = inputs["obs"], len(self.feature_names)
        masks = rows[:, count:] if self.branch_sizes else None
        return self._build_actor_inputs(rows[:, :count], masks, None)

    def decode_outputs(
        self, distribution: TracedDistribution, memory: Tensor | None, inputs: Mapping[str, Tensor]
    ) -> list[Tensor]:
        pairs = zip(distribution.logits, self.branch_sizes, strict=False)
        parts: Sequence[Tensor] = [logits[:, :size] for logits, size in pairs]
        if count := self.continuous_count:
            # The plugin accepts means alone only if there is no discrete action.
            log_stds = [distribution.log_stds[:, :count]] * bool(parts)
            parts = [*parts, self._clip_values(distribution.means), *log_stds]
        return [torch.cat(list(parts), 1), inputs["state_ins"].clone()]

    def _arrange_inputs(
        self, features: np.ndarray, masks: np.ndarray, memory: np.ndarray
    ) -> Mapping[str, np.ndarray]:
        return {"obs": np.hstack([features, masks]), "state_ins": np.zeros(len(features))}


ENGINE_PORTS: Mapping[str, type[UnityPorts | GodotPorts]] = {
    "unity": UnityPorts,
    "godot": GodotPorts,
}
