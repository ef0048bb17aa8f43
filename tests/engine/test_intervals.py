"""Intervals against statsmodels, and against variances worked out the slow way."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import special, stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import polareval as pe
from polareval.engine.measure import fits
from polareval.engine.metrics.registry import resolve
from polareval.engine.reduce.view import View
from polareval.engine.stats import significance
from polareval.engine.stats.variance import variances
from tests import tables
from tests.tables import from_counts, only

Z = stats.norm.ppf(0.975)


def bounds(ev, name):
    found = only(ev.metrics(name))
    return found["lower"], found["upper"]


def counted(*cells, **roles):
    return pe.evaluate(from_counts(*cells), label="y", prediction="p", **roles)


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_proportions_take_wilsons_interval(confidence):
    ev = counted(12, 0, 5, 20, confidence=confidence)
    for name, (hits, rows) in {
        "recall": (12, 17),
        "precision": (12, 12),
        "fpr": (0, 20),
        "accuracy": (32, 37),
    }.items():
        assert bounds(ev, name) == approx(proportion_confint(hits, rows, 1 - confidence, "wilson"))


def test_likelihood_ratios_take_the_log_method():
    expected = confint_proportions_2indep(55, 60, 25, 40, method="log", compare="ratio")
    assert bounds(counted(55, 25, 5, 15), "lr_positive") == approx(expected)


def test_a_recall_of_one_is_not_taken_as_certain_in_a_likelihood_ratio():
    ratio, spread = (3.5 / 4) / (20.5 / 101), np.sqrt(1 / 3.5 - 1 / 4 + 1 / 20.5 - 1 / 101)
    assert bounds(counted(3, 20, 0, 80), "lr_positive") == approx(ratio * np.exp(Z * spread * np.array([-1, 1])))


def test_an_infinite_ratio_has_a_finite_lower_bound():
    lower, upper = bounds(counted(5, 0, 15, 80), "lr_positive")
    assert 1 < lower < upper == np.inf


def test_the_general_method_gives_newcombes_interval_for_a_difference_of_rates():
    own = pe.Metric("gap", lambda c: c.tp / (c.tp + c.fn) - c.fp / (c.fp + c.tn))
    assert bounds(counted(9, 3, 1, 7), own) == approx(confint_proportions_2indep(9, 10, 3, 10, method="newcomb"))


def test_a_perfect_small_table_still_leaves_doubt():
    ev = counted(5, 0, 0, 5)
    assert all(bounds(ev, name)[0] < 0.8 for name in ("f1", "mcc", "kappa", "f1_macro"))


def test_a_class_of_two_rows_leaves_balanced_accuracy_in_doubt():
    frame = pl.DataFrame({"y": [0, 1, 2], "k": [10**9, 10**9, 2]})
    lower, upper = bounds(pe.evaluate(frame, label="y", prediction="y", count="k"), "balanced_accuracy")
    assert (lower, upper) == approx(((2 + proportion_confint(2, 2, method="wilson")[0]) / 3, 1), abs=1e-6)


def test_a_binomial_tail_is_near_the_exact_one_on_few_rows():
    hits, rows = np.array([[0.0], [2], [160]]), np.array([[3.0], [8], [200]])
    found = significance.binomial_sum_tail(np.ones((3, 1)), hits / rows, rows, np.full((3, 1), 0.9))
    assert np.log(found) == approx(stats.binom.logcdf(hits, rows, 0.9).ravel(), abs=0.5)


def test_weights_enter_by_kishs_effective_size():
    frame = tables.binary(0, 400)
    positives = frame.filter(y=1)
    size = positives["w"].sum() ** 2 / (positives["w"] ** 2).sum()
    ev = pe.evaluate(frame, label="y", score="s", weight="w")
    assert bounds(ev, "recall") == approx(proportion_confint(ev.value("recall") * size, size, method="wilson"))


def test_downsampled_negatives_do_not_make_precision_look_certain():
    """Ten false positives of weight 100 leave the odds of precision in doubt by a factor of about 1.86."""
    frame = from_counts(10_000, 10, 0, 500).with_columns(w=100 - 99 * pl.col("y"))
    lower, upper = bounds(pe.evaluate(frame, label="y", prediction="p", weight="w"), "precision")
    assert special.logit(upper) - special.logit(lower) == approx(2 * Z * np.sqrt(1 / 10_000 + 1 / 10), rel=0.05)


def placements(frame, score):
    wins = np.sign(frame.filter(y=1)[score].to_numpy()[:, None] - frame.filter(y=0)[score].to_numpy()) / 2 + 0.5
    return wins.mean(1), wins.mean(0)


@pytest.mark.parametrize("seed", range(4))
def test_auc_takes_delongs_variance_on_the_logit_scale(seed):
    frame = tables.binary(seed, 90)
    hits, misses = placements(frame, "s")
    auc, error = hits.mean(), np.hypot(stats.sem(hits), stats.sem(misses))
    expected = special.expit(special.logit(auc) + np.array([-Z, Z]) * error / (auc * (1 - auc)))
    assert bounds(pe.evaluate(frame, label="y", score="s"), "roc_auc") == approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_aucs_are_compared_by_paired_delong(seed):
    frame = tables.binary(seed, 90)
    hits, misses = (t - s for s, t in zip(placements(frame, "s"), placements(frame, "t"), strict=True))
    gap, error = hits.mean(), np.hypot(stats.sem(hits), stats.sem(misses))
    found = only(pe.evaluate(frame, label="y", score=["s", "t"]).compare("roc_auc"))
    expected = gap, gap - Z * error, 2 * stats.norm.sf(abs(gap) / error)
    assert (found["difference"], found["lower"], found["p_value"]) == approx(expected)


def test_a_class_of_one_row_leaves_an_averaged_auc_in_doubt():
    random = np.random.default_rng(0)
    y = np.append(random.integers(2, size=4000), 2)
    odds = np.exp(random.normal(size=(len(y), 3)) + (y[:, None] == np.arange(3)))
    rows = pl.DataFrame(odds / odds.sum(1, keepdims=True), schema=list("012")).with_columns(y=y)
    lower, upper = bounds(pe.evaluate(rows, "y", probabilities={k: str(k) for k in range(3)}), "roc_auc_macro")
    assert upper - lower > 1 / 3  # that one row sets a third of the average
    two = pe.evaluate(rows, pl.col("y") == 2, score="2")
    assert two.metrics(["roc_auc", "roc_auc_ovo", "roc_auc_macro"])["lower"].to_list() == [None] * 3


def test_a_perfect_auc_takes_wilsons_interval_on_the_smaller_class():
    ev = pe.evaluate(pl.DataFrame({"y": [0] * 9 + [1] * 4, "s": range(13)}), label="y", score="s")
    assert bounds(ev, "roc_auc") == approx(proportion_confint(4, 4, method="wilson"))


SECOND = {name: f"q_{name}" for name in tables.CLASSES}


@pytest.mark.parametrize(
    ("make", "roles", "names"),
    [
        (
            tables.binary,
            {"score": ["s", "t"]},
            [
                "f1",
                "mcc",
                "npv",
                "accuracy_gain",
                "average_precision",
                "ks",
                "brier",
                "ece",
                "brier_skill",
                "observed_expected",
                "calibration_slope",
                "calibration_intercept",
                "roc_auc@fpr=0.4",
            ],
        ),
        (
            tables.multiclass,
            {"probabilities": {"p": tables.PROBABILITIES, "q": SECOND}},
            [
                "f1_macro",
                "precision_weighted",
                "kappa",
                "roc_auc_weighted",
                "roc_auc_micro",
                "roc_auc_ovo",
                "average_precision_macro",
                "log_loss",
            ],
        ),
    ],
)
def test_paired_variances_match_a_nudge_to_each_rows_weight(make, roles, names):
    frame = make(5, 40)

    def gaps(weights):
        found = pe.evaluate(frame.with_columns(w=weights), label="y", weight="w", **roles).table(names)
        return np.subtract(*found.select(names).to_numpy())

    weights = frame["w"].to_numpy()
    start = gaps(weights)
    pulls = np.array([(gaps(weights * (1 + 1e-6 * unit)) - start) / 1e-6 for unit in np.eye(len(weights))])
    found = pe.evaluate(frame, label="y", weight="w", **roles).checked
    views = [View(found, model) for model in found.models]
    size = weights.sum() ** 2 / (weights**2).sum()
    for metric, pull in zip(map(resolve, names), pulls.T, strict=True):
        first, second = (fits(view, [metric], "influence")[metric].influences()[0] for view in views)
        slack = 0.25 if first.corrected else 1e-3  # a ranking's n / (n - 1) is taken within each class
        expected = (pull**2).sum() * size / (size - 1)
        assert variances(views[0], [first - second])[0].value == approx(expected, rel=slack), metric.name


@pytest.mark.parametrize(
    ("adjust", "method"), [(significance.holm, "holm"), (significance.benjamini_hochberg, "fdr_bh")]
)
def test_adjustments_pass_over_undefined_tests(adjust, method):
    p_values = np.random.default_rng(0).random(12) ** 3
    found = adjust(np.insert(p_values, 3, np.nan))
    assert np.isnan(found[3])
    assert np.delete(found, 3) == approx(multipletests(p_values, method=method)[1])


def test_losses_allow_for_a_rare_miss_that_has_not_happened_yet():
    """A calibrated score of 0.02 most often gives no positive in 20 rows."""
    ev = pe.evaluate(pl.DataFrame({"y": [0] * 20, "s": [0.02] * 20}), label="y", score="s")
    for name, truth in {"brier": 0.02 * 0.98, "log_loss": stats.entropy([0.02, 0.98]), "ece": 0}.items():
        lower, upper = bounds(ev, name)
        assert lower <= truth < upper
