"""Time every public question at several sizes, plain and with groups, weights and clusters.

python -m benchmarks.calls [ROWS ...]

The tables are synthetic: three models, five folds, three segments and, for groups, 200 shops.
"""

import sys
import tempfile
import time
from operator import methodcaller
from pathlib import Path

import numpy as np
import polars as pl

import polareval as pe
from benchmarks import tables
from benchmarks.printing import markdown

RISK = ["calibration_slope", "calibration_intercept", "observed_expected", "brier_skill"]
POINTS = ["recall@fpr=0.01", "precision@top=1%", "roc_auc@fpr=0.1"]
GROUPED = {
    "metrics": lambda ev, by: ev.metrics(by=by),
    "metrics of calibration": lambda ev, by: ev.metrics(RISK, by),
    "metrics at operating points": lambda ev, by: ev.metrics(POINTS, by),
    "table": lambda ev, by: ev.table(by=by),
    "confusion": lambda ev, by: ev.confusion(by),
    "per_class": lambda ev, by: ev.per_class(by),
    "curve": lambda ev, by: ev.curve(by),
    "compare": lambda ev, by: ev.compare(by=by),
    "best_threshold": lambda ev, by: ev.best_threshold("recall", "precision >= 0.5", by),
    "calibration": lambda ev, by: ev.calibration(by=by),
    "calibration_curve": lambda ev, by: ev.calibration_curve(by),
    "expected": lambda ev, by: ev.expected(ev.predictions(), ["roc_auc", "f1"], by),
}
WHOLE = {
    "evaluate": lambda ev: ev,
    "rank": lambda ev: ev.rank(),
    "cv_summary": lambda ev: ev.cv_summary(),
    "gains": lambda ev: ev.gains(),
    "decision_curve": lambda ev: ev.decision_curve(),
    "segments": lambda ev: ev.segments(),
    "weak_segments": lambda ev: ev.weak_segments(),
    "trend": lambda ev: ev.trend(),
    "samples": lambda ev: ev.samples(),
    "plot.roc": lambda ev: ev.plot.roc(),
    "gaps": lambda ev: ev.gaps("region"),
    "errors": lambda ev: ev.errors(),
    "disagreements": lambda ev: ev.disagreements("a", "b"),
    "findings": lambda ev: ev.findings(),
    "report": lambda ev: ev.report(Path(tempfile.gettempdir()) / "polareval-calls.html").unlink(),
}
ROLES = {"label": "y", "score": ["a", "b", "c"], "fold": "fold", "segments": ["region", "plan", "age"]}
NEEDS = {"trend": {"time": "day", "every": "1w"}, "samples": {"sample": "part"}}
DESIGNS = {"plain": {}, "groups": {}, "weights": {"weight": "w"}, "clusters": {"cluster": "customer"}}


def seconds(frame, name, design):
    """With the checks, and the best of three where that is quick."""
    if design == "groups" and name not in GROUPED:
        return None
    best = np.inf
    for _ in range(3):
        start = time.perf_counter()
        ev = pe.evaluate(frame, **ROLES, **DESIGNS[design], **NEEDS.get(name, {}))
        GROUPED[name](ev, "shop" if design == "groups" else None) if name in GROUPED else WHOLE[name](ev)
        best = min(best, time.perf_counter() - start)
        if best > 0.5:
            break
    return best


def table(rows):
    random = np.random.default_rng(1)
    extras = {"w": random.lognormal(size=rows), "shop": random.integers(200, size=rows)}
    extras["customer"] = random.integers(rows // 10, size=rows)
    extras["day"] = pl.Series(random.integers(20_000, 20_365, size=rows)).cast(pl.Date)
    extras["part"] = pl.Series(["train", "test"]).gather(random.integers(2, size=rows))
    return tables.full(rows).hstack(pl.DataFrame(extras))


def cell(times):
    return "" if None in times else " / ".join(f"{float(f'{1000 * taken:.2g}'):,g}" for taken in times)


def crowded():
    """Seconds of processor time for questions that are large in groups, columns or models, and not in rows."""
    random, lines = np.random.default_rng(2), []

    def taken(ask, frame, **roles):
        start = time.process_time()
        ask(pe.evaluate(frame, "y", **roles))
        return time.process_time() - start

    for rows in (20_000, 10**6):
        frame, asks = table(rows), [lambda ev: ev.metrics(by="shop"), lambda ev: ev.compare(by="shop")]
        plain, paired = (min(taken(ask, frame, score=["a", "b"]) for _ in range(3)) for ask in asks)
        lines.append(
            [f"`compare` in 200 groups, {rows:,} rows", f"{paired:.2g} ({paired / plain:.1f} times `metrics`)"]
        )
    columns = {f"c{i}": random.integers(2 + i % 7, size=20_000) for i in range(30)}
    frame = tables.binary(20_000).with_columns(**columns)
    for name in ("balanced_accuracy", "roc_auc"):
        search = taken(methodcaller("weak_segments", name), frame, score="s", segments=list(columns))
        lines.append([f"`weak_segments` by `{name}`, 30 columns, 20,000 rows", f"{search:.2g}"])
    y = random.random(5000) < 0.3
    scores = {f"m{i}": 1 / (1 + np.exp(1 - 1.2 * y - random.normal(size=len(y)))) for i in range(500)}
    for name in ("compare", "findings"):
        many = taken(methodcaller(name), pl.DataFrame({"y": y, **scores}), score=list(scores))
        lines.append([f"`{name}`, 500 models, 5,000 rows", f"{many:.2g}"])
    return markdown(["question", "seconds of processor time"], lines)


if __name__ == "__main__":
    print(crowded(), flush=True)
    sizes = list(map(int, sys.argv[1:] or ["1000", "100000", "10000000"]))
    frames = list(map(table, sizes))
    lines = [
        [name, *(cell([seconds(frame, name, design) for frame in frames]) for design in DESIGNS)]
        for name in [*GROUPED, *WHOLE]
    ]
    print(markdown([f"ms for {' / '.join(f'{rows:,}' for rows in sizes)} rows", *DESIGNS], lines))
