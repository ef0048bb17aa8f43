"""How often 95% intervals cover the truth, and how often `compare` rejects a true null, on synthetic tables.

Every trial is a group of one long table, so that a single call measures them all.
"""

from statistics import NormalDist

import numpy as np
import polars as pl

import polareval as pe
from benchmarks.printing import markdown
from polareval.engine.metrics.registry import REGISTRY

TRIALS, COMPARISONS, POPULATION = 4000, 3000, 4_000_000
OWN = pe.Metric("savings per row (a user's own)", lambda c: (90 * c.tp - 10 * c.fp) / c.total)
COUNTS = ["tp", "fp", "fn", "tn"]
BINARY = [*(name for name in REGISTRY if name != "baseline_accuracy"), OWN]
MANY = ["accuracy", "balanced_accuracy", "mcc", "kappa", "f1_macro", "precision_macro", "f1_weighted"]
MANY += [
    "roc_auc_macro",
    "roc_auc_micro",
    "roc_auc_ovo",
    "average_precision_macro",
    "top2_accuracy",
    "brier",
    "log_loss",
]
COMPARED = [
    "roc_auc",
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
    "mcc",
    "average_precision",
]
COMPARED += ["brier", "log_loss", "ks", "ece"]


def binary(random, rows, prevalence=0.3, auc=0.8, weighted=False):
    """Two equally good, calibrated models whose errors correlate at 0.6."""
    gap = NormalDist().inv_cdf(auc) * 2**0.5
    y, shared, scores = random.random(rows) < prevalence, random.normal(size=rows), {}
    for name in "st":
        x = gap * y + 0.6**0.5 * shared + 0.4**0.5 * random.normal(size=rows)
        scores[name] = 1 / (1 + np.exp(-gap * (x - gap / 2)) * (1 - prevalence) / prevalence)
    frame = pl.DataFrame({"y": y, **scores})
    return frame.with_columns(w=random.lognormal(-0.125, 0.5, rows)) if weighted else frame


def multiclass(random, rows):
    shares = np.array([0.45, 0.35, 0.2])
    y = random.choice(3, rows, p=shares)
    odds = shares * np.exp(1.2 * (random.normal(size=(rows, 3)) + 1.2 * (y[:, None] == np.arange(3))))
    return pl.DataFrame({"y": y, **{str(k): odds[:, k] / odds.sum(1) for k in range(3)}})


def coverage(make, rows, names, roles, **setting):
    random = np.random.default_rng(rows)
    truth = pe.evaluate(make(random, POPULATION, **setting), "y", confidence=None, **roles).metrics(names)
    scale = pl.when(pl.col("metric").is_in(COUNTS)).then(rows / POPULATION).otherwise(1)
    # The models are calibrated, so the true calibration error is 0.
    truth = truth.select("metric", truth=pl.when(pl.col("metric") != "ece").then(pl.col("value") * scale).otherwise(0))
    trials = make(random, rows * TRIALS, **setting).with_columns(trial=pl.int_range(pl.len()) // rows)
    found = pe.evaluate(trials, "y", **roles).metrics(names, by="trial").join(truth, on="metric")
    return dict(found.group_by("metric").agg(pl.col("truth").is_between("lower", "upper").mean()).rows())


def rejections(rows, **setting):
    random = np.random.default_rng(rows)
    found = pl.concat(
        pe.evaluate(binary(random, rows, **setting), "y", score=["s", "t"]).compare(COMPARED)
        for _ in range(COMPARISONS)
    )
    return dict(found.group_by("metric").agg((pl.col("p_value") < 0.05).mean()).rows())


def show(names, columns):
    names = [getattr(name, "name", name) for name in names]
    print(
        markdown(
            ["metric", *columns],
            [[f"`{n}`", *(f"{100 * c[n]:.1f}" for c in columns.values())] for n in names],
        )
    )


if __name__ == "__main__":
    score = {"score": "s"}
    show(
        BINARY,
        {
            "1,000 rows": coverage(binary, 1000, BINARY, score),
            "80 rows": coverage(binary, 80, BINARY, score),
            "1,000, weighted": coverage(binary, 1000, BINARY, score | {"weight": "w"}, weighted=True),
            "1,000, 2% positive": coverage(binary, 1000, BINARY, score | {"threshold": 0.05}, prevalence=0.02),
            "200, 1% positive": coverage(binary, 200, BINARY, score | {"threshold": 0.02}, prevalence=0.01),
            "80, AUC 0.95": coverage(binary, 80, BINARY, score, auc=0.95),
        },
    )
    classes = {"probabilities": {k: str(k) for k in range(3)}}
    show(MANY, {f"{rows:,} rows": coverage(multiclass, rows, MANY, classes) for rows in (1000, 80)})
    show(COMPARED, {f"{rows:,} rows": rejections(rows) for rows in (1000, 80)})
