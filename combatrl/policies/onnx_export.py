"""Exports a policy as an ONNX model that includes its normalisation and action masking."""

import io
import json
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.jit import TracerWarning

from combatrl.arena.observation_shield import ObservationShield
from combatrl.policies.distribution import select_greedy_masks
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.lookup_table import LookupTable
from combatrl.policies.networks.tracing import check_traced_model, prepare_for_tracing
from combatrl.policies.onnx_distribution import TracedDistribution
from combatrl.policies.onnx_mirror import TracedMirror
from combatrl.policies.onnx_ports import GamePorts, Ports, SpacePorts
from combatrl.policies.onnx_shield import apply_shield
from combatrl.policies.onnx_table import Int32Table
from combatrl.policies.policy import Policy
from combatrl.policies.threads import limit_torch_threads
from combatrl.system.version import VERSION
from combatrl.validation.errors import InputError, prefix_errors

#: Old enough for the runtimes in game engines.
_OPSET_VERSION, _IR_VERSION = 15, 8
_METADATA_KEYS = {
    *("env", "feature_names", "action_names", "image_shape", "observation_space", "action_space")
}


class ExportedActor(nn.Module):
    """A policy with its shield and handicap, as a function of the tensors of `ports`."""

    def __init__(
        self, policy: Policy, shield: ObservationShield | None, ports: Ports | None = None
    ) -> None:
        super().__init__()
        self._metadata, self._shield, self.network = policy.metadata, shield, policy.network
        self.ports = ports or (SpacePorts(policy) if policy.env_interface else GamePorts(policy))
        self._int32_table = None
        if isinstance(self.network, LookupTable) and self.ports.is_32_bit:
            self._int32_table = Int32Table(self.network)
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.ports.input_shapes, tensors, strict=True))
        return tuple(self.ports.decode_outputs(*self.compute_distribution(inputs), inputs))

    def compute_distribution(
        self, inputs: Mapping[str, Tensor]
    ) -> tuple[TracedDistribution, Tensor | None]:
        """Return the distribution over legal actions, and the next hidden state."""
        observations, legal_masks, memory, teams = self.ports.encode_inputs(inputs)
        if self._shield:
            legal_masks = apply_shield(self._shield, observations, legal_masks)
        network: Any = self.network
        if isinstance(network, ActorNetwork):
            outputs, memory = self._run_network(observations, memory, teams)
            has_q_values = network.architecture.outputs_q_values
            masks = select_greedy_masks(outputs, legal_masks) if has_q_values else legal_masks
        else:
            outputs, masks, memory = network(observations, legal_masks, memory)
        layout, squash = network.action_layout, getattr(network, "squash_samples", None)
        distribution = TracedDistribution.from_outputs(outputs, masks, layout, squash)
        if (handicap := self._metadata.handicap) and self._metadata.has_random_actions:
            distribution = distribution.apply_handicap(handicap, legal_masks, layout)
        return distribution, memory

    def create_model(self) -> onnx.ModelProto:
        """Every input of the model is float32."""
        model, metadata = self._trace_graph(), self._metadata
        self.ports.finish_model(model)
        model.graph.name, model.ir_version = metadata.name, _IR_VERSION
        model.producer_name, model.producer_version = "combatrl", VERSION
        properties = metadata.model_dump(include=_METADATA_KEYS)
        if metadata.is_shielded:
            properties["shield"] = "model" if self._shield else "masks"
        if metadata.handicap:
            properties["handicap"] = metadata.handicap.model_dump()
        onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in properties.items()})
        onnx.checker.check_model(model, full_check=True)
        if self._encoder is not None:
            # Sampled outputs cannot be compared, so this checks a model that has none.
            policy = Policy(self.network, metadata.model_copy(update={"handicap": None}))
            actor = ExportedActor(policy, self._shield)
            is_same = type(actor.ports) is type(self.ports) and not metadata.handicap
            with prefix_errors(f"{metadata.name} cannot be exported"):
                traced = model if is_same else actor._trace_graph()
                check_traced_model(traced, actor, actor.ports.input_shapes)
        return model

    @property
    def _encoder(self) -> nn.Module | None:
        return self.network.encoder if isinstance(self.network, ActorNetwork) else None

    def _run_network(
        self, observations: Tensor, memory: Tensor | None, teams: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if self._int32_table:
            return self._int32_table(observations), None
        if not (side_mirror := self._metadata.side_mirror):
            return self.network(observations, memory)
        mirror = TracedMirror(side_mirror, teams, observations)
        outputs, memory = self.network(mirror.reflect_observations(observations), memory)
        return mirror.reflect_action_columns(outputs), memory

    def _trace_graph(self) -> onnx.ModelProto:
        ports, file = self.ports, io.BytesIO()
        inputs = tuple(torch.zeros(2, *shape) for shape in ports.input_shapes.values())
        names = [*ports.input_shapes, *ports.output_names]
        context = nullcontext() if self._encoder is None else prepare_for_tracing(self._encoder)
        # Tracing takes 0.1 s, against 3 s with `dynamo=True`. torch warns that it is older.
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            torch.random.fork_rng(devices=[]),
            limit_torch_threads(),
            context,
        ):
            # Constant tables and the libraries' shape checks are safe to trace.
            warnings.filterwarnings("ignore", ".*registered as constants|.*batch_size other than 1")
            warnings.filterwarnings("ignore", category=TracerWarning, module=r"(ray|torch)\.")
            torch.onnx.register_custom_op_symbolic("aten::nanmean", _export_nanmean, _OPSET_VERSION)
            try:
                torch.onnx.export(
                    self,
                    inputs,
                    file,  # type: ignore[arg-type]
                    input_names=list(ports.input_shapes),
                    output_names=ports.output_names,
                    dynamic_axes={name: {0: "batch"} for name in names},
                    opset_version=_OPSET_VERSION,
                    dynamo=False,
                )
            except torch.onnx.OnnxExporterError as error:
                raise InputError(f"{self._metadata.name} cannot be exported: {error}") from None
            outputs = self(*inputs)
        model = onnx.load_from_string(file.getvalue())
        # Godot's plugin reads the width of `output`, which shape inference can leave symbolic.
        for port, tensor in zip(model.graph.output, outputs, strict=True):
            element_type, shape = port.type.tensor_type.elem_type, ["batch", *tensor.shape[1:]]
            port.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, shape))
        return model


def _export_nanmean(graph: Any, values: Any, *_: Any) -> Any:
    """RLlib's dueling DQN calls `nanmean(dim=-1, keepdim=True)` on advantages that have no NaN."""
    return graph.op("ReduceMean", values, axes_i=[-1], keepdims_i=1)


def export_onnx(policy: Policy, shield: ObservationShield | None = None) -> bytes:
    """Return the serialised model. All its inputs are float32, with the env's raw values."""
    return ExportedActor(policy, shield).create_model().SerializeToString()
