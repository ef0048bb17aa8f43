"""Race every feature against the fastest peer that does the same work, checking the answers first.

python -m benchmarks.race [--only WORDS] [--evidently PYTHON] [--chart FILE.svg]
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import altair as alt
import numpy as np
import polars as pl

from benchmarks import tables
from benchmarks.contests import CONTESTS
from benchmarks.printing import markdown
from benchmarks.processes import POLAREVAL, best, run, timed

HEADER = ["work", "rows", "polareval", "fastest peer", "its time", "ratio", "aim", "our MB", "its MB"]
LIBRARIES = ["polars", "numpy", "polarbearings", "rapidstats", "scors", "polars-ds", "scikit-learn", "fairlearn"]
LIBRARIES += ["statsmodels", "dcurves"]
CHARTED = {
    "one AUC, against dataframe libraries and scikit-learn": "One AUC",
    "one AUC": "One AUC",
    "ten standard metrics, ours with intervals": "Ten metrics with intervals",
    "AUC in 200 groups": "AUC in 200 groups",
    "AUC, AP and four count metrics in 200 groups": "Six metrics in 200 groups",
    "weighted AUC": "Weighted AUC",
    "one AUC, 101 distinct scores": "AUC of tied scores",
    "the full curve": "The full curve",
    "calibration slope and intercept": "Calibration slope and intercept",
    "a decision curve": "A decision curve",
    "a multilabel report of 20 tags": "A report of 20 tags",
    "`polareval report`: Parquet to HTML": "Parquet to an HTML report",
}
PEER_SCRIPT = """
import polars as pl, sys
from rapidstats.metrics import roc_auc
rows = pl.read_parquet(sys.argv[1], columns=["hit", "s"])
print(roc_auc(rows["hit"], rows["s"]))
"""


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def line(work, rows, ours, peer, theirs, aim, *memory):
    ratio = float(theirs / ours)
    verdict = (
        ""
        if not aim
        else ("ahead" if aim == 1 else f"{aim:.2g}x" if aim < 100 else f"{aim}x") + " (missed)" * (ratio < aim)
    )
    shown = f"{ratio:#.2g}x" if ratio < 9.95 else f"{ratio:,.0f}x"
    found = [
        work,
        f"{rows:,}" if rows else "",
        duration(ours),
        peer,
        duration(theirs),
        f"**{shown}**",
        verdict,
        *memory,
    ]
    print(*found, sep="  ", file=sys.stderr)
    return found


def race(number, rows, folder):
    contest = CONTESTS[number]
    table = contest.table(rows)
    expected, first = np.ravel(contest.ours(table)), {}
    for name, work in contest.peers.items():
        first[name], answer = timed(work, table)
        np.testing.assert_allclose(np.ravel(answer), expected, rtol=1e-6, err_msg=f"{contest.work}: {name} disagrees")
    # Small tables may have been timed cold, so all their peers run again.
    close = {name: contest.peers[name] for name in first if first[name] < max(2 * min(first.values()), 0.1)}
    rounds = 200 if rows < 10**5 else 30 if rows < 10**6 else 5 if min(first.values()) < 2 else 2
    runners = {"polareval": contest.ours, **close}
    times = np.min([[timed(work, table)[0] for work in runners.values()] for _ in range(rounds)], axis=0)
    peer = list(close)[times[1:].argmin()]
    memory = ["", ""]
    if rows == max(contest.aims) and rows >= 10**6:
        table.write_ipc(folder / "table.arrow")
        used = table.select(contest.columns).estimated_size("mb")
        child = [sys.executable, "-m", "benchmarks.race", "--memory", number, folder / "table.arrow"]
        ours, theirs = (float(run(*child, who)[2]) for who in ("polareval", peer))
        memory = [f"{ours:.0f} ({1 + ours / used:.1f}x)", f"{theirs:.0f}"]
    return line(contest.work, rows, times[0], peer, times[1:].min(), contest.aims[rows], *memory)


def added_memory(number, path, who):
    """In a fresh process, the MB that one run adds at its peak to the table and the libraries."""

    def status(name):
        return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    contest, table = CONTESTS[int(number)], pl.read_ipc(path)
    work = contest.ours if who == "polareval" else contest.peers[who]
    table.select(pl.all().max())
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work(table)
    print(status("VmHWM") - before)


def whole_processes(folder, evidently):
    def pair(work, rows, ours, peer, theirs, aim, rounds=5):
        mine, other = best([ours, theirs], rounds)
        return (
            line(work, rows, mine[0], peer, other[0], aim, f"{mine[1]:.0f}", f"{other[1]:.0f}"),
            mine[2],
            other[2],
        )

    polars = [sys.executable, "-c", "import polars"]
    yield pair(
        "`import polareval`",
        0,
        [sys.executable, "-c", "import polareval"],
        "`import polars`",
        polars,
        1 / 1.5,
    )[0]
    loaded = [sys.executable, "-c", "from polareval import evaluate"]
    yield pair("the same, with the engine loaded", 0, loaded, "`import polars`", polars, 0)[0]
    yield pair("`polareval --help`", 0, [POLAREVAL, "--help"], "`import polars`", polars, 1 / 1.5)[0]
    for rows in (1000, 10**6, 10**7):
        path = folder / f"{rows}.parquet"
        tables.binary(rows).write_parquet(path)
        ours = [POLAREVAL, "metrics", path, "--label=y", "--score=s", "--metric=roc_auc", "--format=json"]
        found, mine, other = pair(
            "`polareval metrics`: AUC from Parquet",
            rows,
            ours,
            "a rapidstats script",
            [sys.executable, "-c", PEER_SCRIPT, path],
            0,
        )
        np.testing.assert_allclose(json.loads(mine)[0]["value"], float(other), rtol=1e-6)
        yield found
    if evidently:
        path, script = folder / f"{10**6}.parquet", Path(__file__).with_name("evidently_peer.py")
        ours = [POLAREVAL, "report", path, "--label=y", "--score=s", "-o", folder / "ours.html"]
        yield pair(
            "`polareval report`: Parquet to HTML",
            10**6,
            ours,
            "Evidently",
            [evidently, script, path, folder / "theirs.html"],
            7,
            3,
        )[0]


def growth(folder):
    roles = "--label y --score a --score b --score c --fold fold --segment region --segment plan --segment age"
    lines = []
    for rows in (10**6, 10**7):
        tables.full(rows).write_parquet(folder / "full.parquet")
        command = [POLAREVAL, "report", folder / "full.parquet", *roles.split(), "-o", folder / "full.html"]
        html, both = best([command, [*command, "-o", folder / "full.pdf"]], 1)
        lines.append([f"{rows:,}", duration(html[0]), duration(both[0]), f"{html[1]:.0f}"])
    return markdown(["rows", "HTML", "HTML and PDF", "peak MB (HTML)"], lines)


def chart(lines):
    """The ratio of each race that has an aim of twice or so, on a scale where 1 is level."""
    shown = [line for line in lines if line[0] in CHARTED and line[6]]
    frame = pl.DataFrame(
        {
            "work": [f"{CHARTED[work]}, {rows} rows" for work, rows, *_ in shown],
            "ratio": [float(line[5].strip("*x").replace(",", "")) for line in shown],
            "text": [f"{line[5].strip('*')} {line[3].removesuffix(' (threads)')}" for line in shown],
        }
    )
    axis = alt.Axis(values=[0.5, 1, 2, 5, 10, 20, 50, 100], title="The fastest peer's time over ours")
    rows = alt.Chart(frame, width=420).encode(
        alt.Y("work:N", sort=None, title=None, axis=alt.Axis(labelLimit=400)),
        alt.X("ratio:Q", scale=alt.Scale(type="log", domain=[0.4, 400]), axis=axis),
    )
    colour = alt.when(alt.datum.ratio >= 1).then(alt.value("#1f6fb2")).otherwise(alt.value("#c4552d"))
    bars = rows.mark_bar(height=12).encode(x2=alt.X2Datum(1), color=colour)
    words = (
        rows.transform_calculate(end="max(datum.ratio, 1)")
        .mark_text(align="left", dx=5)
        .encode(x="end:Q", text="text:N")
    )
    return (bars + words).configure(background="white")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='contests whose name holds these words, or "processes"')
    parser.add_argument("--evidently", help="the Python of an environment with evidently and pandas<3")
    parser.add_argument("--chart", help="a file for the chart of the main races")
    parser.add_argument("--memory", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.memory:
        return added_memory(*options.memory)
    with tempfile.TemporaryDirectory() as name:
        folder, processes = Path(name), options.only in "processes"
        chosen = [
            (i, rows) for i, contest in enumerate(CONTESTS) if options.only in contest.work for rows in contest.aims
        ]
        lines = [race(*entry, folder) for entry in chosen]
        lines += whole_processes(folder, options.evidently) if processes else []
        print(markdown(HEADER, lines), flush=True)
        if options.chart:
            chart(lines).save(options.chart)
        if processes:
            print(growth(folder))
    versions = ", ".join(f"{library} {version(library)}" for library in LIBRARIES)
    return print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")


if __name__ == "__main__":
    main()
