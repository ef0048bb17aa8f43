"""Synthetic tables of predictions for the races."""

import numpy as np
import polars as pl


def binary(rows, shape="plain", groups=200, seed=0):
    """Columns y (0/1), hit (y as a boolean), s, p (s cut at 0.5), w and g. The AUC is near 0.8."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < (0.001 if shape == "rare" else 0.3)
    logit = random.normal(size=rows) + 1.2 * y - 1
    score = logit if shape == "logits" else 1 / (1 + np.exp(-logit))
    odds = 1 / np.arange(1, groups + 1) if shape == "skewed" else np.ones(groups)
    frame = pl.DataFrame(
        {
            "y": y.astype(np.int64),
            "hit": y,
            "s": score.round(2) if shape == "tied" else score.astype(np.float32) if shape == "float32" else score,
            "w": random.uniform(0.2, 3, rows),
            "g": random.choice(groups, rows, p=odds / odds.sum()),
        }
    ).with_columns(p=pl.col("s") >= 0.5)
    if shape == "text":
        frame = frame.with_columns(g=pl.format("sales region {}", "g"))
    return (frame.sort("s") if shape == "sorted" else frame).rechunk()


def multiclass(rows, classes=10, seed=0):
    """Columns y, p (the likeliest class) and a probability for each class, named by its number."""
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    odds = np.exp(random.normal(size=(rows, classes)) + 1.5 * (y[:, None] == np.arange(classes)))
    shares = odds / odds.sum(axis=1, keepdims=True)
    return pl.DataFrame({"y": y, "p": shares.argmax(axis=1), **{str(k): shares[:, k] for k in range(classes)}})


def tagged(rows, tags=20, seed=0):
    """For each tag, whether a row has it (y0, y1 and so on) and whether it is predicted (p0, p1)."""
    random, columns = np.random.default_rng(seed), {}
    for k in range(tags):
        columns[f"y{k}"] = random.random(rows) < 0.4 / (1 + k / 4)
        columns[f"p{k}"] = columns[f"y{k}"] ^ (random.random(rows) < 0.08)
    return pl.DataFrame(columns)


def full(rows, seed=0):
    """Three models, five folds and three segment columns."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.3
    shared = random.normal(size=rows)
    scores = {
        name: 1 / (1 + np.exp(1.4 - strength * y - 0.8 * shared - 0.6 * random.normal(size=rows)))
        for name, strength in {"a": 1.1, "b": 1.2, "c": 1.25}.items()
    }
    return pl.DataFrame(
        {
            "y": y.astype(np.int64),
            **scores,
            "fold": random.integers(5, size=rows),
            "region": pl.Series(["north", "south", "east", "west"]).gather(random.integers(4, size=rows)),
            "plan": pl.Series(["basic", "plus", "pro"]).gather(random.integers(3, size=rows)),
            "age": random.integers(18, 90, size=rows),
        }
    )
