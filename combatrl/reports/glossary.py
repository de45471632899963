"""The one definition of each term that a report uses."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from combatrl.evaluation.metrics import (
    EXPLOITABILITY,
    GAIN,
    LENGTH,
    NO_WINNER,
    RATING,
    RETURN,
    get_metric_heading,
)
from combatrl.games.game import get_label_prefix
from combatrl.reports.document import Definitions
from combatrl.validation.yaml_files import read_yaml

_METRICS = {
    "win_rate": "Episodes that the policy's team won.",
    "win_alive_rate": "Episodes that the policy's team won with its agent still alive.",
    "loss_rate": "Episodes that the other team won.",
    "draw_rate": "Episodes in which both teams were eliminated at once.",
    "timeout_rate": "Episodes that reached the time limit with no winner.",
    NO_WINNER: "Episodes that were drawn or timed out.",
    "unfinished_rate": "Episodes that were ended when the policy's agent died.",
    "death_rate": "Episodes in which the policy's agent died.",
    "satisfied_rate": "Episodes in which an agent's formula held, averaged over the agents.",
    "least_satisfied_rate": "The fraction of episodes in which its formula held, for the agent "
    "whose fraction is lowest.",
    RETURN: "One agent's rewards summed over an episode, averaged over the policy's agents.",
    "normalized_return": "The return, scaled in each task so that the lowest one that a run logged "
    "up to the compared step is 0 and the highest is 1. Adding a run can change the scale.",
    "normalized_length": "The episode length, scaled in each task to between 0 and 1.",
    LENGTH: "The number of env steps in an episode.",
    GAIN: "The attacker's wins minus its losses, per episode. It ranges from -1 to 1.",
    EXPLOITABILITY: "The gain of the best attackers, averaged over both sides. No attacker can "
    "raise it above 0 against an equilibrium. A better attacker may exist, so it is a lower bound.",
    RATING: "Bradley-Terry strength on the Elo scale, with mean 0, over both sides. A lead of 400 "
    "means odds of 10 to 1, and an episode with no winner counts as half a win.",
}
_TERMS = {
    "Interval": "The range printed below a value, at 95% confidence.",
    "Method": "Runs whose experiments differ only in their training seed. Its score is their "
    "interquartile mean: the mean without the best and the worst quarter of the runs.",
    "Task": "An env with its settings. An algorithm's score across tasks is the interquartile mean "
    "of all its runs, with an interval from resampling the runs within each task. Its probability "
    "of improvement is the mean over tasks.",
    "Baseline": "A scripted policy of the env, evaluated on the same seeds for comparison.",
    "Lead": "How much better the first scored than the second, in percentage points for a rate. "
    "It counts only if its interval is above zero. One training seed gives it no interval.",
    "Probability of improvement": "The probability that a random run of the first method scores "
    "better than a random run of the second. A tie counts as one half.",
    "Performance profile": "For each score, the fraction of a method's runs that exceed it.",
    "Sides differ": "A policy's results depend on the side that it plays, by a sign test over the "
    "seeds. An asterisk marks such a pair. All tests hold jointly at 95%.",
    "Score": "A team's wins plus half of its episodes with no winner, over both sides. An asterisk "
    "marks a score that differs significantly from 50%. All such tests hold jointly at 95%.",
    "Equilibrium": "The mix of teams that no team beats on average. If there are several, it is "
    "the one of maximum entropy. Read it as the choices of ideal players.",
    "Pick rate": "The team's weight in the equilibrium. Its interval is from resampling the seeds.",
    "Equilibrium score": "The team's score against the equilibrium. It is 50% for a team that is "
    "picked, and at most 50% for the others.",
    "Usage": "The equilibrium's mean number of units of the type, over the most that any team has.",
    "Overpowered": "The teams with the fewest units of the type all lose significantly to the "
    "equilibrium, and its usage is above 70%.",
    "Essential": "The teams with the fewest units of the type all lose significantly to the "
    "equilibrium, but its usage is not shown to be above 70%.",
    "Viable": "The type is not shown to be either needed or useless.",
    "Never picked": "Every team with the type loses significantly to the equilibrium.",
    "Not compared": "Every team has the same number of units of the type.",
    "Mirror match": "A team against itself. The score of team 0 measures its side's advantage.",
    "Crossing": "Where the score passes 50%, interpolated between the values that were played. Its "
    "interval runs between the nearest values that are significantly on either side.",
    "Fresh seeds": "New training seeds and new episodes, on which the best candidates were trained "
    "and scored again, because the best of many scores is biased upwards.",
    "Satisfaction": "The probability that the agent's formula holds in an episode: sampled from "
    "episodes, or computed exactly over all states.",
    "Best response": "The highest satisfaction that the agent can reach by changing only its own "
    "policy.",
    "Trained deviation": "The agent's satisfaction with a new policy that was trained against the "
    "others. A better one may exist, so its gain is a lower bound.",
    "Gain": "The satisfaction that the agent would add by changing only its own policy.",
    "NashConv": "The sum of all agents' gains. It is 0 if no agent can do better alone, which is a "
    "Nash equilibrium.",
    "State": "A numbered state of the automaton that tracks the formula, starting at 0. If the "
    "episode ends in a state that accepts, the formula is satisfied, and if it rejects, violated. "
    '"For good" means that no later step can change that.',
    "Label": "A fact that the game sets to true or false at each step.",
}
_OPERATORS = {
    "G": "always",
    "F": "eventually",
    "X": "in the next step",
    "U": "until",
    "R": "releases",
    "!": "not",
    "&": "and",
    "|": "or",
    "->": "implies",
    "<->": "if and only if",
}


def define_terms(*keys: str) -> Definitions:
    """`keys` are terms and metric names. A metric of a plugin's game has no definition."""
    return Definitions(
        {get_metric_heading(key): _METRICS[key] for key in keys if key in _METRICS}
        | {key: _TERMS[key] for key in keys if key in _TERMS}
    )


def define_formula(formula: str, labels: Iterable[str], agent_ids: Sequence[str]) -> Definitions:
    """Define the operators of `formula`, and those of its `labels` that a shipped game has."""
    tokens = re.findall(r"<->|->|\w+|\S", formula)
    operators = "; ".join(f"{key} {text}" for key, text in _OPERATORS.items() if key in tokens)
    terms = {"Operators": f"{operators}."} if operators else {}
    for label in labels:
        if description := describe_label(label, agent_ids):
            terms[label] = f"True when {description}."
    return Definitions(terms)


def describe_label(label: str, agent_ids: Sequence[str]) -> str | None:
    descriptions, name = _load_label_descriptions(), label.removesuffix("_ever")
    suffix = ", in this step or an earlier one" * (name != label)
    if name in descriptions:
        return descriptions[name] + suffix
    subjects = {name.removeprefix(f"{get_label_prefix(agent)}_"): agent for agent in agent_ids}
    # Without an agent's prefix, the label is true if it is true for any agent.
    for event, subject in (subjects | {name: "some player"}).items():
        if description := descriptions.get(f"{{p}}_{event}"):
            return description.replace("{p}", subject) + suffix
    return None


@cache
def _load_label_descriptions() -> dict[str, str]:
    return read_yaml(Path(__file__).with_name("labels.yaml"))
