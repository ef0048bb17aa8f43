"""How far `expected` is from the metrics that real labels later give, beside NannyML's CBPE and beside a constant.

python -m benchmarks.expected PYTHON_WITH_NANNYML
"""

import json
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import polars as pl

import polareval as pe
from benchmarks import real_nights
from benchmarks.printing import markdown

NAMES = ["roc_auc", "accuracy", "f1"]
PEER = f"""
import json, os, sys
os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
import nannyml, pandas
known, fresh = (pandas.read_parquet(path) for path in sys.argv[1:])
roles = dict(y_pred_proba="score", y_pred="prediction", y_true="label", timestamp_column_name="time")
estimator = nannyml.CBPE(**roles, metrics={NAMES}, chunk_period="D", problem_type="classification_binary")
found = estimator.fit(known).estimate(fresh).filter(period="analysis").to_df()
print(json.dumps([[float(row[name, "value"]) for name in {NAMES}] for _, row in found.iterrows()]))
"""


def census(python):
    """Employment in Massachusetts (US Census ACS; NannyML's model): 2015, then later rows in batches of 5,000.

    The batches are dated a day apart, which is how both tools are told of them.
    """
    where = "import importlib.util as u; print(u.find_spec('nannyml').origin)"
    folder = Path(subprocess.check_output([python, "-c", where], text=True).strip()).parent / "datasets" / "data"
    known, fresh, labels = (
        pl.read_parquet(folder / f"employment_MA_{part}.pq") for part in ("reference", "analysis", "analysis_target")
    )
    roles = {"label": "employed", "score": "predicted_probability"}
    day = datetime(2000, 1, 1) + pl.duration(days=pl.int_range(pl.len()) // 5000)
    return known.select(**roles, time=day), fresh.with_columns(labels["employed"]).select(
        **roles, time=day + pl.duration(days=99)
    )


def flights():
    """New York's flights: April, then each later day of 2013."""
    rows = real_nights.flights().rows.select(pl.col("label").cast(int), "score", pl.col("time").dt.truncate("1d"))
    return rows.filter(pl.col("time").dt.month() == 4), rows.filter(pl.col("time").dt.month() > 4)


def errors(known, fresh, python):
    ev = pe.evaluate(known, "label", score="score")
    found = ev.expected(fresh.drop("label"), NAMES, by="time")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("known.parquet", "fresh.parquet")]
        for rows, path in zip((known, fresh), paths, strict=True):
            rows.with_columns(prediction=(pl.col("score") >= 0.5).cast(int)).write_parquet(path)
        peer = json.loads(subprocess.check_output([python, "-c", PEER, *paths], text=True).splitlines()[-1])
    found = found.with_columns(
        truth=pe.evaluate(fresh, "label", score="score").metrics(NAMES, by="time")["value"],
        peer=pl.Series([value for batch in peer for value in batch]),
        constant=pl.col("metric").replace_strict({name: ev.value(name) for name in NAMES}),
    )
    gaps = [(pl.col(name) - pl.col("truth")).abs().mean() for name in ("value", "peer", "constant")]
    return found.group_by("metric", maintain_order=True).agg(*gaps, pl.col("truth").is_between("lower", "upper").mean())


if __name__ == "__main__":
    python, lines = sys.argv[1], []
    for name, (known, fresh) in {"census": census(python), "flights": flights()}.items():
        for metric, *gaps, held in errors(known, fresh, python).rows():
            lines.append([name, f"`{metric}`", *(f"{gap:.4f}" for gap in gaps), f"{held:.0%}"])
    print(markdown(["data", "metric", "`expected`", "NannyML", "a constant", "within the interval"], lines))
