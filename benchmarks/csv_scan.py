"""Time `evaluate` on a clean, synthetic CSV against Polars' own scan of the same columns.

Run as `python benchmarks/csv_scan.py [ROWS]`.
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


def write(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    pl.DataFrame(
        {
            "id": np.arange(rows),
            "day": pl.Series(random.integers(20_000, 20_090, rows)).cast(pl.Date),
            "region": pl.Series(["north", "south", "east", "west"]).gather(random.integers(0, 4, rows)),
            "label": random.integers(0, 2, rows),
            "score": random.random(rows).round(6),
            "amount": (random.random(rows) * 1000).round(2),
        }
    ).write_csv(path)


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall time and CPU time. The second changes less when the machine is busy."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def race(path: Path, roles: dict[str, str]) -> str:
    """The best times of Polars and of polareval, which take turns, as the cells of a table."""
    rounds = [
        (
            seconds(
                lambda: pl.scan_csv(path, try_parse_dates=True).select("label", "score", *roles.values()).collect()
            ),
            seconds(lambda: pe.evaluate(path, label="label", score="score", **roles)),
        )
        for _ in range(ROUNDS)
    ]
    polars, ours = np.min(rounds, axis=0)
    return " | ".join(f"{wall:.2f} / {cpu:.2f}" for wall, cpu in (polars, ours, ours / polars))


def main(rows: int = 10_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.csv")
        write(path, rows)
        print(f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB; wall / CPU seconds, best of {ROUNDS}\n")
        print("| Columns | Polars | polareval | Ratio |\n|---|---|---|---|")
        for name, roles in CASES.items():
            print(f"| {name} | {race(path, roles)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
