"""Numbers, names and scales."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polareval.findings import formats
from polareval.report import style
from polareval.report.figures import Scale


@pytest.mark.parametrize(
    ("form", "value", "text"),
    [
        (formats.number, 0.6875, "0.688"),
        (formats.number, -0.0001, "0.000"),
        (formats.number, -12345.6, "−12,346"),
        (formats.number, math.inf, "∞"),
        (formats.number, None, "–"),
        (formats.signed, 0.02, "+0.020"),
        (formats.count, 1234567.0, "1,234,567"),
        (formats.count, 12.25, "12.25"),
        (formats.percent, 0.4485, "44.9%"),
        (formats.percent, 0.00012, "0.012%"),
        (formats.p_value, 1e-30, "< 0.001"),
        (formats.cutoff, 5.0, "5"),
        (formats.cutoff, float(np.float32(0.7)), "0.7"),
        (formats.cutoff, 0.37469999, "0.3746"),
        (formats.cutoff, 0.999987654321, "0.99998765"),
        (formats.cutoff, -1.23456789, "−1.235"),
        (formats.printable, "a\x00\u202eb", "a\\x00\\u202eb"),
        (formats.printable, "क्\u200dष", "क्\u200dष"),
    ],
)
def test_values_are_written_one_way(form, value, text):
    assert form(value) == text


@given(st.floats(-1e12, 1e12, allow_subnormal=False))
def test_a_threshold_as_printed_still_passes_the_score_that_it_came_from(score):
    printed = float(formats.cutoff(score).replace("−", "-").replace(",", ""))
    assert printed <= score or np.float32(printed) == score
    assert printed == pytest.approx(score, rel=1e-3)


def test_twelve_models_can_be_told_apart():
    assert len(set(style.pens("abcdefghijkl").values())) == 12


@given(st.lists(st.floats(-1e9, 1e9), min_size=1))
def test_a_scale_holds_its_values_with_a_few_distinct_labels(values):
    scale = Scale.around([*values, None, math.inf])
    slack = 1e-6 * (scale.ticks[1] - scale.ticks[0]) + 1e-6
    assert scale.ticks[0] - slack <= min(values) and max(values) <= scale.ticks[-1] + slack
    assert 2 <= len(set(scale.labels.values())) == len(scale.labels) <= 4
