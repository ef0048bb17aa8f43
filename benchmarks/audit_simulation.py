"""Run real audits on synthetic nights, to count false alarms and caught breaks, and time a night.

python benchmarks/audit_simulation.py [--max-drop 0.02] [--nights 365] [--breaks 100]
python benchmarks/audit_simulation.py --cost
"""

import argparse
import logging
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import NormalDist, median

import numpy as np
import polars as pl

import polareval as pe

START, ROWS, REFERENCE, AUC, FALL, LATER = date(2026, 1, 1), 8000, 28, 0.8, 0.05, 60
REGIONS = {"north": 0.4, "south": 0.3, "east": 0.2, "west": 0.1}
PLANS = {"basic": 0.6, "plus": 0.3, "premium": 0.1}


def night(random, day, auc=AUC):
    """30% positives. Each class's scores are normal on the logit scale, so the true AUC is known exactly."""
    label = random.random(ROWS) < 0.3
    shared = random.normal(size=ROWS)

    def score(auc):
        noise = 0.8 * shared + 0.6 * random.normal(size=ROWS)
        return 1 / (1 + np.exp(0.6 - noise - 2**0.5 * NormalDist().inv_cdf(auc) * label))

    region, plan = (random.choice(list(kind), ROWS, p=list(kind.values())) for kind in (REGIONS, PLANS))
    rows = {"y": label, "champion": score(auc), "challenger": score(AUC), "region": region, "plan": plan}
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
    seconds = pl.Series(np.sort(random.integers(0, 86400, ROWS)))
    return pl.DataFrame(rows).with_columns(at=midnight + pl.duration(seconds=seconds))


def write_config(folder, max_drop, source='source = "days/{date}.parquet"'):
    """2 models x 2 metrics x (all rows + 4 regions + 3 plans) = 32 change checks."""
    rules = "".join(
        f'[[rules]]\nmetric = "{metric}"\nmax_drop = {max_drop}\nby = {by}\n'
        for metric in ("roc_auc", "recall")
        for by in ([], ["region"], ["plan"])
    )
    data = f'[data]\n{source}\nlabel = "y"\nscore = ["champion", "challenger"]\ntime = "at"\n'
    (folder / "audit.toml").write_text(f"{data}{rules}[output]\nformats = []\n")
    return folder / "audit.toml"


def fill(folder, random, numbers, auc=AUC):
    """Write these nights, and give their days."""
    days = [START + timedelta(number) for number in numbers]
    for day in days:
        night(random, day, auc).write_parquet(folder / f"days/{day}.parquet", mkdir=True)
    return days


def healthy(folder, random, max_drop, nights):
    days = fill(folder, random, range(REFERENCE + nights))[REFERENCE:]
    pe.run_audit(write_config(folder, max_drop), days[-1], since=days[0])
    checks = pe.audit_history(folder / "audits")
    assert checks["rule"].count() == 32 * nights and checks["status"].is_in(["pass", "fail"]).all()
    failed = checks.filter(status="fail")
    alarms = failed.filter(pl.col("since") == pl.col("date"))["date"].n_unique()
    print(f"{nights} healthy nights: {alarms} raised an alarm, {failed['date'].n_unique()} ended failed")


def breaks(folder, random, max_drop, trials, followed):
    """Each break has a reference of its own. The first few are followed night by night."""
    caught = by_overall = lasting = gaps = 0
    for trial in range(trials):
        shutil.rmtree(folder / "audits", ignore_errors=True)
        fill(folder, random, range(REFERENCE))
        days = fill(folder, random, range(REFERENCE, REFERENCE + 1 + LATER * (trial < followed)), AUC - FALL)
        config = write_config(folder, max_drop)
        pe.run_audit(config, days[-1], since=days[0])
        checks = pe.audit_history(folder / "audits").filter(model="champion", status="fail")
        overall = checks.filter(pl.col("segment").is_null(), metric="roc_auc")["date"].to_list()
        caught += days[0] in checks["date"].to_list()
        by_overall += days[0] in overall
        if trial < followed:
            lasting += days[-1] in overall
            gaps += sum(day not in overall for day in days if overall and day > overall[0])
    print(f"{trials} falls of {FALL}: the first night failed in {caught}, on overall AUC in {by_overall}")
    print(f"{followed} followed: {lasting} still failed {LATER} nights later, with {gaps} false recoveries")


def cost(folder, random):
    """The same last night, with a month and with three years stored before it."""
    sources = {
        "Hive folders": 'source = "hive"',
        "{date} in the path": 'source = "hive/day={date}"',
        "a glob of daily files": 'source = "flat/*.parquet"',
        "SQLite, indexed": 'source = "rows.db"\ntable = "scores"',
    }
    seconds, stored = {name: [] for name in sources}, 0
    with closing(sqlite3.connect(folder / "rows.db")) as database:
        database.execute("CREATE TABLE scores (y, champion, challenger, region, plan, at)")
        database.execute("CREATE INDEX by_time ON scores (at)")
        for days in (31, 1096):
            for day in (START - timedelta(back) for back in range(stored, days)):
                rows = night(random, day)
                rows.write_parquet(folder / f"hive/day={day}/0.parquet", mkdir=True)
                rows.write_parquet(folder / f"flat/{day}.parquet", mkdir=True)
                text = rows.with_columns(pl.col("at").dt.to_string("%F %T"))
                database.executemany("INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?)", text.rows())
            database.commit()
            stored = days
            for name, source in sources.items():
                seconds[name].append(median(timed(write_config(folder, 0.02, source)) for _ in range(5)))
    for name, (month, years) in seconds.items():
        print(f"{name}: {month:.2f} CPU seconds with a month stored, {years:.2f} with three years")


def stored_cost(folder, random):
    """A night of 200 checks, with a month and with three years of results behind it."""
    rules = '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\nby = "shop"\n'
    data = '[data]\nsource = "days/{date}.parquet"\nlabel = "y"\nscore = ["champion", "challenger"]\ntime = "at"\n'
    (config := folder / "audit.toml").write_text(f"{data}{rules}[window]\nmin_rows = 50\n[output]\nformats = []\n")
    for day in (START - timedelta(back) for back in range(REFERENCE + 2)):
        night(random, day).with_columns(shop=pl.row_index() % 100).write_parquet(
            folder / f"days/{day}.parquet", mkdir=True
        )
    result = pe.run_audit(config, START - timedelta(1))
    text = (result.folder / "result.json").read_text()
    for days in (31, 1096):
        for day in (result.date - timedelta(back) for back in range(1, days)):
            (folder / f"audits/{day}").mkdir(exist_ok=True)
            (folder / f"audits/{day}/result.json").write_text(text.replace(str(result.date), str(day)))
        print(f"200 checks, {days:,} nights stored: {median(timed(config) for _ in range(5)):.2f} CPU seconds")


def timed(config):
    began = time.process_time()
    assert pe.run_audit(config, START).rows["reference"] == REFERENCE * ROWS
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-drop", type=float, default=0.02)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--breaks", type=int, default=100)
    parser.add_argument("--followed", type=int, default=10, help=f"breaks to follow for {LATER} more nights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cost", action="store_true", help="time a night instead")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    random = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        if options.cost:
            with tempfile.TemporaryDirectory() as other:
                stored_cost(Path(other), random)
            return cost(Path(scratch), random)
        if options.nights:
            healthy(Path(scratch), random, options.max_drop, options.nights)
        return breaks(Path(scratch), random, options.max_drop, options.breaks, min(options.followed, options.breaks))


if __name__ == "__main__":
    main()
