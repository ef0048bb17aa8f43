"""Every metric against scikit-learn and SciPy, on random grouped tables with ties."""

import warnings
from functools import partial

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import polareval as pe
from polareval.engine.metrics.registry import REGISTRY
from polareval.engine.reduce import sides
from tests import tables

NAN = {"zero_division": np.nan}


def cell(actual, predicted):
    return lambda y, p, **w: sk.confusion_matrix(y, p, labels=[0, 1], **w)[actual, predicted]


def baseline(y, p, **w):
    return max(sk.accuracy_score(y, np.full_like(y, label), **w) for label in set(y))


def likelihood_ratio(y, p, predicted, **w):
    rates = sk.confusion_matrix(y == 1, p == 1, labels=[False, True], normalize="true", **w)[:, predicted]
    return rates[1] / rates[0]


def ks(y, s, **w):
    alarms, recall, _ = sk.roc_curve(y, s, **w)
    return np.abs(recall - alarms).max()


def refit(y, s, sample_weight, *, slope):
    """statsmodels' logistic fit on the risks strictly between 0 and 1, where it has a maximum."""
    inside = (s > 0) & (s < 1)
    y, x, weights = y[inside], logit(s[inside]), sample_weight[inside]
    if len(set(y)) < 2 or (slope and (x[y == 0].max() <= x[y == 1].min() or x[y == 1].max() <= x[y == 0].min())):
        return np.nan
    design, offset = (np.column_stack([x**0, x]), None) if slope else (x[:, None] ** 0, x)
    return sm.GLM(y, design, sm.families.Binomial(), offset, var_weights=weights).fit(tol=1e-13).params[-1]


def at_limit(y, s, pick, **w):
    """Recall and false positive rate at the threshold that `pick` chooses from scikit-learn's curve."""
    alarms, recall, _ = sk.roc_curve(y, s, drop_intermediate=False, **w)
    return recall[pick(alarms, recall)], alarms[pick(alarms, recall)]


def caught_in_top(y, s, sample_weight, share):
    """Along the curve of rows flagged against positives caught, which is straight across tied scores."""
    alarms, recall, _ = sk.roc_curve(y, s, sample_weight=sample_weight, drop_intermediate=False)
    prevalence = np.average(y, weights=sample_weight)
    return np.interp(share, prevalence * recall + (1 - prevalence) * alarms, recall)


def ece(y, s, sample_weight):
    place = np.minimum((s * 10 + 1e-9).astype(int), 9)
    return np.abs(np.bincount(place, sample_weight * (y - s))).sum() / sample_weight.sum()


