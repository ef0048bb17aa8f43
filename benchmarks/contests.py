"""Each piece of work, as polareval does it and as each peer does it best. All return comparable numbers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import polarbearings as bearings
import polars as pl
import polars_ds as pds
import scors
import statsmodels.api as sm
from dcurves import dca
from fairlearn.metrics import MetricFrame
from rapidstats import metrics as rapid
from sklearn import metrics as sk

import polareval as pe
from benchmarks import tables

COUNTS = ["accuracy", "precision", "recall", "f1"]
SK_COUNTS = [sk.accuracy_score, sk.precision_score, sk.recall_score, sk.f1_score]


@dataclass(frozen=True)
class Contest:
    work: str
    table: Callable
    columns: list
    ours: Callable
    peers: dict
    aims: dict  # for each number of rows, the least ratio that is asked for, or 0


def ours(names, by=None, **roles):
    return lambda d: pe.evaluate(d, label="y", score="s", **roles).metrics(names, by)["value"].to_numpy()


def partitioned(name, work, columns):
    """A peer without groups of its own, on Polars' partitions: in a loop, and in threads."""

    def run(threads, d):
        parts = d.select("g", *columns).partition_by("g", as_dict=True, include_key=False)
        ordered = [parts[key] for key in sorted(parts)]
        if threads == 1:
            return [work(part) for part in ordered]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, ordered))

    return {name: partial(run, 1), f"{name} (threads)": partial(run, pl.thread_pool_size())}


def scors_auc(d, weight=None):
    return scors.roc_auc(d["y"].to_numpy(), d["s"].to_numpy(), weights=weight and d[weight].to_numpy())


def rapid_auc(d):
    return rapid.roc_auc(d["hit"], d["s"])


def rapid_counts(d):
    found = rapid.confusion_matrix(d["hit"], d["p"])
    return [found.acc, found.precision, found.tpr, found.fbeta]


def scors_all(d):
    """scors has no count metrics, so four sums stand in for them."""
    y, s = d["y"].to_numpy(), d["s"].to_numpy()
    return [scors.roc_auc(y, s), scors.average_precision(y, s), *summed_counts(d)]


def summed_counts(d):
    tp, positives, selected = (d["hit"] & d["p"]).sum(), d["hit"].sum(), d["p"].sum()
    right = d.height - positives - selected + 2 * tp
    return [right / d.height, tp / selected, tp / positives, 2 * tp / (positives + selected)]


def scors_presorted(d):
    """Not one library's call but an expert's own code: NumPy sorts once, and scors is told so."""
    order = np.argsort(d["s"].to_numpy())[::-1]
    y, s = d["y"].to_numpy()[order], d["s"].to_numpy()[order]
    ranking = [f(y, s, order=scors.Order.DESCENDING) for f in (scors.roc_auc, scors.average_precision)]
    return [*ranking, *summed_counts(d)]


def rapid_all(d):
    return [rapid_auc(d), rapid.average_precision(d["hit"], d["s"]), *rapid_counts(d)]


def aggregated(*columns):
    return lambda d: d.lazy().group_by("g").agg(columns).sort("g").drop("g").collect().to_numpy()


def pds_all(d):
    found = (
        d.lazy()
        .group_by("g")
        .agg(pds.query_binary_metrics("hit", "s").alias("m"), accuracy=(pl.col("hit") == pl.col("p")).mean())
    )
    found = found.sort("g").unnest("m").collect()
    return found.select("roc_auc", "avg_precision", "accuracy", "precision", "recall", "f").to_numpy()


def fairlearn_counts(d):
    y, p, g = (d[name].to_numpy() for name in "ypg")
    metrics = dict(zip(COUNTS, SK_COUNTS, strict=True))
    return MetricFrame(metrics=metrics, y_true=y, y_pred=p, sensitive_features=g).by_group.to_numpy()


def our_curve(d):
    curve = pe.evaluate(d, label="y", score="s").curve()
    return [curve.height - 1, curve["recall"][1:].mean()]


def sklearn_curve(d):
    _, recall, _ = sk.roc_curve(d["y"].to_numpy(), d["s"].to_numpy(), drop_intermediate=False)
    return [len(recall) - 1, recall[1:].mean()]


def pds_curve(d):
    curve = d.select(pds.query_tpr_fpr("hit", "s")).to_series().struct.unnest()
    recall = curve.filter(pl.col("threshold").is_finite())["tpr"]
    return [len(recall), recall.mean()]


def rapid_curve(d):
    curve = rapid.confusion_matrix_at_thresholds(d["hit"], d["s"], metrics=["tpr", "fpr"], strategy="cum_sum")
    recall = curve.filter(metric="tpr")["value"]
    return [len(recall), recall.mean()]


