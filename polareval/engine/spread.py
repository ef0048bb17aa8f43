"""The variance of an estimate, from each row's influence on it."""

import numpy as np
import polars as pl

from polareval.engine.intervals import Array, quiet
from polareval.engine.view import View


@quiet
def unbiased(size: Array) -> Array:
    """The factor n / (n - 1) of a sample variance, or 0 where there are too few rows for one."""
    return np.where(size > 1 + 1e-9, size / (size - 1), 0)


@quiet
def variance_of(view: View, influence: pl.Expr, *, within_class: bool) -> tuple[Array, Array]:
    """Each group's variance, and the degrees of freedom that it rests on (Satterthwaite 1946).

    `within_class` takes the classes' sizes as fixed, as DeLong's variance does.
    """
    pull = pl.col("__pull")
    sums = {
        "first": view.sum(pull),
        "cross": view.sum(pull, 2),
        "second": view.sum(pull * pull, 2),
        "fourth": view.sum((pull * pull) * (pull * pull), 4),
    }
    by = {"actual": view.table.actual} if within_class else {}
    found, tally = view.totals(sums, by, {"__pull": influence}), view.tally
    group = found["g"].to_numpy()
    if within_class:
        place = group, found["actual"].cast(pl.Int64).to_numpy()
        weight, square = tally.support[place], tally.by_class(tally.square)[place]
    else:
        weight, square = tally.by_group(tally.weight)[group], tally.by_group(tally.square)[group]
    first, cross, second = (found[name].to_numpy() for name in ("first", "cross", "second"))
    mean = first / weight
    centred = second - 2 * mean * cross + mean**2 * square
    parts = np.where(centred > 1e-12 * second, centred * unbiased(weight**2 / square), 0)
    freedom = 2 * view.dense(found, "second") ** 2 / view.dense(found, "fourth")
    return np.bincount(group, parts, tally.groups), freedom