FROM_PREDICTIONS = {
    **{"tp": cell(1, 1), "fp": cell(0, 1), "fn": cell(1, 0), "tn": cell(0, 0)},
    "accuracy": sk.accuracy_score,
    "precision": partial(sk.precision_score, **NAN),
    "recall": partial(sk.recall_score, **NAN),
    "specificity": partial(sk.recall_score, pos_label=0, **NAN),
    "npv": partial(sk.precision_score, pos_label=0, **NAN),
    "fpr": lambda y, p, **w: 1 - sk.recall_score(y, p, pos_label=0, **NAN, **w),
    "fnr": lambda y, p, **w: 1 - sk.recall_score(y, p, **NAN, **w),
    **{f"f{beta}": partial(sk.fbeta_score, beta=beta, **NAN) for beta in (1, 2, 0.5, 3.5)},
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": lambda y, p, **w: sk.matthews_corrcoef(y, p, **w) if len(set(p)) > 1 else np.nan,
    "kappa": sk.cohen_kappa_score,
    "youden": partial(sk.balanced_accuracy_score, adjusted=True),
    "lr_positive": partial(likelihood_ratio, predicted=1),
    "lr_negative": partial(likelihood_ratio, predicted=0),
    "prevalence": lambda y, p, sample_weight: np.average(y, weights=sample_weight),
    "selection_rate": lambda y, p, sample_weight: np.average(p, weights=sample_weight),
    "jaccard": sk.jaccard_score,
    "diagnostic_odds_ratio": lambda y, p, **w: likelihood_ratio(y, p, 1, **w) / likelihood_ratio(y, p, 0, **w),
    "net_benefit": lambda y, p, sample_weight: np.average(p * (2 * y - 1), weights=sample_weight),
    "answer_rate": lambda y, p, **w: 1,
    **{f"kappa_{kind}": partial(sk.cohen_kappa_score, weights=kind) for kind in ("linear", "quadratic")},
    "class_distance": sk.mean_absolute_error,
    "baseline_accuracy": baseline,
    "accuracy_gain": lambda y, p, **w: sk.accuracy_score(y, p, **w) - baseline(y, p, **w),
}
FROM_SCORES = {
    "roc_auc": sk.roc_auc_score,
    "roc_auc_ovo": sk.roc_auc_score,
    "gini": lambda y, s, **w: 2 * sk.roc_auc_score(y, s, **w) - 1,
    "average_precision": sk.average_precision_score,
    "ks": ks,
    "brier": sk.brier_score_loss,
    "log_loss": sk.log_loss,
    "ece": ece,
    "brier_skill": sk.r2_score,
    "observed_expected": lambda y, s, sample_weight: sample_weight @ y / (sample_weight @ s),
    "calibration_slope": partial(refit, slope=True),
    "calibration_intercept": partial(refit, slope=False),
    "roc_auc@fpr=0.3": partial(sk.roc_auc_score, max_fpr=0.3),
    "recall@fpr=0.25": lambda y, s, **w: at_limit(y, s, lambda alarms, _: (alarms <= 0.25).sum() - 1, **w)[0],
    "fpr@specificity=0.75": lambda y, s, **w: at_limit(y, s, lambda f, r: np.where(f <= 0.25, r, 0).argmax(), **w)[1],
    "fpr@recall=0.75": lambda y, s, **w: at_limit(y, s, lambda _, recall: (recall < 0.75).sum(), **w)[1],
    "recall@top=30%": partial(caught_in_top, share=0.3),
    "recall@threshold=0.3": lambda y, s, **w: sk.recall_score(y, s >= 0.3, **w),
}


def same(found, expected):
    return found is None if np.isnan(expected) else found == approx(expected, rel=1e-6, abs=1e-10)


@pytest.fixture(autouse=True)
def _quiet_peers():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn|statsmodels|tests")
        yield


def test_every_registered_metric_has_a_peer():
    assert REGISTRY.keys() <= FROM_PREDICTIONS.keys() | FROM_SCORES.keys() | {
        "hamming_loss"
    }  # which test_tags.py holds


@given(tables.seeds, st.booleans())
def test_binary_metrics(seed, weighted):
    frame = tables.binary(seed)
    ev = pe.evaluate(frame, label="y", score="s", weight="w" if weighted else None)
    for row in ev.table([*FROM_PREDICTIONS, *FROM_SCORES], by="g").to_dicts():
        y, s, w = (column.to_numpy() for column in frame.filter(g=row["g"]).select("y", "s", "w"))
        assert row["n"] == len(y)
        if len(set(y)) == 1:
            assert row["roc_auc"] is row["ks"] is row["mcc"] is row["youden"] is row["balanced_accuracy"] is None
            continue
        for peers, answer in ((FROM_PREDICTIONS, (s >= 0.5).astype(int)), (FROM_SCORES, s)):
            for name, peer in peers.items():
                assert same(row[name], peer(y, answer, sample_weight=w if weighted else np.ones(len(y)))), name


