"""Elo ratings from the results of all games at once, by Bradley and Terry's model (1952)."""

import math

import numpy as np
from scipy import optimize, special, stats

from runner.core.spaces import Array
from runner.report.statistics import CONFIDENCE, Estimate

_ELO = 400 / math.log(10)  # points for a unit of log-odds


def ratings(points: Array) -> Estimate:
    """Return each player's rating, about a mean of 0, with an interval from its curvature.

    `points[a, b]` is what a has scored against b: 1 for each win, and a half for each draw. Each
    pair also gets one draw, so that a player who never loses has a finite rating.
    """
    count = len(points)
    points = points + (1 - np.eye(count)) / 2
    games, centre = points + points.T, np.full((count, count), 1 / count)

    def chances(strengths: Array) -> Array:
        return np.asarray(special.expit(strengths[:, None] - strengths))

    def excess(strengths: Array) -> Array:
        """Return the expected points less the real ones. The mean is added, to hold it at 0."""
        return np.asarray((games * chances(strengths) - points).sum(1) + centre @ strengths)

    def information(strengths: Array) -> Array:
        weights = games * chances(strengths) * chances(-strengths)
        return np.asarray(np.diag(weights.sum(1)) - weights + centre)

    fit = optimize.root(excess, np.zeros(count), jac=information, method="lm")
    variances = np.diag(np.linalg.inv(information(fit.x)) - centre)
    margin = stats.norm.ppf((1 + CONFIDENCE) / 2) * np.sqrt(variances)
    return Estimate(_ELO * fit.x, _ELO * (fit.x - margin), _ELO * (fit.x + margin))
