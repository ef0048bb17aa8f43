"""How the scores of each class are spread."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polareval.analysis.grouping import class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine.reduce.curve import cuts_at
from polareval.engine.reduce.sweep import Sweep, sweep_of
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array
from polareval.inputs.table import Table

SMALL_RISK = 0.05
_TWO_DIGITS = (*range(10, 30), *range(30, 50, 2), *range(50, 100, 5))  # about evenly spaced on a log scale


def histogram(table: Table, bins: int = 40) -> pl.DataFrame:
    """For each reported class, the weight of its rows (`actual` true) and of the rest between edges.

    Bins include their start. The first and last also take any scores beyond them.
    """
    groups, frames = grouping(scored(table, "A histogram")), []
    for view in groups.views:
        for code in table.reported:
            sweep = sweep_of(view, code)
            ends = _small_risks(view, sweep)
            edges = np.geomspace(*ends, bins + 1) if ends else _edges(sweep, bins, view.model.probabilistic)
            cuts = np.concatenate([[-np.inf], edges[1:-1], [np.nan]])
            tp, fp, _, _ = cuts_at(sweep, cuts, np.array([0, len(cuts)])).tables.cells
            size = len(edges) - 1
            columns = {
                "class": class_names(table, np.full(2 * size, code)),
                "actual": np.repeat([False, True], size),
                "start": np.tile(edges[:-1], 2),
                "end": np.tile(edges[1:], 2),
                "count": np.concatenate([fp[:-1] - fp[1:], tp[:-1] - tp[1:]]),
            }
            frames.append(groups.frame(view, np.zeros(2 * size, int), columns))
    return stacked(frames)


def counts_at(table: Table, model: str, steps: int, more: Sequence[float] = ()) -> pl.DataFrame:
    """A binary model's counts at about `steps` round thresholds, which are `even`, and at some more."""
    (view,) = grouping(table.only(model)).views
    sweep = sweep_of(view, 1)
    even = _edges(sweep, steps, view.model.probabilistic)
    if ends := _small_risks(view, sweep):
        powers = range(math.floor(math.log10(ends[0])), 1)
        even = np.array([float(f"{digits}e{power - 1}") for power in powers for digits in _TWO_DIGITS])
        even = even[: even.searchsorted(ends[1]) + 1]
    thresholds = np.union1d(even, [threshold for threshold in more if math.isfinite(threshold)])
    tp, fp, fn, tn = cuts_at(sweep, thresholds, np.array([0, len(thresholds)])).tables.cells
    return pl.DataFrame(
        {"threshold": thresholds, "tn": tn, "fp": fp, "fn": fn, "tp": tp, "even": np.isin(thresholds, even)}
    )


def round_step(span: float, steps: int) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that covers the span in so many steps."""
    unit = 10.0 ** math.floor(math.log10(span / steps))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * steps >= span * (1 - 1e-9))


def _small_risks(view: View, sweep: Sweep) -> tuple[float, float] | None:
    """The range of a binary model's risks, if most are so small that only a log scale would spread them out."""
    scores = sweep.negatives.scores[:-1]
    if not (view.table.binary and view.model.probabilistic and len(scores)) or view.table.approximate:
        return None
    low, middle = float(scores[len(scores) // 200]), float(scores[len(scores) // 2])
    high = float(np.append(sweep.positives.scores[:-1][-1:], scores[-1]).max())
    return (max(low, high / 1e5), high) if 0 < middle < SMALL_RISK and high > 10 * low else None


def _edges(sweep: Sweep, bins: int, probabilities: bool) -> Array:
    """Round, evenly spaced scores. Probabilities run from 0 to 1, or to where they end if that is under a half."""
    sides = [side.scores for side in (sweep.positives, sweep.negatives)]
    finite = [side[side.searchsorted(-np.inf, "right") : side.searchsorted(np.inf)] for side in sides]
    ends = [float(side[end]) for side in finite if len(side) for end in (0, -1)] or [0.0]
    low, high = min(ends), max(ends)
    if probabilities:
        low, high = 0, high if 1e-12 < high < 0.5 else 1
    elif high - low < bins and abs(high) < 1e6 and all((side == side.round()).all() for side in finite):
        return np.arange(low, high + 2)  # a bin for each whole score, such as a decile
    low, high = max(low, -1e300), min(high, 1e300)
    step = round_step(max(high - low, abs(high) * 1e-9) or 1, bins)
    first = math.floor(low / step)
    places = range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)
    return np.array([float(f"{place * step:.14g}") for place in places])
