"""Whether probabilities come true as often as they say."""

import numpy as np
import polars as pl

from polareval.analysis.grouping import class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine import intervals
from polareval.engine.intervals import Estimate
from polareval.engine.losses import bins_of
from polareval.engine.sweep import is_class
from polareval.errors import PolarevalError
from polareval.inputs.table import Table


def check_bins(bins: int) -> None:
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= 100_000:
        raise PolarevalError(f"bins must be a whole number from 1 to 100,000, not {bins!r}.")


def calibration(table: Table, bins: int = 10) -> pl.DataFrame:
    """Equal-width bins numbered from 1. A bin with no rows is left out."""
    check_bins(bins)
    groups, frames = grouping(scored(table, "Calibration", probabilities=True)), []
    for view in groups.views:
        for code in table.reported:
            found = bins_of(view, view.model.score_for(code), is_class(view, code), bins)
            filled = np.flatnonzero(found["weight"][0])
            sums = {name: values[0, filled] for name, values in found.items()}
            share = sums["hits"] / sums["weight"]
            size = intervals.effective_size(sums["hits"], sums["weight"], sums["hit_squares"], sums["square"])
            observed = Estimate.of(share, None if table.z is None else intervals.wilson(share, size, table.z))
            columns = {
                "class": class_names(table, np.full(len(filled), code)),
                "bin": filled + 1,
                "mean_score": sums["scores"] / sums["weight"],
                "observed": observed.value,
                "lower": observed.lower,
                "upper": observed.upper,
                "n": sums["rows"].round().astype(np.int64),
            }
            frames.append(groups.frame(view, np.zeros_like(filled), columns))
    return stacked(frames)
