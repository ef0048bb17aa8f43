"""Synthetic days whose quality, size and scores are set day by day, and rules to judge them by."""

from datetime import datetime
from statistics import NormalDist

import numpy as np
import polars as pl

import polareval as pe

# The number of a row's day, from 1 on 1 March 2026, a Sunday.
DAY = (pl.col("at").dt.date() - pl.date(2026, 2, 28)).dt.total_days()
MONTH = 'reference = "28d"'


def rule(metric="roc_auc", **keys):
    return f'[[rules]]\nmetric = "{metric}"\n' + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


def stream(days, auc=0.85, rows=1000, shift=0.0, positives=0.3, seed=0):
    """Each argument is one number or one for each day. Scores are binormal, so each day's true AUC is `auc`."""
    random = np.random.default_rng(seed)
    day = np.repeat(np.arange(days), np.broadcast_to(rows, days))
    gap = np.array([2**0.5 * NormalDist().inv_cdf(one) for one in np.broadcast_to(auc, days)])
    label = random.random(len(day)) < np.broadcast_to(positives, days)[day]
    logit = random.normal(size=len(day)) + gap[day] * (label - 0.5) + np.broadcast_to(shift, days)[day]
    columns = {
        "at": day * 86400 + random.integers(0, 86400, len(day)),
        "id": np.arange(len(day)),
        "y": label.astype(int),
        "gbm": 1 / (1 + np.exp(-logit)),
        "region": random.choice(["east", "west"], len(day)),
        "plan": random.choice(["basic", "plus", "premium"], len(day)),
        "amount": random.lognormal(3, 0.7, len(day)),
    }
    return pl.DataFrame(columns).with_columns(at=datetime(2026, 3, 1) + pl.duration(seconds="at"))


def changed(frame, where, **columns):
    return frame.with_columns(pl.when(where).then(new).otherwise(name).alias(name) for name, new in columns.items())


def days_with(audit, status):
    """The numbers of the stored days that have this status."""
    found = pe.audit_history(audit.output).filter(audit_status=status)["date"].unique().sort()
    return [(day - audit.day(0)).days for day in found]
