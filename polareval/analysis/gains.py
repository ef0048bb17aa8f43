"""How many of the positives the highest scores hold."""

import numpy as np
import polars as pl

from polareval.analysis.calibration import check_bins
from polareval.analysis.grouping import class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine.metrics import registry
from polareval.engine.metrics.operating import Point, noise_along
from polareval.engine.reduce.steps import Steps
from polareval.engine.reduce.sweep import sweep_of
from polareval.engine.stats.intervals import Estimate, quiet
from polareval.inputs.table import Table


@quiet
def gains(table: Table, bins: int = 10) -> pl.DataFrame:
    """Cumulative from the top score. Tied rows that straddle a cut are shared out in proportion."""
    check_bins(bins)
    groups, frames = grouping(scored(table, "A gains table")), []
    shares, recall = np.arange(1, bins + 1) / bins, registry.counted("recall")
    for view in groups.views:
        for code in table.reported:
            point, bounds = Point(recall, "top", shares, Steps(sweep_of(view, code))), None
            if table.z is not None:
                lower, upper = point.bounds(noise_along(view, code, point.cut, point.slopes(), table.z))
                bounds = np.where(shares < 1, lower, 1), upper
            caught = Estimate.of(point.value, bounds, recall.limits)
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