def our_classes(d):
    ev = pe.evaluate(d, label="y", prediction="p", probabilities={k: str(k) for k in range(10)})
    return [*ev.per_class()["f1"], *ev.metrics("roc_auc_macro")["value"]]


def sklearn_classes(d):
    y = d["y"].to_numpy()
    report = sk.classification_report(y, d["p"].to_numpy(), output_dict=True)
    auc = sk.roc_auc_score(y, d.drop("y", "p").to_numpy(), multi_class="ovr")
    return [*(report[str(k)]["f1-score"] for k in range(10)), auc]


def our_groups(d):
    return pe.evaluate(d, label="y", score="s").table("roc_auc", by="g")["roc_auc"].to_numpy()


def our_value(d):
    return pe.evaluate(d, label="y", score="s").value("roc_auc")


STANDARD = {
    "accuracy": (bearings.accuracy, sk.accuracy_score),
    "balanced_accuracy": (bearings.balanced_accuracy, sk.balanced_accuracy_score),
    "precision": (bearings.precision, sk.precision_score),
    "recall": (bearings.recall, sk.recall_score),
    "f1": (bearings.f1_score, sk.f1_score),
    "mcc": (bearings.matthews_corrcoef, sk.matthews_corrcoef),
    "roc_auc": (bearings.roc_auc, sk.roc_auc_score),
    "average_precision": (bearings.average_precision, sk.average_precision_score),
    "brier": (bearings.brier_score, sk.brier_score_loss),
    "log_loss": (bearings.log_loss, sk.log_loss),
}


def sklearn_standard(d):
    y, s, p = (d[name].to_numpy() for name in "ysp")
    return [peer(y, p if i < 6 else s) for i, (_, peer) in enumerate(STANDARD.values())]


def bearings_in_groups(names):
    return aggregated(*(STANDARD[name][0]("y", "s") for name in names))


def statsmodels_refit(d):
    y, s = d["y"].to_numpy(), d["s"].to_numpy()
    x = np.log(s / (1 - s))
    slope = sm.Logit(y, sm.add_constant(x)).fit(disp=0, start_params=[0, 1]).params[1]
    return [slope, sm.Logit(y, np.ones(len(y)), offset=x).fit(disp=0).params[0]]


def dcurves_curve(d):
    found = dca(d.select("y", "s").to_pandas(), "y", ["s"], thresholds=[i / 100 for i in range(1, 100)])
    return found[found["model"] == "s"]["net_benefit"].to_numpy()


TAGS = range(20)
AVERAGES = [f"{name}_{kind}" for kind in ("micro", "macro", "weighted", "samples") for name in COUNTS[1:]]


def our_tags(d):
    ev = pe.evaluate(d, label={k: f"y{k}" for k in TAGS}, prediction={k: f"p{k}" for k in TAGS})
    found = ev.metrics([*COUNTS[1:], *AVERAGES])
    return found.filter(pl.col("metric").is_in(["f1", *AVERAGES]))["value"].to_numpy()


def sklearn_tags(d):
    y, p = (d.select(f"{side}{k}" for k in TAGS).to_numpy() for side in "yp")
    report = sk.classification_report(y, p, output_dict=True, zero_division=0)
    averages = [report[f"{kind} avg"] for kind in ("micro", "macro", "weighted", "samples")]
    return [
        *(report[str(k)]["f1-score"] for k in TAGS),
        *(a[n] for a in averages for n in ("precision", "recall", "f1-score")),
    ]


ONE_AUC = {
    "polarbearings": lambda d: d.select(bearings.roc_auc("y", "s")).item(),
    "rapidstats": rapid_auc,
    "scors": scors_auc,
    "polars-ds": lambda d: d.select(pds.query_roc_auc("hit", "s")).item(),
    "scikit-learn": lambda d: sk.roc_auc_score(d["y"].to_numpy(), d["s"].to_numpy()),
}
DATAFRAME_AUC = {name: peer for name, peer in ONE_AUC.items() if name != "scors"}
ALL_STANDARD = {
    "polarbearings": lambda d: d.select(peer("y", "s") for peer, _ in STANDARD.values()).row(0),
    "scikit-learn": sklearn_standard,
}
GROUPED_AUC = {
    "polarbearings": bearings_in_groups(["roc_auc"]),
    **partitioned("scors", scors_auc, "ys"),
    **partitioned("rapidstats", rapid_auc, ["hit", "s"]),
    "polars-ds": aggregated(pds.query_roc_auc("hit", "s")),
}
GROUPED_ALL = {
    **partitioned("scors", scors_all, ["y", "s", "hit", "p"]),
    **partitioned("rapidstats", rapid_all, ["hit", "s", "p"]),
    "polars-ds": pds_all,
    "polarbearings": bearings_in_groups(["roc_auc", "average_precision", *COUNTS]),
}
GROUPED_COUNTS = partitioned("rapidstats", rapid_counts, ["hit", "p"]) | {"polarbearings": bearings_in_groups(COUNTS)}
WEIGHTED_AUC = {
    "polarbearings": lambda d: d.select(bearings.roc_auc("y", "s", weight="w")).item(),
    "scors": partial(scors_auc, weight="w"),
    "rapidstats": lambda d: rapid.roc_auc(d["hit"], d["s"], sample_weight=d["w"]),
}
CURVE = {"scikit-learn": sklearn_curve, "polars-ds": pds_curve, "rapidstats": rapid_curve}
EVERYTHING = ours(["roc_auc", "average_precision", *COUNTS], "g")
SMALL, MEDIUM, LARGE, MILLION, HUGE = 2_000, 150_000, 1_500_000, 10**6, 10**7
YS, YSG, plain = ["y", "s"], ["y", "s", "g"], tables.binary


