"""Decides whether a step is also a valid experience for other states of an agent's automaton."""

from combatrl.envs.config.base import EnvConfig
from combatrl.validation.errors import InputError


def require_sound_counterfactuals(config: EnvConfig, has_joint_actions: bool = False) -> int:
    """Return the number of states of the trained agent's automaton, or raise InputError.

    The game's transitions must not depend on that state. With `has_joint_actions`, values depend
    on every trained agent's action, so those may.
    """
    assignment = config.build_assignment()
    objective, (agent, *other_learners) = config.to_arena_spec().objective, assignment.agent_ids
    if not objective or agent not in objective.goals:
        raise InputError(f"needs an `objective` for {agent} in the env_config.")
    if not objective.num_features:
        raise InputError("needs the automaton's state in the observation: see temporally_extended.")
    if other_learners and not has_joint_actions:
        raise InputError(
            f"is unsound with several trained agents, because {other_learners[0]} reacts to the "
            "real automaton states. Give the other agents scripted policies in `seats`."
        )
    for other in sorted({*config.shielded_agent_ids} - {*assignment.agent_ids}):
        raise InputError(
            f"is unsound, because the shield of {other}, which is not trained, follows the real "
            "automaton states. List only trained agents under `shield`."
        )
    for other, players in assignment.candidates.items():
        for player in players if agent in objective.get_observed_agents(other) else ():
            feature_count = player.num_features
            if player.actor and (
                feature_count is None or feature_count > len(config.game_features)
            ):
                raise InputError(
                    f"is unsound, because the policy {player.name!r} of {other} observes the real "
                    f"automaton state of {agent}. Give it a scripted policy in `seats`."
                )
    return objective.goals[agent].num_states
