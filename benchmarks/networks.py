"""Training speed with a plugin's network on one core, against the fused pass and plain torch.

`*_torch_fraction` is our rate over that of a loop that only runs the same networks in torch.
"""

import argparse
import copy
import time

import torch
from measuring import CHECKOUT, print_results
from torch import nn
from workload import BATCH_SIZE, HIDDEN_SIZES, MINIBATCH_SIZE, NUM_EPOCHS, SINGLE_AGENT_PPO

import combatrl
from combatrl.algorithms import BatchedPPOConfig
from combatrl.extend import add_network

NUM_ENVS = 1024
CASES = {
    "fused": {},
    "plugin_mlp": {"model_config": {"network": "plugin_mlp"}},
    "attention": {"model_config": {"network": "attention"}},
    "lstm": {"model_config": {"network": "lstm"}},
    "gru": {"model_config": {"network": "gru"}},
}


@add_network("plugin_mlp")
class PluginMLP(nn.Sequential):
    """With the linear heads, this equals the standard workload's networks."""

    def __init__(self, observation_space):
        first, self.output_dim = HIDDEN_SIZES
        input_size = observation_space.shape[0]
        super().__init__(
            nn.Linear(input_size, first), nn.ReLU(), nn.Linear(first, self.output_dim), nn.ReLU()
        )


def measure_rate(run_batch, seconds: float) -> float:
    """Return the best rate in CPU time, which other processes do not affect."""
    durations, deadline = [], time.monotonic() + seconds
    while len(durations) < 3 or time.monotonic() < deadline:
        start = time.process_time()
        run_batch()
        durations.append(time.process_time() - start)
    return BATCH_SIZE / min(durations)


def create_torch_loop(module):
    """Return a function with one batch's forward and backward passes, and nothing else."""
    pairs = (module.network, module.actor.mlp), (module.critic_encoder, module.critic)
    actor, critic = (copy.deepcopy(nn.Sequential(body, *head.layers)) for body, head in pairs)
    observations = torch.rand(BATCH_SIZE, *module.observation_space.shape)

    def run_batch():
        with torch.no_grad():
            for network, size in ((actor.eval(), NUM_ENVS), (critic.eval(), MINIBATCH_SIZE)):
                for rows in observations.split(size):
                    network(rows)
        actor.train(), critic.train()
        for rows in observations.split(MINIBATCH_SIZE) * NUM_EPOCHS:
            (actor(rows).square().sum() + critic(rows).square().sum()).backward()

    return run_batch


def build_algorithm(settings: dict):
    common = {"seed": 0, "num_cpus_for_main_process": 1, "num_envs_per_env_runner": NUM_ENVS}
    return BatchedPPOConfig.from_dict(SINGLE_AGENT_PPO | common | settings).build_algo()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement")
    arguments = parser.parse_args()

    combatrl.load_plugin(CHECKOUT / "configs/plugins/attention.py")
    torch.set_num_threads(1)
    results = {}
    for name, settings in CASES.items():
        algorithm = build_algorithm(settings)
        results[f"{name}_steps_per_s"] = rate = measure_rate(algorithm.train, arguments.seconds)
        if (module := algorithm.get_module()).critic_encoder is not None:
            torch_rate = measure_rate(create_torch_loop(module), arguments.seconds)
            results[f"{name}_torch_fraction"] = rate / torch_rate
        algorithm.stop()
    print_results(results, {}, arguments.json)


if __name__ == "__main__":
    main()