@settings(max_examples=15)
@given(tables.seeds, st.booleans())
def test_multiclass_metrics(seed, weighted):
    frame = tables.multiclass(seed)
    ev = pe.evaluate(frame, label="y", probabilities=tables.PROBABILITIES, weight="w" if weighted else None)
    for (group,), part in frame.group_by("g"):
        y, soft = part["y"].to_numpy(), part.select(tables.PROBABILITIES.values()).to_numpy()
        p, w = (
            np.array(tables.CLASSES)[soft.argmax(1)],
            {"sample_weight": part["w"].to_numpy() if weighted else None},
        )
        labelled = {"labels": tables.CLASSES, **w}
        expected = {
            "accuracy": sk.accuracy_score(y, p, **w),
            "balanced_accuracy": sk.balanced_accuracy_score(y, p, **w),
            "baseline_accuracy": baseline(y, p, **w),
            "log_loss": sk.log_loss(y, soft, **labelled),
            "brier": 4 * sk.mean_squared_error(1.0 * (y[:, None] == np.array(tables.CLASSES)), soft, **w),
            "top2_accuracy": sk.top_k_accuracy_score(y, soft, k=2, **labelled),
        }
        for kind in ("macro", "weighted", "micro"):
            rates = sk.precision_recall_fscore_support(y, p, average=kind, zero_division=0, **w)
            expected |= dict(zip([f"precision_{kind}", f"recall_{kind}", f"f1_{kind}"], rates, strict=False))
            if len(set(y)) == 4:
                hot = y[:, None] == np.array(tables.CLASSES)
                expected[f"roc_auc_{kind}"] = sk.roc_auc_score(hot, soft, average=kind, **w)
                expected[f"average_precision_{kind}"] = sk.average_precision_score(hot, soft, average=kind, **w)
        if len(set(y)) == 4:
            expected |= {"mcc": sk.matthews_corrcoef(y, p, **w), "kappa": sk.cohen_kappa_score(y, p, **w)}
            if not weighted:
                expected["roc_auc_ovo"] = sk.roc_auc_score(y, soft, multi_class="ovo")
        found = tables.only(ev.table(list(expected), by="g").filter(g=group))
        assert {name: found[name] for name in expected} == approx(expected, abs=1e-10)


@given(tables.seeds, st.booleans(), st.sampled_from([3, 7, 1000]))
def test_curves_in_blocks_of_any_size(seed, weighted, block):
    frame = tables.binary(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sides, "BLOCK", block)
        found = pe.evaluate(frame, label="y", score="s", weight="w" if weighted else None).curve(by="g")
    assert found["g"].is_sorted()
    for (group,), part in frame.group_by("g"):
        weights = part["w"] if weighted else None
        alarms, recall, thresholds = sk.roc_curve(part["y"], part["s"], sample_weight=weights, drop_intermediate=False)
        ours = found.filter(g=group).select("fpr", "recall", "threshold").to_numpy().T
        np.testing.assert_allclose(ours, [alarms, recall, thresholds], atol=1e-12)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("weight", [None, "w"])
def test_tables_long_enough_for_threads_and_streaming(dtype, weight):
    random = np.random.default_rng(0)
    frame = tables.binary(0, 20 * sides.LONG).with_columns(
        s=(pl.col("y") + pl.Series(random.normal(size=20 * sides.LONG))).cast(dtype)
    )
    ev = pe.evaluate(frame, label="y", score="s", weight=weight)
    for found, part in ((ev.table(), frame), (ev.table(by="g")[0], frame.filter(g="x"))):
        given = {"y_true": part["y"], "y_score": part["s"].cast(float), "sample_weight": weight and part[weight]}
        assert found["roc_auc"][0] == approx(sk.roc_auc_score(**given), abs=1e-10)
        assert found["average_precision"][0] == approx(sk.average_precision_score(**given), abs=1e-10)
    assert ev.curve().height == frame["s"].n_unique() + 1


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("shape", ["ascending", "nearly equal", "tied", "signed zeros"])
def test_shortcuts_for_long_tables_keep_the_exact_order(shape, weight):
    frame, random = tables.binary(0, 5 * sides.LONG), np.random.default_rng(0)
    noisy = frame["y"].to_numpy() + random.normal(size=frame.height)
    scores = {
        "nearly equal": 1 + 1e-12 * noisy,
        "tied": noisy.round(1),
        "signed zeros": noisy.clip(-1, 1).round(),
    }
    frame = frame.with_columns(s=scores.get(shape, noisy))
    frame = frame.sort("s") if shape == "ascending" else frame
    expected = sk.roc_auc_score(frame["y"], frame["s"], sample_weight=weight and frame[weight])
    assert pe.evaluate(frame, label="y", score="s", weight=weight).value("roc_auc") == approx(expected, abs=1e-11)


