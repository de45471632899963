"""Records the results of each step that the arena's reset would overwrite."""

from dataclasses import replace

from combatrl.algorithms.core.arrays import get_namespace
from combatrl.algorithms.core.rollout import Rollout
from combatrl.arena.arena import Arena
from combatrl.jit.devices import Array


class StepRecorder:
    """Gives a rollout the `final_masks` that a maximum over the next legal actions needs.

    A subclass can record more arrays. Its buffers keep their addresses, as a CUDA graph requires.
    """

    def __init__(self, arena: Arena, num_steps: int) -> None:
        self._arena, self._num_steps = arena, num_steps
        #: Pairs of an array and its buffer, to copy before each step and after it.
        self._inputs: list[tuple[Array, Array]] = []
        self._results: list[tuple[Array, Array]] = []
        self._next_masks = self._add_buffer(self._results, arena.masks)

    def advance_arena(self, step: int) -> None:
        def record(pairs: list[tuple[Array, Array]]) -> None:
            for source, buffer in pairs:
                buffer[step] = source

        arena, masks = self._arena, self._next_masks[step]
        record(self._inputs)
        arena.advance(lambda: record(self._results))
        if arena.shield:  # It restricts the masks after the reset.
            masks[:] = get_namespace(masks).where(arena.ended[:, None, None], masks, arena.masks)

    def complete_rollout(self, rollout: Rollout) -> Rollout:
        return replace(rollout, final_masks=self._next_masks[tuple(rollout.final_indices.T)])

    def _add_buffer(self, pairs: list[tuple[Array, Array]], source: Array) -> Array:
        """Return the array `[steps, ...]` that receives `source` in each step."""
        shape = self._num_steps, *source.shape
        buffer = get_namespace(source).zeros(shape, dtype=source.dtype, device=source.device)
        pairs.append((source, buffer))
        return buffer
