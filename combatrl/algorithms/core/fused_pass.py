"""Trains on minibatches in one kernel: gather, forward, loss and backward per tile, then Adam.

Tiles are divided among shards by the minibatch's size alone, and the shards' gradients are added
in a fixed binary tree. The result is therefore the same for any number of threads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from combatrl.algorithms.core.adam import AdamState, FlatAdam, apply_adam_step
from combatrl.algorithms.core.rollout_buffer import NO_ROW, MinibatchRows, RolloutBuffer
from combatrl.games.action_layout import ActionLayout
from combatrl.jit.decorators import helper, kernel
from combatrl.jit.elementwise import exp
from combatrl.jit.panels import PANEL_WIDTH, allocate_aligned, get_features
from combatrl.jit.prefetching import prefetch, prefetch_row
from combatrl.jit.threads import add_atomically, get_pool, run_tasks
from combatrl.policies.distribution import convert_to_log_weights
from combatrl.policies.fused.layout import Modules
from combatrl.policies.fused.network import FusedNetwork, pack_parameters
from combatrl.policies.fused.recurrence import Sequences
from combatrl.policies.fused.tiles import Program, gather_tile, run_backward, run_forward

#: Rows in a tile. A small minibatch has smaller tiles, so that two threads can share it.
_MIN_TILE_SIZE, _MAX_TILE_SIZE = 64, 128
#: Up to the first count every tile is a shard, and then every second tile, up to the second.
_MIN_SHARD_COUNT, _MAX_SHARD_COUNT = 8, 16
_REDUCTION_CHUNK_SIZE = 1 << 15
#: The number of packed parameters that leaves room for a tile in the L2 cache.
_MAX_PREFETCHED_PARAMETERS = 1 << 16
#: After a shard's gradient come the sums of the policy's terms, and then of the value's.
_TERM_CAPACITY = 8


class Job(NamedTuple):
    """What is the same for every minibatch."""

    program: Program
    logit_features: tuple[int, int]  # the first, and the number of them
    boundaries: tuple[int, ...]  # of the action layout
    value_features: tuple[int, int]
    group_size: int
    observations: np.ndarray
    masks: np.ndarray
    is_decision: np.ndarray
    tile_size: int
    gradient_size: int
    adam: AdamState


#: The job, the targets, and one panel's rows, activations and gradients.
_PanelInputs = tuple[Job, Any, np.ndarray, np.ndarray, np.ndarray]


class _Minibatches(NamedTuple):
    """Consecutive minibatches. With an RNN, each is a whole number of tiles."""

    rows: np.ndarray
    sequences: Sequences
    shard_gradients: np.ndarray  # [shards, packed parameters + padding + terms]
    arrival_counts: np.ndarray  # [shards], for the tree's node that adds this shard to another


class FusedPass:
    """`loss` is a `KernelLoss`."""

    def __init__(
        self, modules: Modules, optimizer: FlatAdam, loss: Any, action_layout: ActionLayout
    ) -> None:
        self._action_layout = action_layout
        self._network = FusedNetwork(modules, optimizer.parameters)
        self._optimizer, self._loss = optimizer, loss
        self._shard_gradients = np.zeros((0, 0), np.float32)
        #: This is the buffer's `critic`.
        self.estimate_values = self._network.compute_outputs

    @staticmethod
    def fits_teams(teams: Sequence[Sequence[int]]) -> bool:
        """A team's rows must be in one panel."""
        return all(len(team) <= PANEL_WIDTH for team in teams)

    def load_module(self, views: np.ndarray | None) -> None:
        """Call this before each update, with `StageLayout.critic_views`."""
        self._network.views[:] = 0 if views is None else views
        self._network.load_normalizer()
        self._network.load_parameters(self._optimizer.values.numpy())

    def compute_gradient(
        self, buffer: RolloutBuffer, selection: MinibatchRows, targets: Any
    ) -> dict[str, float]:
        """Write the gradient to the optimiser's, which must be zero. Return the loss's metrics."""
        return self._run_kernel(buffer, [selection], targets, None, applies=False)[0]

    def train_epoch(
        self,
        buffer: RolloutBuffer,
        selections: Sequence[MinibatchRows],
        targets: Any,
        max_norm: float | None,
    ) -> tuple[dict[str, float], float]:
        """Apply each minibatch's gradient. Return the mean metrics and gradient norm."""
        return self._run_kernel(buffer, selections, targets, max_norm, applies=True)

    def _run_kernel(
        self,
        buffer: RolloutBuffer,
        selections: Sequence[MinibatchRows],
        targets: Any,
        max_norm: float | None,
        applies: bool,
    ) -> tuple[dict[str, float], float]:
        network, layout = self._network, self._network.layout
        length, size = selections[0].rows.shape
        tile_size = _MIN_TILE_SIZE if size <= 4 * _MIN_TILE_SIZE else _MAX_TILE_SIZE
        if network.modules.rnn:
            selections = [_arrange_tiles(part, buffer.group_size) for part in selections]
            tile_size = length * PANEL_WIDTH
        elif PANEL_WIDTH % buffer.group_size:
            selections = [
                MinibatchRows(_pad_panels(part.rows.T, NO_ROW, buffer.group_size))
                for part in selections
            ]
        row_parts, state_parts, reset_parts = zip(*selections, strict=True)
        sizes = [part.size for part in row_parts]
        tile_count = -(-max(sizes) // tile_size)
        shard_count = min(tile_count, _MAX_SHARD_COUNT, max(_MIN_SHARD_COUNT, tile_count // 2))
        shard_size = layout.gradient_size + -layout.gradient_size % PANEL_WIDTH + 2 * _TERM_CAPACITY
        if len(self._shard_gradients) < shard_count or self._shard_gradients.shape[1] != shard_size:
            self._shard_gradients = allocate_aligned(shard_count, shard_size)

        job = Job(
            network.get_program(tile_size // PANEL_WIDTH),
            (layout.logits.start, len(layout.logits)),
            self._action_layout.boundaries,
            (layout.values.start, len(layout.values)),
            buffer.group_size,
            network.prepare_observations(buffer.observations),
            buffer.masks,
            buffer.is_decision,
            tile_size,
            layout.gradient_size,
            self._optimizer.get_cpu_state(max_norm),
        )
        minibatches = _Minibatches(
            np.concatenate(row_parts, None),
            Sequences(length, np.concatenate(state_parts), np.concatenate(reset_parts, None)),
            self._shard_gradients[:shard_count],
            np.zeros(shard_count, np.int64),
        )
        terms = np.zeros(2 * _TERM_CAPACITY)
        norm_sum = self._loss.training_kernel(
            get_pool(), job, minibatches, np.cumsum([0, *sizes]), targets, applies, terms
        )
        return self._loss.name_terms(terms.reshape(2, -1) / len(sizes)), norm_sum / len(sizes)


def _arrange_tiles(selection: MinibatchRows, group_size: int) -> MinibatchRows:
    """Pad the sequences to whole panels, and order steps as `[tiles, steps, PANEL_WIDTH]`."""
    rows, resets = (
        _pad_panels(array.T, value, group_size).transpose(0, 2, 1)
        for array, value in ((selection.rows, NO_ROW), (selection.resets, True))
    )
    hidden_states = _pad_panels(selection.hidden_states, 0, group_size)
    return MinibatchRows(rows, hidden_states.reshape(-1, hidden_states.shape[2]), resets)


def _pad_panels(array: np.ndarray, value: Any, group_size: int) -> np.ndarray:
    """Convert `[sequences, columns]` to `[panels, PANEL_WIDTH, columns]`, splitting no group."""
    lane_count = PANEL_WIDTH - PANEL_WIDTH % group_size
    panel_count, remainder = divmod(len(array), lane_count)
    shape = panel_count + bool(remainder), PANEL_WIDTH, array.shape[1]
    panels, stop = np.full(shape, value, array.dtype), panel_count * lane_count
    panels[:panel_count, :lane_count] = array[:stop].reshape(-1, lane_count, shape[2])
    panels[panel_count:, :remainder] = array[stop:]
    return panels


def create_panel_loss(
    policy_function: Callable[..., Any], value_function: Callable[..., Any]
) -> Callable[..., None]:
    """Return the argument of `create_training_kernel` for the functions of a `RowLoss`."""

    @helper
    def compute_policy_loss(
        job: Job, targets: Any, rows: np.ndarray, panel: Any, grads: Any, scale: Any, sums: Any
    ) -> None:
        """Fill the gradient of one panel's logits, and add the terms to `sums`."""
        log_weights = get_features(panel, *job.logit_features)
        weights = get_features(grads, *job.logit_features)
        for lane in range(len(rows)):
            mask = job.masks[max(0, rows[lane])]
            convert_to_log_weights(log_weights[lane::PANEL_WIDTH], mask, job.boundaries)
        for element in range(len(weights)):
            weights[element] = exp(log_weights[element])
        for lane in range(PANEL_WIDTH):
            row, row_grads = rows[lane] if lane < len(rows) else NO_ROW, weights[lane::PANEL_WIDTH]
            if row == NO_ROW or not job.is_decision[row]:
                row_grads[:] = 0
                continue
            row_log_weights = log_weights[lane::PANEL_WIDTH]
            terms = policy_function(
                targets, row, row_grads, row_log_weights, job.boundaries, scale, row_grads
            )
            for term in range(len(terms)):
                sums[term] += terms[term] * scale

    @helper
    def compute_value_loss(
        job: Job, targets: Any, rows: np.ndarray, panel: Any, grads: Any, scale: Any, sums: Any
    ) -> None:
        values = get_features(panel, job.value_features[0], 1)
        value_grads = get_features(grads, job.value_features[0], 1)
        value_grads[:] = 0
        for lane in range(len(rows)):
            if rows[lane] != NO_ROW:
                grad, terms = value_function(targets, rows[lane], values[lane])
                value_grads[lane] = grad * scale
                for term in range(len(terms)):
                    sums[term] += terms[term] * scale

    @helper
    def compute_panel_loss(inputs: _PanelInputs, has_logits: bool, scales: Any, sums: Any) -> None:
        compute_value_loss(*inputs, scales[1], sums[1])
        if has_logits:
            compute_policy_loss(*inputs, scales[0], sums[0])

    return compute_panel_loss


def create_training_kernel(compute_panel_loss: Callable[..., None]) -> Callable[..., float]:
    """`compute_panel_loss(inputs, has_logits, scales, sums)` fills the outputs' gradients.

    `inputs` are `_PanelInputs`, and `scales` is the result of `_compute_scales`. The policy's
    terms and the value's are added to `sums`.
    """

    @helper
    def run_shard(shard: int, thread_index: int, arguments: Any) -> None:
        job, minibatch, targets, scales = arguments
        program, gradient = job.program, minibatch.shard_gradients[shard]
        if len(program.parameters) <= _MAX_PREFETCHED_PARAMETERS:
            prefetch(program.parameters)
        gradient[:] = 0
        sums = gradient[-2 * _TERM_CAPACITY :], gradient[-_TERM_CAPACITY:]
        size, shard_count = job.tile_size, len(minibatch.shard_gradients)
        for start in range(shard * size, len(minibatch.rows), shard_count * size):
            rows, sequences = _slice_rows(minibatch, start, start + size)
            actor_count = _count_actor_panels(rows, job.is_decision)
            panels = program.activations[thread_index, : -(-len(rows) // PANEL_WIDTH)]
            gather_tile(program, thread_index, job.observations, rows, panels)
            grads = program.gradients[thread_index, : len(panels)]
            for row in rows:
                prefetch_row((job.masks, job.is_decision), row)
                prefetch_row(targets, row)
            run_forward(program, panels, actor_count, sequences)
            for index in range(len(panels)):
                panel_rows = rows[index * PANEL_WIDTH : (index + 1) * PANEL_WIDTH]
                inputs = job, targets, panel_rows, panels[index], grads[index]
                compute_panel_loss(inputs, index < actor_count, scales, sums)
            run_backward(program, panels, grads, actor_count, sequences, gradient)
        _merge_shard(minibatch.shard_gradients, minibatch.arrival_counts, shard)

    @kernel
    def train_minibatches(
        pool: np.ndarray,
        job: Job,
        minibatches: _Minibatches,
        boundaries: np.ndarray,
        targets: Any,
        applies: bool,
        terms: np.ndarray,
    ) -> float:
        """Add each minibatch's terms to `terms`, and return the sum of the gradients' norms."""
        gradients, arrival_counts = minibatches.shard_gradients, minibatches.arrival_counts
        norm_sum, chunk_count = 0.0, -(-gradients.shape[1] // _REDUCTION_CHUNK_SIZE)
        for index in range(len(boundaries) - 1):
            rows, sequences = _slice_rows(minibatches, boundaries[index], boundaries[index + 1])
            minibatch = _Minibatches(rows, sequences, gradients, arrival_counts)
            scales = _compute_scales(rows, job.is_decision)
            arrival_counts[:] = 0
            pack_parameters(pool, job.program, job.adam.values)
            run_tasks(pool, run_shard, len(gradients), (job, minibatch, targets, scales))
            run_tasks(pool, _write_gradient, chunk_count, (job, gradients))
            for term in range(len(terms)):
                terms[term] += gradients[0, term - len(terms)]
            norm_sum += apply_adam_step(pool, job.adam) if applies else 0.0
            if not np.isfinite(norm_sum):
                break
        return norm_sum

    return train_minibatches


@helper
def _slice_rows(minibatches: _Minibatches, start: int, stop: int) -> tuple[np.ndarray, Sequences]:
    length, hidden_states, resets = minibatches.sequences
    sequences = Sequences(length, hidden_states[start // length :], resets[start:])
    return minibatches.rows[start:stop], sequences


@helper
def _compute_scales(rows: np.ndarray, is_decision: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the weight of one decision, and of one row, in the minibatch's mean."""
    row_count = decision_count = 0
    for row in rows:
        if row != NO_ROW:
            row_count += 1
            decision_count += is_decision[row]
    return np.float32(1 / max(1, decision_count)), np.float32(1 / row_count)


@helper
def _count_actor_panels(rows: np.ndarray, is_decision: np.ndarray) -> int:
    """Return the number of panels up to the last decision."""
    count = len(rows)
    while count and (rows[count - 1] == NO_ROW or not is_decision[rows[count - 1]]):
        count -= 1
    return -(-count // PANEL_WIDTH)


@helper
def _merge_shard(gradients: np.ndarray, arrival_counts: np.ndarray, shard: int) -> None:
    """Climb the tree from a finished `shard`, up to the root's two children.

    The second thread to reach a node adds its right child to its left. Neighbouring shards mostly
    run on one core, so little is read from another's cache, which can be as slow as memory.
    """
    distance = 1
    while 2 * distance < len(gradients):
        shard -= shard % (2 * distance)
        if shard + distance < len(gradients):
            if not add_atomically(arrival_counts, shard + distance, 1):
                return
            _add_vector(gradients[shard], gradients[shard + distance])
        distance *= 2


@helper
def _write_gradient(chunk_index: int, _: int, arguments: tuple[Job, np.ndarray]) -> None:
    """Add a chunk of the root's children, and unpack it into the optimiser's gradient."""
    job, gradients = arguments
    chunk = slice(chunk_index * _REDUCTION_CHUNK_SIZE, (chunk_index + 1) * _REDUCTION_CHUNK_SIZE)
    indices, total = job.program.parameter_indices[: job.gradient_size][chunk], gradients[0][chunk]
    right_child = 1
    while 2 * right_child < len(gradients):
        right_child *= 2
    if right_child < len(gradients):
        _add_vector(total, gradients[right_child][chunk])
    for element in range(len(indices)):
        job.adam.gradient[indices[element]] = total[element]


@helper
def _add_vector(total: np.ndarray, addend: np.ndarray) -> None:
    for element in range(len(total)):
        total[element] += addend[element]
