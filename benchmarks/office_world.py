"""Repeats the tabular Office World experiment of Toro Icarte et al. (2022), and times TabularQ.

python benchmarks/office_world.py [--figure docs/images/office_world_learning.png]
"""

import argparse
import random
import re
import sys
import time
from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from measuring import CHECKOUT, measure_steps_per_second

from combatrl.algorithms.q_learning.tabular.settings import TabularQSettings
from combatrl.algorithms.q_learning.tabular.trainer import TabularTrainer, create_table
from combatrl.envs.registry import OFFICE_WORLD, load_env_config
from combatrl.games import office_world
from combatrl.ltlf.reward_machine_files import parse_reward_machine

TASK_NAMES = "coffee", "mail", "coffee_and_mail", "patrol"
LR, EPSILON, GAMMA, INITIAL_Q, STEPS, WINDOW_STEPS = 0.5, 0.1, 0.9, 2.0, 100_000, 5_000
REPORTED_STEPS = 30_000, 100_000
#: `counterfactual`, `shaping`, and the published medians at `REPORTED_STEPS`, in their order.
METHODS = {
    "Q-learning": (False, False, (0.04, 0.37)),
    "Q-learning with shaping": (False, True, (0.11, 0.71)),
    "Counterfactual": (True, False, (0.79, 1.00)),
    "Counterfactual with shaping": (True, True, (0.96, 1.00)),
}
COLORS = "#d55e00", "#e69f00", "#0072b2", "#009e73"
STATE_IDS_PER_TASK = 10


def read_machine(name: str) -> list[str]:
    return (CHECKOUT / f"envs/office_world/{name}.rm").read_text().splitlines()


def join_machines() -> list[str]:
    """Return one machine that holds all four, so that a step trains every task, as published."""
    terminal_ids, edges = [], []
    for task, name in enumerate(TASK_NAMES):
        offset = task * STATE_IDS_PER_TASK
        _, terminal_line, *lines = read_machine(name)
        terminal_ids.append(offset + int(re.findall(r"\d+", terminal_line)[0]))
        for source, target, remainder in (line[1:].split(",", 2) for line in lines):
            edges.append(f"({offset + int(source)},{offset + int(target)},{remainder}")
    return ["0", str(terminal_ids), *edges]


class RotatingTrainer(TabularTrainer):
    """Each env is one seed: it trains its own rows of the table, on the tasks in rotation."""

    def __init__(self, seed_count: int, counterfactual: bool, shaping: bool) -> None:
        objective = {"reward_machine": join_machines()}
        config = load_env_config(OFFICE_WORLD, {"objective": objective, "shaping": shaping})
        settings = TabularQSettings(counterfactual=counterfactual, gamma=GAMMA, initial_q=INITIAL_Q)
        arena = config.with_learner_gamma(GAMMA).create_arena(seed_count, autoreset=False)
        super().__init__(arena, create_table(config, settings), settings)
        self.policy_indices[:, 0] = np.arange(seed_count)
        file_ids = arena.monitors.automata[0].file_ids
        self._initial_states = np.array([file_ids.index(STATE_IDS_PER_TASK * t) for t in range(4)])
        self._episode_counts, self._rng = np.zeros(seed_count, int), np.random.default_rng(0)

    def collect_rewards(self, lr: float) -> np.ndarray:
        """Return the rewards without shaping, as `[steps, seeds]`."""
        arena, monitors = self.arena, self.arena.monitors
        rewards = np.zeros((STEPS, arena.num_envs), np.float32)
        column = arena.component_names.index("verdict")
        for step in range(STEPS):
            self.train_step(self._rng.random((arena.num_envs, 1, 2)), EPSILON, lr)
            rewards[step] = arena.game.components[:, 0, column]
            if len(ended := arena.ended.nonzero()[0]):
                self.restart_episodes()
                self._episode_counts[ended] += 1
                monitors.states[ended, 0] = self._initial_states[self._episode_counts[ended] % 4]
                monitors.write_features(monitors.states, arena.game.observations)
        return rewards


def compute_optimal_rate(epsilon: float) -> float:
    """Return the exact reward per step of epsilon-greedy optimal policies with random ties."""
    cells, totals = [*np.ndindex(office_world.WIDTH, office_world.HEIGHT)], np.zeros(2)
    for name in TASK_NAMES:
        machine = parse_reward_machine(read_machine(name), name)
        states = [(xy, u) for u in range(machine.num_states) for xy in cells]
        indices = {state: index for index, state in enumerate(states)}
        successors = np.zeros((len(states), 4), int)
        for index, (xy, state) in enumerate(states):
            for action, move in enumerate(office_world.MOVES):
                target = office_world.move_agent(*xy, move)
                next_state = machine.step(state, [office_world.LETTERS.get(target, "")])
                successors[index, action] = indices[target, next_state]
        is_running = np.repeat(np.logical_not(machine.terminal), len(cells))
        values = is_success = np.repeat(machine.accepting, len(cells))
        for _ in range(100):
            values = np.where(is_running, GAMMA * values[successors].max(1), is_success)
        is_best = values[successors] == values[successors].max(1, keepdims=True)
        probs = epsilon / 4 + (1 - epsilon) * is_best / is_best.sum(1, keepdims=True)
        # Each state's probability of success, and its expected number of remaining steps.
        expectations = constants = np.stack([is_success, is_running], 1)
        for _ in range(1000):
            expected_next = np.einsum("sa,sak->sk", probs, expectations[successors])
            expectations = constants + is_running[:, None] * expected_next
        totals += expectations[indices[(2, 1), 0]]
    return totals[0] / totals[1]


