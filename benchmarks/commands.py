"""Time every command that asks a question, as a whole process, on Parquet files of several sizes.

python -m benchmarks.commands [ROWS ...]

The files hold the table of `benchmarks.calls`. `curve`, which prints a line for each row, takes one model of the three.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.calls import table
from benchmarks.printing import markdown
from benchmarks.processes import ENVIRONMENT, POLAREVAL

SEGMENTS = "--segment region --segment plan --segment age"
COMMANDS = {
    "metrics": "",
    "metrics --by shop": "",
    "confusion": "",
    "per-class": "",
    "compare": "",
    "rank": "",
    "folds": "--fold fold",
    "threshold": "",
    "curve": "",
    "curve --format csv": "",
    "curve --format json": "",
    "calibration": "",
    "calibration-curve": "",
    "decision-curve": "",
    "gains": "",
    "segments": SEGMENTS,
    "weak-segments": SEGMENTS,
    "gaps": "--by region",
    "samples": "--sample part",
    "expected": "--unlabelled rows.parquet",
    "errors": "",
    "disagreements": "--between a b",
    "findings": f"--fold fold {SEGMENTS}",
}


def seconds(folder, command):
    """The best of two runs, where that is quick."""
    models = "--score a" if command.startswith("curve") else "--score a --score b --score c"
    line = f"{command} rows.parquet --label y {models} {COMMANDS[command]}".split()
    taken = []
    while len(taken) < 2 and sum(taken) < 2:
        start = time.perf_counter()
        subprocess.run([POLAREVAL, *line], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=True)
        taken.append(time.perf_counter() - start)
    return min(taken)


if __name__ == "__main__":
    sizes, columns = list(map(int, sys.argv[1:] or ["1000", "100000", "10000000"])), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in sizes:
            table(rows).write_parquet(Path(folder) / "rows.parquet")
            columns.append([f"{seconds(folder, command):.2f}" for command in COMMANDS])
    lines = zip((f"`{command}`" for command in COMMANDS), *columns, strict=True)
    print(markdown(["command", *(f"{rows:,} rows" for rows in sizes)], lines))
