"""Translates torch modules into a list of operations on the features of a panel."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from combatrl.jit.decorators import make_record_dtype
from combatrl.jit.panel_products import ACCUMULATE, OVERWRITE
from combatrl.jit.panels import BLOCK_SIZE
from combatrl.policies.networks.convolution import ConvEncoder
from combatrl.policies.networks.entities import DeepSets, PointerMLP
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.networks.normalizer import ObservationNormalizer
from combatrl.policies.networks.recurrent import ResettableRNN

#: `outputs = activation(W @ inputs + bias)`, or an RNN's recurrence. `input` and `output` are
#: first features in a panel. `weight`, `transposed` and `bias` index the packed parameters. A layer
#: with several ranges of inputs has one operation for each, and only the last has its activation.
#: A LayerNorm has no parameters, and stores its scale in the feature before `output`.
OPERATION = make_record_dtype(
    int64="input input_size output output_size weight weight_stride transposed bias "
    "activation input_gradient is_actor is_recurrent is_layer_norm kind operand scale"
)
#: Values of `kind`. All but `LAYER` have no parameters, and `entities.py` runs them.
#: `INVERSE_COUNT` gives 1 / (1 + the sum of the presence flags in `input`).
#: `POOL` multiplies each embedding in `input` by its presence flag, from `operand` on, and gives
#: their maximum and then their sum times the feature `scale`.
#: `POINT` gives the scaled product of each embedding with the query at `operand`.
LAYER, COPY, INVERSE_COUNT, POOL, POINT = range(5)
IDENTITY, RELU, TANH = range(3)
#: `input_gradient` is this, `OVERWRITE` or `ACCUMULATE`.
NO_GRADIENT = 0
#: Features of a panel: constant ones, and the target of the observation columns that are skipped.
ONES_FEATURE, _DISCARDED_FEATURE = range(2)
#: By number of gates: how many ranges of `hidden_size` features `recurrence.py` uses in a step.
_RNN_PART_COUNTS = {3: 7, 4: 8}


class Modules(NamedTuple):
    scaler: ObservationNormalizer
    conv_encoder: ConvEncoder | None
    rnn: ResettableRNN | None
    actor_mlp: MLP
    entity_encoder: DeepSets | None = None
    critic: MLP | None = None
    #: How many agents' observations `critic` reads.
    view_count: int = 1
    #: Whether a learner trains `actor_mlp` on Q-values, with or without `critic`.
    trains_q_values: bool = False

    @property
    def column_count(self) -> int:
        """The number of columns of an observation."""
        if self.entity_encoder:
            return self.entity_encoder.layout.feature_count
        return len(self.scaler.gain) + (self.conv_encoder.input_size if self.conv_encoder else 0)

    def list_parameters(self) -> list[Tensor]:
        """Return those that a `Layout` reads: all but an RNN's second bias, which stays 0."""
        roots = [module for module in self if isinstance(module, nn.Module)]
        unused = self.rnn.cell.bias_hh if self.rnn else None
        return [tensor for root in roots for tensor in root.parameters() if tensor is not unused]


class _Matrix(NamedTuple):
    weight: int
    transposed: int
    bias: int
    output_size: int
    input_size: int


