"""Replay real nights through the audit that `init` writes from their first 28 days.

python benchmarks/audit_replay.py                     how many unbroken nights do not pass, for each source
python benchmarks/audit_replay.py --breaks            how many breaks, planted in the flights, are caught
python benchmarks/audit_replay.py --nannyml PYTHON    alerts and CPU seconds beside NannyML, run by that Python
"""

import argparse
import json
import logging
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import real_nights
from printing import markdown

import polareval as pe

DAY, TRIALS = pl.col("time").dt.date(), 10


class Replay:
    """A folder with the rows and the config."""

    def __init__(self, folder, source, *, features=True):
        self.folder, self.source, self.config = folder, source, folder / "audit.toml"
        named = {"segment": source.segments, "feature": source.features if features else []}
        self.columns = ["time", "label", "score", *named["segment"], *named["feature"]]
        first, self.last = source.rows.select(DAY)[[0, -1], 0]
        self.first = first + timedelta(28)
        source.rows.filter(self.first > DAY).select(self.columns).write_parquet(folder / "rows.parquet", mkdir=True)
        options = [f"--{option}={column}" for option, columns in named.items() for column in columns]
        init = ["init", "rows.parquet", "--label=label", "--score=score", "--time=time", *options]
        subprocess.run([sys.executable, "-m", "polareval", *init], cwd=folder, check=True, capture_output=True)
        self.config.write_text(self.config.read_text().replace('["html"]', "[]"))
        source.rows.select(self.columns).write_parquet(folder / "rows.parquet")

    def run(self, first=None):
        """Each night's status."""
        shutil.rmtree(self.folder / "audits", ignore_errors=True)
        result = pe.run_audit(self.config, self.last, since=first or self.first)
        return {night.date: night.status for night in (*result.others, result)}

    def caught(self, statuses, damage, nights):
        """Of breaks spread over the year, those that fail within so many nights, on one that passed unbroken."""
        rows, count, gap = self.source.rows, 0, (self.last - self.first - timedelta(nights + 7)) / (TRIALS - 1)
        for start in (self.first + timedelta(7) + number * gap for number in range(TRIALS)):
            trial, days = self.folder.with_name("trial"), [start + timedelta(step) for step in range(nights)]
            shutil.rmtree(trial, ignore_errors=True)
            before = f"audits/{start - timedelta(1)}"
            shutil.copytree(self.folder / before, trial / before)
            broken = [rows.filter(start > DAY), damage(rows.filter(DAY.is_in(days)))]
            data = pl.concat((part.select(self.columns) for part in broken), how="vertical_relaxed")
            result = pe.run_audit(shutil.copy(self.config, trial), days[-1], since=start, data=data)
            count += any((one.status, statuses[one.date]) == ("fail", "pass") for one in (*result.others, result))
        return count


def quiet_nights(folder):
    lines = []
    for name, build in (real_nights.SEEN | real_nights.UNSEEN).items():
        replay = Replay(folder / name, build())
        days = set(replay.source.rows.select(DAY).to_series())  # a day without rows is an error, and rightly
        statuses = [status for day, status in replay.run().items() if day in days]
        failed, errors = statuses.count("fail"), statuses.count("error")
        rows = replay.source.rows.group_by(DAY).len()["len"].median()
        seen = "seen" if name in real_nights.SEEN else "unseen"
        lines.append([name, seen, f"{rows:,.0f}", len(statuses), f"{failed} ({failed / len(statuses):.1%})", errors])
    print(markdown(["source", "", "rows a day", "nights", "failed", "errors"], lines))


def breaks(folder):
    source, stale = real_nights.flights(), real_nights.flights(datetime(2013, 1, 4))
    jfk, delay = pl.col("origin") == "JFK", pl.col("dep_delay")

    def served(where, value):
        return lambda rows: source.model(rows.with_columns(dep_delay=pl.when(where).then(value).otherwise(delay)))

    planted = {
        False: {
            "every row twice": (lambda rows: pl.concat([rows, rows]), 1),
            "half of the rows lost": (lambda rows: rows.gather_every(2), 1),
            "one airport's rows lost": (lambda rows: rows.filter(~jfk), 1),
            "a feature lost at one airport": (served(jfk, None), 3),
            "a model fitted on three days of January": (stale.model, 7),
        },
        True: {
            "a feature lost at one airport": (served(jfk, None), 1),
            "a feature lost for one airline": (served(pl.col("carrier") == "AA", None), 1),
            "minutes become seconds at one airport": (served(jfk, delay * 60), 1),
        },
    }
    lines = []
    for features, kinds in planted.items():
        replay = Replay(folder / str(features), source, features=features)
        statuses = replay.run()
        for name, (damage, nights) in kinds.items():
            lines.append([name, "yes" if features else "no", nights, replay.caught(statuses, damage, nights)])
    print(markdown(["break", "features watched", "within nights", f"caught, of {TRIALS}"], lines))


def cpu_of(*command):
    """A process's CPU seconds, and what it printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, printed


def beside_nannyml(folder, python):
    replay, lines = Replay(folder / "flights", real_nights.flights()), []
    for work, first in {"one night": replay.last, "every night": replay.first}.items():
        peer = Path(__file__).with_name("nannyml_peer.py"), replay.folder / "rows.parquet", first, replay.last
        whole, printed = cpu_of(python, *peer)
        theirs, ours = json.loads(printed), []
        for _ in range(3):
            began = time.process_time()
            statuses = replay.run(first)
            ours.append(time.process_time() - began)
        shutil.rmtree(replay.folder / "audits")
        process = cpu_of(
            sys.executable, "-m", "polareval", "audit", replay.config, "--since", first, "--date", replay.last
        )
        for how, (mine, other) in {
            "the call": (min(ours), theirs["seconds"]),
            "the process": (process[0], whole),
        }.items():
            lines.append([f"{work}, {how}", f"{mine:.2f}", f"{other:.2f}", f"{other / mine:.1f}x"])
    print(markdown(["CPU seconds", "polareval", "NannyML", "ratio"], lines))
    noisy = sum(status != "pass" for status in statuses.values())
    everything = {*theirs["performance"], *theirs["rest"]}
    print(f"Of {len(statuses)} unbroken nights, {noisy} do not pass. NannyML alerts on {len(theirs['overall'])} by the")
    print(f"overall AUC, on {len(theirs['performance'])} with segments, and on {len(everything)} by all the checks.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--breaks", action="store_true")
    parser.add_argument("--nannyml", metavar="PYTHON")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        if options.nannyml:
            beside_nannyml(Path(scratch), options.nannyml)
        else:
            (breaks if options.breaks else quiet_nights)(Path(scratch))


if __name__ == "__main__":
    main()
