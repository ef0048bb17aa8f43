"""How many of the positives the highest scores hold."""

import numpy as np
import polars as pl

from polareval.analysis.calibration import check_bins
from polareval.analysis.grouping import class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine import intervals
from polareval.engine.intervals import Estimate, quiet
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
            total = steps.positives[0] + steps.negatives[0]
            # Positives are caught only along a step, so the curve is straight between the steps' ends.
            caught_at = np.column_stack([steps.tp, steps.tp - steps.here]).ravel()[::-1]
            rows_at = caught_at + np.column_stack([steps.fp, steps.fp - steps.tied]).ravel()[::-1]
            share = np.interp(shares * total, rows_at, caught_at) / steps.positives[0]
            size = view.tally.class_sizes[0, code]
            caught = Estimate.of(share, None if table.z is None else intervals.wilson(share, size, table.z))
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