class Layout:
    """`active_columns` are the observation columns that the networks read, in increasing order."""

    def __init__(
        self, modules: Modules, parameters: Sequence[Tensor], active_columns: np.ndarray
    ) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self._parameter_starts = dict(
            zip(map(id, parameters), accumulate([0, *sizes]), strict=False)
        )
        self._operations: list[tuple[int, ...]] = []
        self._packed: list[np.ndarray] = []
        self._transposed: list[np.ndarray] = []
        self._feature_count = _DISCARDED_FEATURE + 1
        scaler, encoder, rnn, actor_mlp, entities, critic, view_count, trains_q_values = modules

        views = [self._allocate_features(len(active_columns)) for _ in range(view_count)]
        column_count = max(BLOCK_SIZE, modules.column_count)
        #: `[views, columns]`, the feature that each observation column is written to.
        self.column_features = np.full((view_count, column_count), _DISCARDED_FEATURE)
        self.column_features[:, active_columns] = views
        blocks = np.unique(active_columns // BLOCK_SIZE) * BLOCK_SIZE
        #: The first column of each block that has an active column.
        self.block_columns = np.minimum(blocks, column_count - BLOCK_SIZE)

        self._input_stop, self._shared_stop = self._feature_count, np.iinfo(np.int64).max
        encoded = self._add_convolutions(encoder, views) if encoder else [[view] for view in views]
        keys: list[range] = []
        if entities:
            encoded, keys = self._add_deep_sets(entities, views)
        rnn_outputs = [self._allocate_features(rnn.hidden_size)] if rnn else []
        self._shared_stop = self._feature_count
        #: The features whose gradient is a sum over several operations.
        self.shared_features = self._input_stop, self._shared_stop
        if rnn:
            self._add_rnn(rnn, encoded[0], *rnn_outputs)

        # Only an MLP that reads the observations directly has inactive columns.
        columns = None if encoder or rnn or entities else active_columns
        inputs = encoded[0] + rnn_outputs
        self.logits = self._add_mlp(actor_mlp, inputs, columns, is_actor=True)
        if isinstance(actor_mlp, PointerMLP):
            self.logits = self._add_pointers(self.logits, keys, actor_mlp.key_size)
        self.values = range(0)
        if critic:
            inputs += [features for view in encoded[1:] for features in view]
            if columns is not None:
                columns = np.add.outer(np.arange(view_count) * len(scaler.gain), columns).ravel()
            self.values = self._add_mlp(critic, inputs, columns, is_actor=False)

        has_logits = trains_q_values or not critic
        #: The features that inference returns.
        self.outputs = np.array([*(self.logits if has_logits else ()), *self.values])

        # With this remainder, the same feature of consecutive panels is in different cache sets.
        self.feature_count = self._feature_count + (8 - self._feature_count) % 16
        #: The packed parameters start with this many, which have a gradient. The others are
        #: transposed copies, which only the backward pass reads.
        self.gradient_size = sum(map(len, self._packed))
        transposed = self._transposed if critic or trains_q_values else []
        #: The index of each packed parameter in the concatenation of `parameters`.
        self.parameter_indices = np.concatenate(self._packed + transposed)
        self.operations = np.array(self._operations, OPERATION)
        self.operations["transposed"] += self.gradient_size

    def _allocate_features(self, size: int) -> range:
        self._feature_count += size
        return range(self._feature_count - size, self._feature_count)

    def _get_indices(self, parameter: Tensor | None) -> np.ndarray:
        assert parameter is not None
        start = self._parameter_starts[id(parameter)]
        return np.arange(start, start + parameter.numel(), dtype=np.uint32).reshape(parameter.shape)

    def _pack_matrix(
        self, weight: np.ndarray, bias: Tensor | None, inputs: Sequence[range]
    ) -> _Matrix:
        """`weight` holds parameter indices. Raw observations in `inputs` need no gradient."""
        start, transposed_start = sum(map(len, self._packed)), sum(map(len, self._transposed))
        self._packed.append(weight.ravel())
        if any(features.start >= self._input_stop for features in inputs):
            self._transposed.append(weight.T.ravel())
        if bias is None:
            return _Matrix(start, transposed_start, ACCUMULATE, *weight.shape)
        self._packed.append(self._get_indices(bias))
        return _Matrix(start, transposed_start, start + weight.size, *weight.shape)

    def _add_layer(
        self,
        matrix: _Matrix,
        inputs: Sequence[tuple[range, int]],
        outputs: range,
        activation: int,
        is_actor: bool = False,
        is_recurrent: bool = False,
    ) -> None:
        """`inputs` pairs each range of features with its first column in `matrix`."""
        for index, (features, column) in enumerate(inputs):
            input_gradient = ACCUMULATE if features.start < self._shared_stop else OVERWRITE
            self._operations.append((
                *(features.start, len(features), outputs.start, matrix.output_size),
                *(matrix.weight + column, matrix.input_size),
                matrix.transposed + column * matrix.output_size,
                ACCUMULATE if index else matrix.bias,
                activation if index == len(inputs) - 1 else IDENTITY,
                NO_GRADIENT if features.start < self._input_stop else input_gradient,
                *(is_actor, is_recurrent, False, LAYER, 0, 0),
            ))  # fmt: skip

    def _add_linear(
        self,
        weight: np.ndarray,
        bias: Tensor,
        inputs: Sequence[range],
        activation: int,
        is_actor: bool = False,
    ) -> range:
        matrix, outputs = (
            self._pack_matrix(weight, bias, inputs),
            self._allocate_features(len(weight)),
        )
        columns = accumulate([0, *map(len, inputs)])
        self._add_layer(
            matrix, list(zip(inputs, columns, strict=False)), outputs, activation, is_actor
        )
        return outputs

    def _add_mlp(
        self, mlp: MLP, inputs: Sequence[range], columns: np.ndarray | None, is_actor: bool
    ) -> range:
        hidden_activation = {"relu": RELU, "tanh": TANH}[mlp.activation]
        for index, layer in enumerate(mlp.layers):
            assert isinstance(layer, nn.Linear)
            weight = self._get_indices(layer.weight)
            if index == 0 and columns is not None:
                weight = weight[:, columns]
            is_hidden = index < len(mlp.layers) - 1
            activation = hidden_activation if is_hidden and not mlp.has_layer_norm else IDENTITY
            inputs = [self._add_linear(weight, layer.bias, inputs, activation, is_actor)]
            if is_hidden and mlp.has_layer_norm:
                inputs = [self._add_layer_norm(inputs[0], hidden_activation, is_actor)]
        if mlp.log_std is None:
            return inputs[0]
        ones = range(ONES_FEATURE, ONES_FEATURE + 1)
        matrix = self._pack_matrix(self._get_indices(mlp.log_std)[:, None], None, [ones])
        outputs = self._allocate_features(len(mlp.log_std))
        self._add_layer(matrix._replace(bias=OVERWRITE), [(ones, 0)], outputs, IDENTITY, is_actor)
        return range(inputs[0].start, outputs.stop)

    def _add_layer_norm(self, inputs: range, activation: int, is_actor: bool) -> range:
        outputs = self._allocate_features(1 + len(inputs))[1:]
        fields = {"activation": activation, "is_actor": is_actor, "is_layer_norm": True}
        self._add_operation(inputs, outputs, **fields)
        return outputs

    def _add_operation(self, inputs: range, outputs: range, **fields: int) -> None:
        """Add an operation that has no parameters."""
        fields |= {"input": inputs.start, "input_size": len(inputs)}
        fields |= {"output": outputs.start, "output_size": len(outputs)}
        self._operations.append(tuple(fields.get(name, 0) for name in OPERATION.names or ()))

    def _add_rnn(self, rnn: ResettableRNN, inputs: Sequence[range], outputs: range) -> None:
        projection, cell = rnn.projection, rnn.cell
        weight = self._get_indices(projection.weight)
        projected = self._add_linear(weight, projection.bias, inputs, RELU)
        weight = self._get_indices(cell.weight_ih)
        gates = self._add_linear(weight, cell.bias_ih, [projected], IDENTITY)
        part_count = _RNN_PART_COUNTS[len(gates) // len(outputs)]
        self._allocate_features(part_count * len(outputs) - len(gates))
        matrix = self._pack_matrix(self._get_indices(cell.weight_hh), None, [outputs])
        self._add_layer(matrix, [(gates, 0)], outputs, IDENTITY, is_recurrent=True)

    def _add_deep_sets(
        self, encoder: DeepSets, views: list[range]
    ) -> tuple[list[list[range]], list[range]]:
        """Return each view's output, and the embeddings of each group in the ego agent's view."""
        layout, ego_size, size = encoder.layout, encoder.ego_size, encoder.embedding_size
        # A view's features are the ego's, every presence flag, and then the rest of each block.
        scaler_columns = encoder.list_scaler_columns()
        order = np.argsort(
            np.select([scaler_columns < 0, scaler_columns < ego_size], [1, 0], 2), stable=True
        )
        self.column_features[:, order] = views
        matrices = [self._pack_entity_layers(layers, ego_size) for layers in encoder.groups]
        outputs, embeddings = [], []
        for view in views:
            ego, flags = view[:ego_size], view[ego_size:][: sum(layout.slot_counts)]
            blocks, scale = view[ego_size + len(flags) :], self._allocate_features(1)
            self._add_operation(flags, scale, kind=INVERSE_COUNT)
            pooled = self._allocate_features(encoder.output_size - ego_size)
            outputs.append([ego, pooled])
            for group, layers in zip(layout.groups, matrices, strict=True):
                block_size = group.slot_count * (group.width - 1)
                embeddings.append(self._add_embeddings(layers, ego, blocks[:block_size]))
                fields = {"kind": POOL, "operand": flags.start, "scale": scale.start}
                self._add_operation(embeddings[-1], pooled[: 2 * size], **fields)
                flags, blocks = flags[group.slot_count :], blocks[block_size:]
                pooled = pooled[2 * size :]
        return outputs, embeddings[: len(layout.groups)]

    def _pack_entity_layers(self, layers: Sequence[nn.Linear], ego_size: int) -> list[_Matrix]:
        """Split the first layer into its columns for the ego features and those for a block."""
        first = self._get_indices(layers[0].weight)
        hidden = [range(self._input_stop, self._shared_stop)]
        return [
            self._pack_matrix(first[:, :ego_size], layers[0].bias, []),
            self._pack_matrix(first[:, ego_size:], None, []),
            *(
                self._pack_matrix(self._get_indices(layer.weight), layer.bias, hidden)
                for layer in layers[1:]
            ),
        ]

    def _add_embeddings(self, matrices: Sequence[_Matrix], ego: range, blocks: range) -> range:
        """Return the adjacent embeddings of the adjacent `blocks`."""
        ego_matrix, *layers = matrices
        slot_count = len(blocks) // layers[0].input_size
        context = self._allocate_features(ego_matrix.output_size)
        self._add_layer(ego_matrix, [(ego, 0)], context, IDENTITY)
        for matrix in layers:
            inputs, blocks = blocks, self._allocate_features(slot_count * matrix.output_size)
            for slot in range(slot_count):
                source = inputs[slot * matrix.input_size :][: matrix.input_size]
                target = blocks[slot * matrix.output_size :][: matrix.output_size]
                if matrix is layers[0]:
                    self._add_operation(context, target, kind=COPY)
                self._add_layer(matrix, [(source, 0)], target, RELU)
        return blocks

    def _add_pointers(self, outputs: range, keys: Sequence[range], key_size: int) -> range:
        """Return the logits. `outputs` are a `PointerMLP`'s last layer, and the last features."""
        for index, group_keys in enumerate(keys):
            if group_keys:
                logits = self._allocate_features(len(group_keys) // key_size)
                query = outputs[index * key_size]
                self._add_operation(group_keys, logits, kind=POINT, operand=query, is_actor=True)
        return range(outputs[len(keys) * key_size], self._feature_count)

    def _add_convolutions(self, encoder: ConvEncoder, views: list[range]) -> list[list[range]]:
        """Return each view's encoded image, and its other features if it has any."""
        images, shape = [view[: encoder.input_size] for view in views], encoder.image_shape
        for layer, spec in zip(encoder.layers, encoder.conv_filters, strict=True):
            assert isinstance(layer, nn.Conv2d)
            weight = (
                self._get_indices(layer.weight).transpose(0, 2, 3, 1).reshape(spec.channels, -1)
            )
            matrix = self._pack_matrix(weight, layer.bias, images)
            (height, width, depth), shape = shape, spec.compute_output_shape(shape)
            for view_index, image in enumerate(images):
                images[view_index] = range(
                    self._feature_count, self._feature_count + np.prod(shape)
                )
                for y, x in product(range(shape[0]), range(shape[1])):
                    # Channels are last, so each row of the kernel reads one range of features.
                    top, left = y * spec.stride - spec.padding, x * spec.stride - spec.padding
                    start, stop = max(left, 0), min(left + spec.kernel, width)
                    inputs = [
                        (
                            image[(row * width + start) * depth : (row * width + stop) * depth],
                            ((row - top) * spec.kernel + start - left) * depth,
                        )
                        for row in range(max(top, 0), min(top + spec.kernel, height))
                    ]
                    self._add_layer(matrix, inputs, self._allocate_features(spec.channels), RELU)
        return [
            [features for features in (image, view[encoder.input_size :]) if features]
            for image, view in zip(images, views, strict=True)
        ]
