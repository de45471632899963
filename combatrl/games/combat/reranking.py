"""Scoring and selection of actions by a behavior profile.

Ties affect outcomes, so the order of the floating-point operations must not change.
"""

import numpy as np

from combatrl.games.combat.actions import ATTACK, NO_OP
from combatrl.games.combat.scenario import ROLES
from combatrl.games.combat.state import NO_UNIT
from combatrl.games.combat.targeting import (
    can_hit,
    find_nearest_ally,
    find_nearest_enemy,
    find_vulnerable_ally,
    find_weakest_enemy,
    get_direction,
    get_distance,
    get_hp_fraction,
    is_ally,
    project_move,
)
from combatrl.jit.decorators import Record, helper

_PROPOSAL_BONUS = 0.05
_RANGED = list(ROLES).index("ranged_dps")


@helper
def rerank_action(profile: Record, units: np.ndarray, unit_index: int, proposal: int) -> int:
    """Return the highest-scoring action of a living unit. The lowest action id wins ties."""
    unit = units[unit_index]
    nearest, distance = find_nearest_enemy(units, unit_index)
    if nearest == NO_UNIT:
        return proposal
    enemy = units[nearest]
    weakest = find_weakest_enemy(units, unit_index)
    ally, ally_distance = find_nearest_ally(units, unit_index)
    vulnerable_ally, threat, threat_distance = find_vulnerable_ally(units, unit_index)

    hp_deficit = max(0.0, (0.55 - get_hp_fraction(unit)) / 0.55)
    proximity = _compute_proximity(distance, max(1.0, unit.range * 0.65))
    retreat_urgency = max(proximity, hp_deficit)
    enemy_deficit = _get_missing_hp_fraction(enemy)
    weakest_deficit = _get_missing_hp_fraction(units[weakest])
    to_enemy, to_weakest = get_direction(unit, enemy), get_direction(unit, units[weakest])
    ally_separation = ally_risk = 0.0
    to_ally = to_vulnerable = to_threat = (0.0, 0.0)
    if ally != NO_UNIT:
        ally_separation = min(1.0, ally_distance / max(unit.range, 1.0))
        ally_risk = max(
            _get_missing_hp_fraction(units[vulnerable_ally]),
            _compute_proximity(threat_distance, max(units[vulnerable_ally].range, 1.0)),
        )
        to_ally = get_direction(unit, units[ally])
        to_vulnerable = get_direction(unit, units[vulnerable_ally])
        to_threat = get_direction(unit, units[threat])

    best_action = NO_OP
    best_score = 0.08 * profile.caution * hp_deficit - 0.18 * profile.aggression * (
        1 - enemy_deficit
    )
    best_score += _PROPOSAL_BONUS * (proposal == NO_OP)
    for move in range(NO_OP + 1, ATTACK):
        approach, retreat = project_move(move, to_enemy)
        score = 0.55 * profile.aggression * approach
        score += 0.35 * profile.greed * enemy_deficit * approach
        score += 0.75 * profile.caution * retreat_urgency * retreat
        score += 0.65 * profile.spacing * proximity * retreat
        if weakest != nearest:
            score += 0.30 * profile.greed * weakest_deficit * project_move(move, to_weakest)[0]
        if ally != NO_UNIT:
            ally_approach, ally_retreat = project_move(move, to_ally)
            score += 0.55 * profile.cohesion * ally_separation * ally_approach
            score -= 0.25 * profile.cohesion * ally_separation * ally_retreat
            score += (
                0.70 * profile.protectiveness * ally_risk * project_move(move, to_vulnerable)[0]
            )
            score += 0.35 * profile.protectiveness * ally_risk * project_move(move, to_threat)[0]
        if unit.role == _RANGED and distance < unit.range * 0.80:
            score += 0.30 * profile.spacing * retreat
        score += _PROPOSAL_BONUS * (proposal == move)
        if score > best_score:
            best_action, best_score = move, score
    score = (
        _score_attack(profile, units, unit_index, nearest)
        - 0.45 * profile.caution * retreat_urgency
    )
    return ATTACK if score + _PROPOSAL_BONUS * (proposal == ATTACK) > best_score else best_action


@helper
def _score_attack(profile: Record, units: np.ndarray, unit_index: int, nearest: int) -> float:
    enemy = units[nearest]
    score = 0.18 * profile.aggression
    if not can_hit(units[unit_index], enemy):
        return score - 0.28
    shares_target = threat_proximity = 0.0
    for other in range(len(units)):
        if is_ally(units, unit_index, other):
            ally = units[other]
            shares_target = 1.0 if ally.target == nearest else shares_target
            threat_proximity = max(
                threat_proximity,
                _compute_proximity(get_distance(enemy, ally), max(ally.range, 1.0)),
            )
    score += 0.90 * profile.aggression
    score += 0.45 * profile.greed * _get_missing_hp_fraction(enemy)
    score += 0.18 * profile.focus_fire * shares_target
    return score + 0.25 * profile.protectiveness * threat_proximity


@helper
def _compute_proximity(distance: float, radius: float) -> float:
    return min(1.0, max(0.0, (radius - distance) / radius))


@helper
def _get_missing_hp_fraction(unit: Record) -> float:
    return 1 - get_hp_fraction(unit)
