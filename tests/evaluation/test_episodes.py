import numpy as np

from combatrl.evaluation.episodes import EpisodeHook, run_episodes
from combatrl.evaluation.highlights import record_episode
from combatrl.evaluation.policy_selection import assign_evaluated_policy

SEEDS = np.arange(7)


def load_assigned_env():
    assigned_env = assign_evaluated_policy("kiter", None, "gym_2v2_mixed.yaml", {}, None)
    return assigned_env.config, assigned_env.assignment


def test_a_hook_observes_every_step_of_every_batch(monkeypatch):
    class StepCounter(EpisodeHook):
        def __init__(self):
            self.step_counts, self.seeds = [], []

        def on_batch_start(self, arena):
            self.step_counts.append(np.zeros(arena.num_envs, int))

        def on_step(self, arena, was_running):
            self.step_counts[-1] += was_running

        def on_batch_end(self, arena, episodes):
            self.seeds.append(episodes.seeds.tolist())

    config, assignment = load_assigned_env()
    (expected,) = run_episodes(config, assignment, SEEDS)
    monkeypatch.setattr(type(config), "evaluation_batch_size", 3)
    counter = StepCounter()
    batches = list(run_episodes(config, assignment, SEEDS, [counter]))
    assert counter.seeds == [[0, 1, 2], [3, 4, 5], [6]]
    np.testing.assert_equal(np.concatenate(counter.step_counts), expected.lengths)
    np.testing.assert_equal(np.concatenate([batch.returns for batch in batches]), expected.returns)


def test_a_recording_ends_with_its_episode_while_the_batch_continues():
    config, assignment = load_assigned_env()
    (episodes,) = run_episodes(config, assignment, SEEDS)
    index = episodes.lengths.argmin()
    assert episodes.lengths[index] < episodes.lengths.max()
    expected = record_episode(config, assignment, SEEDS[[index]])
    np.testing.assert_equal(record_episode(config, assignment, SEEDS, index), expected)
