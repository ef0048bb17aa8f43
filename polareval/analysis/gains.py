"""How many of the positives the highest scores hold."""

import numpy as np
import polars as pl

from polareval.analysis.calibration import check_bins
from polareval.analysis.grouping import class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine import intervals
from polareval.engine.intervals import Array, Estimate, quiet
from polareval.engine.steps import Steps
from polareval.engine.sweep import sweep_of
from polareval.inputs.table import Table


@quiet
def gains(table: Table, bins: int = 10) -> pl.DataFrame:
    """Cumulative from the top score. Tied rows that straddle a cut are shared out in proportion."""
    check_bins(bins)
    groups, frames = grouping(scored(table, "A gains table")), []
    shares = np.arange(1, bins + 1) / bins
    for view in groups.views:
        for code in table.reported:
            steps = Steps(sweep_of(view, code))
            caught = _caught(steps, shares, table.z)
            share = caught.value
            columns = {
                "class": class_names(table, np.full(bins, code)),
                "bin": np.arange(1, bins + 1),
                "share_of_rows": shares,
                "share_of_positives": share,
                "lower": caught.lower,
                "upper": caught.upper,
                "lift": share / shares,
                "bin_lift": np.diff(share, prepend=0) * bins,
            }
            frames.append(groups.frame(view, np.zeros(bins, int), columns))
    return stacked(frames)


def _caught(steps: Steps, shares: Array, z: float | None) -> Estimate:
    positives, negatives = steps.positives[0], steps.negatives[0]
    # Positives are caught only along a step, so the curve is straight between the steps' ends.
    caught_at = np.column_stack([steps.tp, steps.tp - steps.here]).ravel()[::-1]
    rows_at = caught_at + np.column_stack([steps.fp, steps.fp - steps.tied]).ravel()[::-1]
    rows, reach = (
        shares * (positives + negatives),
        np.minimum(shares, 1 - shares) * (positives + negatives) / 2,
    )
    before, tp, after = np.interp([rows - reach, rows, rows + reach], rows_at, caught_at)
    recall, alarms = tp / positives, (rows - tp) / negatives
    if z is None:
        return Estimate.of(recall)
    # A row above the cut pushes another out, which is positive at the rate found around the cut.
    rate, (hits, misses) = (after - before) / (2 * reach), steps.sweep.sizes()
    pulled = rate * shares
    variance = (recall * (1 - rate - recall + pulled) ** 2 + (1 - recall) * (pulled - recall) ** 2) / hits
    variance += (negatives / positives) ** 2 * (alarms * (pulled - rate) ** 2 + (1 - alarms) * pulled**2) / misses
    lower, upper = intervals.as_proportion(recall, variance, hits, z)
    return Estimate.of(recall, (np.where(shares < 1, lower, 1), np.where(shares < 1, upper, 1)))
