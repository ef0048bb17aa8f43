"""The population stability index, against its textbook form."""

import math

import numpy as np
import polars as pl
import pytest

import polareval as pe
from polareval.analysis.drift import scores_by_group
from polareval.analysis.grouping import grouping


def scores(values, by=None, **roles):
    columns = {role: role for role in ("weight", "count") if role in roles}
    frame = pl.DataFrame({"s": values, **{role: roles.pop(role) for role in columns}}).with_columns(g=by)
    table = pe.evaluate(frame, pl.lit(True), score="s", **columns, **roles).checked
    (view,) = grouping(table, "g").views
    return scores_by_group(view, view.model.score)


def drift(now, then, **roles):
    return scores(now, **roles)[0].drift_from(scores(then, **roles)[0].profile())


def textbook(now, then):
    edges = [-np.inf, *np.quantile(then, np.arange(1, 10) / 10, method="higher"), np.inf]
    a, b = (np.histogram(values, edges)[0] / len(values) for values in (now, then))
    return float(((a - b) * np.log(a / b)).sum())


def test_a_worked_example():
    # Half of the rows move from the lowest decile to the highest: shares of 0.05 and 0.15 against 0.1.
    then = np.arange(100.0)
    now = np.where(then < 5, 99.0, then)
    assert drift(now, then).psi == pytest.approx(-0.05 * math.log(0.5) + 0.05 * math.log(1.5))
    assert drift(then, then).psi == 0


@pytest.mark.parametrize(("approximate", "tolerance"), [(False, 1e-12), (True, 2e-3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_index_is_that_of_the_references_deciles(approximate, tolerance, dtype):
    random = np.random.default_rng(0)
    now, then = random.beta(2, 4, 3000).astype(dtype), random.beta(2, 5, 10_000).astype(dtype)
    assert drift(now, then, approximate=approximate).psi == pytest.approx(textbook(now, then), abs=tolerance)


def test_each_group_has_its_own_scores():
    random = np.random.default_rng(0)
    low, high = random.normal(0, 1, 500), random.normal(0.5, 1, 700)
    first, second = scores(np.r_[high, low], by=np.repeat([2, 1], [700, 500]))
    assert second.drift_from(first.profile()).psi == pytest.approx(textbook(high, low))


@pytest.mark.parametrize("role", ["weight", "count"])
def test_weights_count_as_repeats(role):
    random = np.random.default_rng(0)
    values, times, then = random.random(400), random.integers(0, 4, 400), random.random(1000)
    found = scores(values, **{role: times})[0]
    assert found.drift_from(scores(then)[0].profile()).psi == pytest.approx(textbook(values.repeat(times), then))
    assert found.size == pytest.approx(times.sum() ** 2 / (times**2).sum() if role == "weight" else times.sum())


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize(
    ("now", "then"),
    [
        ([0.6] * 200, [0.5] * 200),
        ([0.4] * 200, [0.5] * 200),
        ([0.0] * 100 + [0.9] * 100, [0.0] * 195 + [0.9] * 5),
        ([0.5] * 200, np.linspace(0, 1, 200)),
        ([math.inf] * 200, np.linspace(0, 1, 200)),
    ],
)
def test_ties_and_empty_bins_hide_no_shift(now, then, approximate):
    assert 1 < drift(now, then, approximate=approximate).psi < math.inf
    assert drift(then, then, approximate=approximate).psi == 0


def test_p_values_are_uniform_when_nothing_has_moved():
    random = np.random.default_rng(0)
    now, then = (scores(random.random(400 * n), by=np.repeat(np.arange(400), n)) for n in (300, 1000))
    p_values = np.array([a.drift_from(b.profile()).p_value for a, b in zip(now, then, strict=True)])
    assert (p_values < 0.1).mean() == pytest.approx(0.1, abs=0.045)
