"""torch's Adam without its hooks for `torch.compile`, which take 0.9 s to import."""

from inspect import unwrap

import torch
from torch.optim import Adam


class EagerAdam(Adam):
    add_param_group = unwrap(Adam.add_param_group)
    load_state_dict = unwrap(Adam.load_state_dict)
    state_dict = unwrap(Adam.state_dict)
    step = torch.no_grad()(unwrap(Adam.step))
