"""An LSTM and a GRU whose hidden state can be reset at any timestep, as when an episode ends."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from combatrl.jit.devices import Array
from combatrl.policies.networks.mlp import initialize_layer


class ResettableRNN(nn.Module):
    """A hidden state is `[rows, state_size]`, and starts with the last output.

    A linear projection first reduces the features, which each of the gates would read.
    """

    _cell_class: ClassVar[type[nn.LSTMCell | nn.GRUCell]]
    _state_count: ClassVar[int]

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size, self.state_size = hidden_size, self._state_count * hidden_size
        self.projection = initialize_layer(nn.Linear(input_size, hidden_size))
        self.cell = self._cell_class(hidden_size, hidden_size)
        nn.init.orthogonal_(self.cell.weight_ih)
        nn.init.orthogonal_(self.cell.weight_hh)
        nn.init.zeros_(self.cell.bias_ih)
        # The LSTM's forget gate and the GRU's update gate start open.
        nn.init.ones_(self.cell.bias_ih[hidden_size : 2 * hidden_size])
        # One bias is enough, and a policy file stores only the first.
        nn.init.zeros_(self.cell.bias_hh).requires_grad_(False)

    def forward(
        self, features: Tensor, hidden_state: Tensor, resets: Array | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs for `features [steps, rows, input_size]`, and the last hidden state.

        Where `resets [steps, rows]` is true, that step starts from a zero hidden state.
        """
        states, outputs = tuple(hidden_state.split(self.hidden_size, 1)), []
        for step, inputs in enumerate(self.projection(features).relu().unbind()):
            # Reading a tensor would synchronise with its device.
            if resets is not None and (isinstance(resets, Tensor) or resets[step].any()):
                mask = torch.as_tensor(~resets[step, :, None], device=hidden_state.device)
                states = tuple(state * mask for state in states)
            states = self._run_cell(inputs, states)
            outputs.append(states[0])
        return torch.stack(outputs), torch.cat(states, 1)

    def _run_cell(self, inputs: Tensor, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        raise NotImplementedError


class ResettableLSTM(ResettableRNN):
    """The cell state follows the last output in a hidden state."""

    _cell_class, _state_count = nn.LSTMCell, 2

    def _run_cell(self, inputs: Tensor, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return self.cell(inputs, states)


class ResettableGRU(ResettableRNN):
    _cell_class, _state_count = nn.GRUCell, 1

    def _run_cell(self, inputs: Tensor, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (self.cell(inputs, *states),)
