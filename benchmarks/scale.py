"""Rows per second and peak memory beyond what fits comfortably in memory. Needs about 8 GB of disk.

python -m benchmarks.scale [ROWS ...]
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.printing import markdown
from benchmarks.processes import POLAREVAL, run

PART = 5_000_000
# The share of positives, and the centre of the negatives' logits.
SHAPES = {"30% positives": (0.3, -1), "1% positives, scores near 0": (0.01, -7)}


def write(folder, rows, prevalence, centre):
    for part in range(rows // PART):
        random = np.random.default_rng(part)
        y = random.random(PART) < prevalence
        score = 1 / (1 + np.exp(-centre - 1.2 * y - random.normal(size=PART)))
        columns = {"y": y.astype(np.int8), "s": score, "g": random.integers(50, size=PART, dtype=np.int8)}
        pl.DataFrame(columns).cast({"g": pl.String}).write_parquet(folder / f"{part}.parquet")


def measure(folder, rows, shape):
    roles = [folder / "*.parquet", "--label=y", "--score=s"]

    def line(work, found, remark=""):
        return [
            f"{rows // 10**6}M",
            shape,
            work,
            f"{found[0]:.1f}",
            f"{rows / found[0] / 1e6:.1f}M",
            f"{found[1]:,.0f}",
            remark,
        ]

    exact, rough = (
        run(POLAREVAL, "metrics", *roles, "--metric=roc_auc", "--format=json", *flag)
        for flag in ([], ["--approximate"])
    )
    truth, found = (json.loads(result[2])[0] for result in (exact, rough))
    bound = float(re.search(r"within (\S+)", found["note"])[1])
    yield line("AUC, exact", exact)
    with tempfile.TemporaryDirectory() as spill:
        budget = {"POLARS_OOC_MEMORY_BUDGET_MB": "500", "POLARS_OOC_SPILL_DIR": spill}
        spilt = run(POLAREVAL, "metrics", *roles, "--metric=roc_auc", "--format=json", **budget)
    yield line("AUC, exact, spilling at 500 MB", spilt, f"{abs(json.loads(spilt[2])[0]['value'] - truth['value']):g}")
    yield line("AUC, on the grid", rough, f"{abs(found['value'] - truth['value']):.0e} (bound {bound:.1e})")
    yield line("F1 in 50 groups, exact", run(POLAREVAL, "metrics", *roles, "--metric=f1", "--by=g"))
    yield line(
        "report with 50 segments, on the grid",
        run(POLAREVAL, "report", *roles, "--segment=g", "--approximate", "-o", folder / "report.html"),
    )


if __name__ == "__main__":
    lines = []
    for rows in map(int, sys.argv[1:] or [20_000_000, 200_000_000]):
        for shape, setting in SHAPES.items():
            with tempfile.TemporaryDirectory() as name:
                write(Path(name), rows, *setting)
                lines += measure(Path(name), rows, shape)
    print(markdown(["rows", "table", "work", "seconds", "rows a second", "peak MB", "error of AUC"], lines))
