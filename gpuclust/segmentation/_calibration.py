"""This module turns a classifier's scores into probabilities, by isotonic regression on rows that it has not seen."""

import numpy as np

from gpuclust._backend.arrays import Array

Curves = list[Array]
"""Each class has a curve of two rows: rising scores, and the share of the rows with that score that were the class."""


def fit_curves(scores: Array, labels: Array) -> Curves:
    """Fit a rising curve to each class's held-out scores (Zadrozny and Elkan, 2002)."""
    return [_fit_curve(own, labels == label) for label, own in enumerate(scores.T)]


def _fit_curve(scores: Array, hits: Array) -> Array:
    from scipy.optimize import isotonic_regression

    distinct, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    steps = isotonic_regression(np.bincount(places, hits) / counts, weights=counts)
    middles, shares = np.add.reduceat(distinct * counts, steps.blocks[:-1]) / steps.weights, steps.x[steps.blocks[:-1]]
    # Each step gets one more row at the overall rate, so that a few rows cannot make a class certain or impossible.
    shares = (shares * steps.weights + (hits.sum() + 0.5) / (len(hits) + 1)) / (steps.weights + 1)
    return np.array([middles, isotonic_regression(shares, weights=steps.weights).x])


def calibrated(scores: Array, curves: Curves) -> Array:
    """Look each class's score up on its curve, and scale each row to sum to 1."""
    shares = np.column_stack([np.interp(own, *curve) for own, curve in zip(scores.T, curves, strict=True)])
    return shares / shares.sum(axis=1, keepdims=True)
