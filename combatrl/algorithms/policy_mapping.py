"""Converts a PolicyAssignment to RLlib's multi-agent settings."""

from dataclasses import dataclass
from typing import Any

from combatrl.arena.assignment import PolicyAssignment

AGENT_ID_FIELD = "{agent_id}"


@dataclass(frozen=True)
class PolicyMapping:
    """A `policy_mapping_fn` that can be read and compared."""

    policy_by_agent: dict[str, str]

    def __call__(self, agent_id: str, *_: Any, **__: Any) -> str:
        return self.policy_by_agent[agent_id]


@dataclass(frozen=True)
class TemplateMapping:
    """A `policy_mapping_fn` that replaces `{agent_id}` in `template`."""

    template: str

    def __call__(self, agent_id: object, *_: Any, **__: Any) -> str:
        return self.template.replace(AGENT_ID_FIELD, str(agent_id))


SHARED_MAPPING = TemplateMapping("shared")


def get_rllib_agents(assignment: PolicyAssignment) -> dict[str, tuple[str, str]]:
    """Return (arena agent id, learner name) by RLlib agent id.

    The two ids are equal unless an agent's pool holds several learners. Then each is a separate
    RLlib agent, `agent_id:learner`, because `policy_mapping_fn` cannot see which one was sampled.
    """
    agents: dict[str, tuple[str, str]] = {}
    for agent_id in assignment.agent_ids:
        names = dict.fromkeys(
            player.name for player in assignment.candidates[agent_id] if player.learns
        )
        agents |= {
            f"{agent_id}:{name}" if len(names) > 1 else agent_id: (agent_id, name) for name in names
        }
    return agents


def multi_agent_settings(assignment: PolicyAssignment) -> dict[str, Any]:
    """Return kwargs for `AlgorithmConfig.multi_agent`. The env runs scripted and saved policies."""
    mapping = {agent: learner for agent, (_, learner) in get_rllib_agents(assignment).items()}
    return {
        # A set's order varies between processes, which would change the seeded initial weights.
        "policies": list(assignment.learners),
        "policy_mapping_fn": PolicyMapping(mapping),
        "policies_to_train": list(assignment.learners),
    }