def compute_learning_curves(seed_count: int, lr: float) -> dict[str, np.ndarray]:
    """Return each method's quartiles `[3, STEPS]`, as fractions of the optimal rate."""
    optimal_rate, curves = compute_optimal_rate(EPSILON), {}
    for name, (counterfactual, shaping, _) in METHODS.items():
        trainer = RotatingTrainer(seed_count, counterfactual, shaping)
        totals = trainer.collect_rewards(lr).cumsum(0)
        totals[WINDOW_STEPS:] -= totals[:-WINDOW_STEPS].copy()
        curves[name] = np.percentile(totals / (WINDOW_STEPS * optimal_rate), (25, 50, 75), 1)
    return curves


def save_figure(curves: dict[str, np.ndarray], seed_count: int, path: str) -> None:
    figure = Figure((7.2, 4.0), layout="constrained")
    axes, steps = figure.subplots(), np.arange(249, STEPS, 250)
    for (name, quartiles), color in reversed([*zip(curves.items(), COLORS, strict=True)]):
        low, median, high = quartiles[:, steps]
        axes.plot(steps, median, color=color, label=name)
        axes.fill_between(steps, low, high, color=color, alpha=0.2, linewidth=0)
    axes.set(xlabel="Training steps", ylabel="Reward per step, relative to the optimum")
    axes.set(xlim=(0, STEPS), ylim=(0, 1.1), title=f"Median and quartiles of {seed_count} seeds")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def create_python_learner(counterfactual: bool):
    """Return the patrol task's Q-learning as a plain loop, with its transitions in dicts."""
    cells = [*np.ndindex(office_world.WIDTH, office_world.HEIGHT)]
    moves = {
        xy: [office_world.move_agent(*xy, name) for name in office_world.MOVES] for xy in cells
    }
    q_values = defaultdict(lambda: [INITIAL_Q] * 4)

    def run_steps() -> int:
        cell, state = (2, 1), 0
        for _ in range(20_000):
            values = q_values[cell, state]
            max_value = max(values)
            choices = range(4)
            if random.random() >= EPSILON:
                choices = [action for action in choices if values[action] == max_value]
            action = random.choice(choices)
            next_cell = moves[cell][action]
            letter = office_world.LETTERS.get(next_cell)
            for source in range(4) if counterfactual else (state,):
                next_state = source + (letter == "abcd"[source])
                target = float(next_state == 4)
                if letter != "n" and next_state < 4:
                    target += GAMMA * max(q_values[next_cell, next_state])
                values = q_values[cell, source]
                values[action] += LR * (target - values[action])
            cell, state = next_cell, state + (letter == "abcd"[state])
            if letter == "n" or state == 4:
                cell, state = (2, 1), 0
        return 20_000

    return run_steps


def measure_tabular_q(seconds: float, **settings) -> float:
    """Time whole iterations of the algorithm, with their metrics."""
    from combatrl.algorithms import TabularQConfig

    content = {"env": OFFICE_WORLD, "env_config": {"objective": "OfficePatrol"}, "gamma": GAMMA}
    algorithm = TabularQConfig.from_dict(content | {"lr": LR} | settings).build_algo()

    def run_steps() -> int:
        return algorithm.train()["env_runners"]["num_env_steps_sampled"]

    try:
        return measure_steps_per_second(run_steps, seconds, warmup_seconds=0)
    finally:
        algorithm.stop()


def print_speeds(seconds: float) -> None:
    large_batch = {"num_envs_per_env_runner": 1024, "train_batch_size_per_learner": 1 << 17}
    print("\n| Steps/s on the patrol task | Plain Python | TabularQ, 64 envs | 1,024 envs |")
    print("|---|---|---|---|")
    for name, counterfactual in (("Q-learning", False), ("Counterfactual", True)):
        rates = (
            measure_steps_per_second(create_python_learner(counterfactual), seconds, 0),
            measure_tabular_q(seconds, counterfactual=counterfactual),
            measure_tabular_q(seconds, counterfactual=counterfactual, **large_batch),
        )
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |")


def print_learning_results(seed_count: int, lr: float, figure_path: str | None) -> None:
    start, curves = time.process_time(), compute_learning_curves(seed_count, lr)
    print(f"| Median of {seed_count} seeds (published) | 30,000 steps | 100,000 steps |")
    print("|---|---|---|")
    medians = np.array([curve[1, np.subtract(REPORTED_STEPS, 1)] for curve in curves.values()])
    for (name, (*_, published)), row in zip(METHODS.items(), medians, strict=True):
        cells = (f"{value:.2f} ({other:.2f})" for value, other in zip(row, published, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\n{time.process_time() - start:.0f} CPU seconds")
    if figure_path:
        save_figure(curves, seed_count, figure_path)
    early, final = medians.T
    if not ((np.diff(early) > 0).all() and final[0] < final[1] < 0.95 < final[2:].min()):
        sys.exit("The methods are not in the published order.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60, help="0 skips the experiment")
    parser.add_argument("--seconds", type=float, default=2, help="of each timing; 0 skips them")
    parser.add_argument("--lr", type=float, default=LR, help="of the experiment")
    parser.add_argument("--figure", help="save the learning curves to this file")
    arguments = parser.parse_args()
    if arguments.seeds:
        print_learning_results(arguments.seeds, arguments.lr, arguments.figure)
    if arguments.seconds:
        print_speeds(arguments.seconds)


if __name__ == "__main__":
    main()
