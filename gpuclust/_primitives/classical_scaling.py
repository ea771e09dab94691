"""Classical scaling (Torgerson, 1952) finds coordinates that best keep some distances."""

import numpy as np

from gpuclust._backend.arrays import Array


def classical_scaling(to_landmarks: Array, landmarks: Array, n_axes: int) -> Array:
    """Place each row from its distances to a few of the rows, the `landmarks` (de Silva and Tenenbaum, 2004).

    Only the landmarks' matrix is decomposed, since that takes cubic time and cannot be interrupted. The coordinates are
    in units of the largest distance.
    """
    products = -((to_landmarks / (to_landmarks.max() or 1)) ** 2) / 2
    products -= products[landmarks].mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(products[landmarks])
    values, vectors = values[-n_axes:], vectors[:, -n_axes:]
    # An axis whose eigenvalue is negative, or is only rounding, gets coordinates of zero.
    axes = vectors / np.sqrt(np.where(values > 1e-13 * abs(values[-1]), values, np.inf))
    # Rounding brings the copies of a row back together.
    return (products @ axes).round(6)