def shaped(shape, **options):
    return partial(tables.binary, shape=shape, **options)


# fmt: off
CONTESTS = [
    Contest("one AUC, against dataframe libraries and scikit-learn", plain, YS, our_value, DATAFRAME_AUC, {SMALL: 1}),
    Contest("one AUC", plain, YS, our_value, ONE_AUC, {SMALL: 0, MEDIUM: 1, LARGE: 2, HUGE: 4}),
    Contest("AUC with its interval (peers: without)", plain, YS, ours("roc_auc"), ONE_AUC, {HUGE: 2}),
    Contest("ten standard metrics, ours with intervals", plain, YS, ours(None), ALL_STANDARD,
            {SMALL: 1, MEDIUM: 3, LARGE: 5}),
    *(Contest(f"one AUC, {words}", shaped(shape), YS, our_value, ONE_AUC, {HUGE: 2}) for shape, words in {
        "tied": "101 distinct scores", "sorted": "sorted scores", "float32": "Float32", "logits": "logits",
        "rare": "0.1% positives"}.items()),
    Contest("weighted AUC", plain, [*YS, "w"],
            lambda d: pe.evaluate(d, label="y", score="s", weight="w").value("roc_auc"), WEIGHTED_AUC, {HUGE: 2}),
    Contest("AUC in 200 groups", plain, YSG, our_groups, GROUPED_AUC, {MEDIUM: 1.5, LARGE: 2}),
    Contest("AUC in 10,000 groups", shaped("plain", groups=10_000), YSG, our_groups, GROUPED_AUC, {HUGE: 2}),
    Contest("AUC, AP and four count metrics in 200 groups", plain, YSG, EVERYTHING, GROUPED_ALL, {HUGE: 3}),
    Contest("the same, text keys", shaped("text"), YSG, EVERYTHING, GROUPED_ALL, {HUGE: 2}),
    Contest("the same, skewed groups", shaped("skewed"), YSG, EVERYTHING, GROUPED_ALL, {HUGE: 2}),
    Contest("the same, against tuned code", plain, YSG, EVERYTHING,
            partitioned("NumPy and scors", scors_presorted, ["y", "s", "hit", "p"]), {HUGE: 0}),
    Contest("four count metrics in 200 groups", plain, YSG, ours(COUNTS, "g"), GROUPED_COUNTS, {HUGE: 2}),
    Contest("the same, against fairlearn", plain, YSG, ours(COUNTS, "g"), {"fairlearn": fairlearn_counts},
            {MILLION: 100}),
    Contest("the full curve", plain, YS, our_curve, CURVE, {MEDIUM: 0, HUGE: 2}),
    Contest("`pe.expr.roc_auc` in 200 groups", plain, YSG, aggregated(pe.expr.roc_auc("y", "s")), GROUPED_AUC,
            {HUGE: 1}),
    Contest("four `pe.expr` count metrics in 200 groups", plain, ["hit", "p", "g"],
            aggregated(*(pe.expr.metric(name, "hit", "p") for name in COUNTS)), GROUPED_COUNTS, {HUGE: 1}),
    Contest("per-class report and one-vs-rest AUC, 10 classes", tables.multiclass, ["y", "p", *"0123456789"],
            our_classes, {"scikit-learn": sklearn_classes}, {SMALL: 1, MILLION: 5}),
    Contest("calibration slope and intercept", plain, YS, ours(["calibration_slope", "calibration_intercept"]),
            {"statsmodels": statsmodels_refit}, {MILLION: 5}),
    Contest("a decision curve", plain, YS,
            lambda d: pe.evaluate(d, label="y", score="s").decision_curve()["net_benefit"].to_numpy(),
            {"dcurves": dcurves_curve}, {MILLION: 10}),
    Contest("a multilabel report of 20 tags", tables.tagged, [f"{side}{k}" for side in "yp" for k in TAGS], our_tags,
            {"scikit-learn": sklearn_tags}, {MILLION: 5}),
]
# fmt: on
