"""The arithmetic limit of training: the CPU's float32 matrix rate over the FLOPs of an env step.

As a script, prints the matrix rate of the cores that it may run on, and NumPy's BLAS kernel.
"""

import json
import math
import time
from itertools import pairwise, product

import numpy as np

_MATRIX_SIZES, _SECONDS_PER_SIZE = (512, 1024, 2048), 0.5


def count_flops_per_step(config: dict) -> int:
    """Count the matrix products that PPO needs for one env step, under a `BatchedPPOConfig` dict.

    Each weight takes one multiply-add in the rollout. In each epoch it takes one forwards, one for
    its own gradient and, unless it reads the observation, one for the gradient of its input.
    """
    from combatrl.algorithms import BatchedPPOConfig
    from combatrl.envs.registry import load_env_config

    settings = BatchedPPOConfig.from_dict(config).copy_resolved().get_settings()
    env_config = load_env_config(config["env"], config["env_config"])
    _, num_agents, num_actions = env_config.create_arena(1).masks.shape
    architecture = settings.architecture

    # Each layer is (inputs from the observation, inputs from other layers, outputs).
    layers = []
    observed_size, encoded_size = len(env_config.feature_names), 0
    if architecture.conv_filters:
        shape = env_config.image_shape
        observed_size -= math.prod(shape)
        for conv_filter in architecture.conv_filters:
            patch_size = conv_filter.kernel**2 * shape[2]
            shape = conv_filter.compute_output_shape(shape)
            encoded_size = math.prod(shape)
            layers.append(
                (0, patch_size, encoded_size) if layers else (patch_size, 0, encoded_size)
            )
    if cell_size := architecture.rnn_output_size:
        gate_size = (3 if architecture.use_gru else 4) * cell_size
        layers += [(observed_size, encoded_size, cell_size), (0, 2 * cell_size, gate_size)]
        encoded_size += cell_size
    for output_size in (num_actions, 1):
        sizes = [*architecture.fcnet_hiddens, output_size]
        layers += [
            (observed_size, encoded_size, sizes[0]),
            *((0, *pair) for pair in pairwise(sizes)),
        ]

    weight_count = sum((observed + hidden) * outputs for observed, hidden, outputs in layers)
    inner_weight_count = sum(hidden * outputs for _, hidden, outputs in layers)
    per_epoch = 2 * weight_count + inner_weight_count
    return 2 * num_agents * (weight_count + settings.num_epochs * per_epoch)


def measure_matrix_rate() -> float:
    """Return the FLOP/s of the fastest square float32 product, by NumPy or by torch."""
    import torch

    best_rate = 0.0
    for library, size in product((np, torch), _MATRIX_SIZES):
        operands = np.random.default_rng(0).random((3, size, size), np.float32)
        left, right, output = library.asarray(operands)
        deadline = time.perf_counter() + _SECONDS_PER_SIZE
        while (start := time.perf_counter()) < deadline:
            library.matmul(left, right, out=output)
            best_rate = max(best_rate, 2 * size**3 / (time.perf_counter() - start))
    return best_rate


def describe_blas_kernel() -> str:
    from threadpoolctl import ThreadpoolController

    blas, *_ = ThreadpoolController().select(user_api="blas").info()
    return f"{blas['internal_api']} {blas['version']} {blas.get('architecture', '')}".strip()


if __name__ == "__main__":
    print(json.dumps({"blas_kernel": describe_blas_kernel(), "flops_per_s": measure_matrix_rate()}))
