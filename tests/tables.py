"""Small synthetic tables for tests."""

import numpy as np
import polars as pl
from hypothesis import strategies as st

from polareval.engine.metrics.registry import REGISTRY

seeds = st.integers(0, 2**32 - 1)
POINTS = ["recall@fpr=0.2", "precision@recall=0.8", "f1@top=30%", "net_benefit@threshold=0.3", "roc_auc@fpr=0.3"]
# Every metric of rows with one class each.
METRICS = [*(name for name in REGISTRY if name != "hamming_loss"), *POINTS]
CLASSES = ["a", "b", "c", "d"]
PROBABILITIES = {name: f"p_{name}" for name in CLASSES}
TAGS = {name: name for name in CLASSES}


def binary(seed, rows=None):
    """Two models with tied scores, in groups of which some are tiny."""
    random = np.random.default_rng(seed)
    rows = rows or int(random.integers(8, 120))
    y = random.random(rows) < random.uniform(0.15, 0.7)
    digits = int(random.choice([1, 2, 12]))
    scores = {name: (1 / (1 + np.exp(0.6 - 1.3 * y - random.normal(size=rows)))).round(digits) for name in "st"}
    return pl.DataFrame({"y": y.astype(int), **scores, **_extras(random, rows)})


def multiclass(seed, rows=None):
    random = np.random.default_rng(seed)
    rows = rows or int(random.integers(30, 120))
    y = random.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    columns = {}
    for prefix in "pq":
        odds = np.exp(random.normal(size=(rows, 4)) + (y[:, None] == np.arange(4)))
        columns |= dict(zip([f"{prefix}_{name}" for name in CLASSES], (odds / odds.sum(1)[:, None]).T, strict=True))
    return pl.DataFrame({"y": np.array(CLASSES)[y], **columns, **_extras(random, rows)})


def tagged(seed, rows=None):
    """A column of 0 and 1 for each of four tags that go together, and two models' probabilities for them."""
    random = np.random.default_rng(seed)
    rows = rows or int(random.integers(30, 120))
    leaning, columns = random.normal(size=(2, rows)), {}
    for i, name in enumerate(CLASSES):
        columns[name] = (leaning[0] + random.normal(size=rows) > 0.4 * i).astype(int)
        for prefix in "pq":
            columns[f"{prefix}_{name}"] = 1 / (
                1 + np.exp(1 - 2 * columns[name] - leaning[1] - random.normal(size=rows))
            )
    return pl.DataFrame(columns | _extras(random, rows))


def _extras(random, rows):
    return {
        "g": random.choice(["x", "y", "z"], rows, p=[0.6, 0.35, 0.05]),
        "w": random.uniform(0.2, 3, rows),
        "k": random.integers(0, 4, rows),
    }


def from_counts(tp, fp, fn, tn):
    return pl.DataFrame({"y": [1] * tp + [0] * fp + [1] * fn + [0] * tn, "p": [1] * (tp + fp) + [0] * (fn + tn)})


def repeated(frame, count="k"):
    return frame[np.repeat(np.arange(frame.height), frame[count])]


def values(evaluation, names, **options):
    found = evaluation.metrics(names, **options)
    return dict(zip(found["metric"], found["value"], strict=True))


def only(frame):
    (row,) = frame.to_dicts()
    return row
