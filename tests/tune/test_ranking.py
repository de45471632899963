import numpy as np
import pytest
from scipy import stats

from combatrl.tune.ranking import CandidateResult, Scores, compute_lead_interval, rank_candidates


def scores(values, matches=None):
    return Scores({str(seed): value for seed, value in enumerate(values)}, matches)


def test_the_lead_is_welchs_interval():
    first, second = [5.0, 7, 6, 9], [1.0, 4, 2]
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert compute_lead_interval(scores(first), scores(second), "max") == pytest.approx(
        tuple(expected)
    )
    assert compute_lead_interval(scores(second), scores(first), "min") == pytest.approx(
        tuple(expected)
    )
    assert compute_lead_interval(scores([1.0]), scores([0.0]), "max") is None


def test_equal_seed_scores_keep_the_episode_variance():
    assert scores([1, 1, 1], 100).interval == pytest.approx((0.025 ** (1 / 100), 1))
    assert compute_lead_interval(scores([1, 1, 1], 100), scores([0.99] * 3, 100), "max")[0] < 0


def test_of_two_equal_candidates_one_is_seldom_called_the_best():
    rng, called = np.random.default_rng(0), 0
    for _ in range(2000):
        pair = [scores(rng.binomial(200, rng.beta(16, 4, 3)) / 200, 200) for _ in range(2)]
        called += compute_lead_interval(*sorted(pair, key=lambda each: -each.mean), "max")[0] > 0
    assert 10 < called < 100


def test_finalists_rank_first_and_stopped_candidates_last():
    entries = [
        CandidateResult("failed", {}, "failed"),
        CandidateResult("stopped early", {}, "stopped", 1, scores([0.99])),
        CandidateResult("stopped late", {}, "stopped", 2, scores([0.1])),
        CandidateResult("third", {}, "finished", 4, scores([0.7])),
        CandidateResult("lucky", {}, "finished", 4, scores([0.9]), scores([0.5])),
        CandidateResult("good", {}, "finished", 4, scores([0.8]), scores([0.6])),
    ]
    order = [entry.trial_name for entry in rank_candidates(entries, "max")]
    assert order == ["good", "lucky", "third", "stopped late", "stopped early", "failed"]
