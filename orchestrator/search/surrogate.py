"""A Gaussian process over candidates and rungs.

Each score is first replaced by the normal quantile of its rank within its rung. So a trial with a score of zero does
not set the scale, and short and long trainings are never compared directly. Each rung has its own offset, which absorbs
the fact that only good trials reach it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from orchestrator.search.rungs import REDUCTION_FACTOR

# These were tuned on benchmarks/curves/NUDT-SIRST.parquet only. A longer scale misses a narrow optimum.
LENGTH_SCALE = 0.5
NOISE_VARIANCE = 0.3
RUNG_CORRELATION = 0.75  # between a candidate's scores at consecutive rungs
LINEAR_VARIANCE = 0.3
RUNG_OFFSET_VARIANCE = 4.0
PROMOTION_DEVIATION = 0.7


@dataclass
class Observations:
    features: np.ndarray  # (N, feature_count)
    rung_indices: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


def compute_normal_scores(values: np.ndarray) -> np.ndarray:
    """Return the normal quantile of each value's rank within its column."""
    return ndtri((rankdata(values, axis=0) - 0.5) / len(values))


def compute_expected_improvement(observations: Observations, pool: np.ndarray) -> np.ndarray:
    """Return, for each row of features in `pool`, its expected improvement at the highest observed rung.

    That is weighted by its probability of promotion from the first rung. Otherwise a region whose trials are always
    pruned there would stay uncertain at the higher rungs, and so attractive.
    """
    rung_indices, pool_size = observations.rung_indices, len(pool)
    center = pool.mean(axis=0)
    observed = observations.features - center
    points = np.concatenate([pool, observations.features]) - center
    covariance = _compute_kernel(observed, observed) * RUNG_CORRELATION ** np.abs(rung_indices[:, None] - rung_indices)
    is_same_rung = rung_indices[:, None] == rung_indices
    covariance += RUNG_OFFSET_VARIANCE * is_same_rung + NOISE_VARIANCE * np.eye(len(observed))
    cholesky_factor = cho_factor(covariance)
    kernel = _compute_kernel(points, observed)
    prior_variance = 1 + LINEAR_VARIANCE * np.square(points[:pool_size]).sum(axis=1)

    def predict_scores(rung_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the pool's means and standard deviations, and the means of the observed points."""
        cross_covariance = kernel * RUNG_CORRELATION ** np.abs(rung_index - rung_indices)
        means = cross_covariance @ cho_solve(cholesky_factor, observations.scores)
        pool_covariance = cross_covariance[:pool_size]
        variance = prior_variance - (pool_covariance * cho_solve(cholesky_factor, pool_covariance.T).T).sum(axis=1)
        return means[:pool_size], np.sqrt(variance.clip(min=1e-9)), means[pool_size:]

    means, _, observed_means = predict_scores(0)
    promotion_threshold = np.quantile(observed_means[rung_indices == 0], 1 - 1 / REDUCTION_FACTOR)
    promotion_probability = ndtr((means - promotion_threshold) / PROMOTION_DEVIATION)
    means, deviations, observed_means = predict_scores(rung_indices.max())
    z_scores = (means - observed_means.max()) / deviations
    densities = np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)
    return promotion_probability * deviations * (z_scores * ndtr(z_scores) + densities)


def _compute_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Matérn 5/2 plus a linear kernel, with which a few trials can show a trend such as wider being better."""
    distance = np.sqrt(5) * cdist(first, second) / LENGTH_SCALE
    return (1 + distance + distance**2 / 3) * np.exp(-distance) + LINEAR_VARIANCE * first @ second.T
