"""One night that every source must give alike."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

NEW_YORK = 'reference = "4d"\ntimezone = "America/New_York"'


def assert_the_eighth_in_new_york(result, frame):
    """The clocks went forward that day, so it had 23 hours."""
    day = pl.col("at").dt.convert_time_zone("America/New_York").dt.day()
    night, before = frame.filter(day == 8), frame.filter(day.is_between(4, 7))
    assert not result.errors, result.errors
    assert (result.rows["total"], result.rows["reference"]) == (night.height, before.height)
    earlier = [frame.filter(day == number) for number in range(4, 8)]
    usual = sum(roc_auc_score(part["y"], part["gbm"]) * part.height for part in earlier) / before.height
    expected = [roc_auc_score(night["y"], night["gbm"]), usual]
    assert result.checks.select("value", "reference").row(0) == pytest.approx(expected, abs=1e-4)
