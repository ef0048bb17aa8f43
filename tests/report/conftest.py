"""Tables and written reports that the report's tests share."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import polareval as pe


@pytest.fixture(scope="session")
def visits(samples):
    models = ["logistic", "boosting", "naive_bayes"]
    return pe.evaluate(samples / "visits.csv", "frequent", score=models, fold="fold", segments=["health", "plan"])


@pytest.fixture(scope="session")
def party(samples):
    classes = {name: name for name in ("democrat", "independent", "republican")}
    return pe.evaluate(
        samples / "party.csv",
        "party",
        probabilities=classes,
        model="model",
        id="id",
        fold="fold",
        segments="age",
    )


@pytest.fixture(scope="session")
def healthy():
    """Make rows with a calibrated score `s` that works equally well in every fold, region and day."""

    def make(rows=6000, prevalence=0.5, separation=1.5):
        random = np.random.default_rng(7)
        label = random.random(rows) < prevalence
        signal = random.normal(size=rows) + separation * (label - 0.5)
        logit = separation * signal + np.log(prevalence / (1 - prevalence))
        return pl.DataFrame(
            {
                "y": label,
                "s": 1 / (1 + np.exp(-logit)),
                "noise": random.random(rows),
                "fold": np.arange(rows) % 5,
                "region": random.choice(["east", "north", "west"], rows),
                "day": [date(2026, 3, 1) + timedelta(int(day)) for day in random.integers(0, 6, rows)],
            }
        )

    return make


@pytest.fixture(scope="session")
def tallied():
    """Evaluate predictions given as {model: (tp, fp, fn, tn)}; the models must share their class sizes."""

    def make(**models):
        tp, fp, fn, tn = next(iter(models.values()))
        columns = {name: np.repeat([1, 0, 1, 0], [c[0], c[2], c[1], c[3]]) for name, c in models.items()}
        return pe.evaluate(
            pl.DataFrame({"y": np.repeat([1, 0], [tp + fn, fp + tn]), **columns}),
            "y",
            prediction=list(models),
        )

    return make


@pytest.fixture(scope="session")
def odd_names():
    return [
        "한국어 모델",
        "বাংলা মডেল",
        "हिन्दी मॉडल",
        "İstanbul ığş",
        "نموذج عربي",
        "constructor",
        "a.b[0]",
        "</script><img src=x onerror=alert(1)>{{ 7 * 7 }}",
        "nul\x00esc\x1b\n\ufffe",
    ]


@pytest.fixture(scope="session")
def oddly_named(healthy, odd_names):
    """The odd names as models, as levels of a segment, and as a class."""
    rows = healthy(540).with_columns(
        *(pl.col("s").pow(1 + place / 10).alias(name) for place, name in enumerate(odd_names)),
        region=pl.Series(odd_names * 60),
        y=pl.when("y").then(pl.lit("toString")).otherwise(pl.lit("<b>no</b>")),
    )
    return pe.evaluate(rows, "y", score=odd_names, positive="toString", segments="region")
