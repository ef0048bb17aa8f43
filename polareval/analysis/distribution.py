"""How the scores of each class are spread."""

import numpy as np
import polars as pl

from polareval.analysis.grouping import class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine.reduce.curve import cuts_at
from polareval.engine.reduce.sweep import Sweep, sweep_of
from polareval.engine.stats.intervals import Array
from polareval.inputs.table import Table


def histogram(table: Table, bins: int = 40) -> pl.DataFrame:
    """For each reported class, the weight of its rows (`actual` true) and of the rest between edges.

    Bins include their start. The first and last also take any infinite scores.
    """
    groups, frames = grouping(scored(table, "A histogram")), []
    for view in groups.views:
        for code in table.reported:
            sweep = sweep_of(view, code)
            edges = np.arange(bins + 1) / bins if view.model.probabilistic else _edges(sweep, bins)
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


def _edges(sweep: Sweep, bins: int) -> Array:
    sides = [side.scores for side in (sweep.positives, sweep.negatives)]
    finite = [side[side.searchsorted(-np.inf, "right") : side.searchsorted(np.inf)] for side in sides]
    ends = [float(side[end]) for side in finite if len(side) for end in (0, -1)] or [0.0]
    low, high = min(ends), max(ends)
    if high - low < bins and abs(high) < 1e6 and all((side == side.round()).all() for side in finite):
        return np.arange(low, high + 2)  # a bin for each whole score, such as a decile
    return np.linspace(low, high if high > low else low + max(1, abs(low) / 2), bins + 1)