@pytest.mark.parametrize("stretch", [1.3, 0.15, 1e-4])
def test_a_refit_on_cells_of_a_long_table_is_that_on_its_rows(stretch):
    random = np.random.default_rng(0)
    true, weight = random.normal(size=150_000) - 1, random.uniform(0.5, 2, 150_000)
    y, s = random.random(len(true)) < expit(true), np.append(expit(stretch * true[:-3]), [0, 1, 0.5])
    g = np.arange(len(y)) < 60
    ev, names = pe.evaluate(label=y, score=s, weight=weight, fold=g), ["calibration_slope", "calibration_intercept"]
    small, large = ev.table(names, by="fold")[::-1].iter_slices(1)
    for found, own in ((ev.table(names), g | ~g), (small, g), (large, ~g)):
        expected = [refit(y[own], s[own], weight[own], slope=slope) for slope in (True, False)]
        assert found.select(names).row(0) == approx(expected, rel=1e-9)


def test_calibration_bins():
    frame = tables.binary(3, 500).with_columns(
        s=pl.col("s") * 0.999 + 0.0001
    )  # off the edges, which peers close differently
    observed, mean = calibration_curve(frame["y"], frame["s"], n_bins=5)
    found = pe.evaluate(frame, label="y", score="s").calibration(5)
    np.testing.assert_allclose(found.select("observed", "mean_score").to_numpy().T, [observed, mean])


def test_a_thousand_classes():
    random = np.random.default_rng(0)
    y = np.tile(np.arange(1000), 3)
    odds = random.random((3000, 1000)) + 0.9 * (y[:, None] == np.arange(1000))
    soft = odds / odds.sum(1)[:, None]
    frame = pl.DataFrame(soft)
    ev = pe.evaluate(frame.with_columns(y=y), label="y", probabilities=dict(enumerate(frame.columns)))
    expected = {
        "f1_macro": sk.f1_score(y, soft.argmax(1), average="macro"),
        "top5_accuracy": sk.top_k_accuracy_score(y, soft, k=5),
        "log_loss": sk.log_loss(y, soft),
    }
    assert tables.values(ev, list(expected)) == approx(expected)
    assert ev.confusion().height == 10**6


@pytest.mark.parametrize(
    "shape", [np.exp, np.sinh, lambda x: 1 + x / 1e12, lambda x: np.append(x, [np.inf, -np.inf, -0.0])]
)
def test_the_quick_search_agrees_with_numpys(shape):
    values = shape(np.random.default_rng(0).normal(size=30_000) * 3)
    levels = [np.unique(values[-10_000:]), np.empty(0), np.unique(values[:40]), np.zeros(1)]
    marked = [np.append(own, np.nan) for own in levels]
    starts = np.cumsum([0, *map(len, marked)])
    find = sides.finder(np.concatenate(marked), starts)
    for group, own in enumerate(levels):
        assert (find(np.full(len(values), group), values) == starts[group] + own.searchsorted(values)).all()


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("weight", [None, "w"])
def test_a_long_table_of_few_distinct_scores(dtype, weight):
    frame = tables.binary(0, 600_000).with_columns(s=(pl.col("s").round(1) - 0.3).round(1).cast(dtype))
    ev = pe.evaluate(frame, label="y", score="s", weight=weight)
    given = {"y_true": frame["y"], "y_score": frame["s"].cast(float), "sample_weight": weight and frame[weight]}
    fpr, recall, thresholds = sk.roc_curve(**given, drop_intermediate=False)
    assert ev.curve()["threshold", "fpr", "recall"].to_numpy() == approx(np.column_stack([thresholds, fpr, recall]))
    # One group of all rows is sorted, where the whole table is counted by score.
    counted, ordered = (ev.metrics(["roc_auc", "average_precision", "ks"], by) for by in (None, pl.col("y") < 2))
    assert counted["value"][0] == approx(sk.roc_auc_score(**given), abs=1e-10)
    for column in ("value", "lower", "upper"):
        assert counted[column].to_list() == approx(ordered[column].to_list(), abs=1e-10)
