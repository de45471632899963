"""The shipped scenarios reward micro-management, and favour neither side."""

import numpy as np
import pytest

import combatrl
from combatrl.games.combat.actions import HEADINGS

BATTLE = "combatrl/Battle-v0"
PRESENT, HP, COOLDOWN, RANGE, SPEED, DAMAGE, HEALING, X, Y, _, _, TARGETS_EGO = range(12)
MOVE_RIGHT = 4


def select_micro_actions(observations, masks):
    """Fire when reloaded, unless about to die. In between, stay out of the enemies' range.

    `observations` is `[agents, features]`.
    """
    ego = observations[:, :20].T[..., None]
    slots = observations[:, 20:].reshape(len(observations), -1, 12).transpose(2, 0, 1)
    ally_slots = slots.shape[2] // 2
    allies, enemies = np.split(slots[:, :, None], [ally_slots], axis=-1)
    # One step is an eighth of the distance that SPEED holds.
    dx, dy = (ego[SPEED] / 8 * HEADINGS[:9, axis] for axis in (0, 1))
    all_distances = np.hypot(slots[X, :, None] - dx[..., None], slots[Y, :, None] - dy[..., None])
    distances = np.where(enemies[PRESENT], all_distances[..., ally_slots:], 9)
    ally_weights = allies[PRESENT] / np.maximum(allies[PRESENT].sum(-1, keepdims=True), 1)
    ally_distance = (all_distances[..., :ally_slots] * ally_weights).sum(-1)
    threats = enemies[DAMAGE] * (1 - 0.55 * enemies[COOLDOWN])
    danger = (np.clip(enemies[RANGE] + 0.08 - distances, 0, 0.15) * threats).sum(-1)
    is_reloading, is_healer, is_melee = ego[COOLDOWN] > 0.3, ego[HEALING] > 0, ego[RANGE] < 0.2
    is_fleeing = ego[HP] < 0.09 * (enemies[TARGETS_EGO] * enemies[DAMAGE]).sum(-1)
    is_fleeing &= slots[PRESENT, :, :1] > 0
    caution = np.select(
        [is_fleeing, is_healer, is_reloading & is_melee, is_reloading, is_melee],
        [100, 3.5, 2, 33, 0.12],
        0.27,
    )
    preferred_distance = np.where(is_melee, 0.14, 0.8) * ego[RANGE] + 0.38 * is_healer
    move_scores = -np.maximum(distances.min(-1) - preferred_distance, 0) - caution * danger
    move_scores -= 0.05 * ally_distance
    priorities = 10 - slots[HP] / (slots[DAMAGE] + 1.5)
    target_scores = np.where(is_reloading | is_fleeing, -np.inf, priorities)
    return np.where(masks, np.hstack([move_scores, target_scores]), -np.inf).argmax(-1)


def measure_win_rate(env_file, select_actions, episode_count=200):
    batch = combatrl.make_batch(BATTLE, episode_count, 0, autoreset=False, env_file=env_file)
    batch.reset()
    while batch.running.any():
        actions = np.zeros_like(batch.actions)
        is_acting = (batch.masks[..., 1] > 0) & batch.running[:, None]
        actions[is_acting] = select_actions(batch.observations[is_acting], batch.masks[is_acting])
        batch.step(actions)
    return (batch.game.episode_records["winner"] == 0).mean()


@pytest.mark.parametrize(("size", "episode_count"), [("5v5", 500), ("10v10", 50)])
def test_micro_policy_beats_focus_fire(size, episode_count):
    assert measure_win_rate(f"battle_{size}.yaml", select_micro_actions, episode_count) >= 0.9


@pytest.mark.parametrize("advance_steps", [0, 4, 80])
def test_open_loop_policy_loses_to_focus_fire(advance_steps):
    """It advances for `advance_steps`, and takes the first target that its mask allows."""
    steps = iter(range(1000))

    def select_actions(observations, masks):
        move = MOVE_RIGHT if next(steps) < advance_steps else 0
        return np.where(masks[..., 9:].any(-1), 9 + masks[..., 9:].argmax(-1), move)

    assert measure_win_rate("battle_5v5.yaml", select_actions) < 0.3


@pytest.mark.parametrize("policy", ["focus_fire", "aggressive", "profiled:focus_fire:aggressive"])
@pytest.mark.parametrize("env_file", ["battle_5v5.yaml", "battle_outpost.yaml"])
def test_mirror_match_is_even(env_file, policy):
    seats = {"*": policy}
    batch = combatrl.make_batch(BATTLE, 1000, 0, autoreset=False, env_file=env_file, seats=seats)
    batch.reset()
    while batch.running.any():
        batch.advance()
    _, wins, losses = np.bincount(batch.game.episode_records["winner"] + 1)
    assert wins + losses > 500
    assert abs(wins - losses) < 3.3 * np.sqrt(wins + losses)
