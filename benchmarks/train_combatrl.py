"""Times BatchedPPO's `Algorithm.train()`: train_combatrl.py SECONDS CONFIG_JSON...

Uses only the documented interface, so that it also runs on earlier releases.
"""

from measuring import measure_steps_per_second, print_trainer_rates


def measure_algorithm(config, seconds: float) -> float:
    """Return the env steps/s of the algorithm that the RLlib `config` builds."""
    algorithm = config.debugging(seed=0).build_algo()
    try:
        return measure_steps_per_second(
            lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"]), seconds
        )
    finally:
        algorithm.stop()


def measure_rate(seconds: float, **config: object) -> float:
    from combatrl.algorithms import BatchedPPOConfig

    return measure_algorithm(BatchedPPOConfig.from_dict(config), seconds)


if __name__ == "__main__":
    print_trainer_rates(measure_rate)
