"""Detects a goal that training never satisfies, and describes where its episodes end."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.envs.config.base import EnvConfig
from combatrl.games.game import get_label_prefix
from combatrl.games.temporal import FiniteGame
from combatrl.ltlf.formula import DEFAULT_DIALECT
from combatrl.ltlf.remainder import describe_state

#: The key of the message, in the one training result that has it.
STALL_WARNING = "objective_warning"
_MIN_ENV_STEPS, _MIN_EPISODES = 50_000, 100
#: In horizons per env. Short episodes finish first, and some goals need the whole horizon.
_MIN_HORIZONS = 1.25
#: Longer episodes are not worth suggesting for a smaller fraction of the episodes.
_MIN_STALLED_FRACTION = 0.05

#: By agent id, the number of episodes `[final automaton state, ended before the horizon]`.
EndingCounts = dict[str, np.ndarray]


def count_endings(arena: Arena, episodes: FinishedEpisodes) -> EndingCounts:
    """Count the episodes in which a trained policy controlled each agent."""
    if not arena.monitors:
        return {}
    is_learner = np.array([player.learns for player in arena.seating.players])
    is_trained = is_learner[arena.select_agent_columns(episodes.seating)]
    endings = 2 * episodes.goal_states + (episodes.lengths < arena.max_steps)[:, None]
    counts = {}
    for index, agent in enumerate(arena.agent_ids):
        selected, size = endings[is_trained[:, index], index], arena.monitors.sizes[index]
        counts[agent] = np.bincount(selected, minlength=2 * size).reshape(size, 2)
    return counts


class StallDetector:
    """Accumulates the endings of one curriculum stage's episodes."""

    def __init__(self, config: EnvConfig, num_envs: int) -> None:
        self._config, self._counts = config, EndingCounts()
        self._min_env_steps = max(_MIN_ENV_STEPS, _MIN_HORIZONS * config.horizon * num_envs)

    def add_counts(self, batches: Iterable[EndingCounts]) -> None:
        for batch in batches:
            self._counts |= {agent: self._counts.get(agent, 0) + batch[agent] for agent in batch}

    def describe_stall(self, env_steps: int) -> str | None:
        """Return a message if an agent has not satisfied its goal once in `env_steps` steps."""
        goals = self._config.goals
        agents = [
            agent
            for agent, counts in self._counts.items()
            if env_steps >= self._min_env_steps
            and any(goals[agent].accepting)
            and not counts[goals[agent].accepting_states].any()
            and counts.sum() >= _MIN_EPISODES
        ]
        if not agents:
            return None
        agent, *other_agents = agents
        suffix = f" The same holds for {', '.join(other_agents)}." * bool(other_agents)
        return (
            f"objective: {agent} has not satisfied {goals[agent].caption!r} in any of its "
            f"{self._counts[agent].sum():,} episodes so far.{suffix}\n"
            + "\n".join(f"  {line}" for line in self._describe_endings(agent))
        )

    def _describe_endings(self, agent: str) -> Iterator[str]:
        config, goal = self._config, self._config.goals[agent]
        fractions = self._counts[agent] / self._counts[agent].sum()
        is_violating, settings = np.array(goal.violating), []
        if violated := fractions[is_violating].sum():
            yield f"{violated:.1%} violate it, so that no later step can satisfy it."
            if issubclass(config.game_class, FiniteGame) and not config.shield:
                settings.append("`shield: true` masks the actions that can lead to a violation")
        state = int((fractions.sum(1) * ~is_violating).argmax())
        if stalled := fractions[state].sum() * ~is_violating[state]:
            ended_early = fractions[state, 1] / stalled
            yield f"{stalled:.1%} end in {describe_state(goal, state)}."
            yield (
                f"The game ended {ended_early:.0%} of those, and the horizon of "
                f"{config.horizon:,} steps the rest."
                if ended_early
                else f"The horizon of {config.horizon:,} steps ended all of those."
            )
            if stalled >= _MIN_STALLED_FRACTION:
                settings += config.suggest_longer_episodes(ends_early=ended_early >= 0.5)
        # Shaping has no subgoals to reward if all undecided states are equally far from accepting.
        if len(set(goal.distances) - {0, None}) > 1 and not config.shaping:
            settings.append("`shaping: true` rewards each step towards acceptance")
        settings += (
            self._suggest_reward(agent, state),
            "a `curriculum` can start with an easier env",
        )
        yield "Settings that may help:"
        yield from (f"- {setting}" for setting in settings)

    def _suggest_reward(self, agent: str, state: int) -> str:
        """Suggest a reward for the first occurrence of a label that leaves `state` safely."""
        goal = self._config.goals[agent]
        for atom in goal.atoms if self._config.dialect == DEFAULT_DIALECT else ():
            target = goal.step(state, [atom])
            if target not in (state, goal.step(state, [])) and not goal.violating[target]:
                label = re.sub(f"^{get_label_prefix(agent)}_", "{p}_", atom)
                term = f'{{pays: 0.2, when: "!{label} U ({label} & last)"}}'
                return f"`extra_rewards: {{subgoal: {term}}}` rewards the first `{label}`"
        return "`extra_rewards` can reward a label that leads towards the goal"
