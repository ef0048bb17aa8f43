"""Every interval and paired test is as wide as resampling says that it should be.

The bootstrap uses nothing of ours but values, which other tests hold against the peers.
"""

from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import polareval as pe
from polareval.engine.metrics.registry import REGISTRY
from tests import tables

ROWS, DRAWS, Z = 1200, 250, stats.norm.ppf(0.975)
SECOND = {name: f"q_{name}" for name in tables.CLASSES}
AVERAGED = [
    f"{name}_{kind}" for name in ("f1", "roc_auc", "average_precision") for kind in ("macro", "weighted", "micro")
]
WHOLE = ["accuracy", "balanced_accuracy", "mcc", "kappa", "roc_auc_ovo", "brier", "log_loss", "top2_accuracy"]
PROBLEMS = {
    "binary": (tables.binary, {"score": ["s", "t"]}, [name for name in REGISTRY if name != "baseline_accuracy"]),
    "multiclass": (tables.multiclass, {"probabilities": {"s": tables.PROBABILITIES, "t": SECOND}}, WHOLE + AVERAGED),
}
DESIGNS = {"rows": {}, "weights": {"weight": "w"}}
CASES = [(problem, design, name) for problem in PROBLEMS for design in DESIGNS for name in PROBLEMS[problem][2]]
# The lower ends of these also allow for their bias.
BIASED = ("ks", "ece")


def draws(frame):
    picks = np.random.default_rng(0).integers(frame.height, size=DRAWS * frame.height)
    return frame[picks].with_columns(draw=pl.int_range(pl.len()) // frame.height)


@cache
def measured(problem, design):
    make, roles, names = PROBLEMS[problem]
    frame, roles = make(4, ROWS), roles | DESIGNS[design]
    ev, again = pe.evaluate(frame, "y", **roles), pe.evaluate(draws(frame), "y", **roles).table(names, by="draw")
    return ev.metrics(names).filter(model="s"), ev.compare(names), again.partition_by("model")


@pytest.mark.parametrize(("problem", "design", "name"), CASES)
def test_an_interval_is_as_wide_as_the_bootstraps(problem, design, name):
    found, _, (first, _) = measured(problem, design)
    row = tables.only(found.filter(metric=name))
    reach = row["upper"] - row["value"] if name in BIASED else (row["upper"] - row["lower"]) / 2
    assert reach / Z == approx(first[name].std(), rel=0.3 if name in BIASED else 0.2)


@pytest.mark.parametrize(("problem", "design", "name"), CASES)
def test_a_paired_test_has_the_bootstraps_standard_error(problem, design, name):
    _, found, (first, second) = measured(problem, design)
    row, error = tables.only(found.filter(metric=name)), (second[name] - first[name]).std()
    assert (row["upper"] - row["lower"]) / (2 * Z) == approx(error, rel=0.3 if name in BIASED else 0.2, abs=1e-8)
    if error > 1e-8:  # an exact test may add to the p-value, but never takes from it
        assert row["p_value"] >= 2 * stats.norm.sf(1.4 * abs(row["difference"]) / error)
        assert stats.norm.isf(row["p_value"] / 2) >= 0.7 * abs(row["difference"]) / error - 0.15


def test_gains_are_as_uncertain_as_the_bootstrap_finds():
    frame = tables.binary(4, ROWS)
    found = pe.evaluate(frame, "y", score="s").gains(4)[:3]
    ranked = draws(frame).sort("draw", "s", descending=True)["y"].to_numpy().reshape(DRAWS, -1).cumsum(axis=1)
    caught = ranked[:, ROWS // 4 - 1 : -1 : ROWS // 4] / ranked[:, -1:]
    assert ((found["upper"] - found["lower"]) / (2 * Z)).to_numpy() == approx(caught.std(axis=0), rel=0.2)
