"""Holds a layout's packed parameters and workspaces, and computes its outputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor, nn

from combatrl.games.entity_layout import EntityLayout
from combatrl.jit.decorators import helper, kernel
from combatrl.jit.panels import BLOCK_SIZE, PANEL_WIDTH, allocate_aligned, get_features
from combatrl.jit.threads import THREAD_COUNT, get_pool, run_tasks
from combatrl.policies.fused.layout import ONES_FEATURE, Layout, Modules
from combatrl.policies.fused.recurrence import Sequences
from combatrl.policies.fused.tiles import Program, gather_tile, run_forward
from combatrl.policies.networks.convolution import ConvEncoder
from combatrl.policies.networks.entities import DeepSets, PointerMLP
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.networks.normalizer import ObservationNormalizer
from combatrl.policies.networks.recurrent import ResettableGRU, ResettableLSTM

#: Beyond these, the packed copies and workspaces would take hundreds of megabytes.
_MAX_PARAMETERS, _MAX_COLUMNS = 1 << 22, 1 << 16
_MODULE_TYPES = {
    *(ObservationNormalizer, ConvEncoder, ResettableLSTM, ResettableGRU, MLP),
    *(DeepSets, PointerMLP),
    *(nn.ModuleList, nn.Conv2d, nn.Linear, nn.LSTMCell, nn.GRUCell),
}
_INFERENCE_TILE_SIZE = 64
#: Unused panels after each thread's. The CPU's stride prefetcher would otherwise read ahead into
#: the next thread's, which slowed the backward pass by half on cores with separate caches.
_GUARD_PANEL_COUNT = 16
_PACKING_CHUNK_SIZE = 1 << 15
_OBSERVATION_DTYPES = np.dtype(np.float32), np.dtype(np.uint8)
_NO_RESETS = np.zeros(0, bool)
NO_HIDDEN_STATES = np.zeros((0, 0), np.float32)

#: Given `observations [all rows, columns]`, `rows` and those rows' hidden states, returns
#: `[rows, outputs]` and advances the hidden states in place.
OutputFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def is_fusable(modules: Modules) -> bool:
    """Return whether `modules` are the shipped ones, unmodified, on the CPU and not too large."""
    roots = [root for root in modules if isinstance(root, nn.Module)]
    parameters = modules.list_parameters()
    encoder = modules.conv_encoder
    encoder_size = max(encoder.input_size, encoder.activation_count) if encoder else 0
    if entities := modules.entity_encoder:
        width = sum(layer.out_features for layer in entities.groups[0])
        encoder_size = width * sum(entities.layout.slot_counts)
    return (
        all(_is_unmodified(module) for root in roots for module in root.modules())
        and not _has_second_bias(modules)
        and all(parameter.is_cpu and parameter.dtype == torch.float32 for parameter in parameters)
        and sum(parameter.numel() for parameter in parameters) <= _MAX_PARAMETERS
        and (encoder_size + len(modules.scaler.gain)) * modules.view_count <= _MAX_COLUMNS
    )


def _is_unmodified(module: nn.Module) -> bool:
    has_bias = getattr(module, "bias", 0) is not None
    return type(module) in _MODULE_TYPES and has_bias and not _has_hooks(module)


def _has_hooks(module: nn.Module) -> bool:
    """Kernels call no hooks, such as those of `torch.nn.utils.prune`."""
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def _has_second_bias(modules: Modules) -> bool:
    return bool(modules.rnn and modules.rnn.cell.bias_hh.any())


class FusedNetwork:
    """Call `load_normalizer` and then `load_parameters`, and again whenever either changes."""

    def __init__(self, modules: Modules, parameters: Sequence[Tensor]) -> None:
        self.modules, self.parameters = modules, parameters
        #: `StageLayout.critic_views`, for a centralised critic.
        self.views = np.zeros((modules.view_count, modules.view_count), np.int64)
        self._image_size = modules.conv_encoder.input_size if modules.conv_encoder else 0
        self._column_count = modules.column_count
        self._is_active = b"unknown"

    def load_normalizer(self) -> None:
        modules = self.modules
        gains, offsets = modules.scaler.gain.numpy(), modules.scaler.offset.numpy()
        if modules.entity_encoder:
            # Index -1 leaves a presence flag as it is.
            columns = modules.entity_encoder.list_scaler_columns()
            gains, offsets = np.append(gains, 1)[columns], np.append(offsets, 0)[columns]
        # A constant feature is normalised to 0, so an MLP can skip it.
        is_active = gains != 0
        if modules.conv_encoder or modules.rnn or modules.entity_encoder or not is_active.any():
            is_active = np.ones(self._column_count, bool)
        if is_active.tobytes() != self._is_active:
            self._is_active = is_active.tobytes()
            self.layout = Layout(modules, self.parameters, np.flatnonzero(is_active))
            self._program = self._create_program()
        vector_columns = slice(self._image_size, self._column_count)
        self._program.gains[vector_columns] = gains
        self._program.offsets[vector_columns] = offsets

    def load_parameters(self, values: np.ndarray) -> None:
        """`values` is the concatenation of `parameters`."""
        _pack_parameters(get_pool(), self._program, values)

    def get_program(self, panel_count: int) -> Program:
        """Return the program, with workspaces of `panel_count` panels for the current threads."""
        program = self._program
        thread_count, capacity, panel_size = program.activations.shape
        if get_pool()[THREAD_COUNT] > thread_count or panel_count + _GUARD_PANEL_COUNT > capacity:
            capacity = max(capacity, panel_count + _GUARD_PANEL_COUNT)
            shape = max(thread_count, get_pool()[THREAD_COUNT]), capacity, panel_size
            activations = allocate_aligned(*shape)
            features = activations.reshape(*shape[:2], -1, PANEL_WIDTH)
            features[:, :-_GUARD_PANEL_COUNT, ONES_FEATURE] = 1
            self._program = program = program._replace(
                activations=activations,
                gradients=allocate_aligned(*shape),
                # The unused half keeps two threads from writing to one cache line.
                source_rows=np.zeros((shape[0], 2 * PANEL_WIDTH), np.int64),
            )
        return program

    def compute_outputs(
        self, observations: np.ndarray, rows: np.ndarray, hidden_states: np.ndarray
    ) -> np.ndarray:
        """An `OutputFunction`: the logits, the values, or Q-values followed by the values."""
        rnn = self.modules.rnn
        if rnn and hidden_states.shape != (shape := (len(rows), rnn.state_size)):
            raise ValueError(f"expected hidden states of shape {shape}; got {hidden_states.shape}.")
        features = self.layout.outputs
        outputs = np.empty((len(rows), len(features)), np.float32)
        _compute_outputs(
            get_pool(),
            self.get_program(_INFERENCE_TILE_SIZE // PANEL_WIDTH),
            self.prepare_observations(observations),
            rows,
            Sequences(1, hidden_states if rnn else NO_HIDDEN_STATES, _NO_RESETS),
            features[0] == self.layout.logits.start,
            features,
            outputs,
        )
        return outputs

    def prepare_observations(self, observations: np.ndarray) -> np.ndarray:
        """Return `observations [rows, columns]` in the form that `gather_tile` reads."""
        if observations.shape[1] != self._column_count:
            raise ValueError(
                f"expected {self._column_count} observation columns; got {observations.shape[1]}."
            )
        if observations.dtype in _OBSERVATION_DTYPES and observations.flags.writeable:
            (row_stride, column_stride), itemsize = observations.strides, observations.itemsize
            if observations.flags.carray:
                return observations
            has_gaps = row_stride > itemsize * self._column_count and not row_stride % itemsize
            if column_stride == itemsize and has_gaps and self._column_count >= BLOCK_SIZE:
                # A contiguous array whose rows include the gaps, which kernels never read.
                return as_strided(observations, (len(observations), row_stride // itemsize))
        return np.array(
            observations, np.uint8 if observations.dtype == np.uint8 else np.float32, order="C"
        )

    def _create_program(self) -> Program:
        layout = self.layout
        column_count = layout.column_features.shape[1]
        no_panels = np.zeros((0, 0, layout.feature_count * PANEL_WIDTH), np.float32)
        return Program(
            operations=layout.operations,
            parameters=allocate_aligned(len(layout.parameter_indices)),
            parameter_indices=layout.parameter_indices,
            column_features=layout.column_features,
            block_columns=layout.block_columns,
            gains=np.ones(column_count, np.float32),
            offsets=np.zeros(column_count, np.float32),
            views=self.views,
            shared_features=layout.shared_features,
            activations=no_panels,
            gradients=no_panels,
            source_rows=np.zeros((0, 0), np.int64),
        )


class _CachedActor(NamedTuple):
    addresses: list[int]  # of the parameters, which `arrays` keep allocated
    entity_layout: EntityLayout | None
    arrays: list[np.ndarray]
    network: FusedNetwork


_cached_actors: WeakKeyDictionary[nn.Module, _CachedActor] = WeakKeyDictionary()


def load_fused_actor(actor: nn.Module, modules: Modules) -> FusedNetwork | None:
    """Return a network with the current weights of `actor`, if its `modules` are fusable."""
    submodules, cached = list(actor.modules()), _cached_actors.get(actor)
    if any(map(_has_hooks, submodules)) or _has_second_bias(modules):
        return None
    # This is faster than `parameters()`, which matters for a batch of one.
    tensors = (tensor for module in submodules for tensor in module._parameters.values())
    addresses = [tensor.data_ptr() for tensor in tensors if tensor is not None]
    layout = modules.entity_encoder.layout if modules.entity_encoder else None
    if not cached or (cached.addresses, cached.entity_layout) != (addresses, layout):
        if not is_fusable(modules):
            return None
        parameters = modules.list_parameters()
        arrays = [parameter.detach().numpy() for parameter in parameters]
        cached = _CachedActor(addresses, layout, arrays, FusedNetwork(modules, parameters))
    cached.network.load_normalizer()
    cached.network.load_parameters(np.concatenate(cached.arrays, None))
    # Last, because other threads must not find a network that has no layout yet.
    _cached_actors[actor] = cached
    return cached.network


@helper
def pack_parameters(pool: np.ndarray, program: Program, values: np.ndarray) -> None:
    chunk_count = -(-len(program.parameters) // _PACKING_CHUNK_SIZE)
    run_tasks(
        pool, _pack_chunk, chunk_count, (values, program.parameter_indices, program.parameters)
    )


@helper
def _pack_chunk(chunk_index: int, _: int, arrays: Any) -> None:
    chunk = slice(chunk_index * _PACKING_CHUNK_SIZE, (chunk_index + 1) * _PACKING_CHUNK_SIZE)
    values, indices, packed = arrays[0], arrays[1][chunk], arrays[2][chunk]
    for index in range(len(packed)):
        packed[index] = values[indices[index]]


_pack_parameters = kernel(pack_parameters)


@helper
def _compute_tile_outputs(tile_index: int, thread_index: int, arguments: Any) -> None:
    program, observations, rows, sequences, runs_actor, features, outputs = arguments
    start, stop = tile_index * _INFERENCE_TILE_SIZE, (tile_index + 1) * _INFERENCE_TILE_SIZE
    panels = program.activations[thread_index, : -(-len(rows[start:stop]) // PANEL_WIDTH)]
    gather_tile(program, thread_index, observations, rows[start:stop], panels)
    tile_sequences = Sequences(1, sequences.hidden_states[start:stop], sequences.resets)
    run_forward(program, panels, len(panels) * runs_actor, tile_sequences)
    for panel_index in range(len(panels)):
        panel_outputs = outputs[start + panel_index * PANEL_WIDTH :][:PANEL_WIDTH]
        for column in range(len(features)):
            results = get_features(panels[panel_index], features[column], 1)
            for lane in range(len(panel_outputs)):
                panel_outputs[lane, column] = results[lane]


@kernel
def _compute_outputs(pool: np.ndarray, *arguments: Any) -> None:
    tile_count = -(-len(arguments[2]) // _INFERENCE_TILE_SIZE)
    run_tasks(pool, _compute_tile_outputs, tile_count, arguments)
