"""Sort bare numbers with whichever of NumPy and Polars is quicker on this processor.

NumPy's vectorised sort is usually twice as fast. But on AMD's Zen 4 it takes an AVX-512 instruction that is
microcoded there, and is three times slower. Both give the same order, so the choice changes no result.
"""

from collections.abc import Callable
from functools import cache
from time import perf_counter

import numpy as np
import polars as pl

from polareval.engine.stats.intervals import Array

_SHORT = 1500  # below this, calling Polars costs more than it can save


def sort(values: Array) -> None:
    """In place. The values are signed integers, or floats without NaN."""
    (np.ndarray.sort if len(values) < _SHORT else _quicker())(values)


def with_polars(values: Array) -> None:
    bits = values.view(f"i{values.itemsize}")  # integers sort twice as fast as floats
    ordered = pl.Series(bits).sort(multithreaded=False).to_numpy()
    negatives = ordered.searchsorted(ordered.dtype.type(0)) if values.dtype.kind == "f" else 0
    bits[:negatives], bits[negatives:] = ordered[:negatives][::-1], ordered[negatives:]  # their bits run backwards


@cache
def _quicker() -> Callable[[Array], None]:
    sample = np.sin(np.arange(10_000) ** 2)

    def seconds(method: Callable[[Array], None]) -> float:
        start = perf_counter()
        method(sample.copy())
        return perf_counter() - start

    methods: list[Callable[[Array], None]] = [np.ndarray.sort, with_polars]
    return min(methods * 4, key=seconds)
