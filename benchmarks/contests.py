"""Each piece of work, as polareval does it and as each peer does it best. All return comparable numbers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import polars_ds as pds
import scors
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
    target: float  # the least ratio that is asked for at the last of the sizes
    sizes: tuple = (10**7,)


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


def sklearn_small(d):
    y, s, p = (d[name].to_numpy() for name in "ysp")
    return [sk.roc_auc_score(y, s), *(metric(y, p) for metric in SK_COUNTS)]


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


def our_value(d):
    return pe.evaluate(d, label="y", score="s").value("roc_auc")


ONE_AUC = {
    "rapidstats": rapid_auc,
    "scors": scors_auc,
    "polars-ds": lambda d: d.select(pds.query_roc_auc("hit", "s")).item(),
    "scikit-learn": lambda d: sk.roc_auc_score(d["y"].to_numpy(), d["s"].to_numpy()),
}
GROUPED_AUC = {
    **partitioned("scors", scors_auc, "ys"),
    **partitioned("rapidstats", rapid_auc, ["hit", "s"]),
    "polars-ds": aggregated(pds.query_roc_auc("hit", "s")),
}
GROUPED_ALL = {
    **partitioned("scors", scors_all, ["y", "s", "hit", "p"]),
    **partitioned("rapidstats", rapid_all, ["hit", "s", "p"]),
    "polars-ds": pds_all,
}
GROUPED_COUNTS = partitioned("rapidstats", rapid_counts, ["hit", "p"])
WEIGHTED_AUC = {
    "scors": partial(scors_auc, weight="w"),
    "rapidstats": lambda d: rapid.roc_auc(d["hit"], d["s"], sample_weight=d["w"]),
}
CURVE = {"scikit-learn": sklearn_curve, "polars-ds": pds_curve, "rapidstats": rapid_curve}
EVERYTHING = ours(["roc_auc", "average_precision", *COUNTS], "g")
ALL_SIZES, LARGE = (1000, 10**6, 10**7), (10**6, 10**7)
YS, YSG, plain = ["y", "s"], ["y", "s", "g"], tables.binary


def shaped(shape, **options):
    return partial(tables.binary, shape=shape, **options)


# fmt: off
CONTESTS = [
    Contest("one AUC", plain, YS, our_value, ONE_AUC, 3, ALL_SIZES),
    Contest("AUC with its interval (peers: without)", plain, YS, ours("roc_auc"), ONE_AUC, 2, ALL_SIZES),
    *(Contest(f"one AUC, {words}", shaped(shape), YS, our_value, ONE_AUC, 1) for shape, words in {
        "tied": "101 distinct scores", "sorted": "sorted scores", "float32": "Float32", "logits": "logits",
        "rare": "0.1% positives"}.items()),
    Contest("weighted AUC", plain, [*YS, "w"],
            lambda d: pe.evaluate(d, label="y", score="s", weight="w").value("roc_auc"), WEIGHTED_AUC, 1, LARGE),
    Contest("AUC, AP and four count metrics, 200 groups", plain, YSG, EVERYTHING, GROUPED_ALL, 2, LARGE),
    Contest("the same, text keys", shaped("text"), YSG, EVERYTHING, GROUPED_ALL, 1),
    Contest("the same, skewed groups", shaped("skewed"), YSG, EVERYTHING, GROUPED_ALL, 1),
    Contest("the same, against tuned code", plain, YSG, EVERYTHING,
            partitioned("NumPy and scors", scors_presorted, ["y", "s", "hit", "p"]), 0),
    Contest("four count metrics, 200 groups", plain, YSG, ours(COUNTS, "g"), GROUPED_COUNTS, 3, LARGE),
    Contest("the same, against fairlearn", plain, YSG, ours(COUNTS, "g"), {"fairlearn": fairlearn_counts},
            100, (10**6,)),
    Contest("AUC, 10,000 groups", shaped("plain", groups=10_000), YSG, ours("roc_auc", "g"), GROUPED_AUC, 1),
    Contest("the full curve", plain, YS, our_curve, CURVE, 1, ALL_SIZES),
    Contest("`pe.expr.roc_auc`, 200 groups", plain, YSG, aggregated(pe.expr.roc_auc("y", "s")), GROUPED_AUC, 1, LARGE),
    Contest("four `pe.expr` count metrics, 200 groups", plain, ["hit", "p", "g"],
            aggregated(*(pe.expr.metric(name, "hit", "p") for name in COUNTS)), GROUPED_COUNTS, 1, LARGE),
    Contest("per-class report and one-vs-rest AUC, 10 classes", tables.multiclass, ["y", "p", *"0123456789"],
            our_classes, {"scikit-learn": sklearn_classes}, 5, ALL_SIZES[:2]),
    Contest("AUC and four count metrics", plain, YS, ours(["roc_auc", *COUNTS]), {"scikit-learn": sklearn_small},
            1, (1000,)),
]
# fmt: on
