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
from polareval.engine.metrics.registry import resolve
from tests import tables

ROWS, DRAWS, Z = 1200, 250, stats.norm.ppf(0.975)
SECOND = {name: f"q_{name}" for name in tables.CLASSES}
AVERAGED = [
    f"{name}_{kind}" for name in ("f1", "roc_auc", "average_precision") for kind in ("macro", "weighted", "micro")
]
CONSTANT = ("baseline_accuracy", "answer_rate")
WHOLE = ["accuracy", "balanced_accuracy", "mcc", "kappa", "roc_auc_ovo", "brier", "log_loss", "top2_accuracy"]
WHOLE += ["brier_skill", "kappa_linear", "kappa_quadratic", "class_distance"]
TAGGED = [*AVERAGED, "accuracy", "hamming_loss", "f1_samples", "brier", "brier_skill"]
PROBLEMS = {
    "binary": (tables.binary, {"score": ["s", "t"]}, [name for name in tables.METRICS if name not in CONSTANT]),
    "tags": (tables.tagged, {"label": tables.TAGS, "probabilities": {"s": tables.PROBABILITIES, "t": SECOND}}, TAGGED),
    "multiclass": (
        tables.multiclass,
        {"probabilities": {"s": tables.PROBABILITIES, "t": SECOND}, "classes": tables.CLASSES},
        WHOLE + AVERAGED,
    ),
}
DESIGNS = {"rows": {}, "weights": {"weight": "w"}, "clusters": {"cluster": "patient"}}
CASES = [(problem, design, name) for problem in PROBLEMS for design in DESIGNS for name in PROBLEMS[problem][2]]
# The lower ends of these also allow for their bias.
BIASED = ("ks", "ece")
# These rest on the few rows next to a cut, in resampling too.
ROUGH = (*BIASED, *tables.POINTS[:3])


def with_clusters(frame):
    """Patients of 1 to 7 rows, of which most are copies of the first."""
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(frame.height), random.integers(1, 8, frame.height))[: frame.height]
    first = patient.searchsorted(patient)
    return frame[np.where(random.random(frame.height) < 0.7, first, np.arange(frame.height))].with_columns(
        patient=patient
    )


def draws(frame):
    """Samples of the patients, or else of the rows, with replacement."""
    frame = frame if "patient" in frame else frame.with_row_index("patient")
    units = frame["patient"].n_unique()
    picks = pl.Series("patient", np.random.default_rng(0).integers(units, size=DRAWS * units), frame["patient"].dtype)
    return picks.to_frame().with_columns(draw=pl.int_range(pl.len()) // units).join(frame, on="patient")


@cache
def measured(problem, design):
    make, roles, names = PROBLEMS[problem]
    frame = with_clusters(make(4, 2 * ROWS)) if design == "clusters" else make(4, ROWS)
    roles = {"label": "y"} | roles | DESIGNS[design]
    ev, again = pe.evaluate(frame, **roles), pe.evaluate(draws(frame), **roles).table(names, by="draw")
    # A total is for the number of rows at hand.
    again = again.with_columns(pl.col(name) * frame.height / pl.col("n") for name in names if resolve(name).is_total)
    return ev.metrics(names).filter(model="s"), ev.compare(names), again.partition_by("model")


@pytest.mark.parametrize(("problem", "design", "name"), CASES)
def test_an_interval_is_as_wide_as_the_bootstraps(problem, design, name):
    found, _, (first, _) = measured(problem, design)
    row = tables.only(found.filter(metric=name))
    reach = row["upper"] - row["value"] if name in BIASED else (row["upper"] - row["lower"]) / 2
    assert reach / Z == approx(first[name].std(), rel=0.3 if name in ROUGH else 0.2)


@pytest.mark.parametrize(("problem", "design", "name"), CASES)
def test_a_paired_test_has_the_bootstraps_standard_error(problem, design, name):
    _, found, (first, second) = measured(problem, design)
    row, error = tables.only(found.filter(metric=name)), (second[name] - first[name]).std()
    assert (row["upper"] - row["lower"]) / (2 * Z) == approx(error, rel=0.3 if name in ROUGH else 0.2, abs=1e-8)
    if error > 1e-8:  # an exact test may add to the p-value, but never takes from it
        assert row["p_value"] >= 2 * stats.norm.sf(1.4 * abs(row["difference"]) / error)
        assert stats.norm.isf(row["p_value"] / 2) >= 0.7 * abs(row["difference"]) / error - 0.15


@pytest.mark.parametrize("design", ["rows", "clusters"])
def test_the_bands_of_curves_are_as_wide_as_the_bootstraps(design):
    frame = with_clusters(tables.binary(4, 2 * ROWS)) if design == "clusters" else tables.binary(4, ROWS)
    ev, again = (pe.evaluate(rows, "y", score="s", **DESIGNS[design]) for rows in (frame, draws(frame)))

    def errors(band):
        return ((band["upper"] - band["lower"]) / (2 * Z)).to_numpy()

    def scatter(names):
        return again.table(names, by="draw").select(names).to_numpy().std(axis=0)

    assert errors(ev.gains(4)[:3]) == approx(scatter([f"recall@top={share}%" for share in (25, 50, 75)]), rel=0.2)
    benefits = scatter(["net_benefit@threshold=0.2", "net_benefit@threshold=0.5"])
    assert errors(ev.decision_curve([0.2, 0.5])) == approx(benefits, rel=0.2)
    binned = again.calibration(3, by="draw")["observed"].to_numpy().reshape(DRAWS, 3)
    assert errors(ev.calibration(3)) == approx(binned.std(axis=0), rel=0.2)
    curve = ev.calibration_curve()[15:50:15]
    redrawn = again.calibration_curve(by="draw").partition_by("draw")
    fitted = [np.interp(curve["score"], part["score"], part["observed"]) for part in redrawn]
    assert errors(curve) == approx(np.std(fitted, axis=0), rel=0.25)
