"""Time `evaluate` on a clean, synthetic CSV against Polars' own scan of the same columns.

Run as `python benchmarks/csv_scan.py [ROWS [FILES]]`.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import polareval as pe

ROUNDS = 11
CASES = {
    "label, score": {},
    "label, score, segment": {"segments": "region"},
    "label, score, segment, day": {"segments": "region", "time": "day"},
}


def table(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "day": pl.Series(random.integers(20_000, 20_090, rows)).cast(pl.Date),
            "region": pl.Series(["north", "south", "east", "west"]).gather(random.integers(0, 4, rows)),
            "label": random.integers(0, 2, rows),
            "score": random.random(rows).round(6),
            "amount": (random.random(rows) * 1000).round(2),
        }
    )


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall time and CPU time. The second changes less when the machine is busy."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def race(path: Path, roles: dict[str, str]) -> str:
    """The best times of Polars and of polareval, which take turns, as the cells of a table."""
    dates = {"day": pl.Date}
    columns = ["label", "score", *roles.values()]
    rounds = [
        (
            seconds(lambda: pl.scan_csv(path, schema_overrides=dates).select(columns).collect()),
            seconds(lambda: pe.evaluate(path, label="label", score="score", **roles)),
        )
        for _ in range(ROUNDS)
    ]
    polars, ours = np.min(rounds, axis=0)
    return " | ".join(f"{wall:.2f} / {cpu:.2f}" for wall, cpu in (polars, ours, ours / polars))


def main(rows: int = 10_000_000, files: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for at, part in enumerate(table(rows).iter_slices(rows // files)):
            part.write_csv(Path(folder, f"{at}.csv"))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        print(f"{rows:,} rows in {files:,} files, {size / 1e6:.0f} MB; wall / CPU seconds, best of {ROUNDS}\n")
        print("| Columns | Polars | polareval | Ratio |\n|---|---|---|---|")
        for name, roles in CASES.items():
            print(f"| {name} | {race(Path(folder, '*.csv'), roles)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
