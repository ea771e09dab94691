"""This module draws random numbers on the host, so that one seed gives one result on every backend."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array, to_host


class RowDraws(NamedTuple):
    """These draws give each global row a number in [0, 1), which any machine can work out for its own rows."""

    seed: int

    def uniform(self, start: int, count: int) -> Array:
        return np.random.Generator(np.random.PCG64(self.seed).advance(start)).random(count)


class Draws:
    """This stream of random draws starts from a Generator, or from any `random_state` that scikit-learn takes."""

    def __init__(self, random_state: Any) -> None:
        if random_state is None:
            # As in scikit-learn, `numpy.random.seed` then makes a program repeatable.
            random_state = np.random.randint(2**31, size=4)  # noqa: NPY002
        elif isinstance(random_state, np.random.RandomState):
            random_state = random_state.randint(2**31, size=4)
        elif not isinstance(random_state, np.random.Generator) and not (
            isinstance(random_state, Integral) and int(random_state) >= 0
        ):
            raise ValueError(
                f"random_state must be None, a non-negative integer, a RandomState or a Generator, "
                f"got {random_state!r}."
            )
        self._generator = np.random.default_rng(random_state)

    def uniform(self, shape: int | tuple[int, ...]) -> Array:
        """Draw a host array of numbers in [0, 1)."""
        return self._generator.random(shape)

    def for_rows(self) -> "RowDraws":
        return RowDraws(int(self._generator.integers(2**63)))

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self._generator.standard_normal(shape)

    def counts(self, total: int, probabilities: Array) -> Array:
        """Draw how many of `total` items fall in each category. The `probabilities` sum to 1."""
        return self._generator.multinomial(total, probabilities)

    def distinct_rows(self, n_rows: int, count: int, weights: Array | None) -> Array:
        """Draw row numbers on the host, without replacement and in proportion to `weights`. Weights of 0 come last."""
        if weights is None:
            return self._generator.choice(n_rows, count, replace=False)
        # Each row gets an exponential waiting time whose rate is its weight, and the shortest times are drawn.
        with np.errstate(divide="ignore", over="ignore"):
            times = self._generator.exponential(size=n_rows) / to_host(weights)
        first = np.argpartition(times, count - 1)[:count]
        return first[np.argsort(times[first], kind="stable")]

    def legacy_state(self) -> Any:
        """Make a RandomState for a user's callback."""
        return np.random.RandomState(self._generator.integers(2**32))
