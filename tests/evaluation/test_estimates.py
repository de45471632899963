import numpy as np
import pytest
from scipy import stats

from combatrl.evaluation.stats.estimates import (
    compute_improvement_probability,
    compute_interquartile_mean,
    estimate_score,
    resample_run_means,
)
from combatrl.evaluation.stats.intervals import (
    MeanEstimate,
    compute_difference_interval,
    compute_mean_interval,
    compute_rate_interval,
)


def estimate_from_means(*means):
    return estimate_score(np.repeat(means, 4).reshape(-1, 4).astype(float), np.zeros(4), False)


@pytest.mark.parametrize("count", range(1, 10))
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    assert compute_interquartile_mean(values) == pytest.approx(
        stats.trim_mean(values, 0.25, axis=1)
    )


def test_resampling_runs_agrees_with_scipy():
    run_means = np.random.default_rng(0).normal(size=12)
    actual = np.percentile(
        compute_interquartile_mean(estimate_from_means(*run_means).resampled), [2.5, 97.5]
    )
    expected = stats.bootstrap(
        [run_means], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
    )
    assert actual == pytest.approx(expected.confidence_interval, abs=0.05)


@pytest.mark.parametrize("size", [100, 20_000])
def test_episodes_are_resampled_within_each_opponent(size):
    rng = np.random.default_rng(0)
    easy, hard = rng.normal(50, 1, size), rng.normal(0, 2, size)
    resampled = resample_run_means(np.r_[easy, hard][None], np.repeat([0, 1], size))
    expected = np.hypot(stats.sem(easy), stats.sem(hard)) / 2
    assert resampled.std() == pytest.approx(expected, rel=0.12)


def test_difference_interval_equals_welchs():
    first, second = np.array([3.0, 5, 4, 8]), np.array([1.0, 2, 1.5])
    uncertainties = (
        MeanEstimate(stats.sem(values) ** 2, len(values) - 1) for values in (first, second)
    )
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert compute_difference_interval(
        first.mean() - second.mean(), *uncertainties
    ) == pytest.approx(expected)


def test_probability_of_improvement_equals_mann_whitney_u():
    first, second = [3, 5, 4, 2], [1, 2, 4.5]
    probability, (low, high) = compute_improvement_probability(
        estimate_from_means(*first), estimate_from_means(*second)
    )
    assert probability == stats.mannwhitneyu(first, second).statistic / 12
    assert 0 < low < probability < high <= 1
    # With 2 runs per method, this ordering has probability 1/6 under the null hypothesis.
    assert (
        compute_improvement_probability(estimate_from_means(3, 4), estimate_from_means(1, 2))[1][0]
        < 0.5
    )


def test_episode_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    for rate in (0.02, 0.5, 0.99):
        bounds = np.array(
            [compute_rate_interval(wins, 100) for wins in rng.binomial(100, rate, 2000)]
        )
        assert ((bounds[:, 0] <= rate) & (rate <= bounds[:, 1])).mean() >= 0.945
    returns = rng.normal(3, 2, (10_000, 8))
    bounds = np.array([compute_mean_interval(row.mean(), row.std(ddof=1), 8) for row in returns])
    assert ((bounds[:, 0] <= 3) & (bounds[:, 1] >= 3)).mean() == pytest.approx(0.95, abs=0.007)


@pytest.mark.parametrize(("run_count", "episode_count"), [(3, 100), (10, 100), (5, 5)])
def test_intervals_cover_when_opponent_variance_dominates(run_count, episode_count, monkeypatch):
    monkeypatch.setattr("combatrl.evaluation.stats.estimates.RESAMPLE_COUNT", 100)
    opponent_effects = stats.norm.ppf((np.arange(15) + 0.5) / 15)
    rng, covered = np.random.default_rng(run_count), []
    for _ in range(400):
        opponents = rng.integers(0, 15, episode_count)
        returns = (
            opponent_effects[opponents]
            + rng.normal(0, 0.01, (run_count, 1))
            + rng.normal(0, 0.1, (run_count, episode_count))
        )
        low, high = estimate_score(returns, opponents, False).interval
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("run_count", [2, 3, 5, 10])
def test_training_seed_intervals_have_nominal_coverage(run_count, monkeypatch):
    """Simulate two methods with equal means and per-run noise, against two opponents."""
    monkeypatch.setattr("combatrl.evaluation.stats.estimates.RESAMPLE_COUNT", 300)
    rng, covered = np.random.default_rng(run_count), []
    for _ in range(400):
        opponents = rng.integers(0, 2, 40)
        win_probs = rng.normal(0.4, 0.1, (2, run_count, 1)) + 0.2 * opponents
        first, second = (
            estimate_score(won, opponents, True) for won in rng.random(win_probs.shape) < win_probs
        )
        difference = compute_difference_interval(
            first.value - second.value, first.uncertainty, second.uncertainty
        )
        intervals = (
            (0.5, first.interval),
            (0, difference),
            (0.5, compute_improvement_probability(first, second)[1]),
        )
        covered.append([low <= truth <= high for truth, (low, high) in intervals])
    # With true coverage of 95%, 400 trials give at least 93% with probability 0.95.
    assert np.mean(covered, 0).min() >= 0.93
    if run_count == 10:
        assert first.interval[1] - first.interval[0] < 0.4
