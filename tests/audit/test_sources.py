"""Every source gives the same night, cut in the right time zone, and is asked for that night alone."""

import logging
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import psycopg
import pytest
from sklearn.metrics import roc_auc_score

from polareval.audit.secrets import redacted

PASSWORD = "Tr0ub4dor"
NEW_YORK = 'reference = "4d"\ntimezone = "America/New_York"'


def assert_the_eighth_in_new_york(result, frame):
    """The clocks went forward that day, so it had 23 hours."""
    day = pl.col("at").dt.convert_time_zone("America/New_York").dt.day()
    night, before = frame.filter(day == 8), frame.filter(day.is_between(4, 7))
    assert result.errors == []
    assert (result.rows["total"], result.rows["reference"]) == (night.height, before.height)
    assert result.checks.select("value", "reference").row(0) == pytest.approx(
        [roc_auc_score(part["y"], part["gbm"]) for part in (night, before)], abs=1e-4
    )


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("UTC", "2026-03-08", 24),
        ("America/New_York", "2026-03-08", 23),
        ("America/New_York", "2026-11-01", 25),
        ("America/Santiago", "2026-09-06", 23),  # a day with no midnight
        ("America/Havana", "2026-11-01", 25),  # a day with two
        ("Australia/Lord_Howe", "2026-10-04", 23.5),
    ],
)
def test_a_day_is_as_long_as_its_time_zone_makes_it(audit, cli, zone, day, hours):
    minutes = pl.datetime_range(datetime(2026, 3, 1), datetime(2026, 12, 1), "5m", time_zone="UTC", eager=True)
    frame = pl.DataFrame({"at": minutes}).with_columns(y=pl.row_index() % 2, gbm=0.5)
    audit.write(frame, '[[rules]]\nmetric = "roc_auc"\nmin = 0.5', window=f'timezone = "{zone}"')
    assert cli("audit", audit.config, "--date", day).exit_code == 0
    assert f'"total": {hours * 12:.0f},' in (audit.output / day / "result.json").read_text()


@pytest.mark.parametrize(
    ("written", "window"),
    [
        (pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"), ""),
        (pl.col("at").dt.replace_time_zone(None), ""),
        (
            pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.replace_time_zone(None),
            'stored_timezone = "Asia/Tokyo"',
        ),
        (pl.col("at").dt.convert_time_zone("America/New_York").dt.date(), ""),
        (pl.col("at").dt.convert_time_zone("America/New_York").dt.to_string("%Y-%m-%dT%H:%M:%S%:z"), ""),
    ],
)
@pytest.mark.parametrize("source", ["rows.parquet", "rows.csv"])
def test_times_mean_the_same_however_they_are_written(audit, nights, written, window, source):
    frame = nights()
    frame.with_columns(written).write_csv(audit.folder / "rows.csv")
    audit.write(frame.with_columns(written), source=source, window=f"{NEW_YORK}\n{window}")
    assert_the_eighth_in_new_york(audit.run(8), frame)


def test_a_glob_is_taken_from_the_folder_of_the_config(audit, nights):
    frame, audit = nights(), type(audit)(audit.folder / "team [a]")
    audit.write(source="day-*.parquet", window=NEW_YORK)
    for (day,), part in frame.group_by(pl.col("at").dt.day()):
        part.write_parquet(audit.folder / f"day-{day}.parquet")
    assert_the_eighth_in_new_york(audit.run(8), frame)


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("hive/day={}/0.parquet", {"source": "hive"}),
        ("hive/day={}/0.csv", {"source": "hive/*/*.csv", "partition": "day"}),
        ("flat/scores-{}.csv", {"source": "flat/scores-{date}.csv"}),
        ("hive/m={0:%m}/d={0:%d}/0.parquet", {"source": "hive/m={date:%m}/d={date:%d}"}),
    ],
)
def test_files_of_other_days_are_never_opened(audit, nights, layout, keys):
    frame = nights(16, rows=300)
    for (day,), part in frame.group_by(pl.col("at").dt.date()):
        path = audit.folder / layout.format(day)
        path.parent.mkdir(parents=True, exist_ok=True)
        (part.write_csv if path.suffix == ".csv" else part.write_parquet)(path)
        if not 3 <= day.day <= 9:
            path.write_bytes(b"")
    assert_the_eighth_in_new_york(audit.write(**keys, window=NEW_YORK).run(8), frame)
    assert audit.run(40).status == "error"


def test_the_time_column_may_be_a_hive_folder(audit, nights):
    frame = nights().with_columns(pl.col("at").dt.date())
    for (day,), part in frame.partition_by("at", as_dict=True, include_key=False).items():
        part.write_parquet(audit.folder / f"hive/at={day}/0.parquet", mkdir=True)
    (audit.folder / "hive/at=2026-03-09/0.parquet").write_bytes(b"PAR1")  # still being written
    assert audit.write(source="hive").run(8).rows["reference"] == 4 * 600


def test_folders_by_date_of_loading_hide_no_rows(audit, nights):
    frame = nights(20, rows=300)
    late = pl.duration(days=pl.row_index() % 2 * 6)
    frame.with_columns(loaded=pl.col("at").dt.date() + late).write_parquet(audit.folder / "hive", partition_by="loaded")
    assert_the_eighth_in_new_york(audit.write(source="hive", window=NEW_YORK).run(8), frame)


@pytest.fixture
def sqlite(audit, monkeypatch):
    """Fill a SQLite table, and collect the statements that are run on it from then on."""
    statements, connect = [], sqlite3.connect

    class Traced(sqlite3.Cursor):
        def execute(self, *arguments):
            statements.append(arguments)
            return super().execute(*arguments)

    class Connection(sqlite3.Connection):
        def cursor(self):
            return super().cursor(Traced)

    def fill(frame):
        with closing(connect(audit.folder / "rows.db")) as database, database:
            database.execute('CREATE TABLE "my ""scores" (at, region, y, gbm, logit)')
            database.execute('CREATE INDEX by_time ON "my ""scores" (at)')
            database.executemany('INSERT INTO "my ""scores" VALUES (?, ?, ?, ?, ?)', frame.rows())
        monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Connection))
        return statements

    return fill


@pytest.mark.parametrize(
    "written",
    [
        pl.col("at").dt.to_string("%Y-%m-%d %H:%M:%S"),
        pl.col("at").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"),
        pl.col("at").dt.convert_time_zone("Pacific/Kiritimati").dt.to_string("%Y-%m-%d %H:%M:%S%:z"),
        pl.col("at").dt.convert_time_zone("Etc/GMT+12").dt.to_string("%Y-%m-%d %H:%M:%S%:z"),
        pl.col("at").dt.epoch("s"),
        pl.col("at").dt.epoch("ms"),
    ],
)
def test_sqlite_is_read_once_through_its_index_with_bound_parameters(audit, nights, sqlite, written):
    frame = nights()
    statements = sqlite(frame.with_columns(written))
    audit.write(source="rows.db", table='my "scores', window=NEW_YORK, segments=["region"], formats=["html"])
    assert_the_eighth_in_new_york(audit.run(8), frame)
    ((query, bounds),) = statements
    assert "2026" not in query and "logit" not in query
    with closing(sqlite3.connect(audit.folder / "rows.db")) as database:
        plan = str(database.execute(f"EXPLAIN QUERY PLAN {query}", bounds).fetchall())
    assert "USING INDEX by_time" in plan and "SCAN" not in plan


def test_sqlite_says_what_is_missing(audit, nights, sqlite, monkeypatch):
    sqlite(nights().with_columns(pl.col("at").dt.epoch("s")))
    monkeypatch.setenv("DB", "sqlite:///rows.db")
    keys = {"source": None, "url_env": "DB", "table": 'my "scores'}
    assert 'Did you mean "gbm"?' in audit.write(**keys, score="gbn").run(8).errors[0]
    assert "no such table" in audit.write(**keys | {"table": "t"}).run(8).errors[0]
    assert "no rows on 2026-03-30" in audit.write(**keys).run(30).errors[0]
    monkeypatch.setenv("DB", "sqlite:///other.db")
    assert "no SQLite file" in audit.run(8).errors[0] and not (audit.folder / "other.db").exists()
    monkeypatch.delenv("DB")
    assert audit.run(8).errors == ["The environment variable DB is not set."]


@pytest.fixture(scope="module")
def postgres(program, nights):
    """A server of our own on loopback: its host and port, and its log of statements."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, pg_ctl = (program(name, *folders) for name in ("initdb", "pg_ctl"))
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)

        def run(*command):
            subprocess.run([*command, "-D", "data"], user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        run(
            initdb,
            "-U",
            "auditor",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "--no-sync",
            "--no-locale",
            "-EUTF8",
        )
        settings = f"-h 127.0.0.1 -p {port} -k '' -c log_statement=all -c timezone=Asia/Tokyo -c fsync=off"
        run(pg_ctl, "start", "-w", "-l", "log", "-o", settings)
        try:
            with psycopg.connect(f"postgresql://auditor:{PASSWORD}@127.0.0.1:{port}/postgres") as database:
                database.execute(
                    'CREATE SCHEMA ml; CREATE TABLE ml.scores (at timestamptz, region text, y int, "100% gbm" numeric)'
                )
                with database.cursor().copy("COPY ml.scores FROM STDIN (FORMAT csv)") as copy:
                    copy.write(nights().drop("logit").write_csv(include_header=False))
                database.execute(
                    "CREATE VIEW ml.typed AS SELECT *, at AT TIME ZONE 'UTC' AS naive, y::bool AS truth, "
                    "(at AT TIME ZONE 'America/New_York')::date AS day, "
                    "md5(region)::uuid AS key FROM ml.scores"
                )
            yield f"127.0.0.1:{port}", Path(home, "log")
        finally:
            run(pg_ctl, "stop", "-w", "-m", "immediate")


@pytest.mark.parametrize(("time", "label"), [("at", "y"), ("naive", "truth"), ("day", "y")])
def test_postgres_gets_one_query_with_the_window_as_parameters(audit, nights, postgres, monkeypatch, time, label):
    address, log = postgres
    monkeypatch.setenv("DB", f"postgresql+psycopg://auditor:{PASSWORD}@{address}/postgres")
    keys = {"time": time, "label": label, "score": "100% gbm", "segments": ["key"], "formats": ["html"]}
    audit.write(source=None, url_env="DB", table="ml.typed", window=NEW_YORK, **keys)
    before = len(log.read_text())
    assert_the_eighth_in_new_york(audit.run(8), nights())
    statements = log.read_text()[before:]
    assert statements.count(f'WHERE (("{time}" >= $1 AND "{time}" < $2)') == 1
    assert "BEGIN READ ONLY" in statements
    assert not any(PASSWORD.encode() in path.read_bytes() for path in audit.output.glob("*/*"))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://auditor:Xyzzy7@{address}/postgres", "authentication failed"),
        ("postgresql://auditor:Xyzzy7%Plugh9@{address}/postgres", "percent-encoded"),
        ("postgresql://auditor:Xyzzy7 Plugh9@{address}/postgres", "spaces"),
        ("postgresql://{address}/postgres?user=auditor&password=Xyzzy7&Plugh9", "separator"),
        ("postgresql://{address}/Xyzzy7/Plugh9@db?user=auditor&password=" + PASSWORD, "Cannot read"),
        ("postgresql://auditor:Xyzzy7@[127.0.0.1/postgres", "IPv6"),
        ("mysql://auditor:Xyzzy7@{address}/postgres", "must start with"),
    ],
)
def test_a_secret_in_a_drivers_error_goes_no_further(audit, postgres, webhook, monkeypatch, caplog, url, cause):
    caplog.set_level(logging.DEBUG, "polareval")
    monkeypatch.setenv("DB", url.format(address=postgres[0]))
    result = audit.write(source=None, url_env="DB", table="t", formats=["html"], more=webhook.config).run(8)
    assert cause in result.errors[0]
    files = [path.read_text() for path in audit.output.rglob("*.*") if path.suffix in (".json", ".html")]
    everything = " ".join([repr(result), caplog.text, str(webhook.messages), *files]).lower()
    assert len(files) == 3 and not any(word in everything for word in ("xyzzy", "plugh", PASSWORD.lower()))


@pytest.mark.parametrize("password", ["Xyzzy7@Plugh9", "Xyzzy7/Plugh9", "Xyzzy7%40Plugh9", "Xyzzy7:Plugh9#?"])
@pytest.mark.parametrize("form", ["postgresql://me:{}@db:5432/ml", "postgres://db?password={}"])
def test_the_pieces_of_a_password_are_hidden_too(password, form):
    error = 'failed to resolve host "plugh9@db": invalid port "Xyzzy7"'
    hidden = redacted(error, form.format(password))
    assert hidden.startswith('failed to resolve host "***@') and hidden.endswith('invalid port "***"')


def test_a_password_is_hidden_where_the_host_was_left_out():
    assert redacted('invalid port "Xyzzy7"', "postgresql://me:Xyzzy7/ml") == 'invalid port "***"'


@pytest.mark.spark
def test_a_spark_table_is_filtered_by_spark(audit, nights, spark):
    from polareval.audit.config import load_config
    from polareval.audit.sources.loading import load

    frame = nights(20, broken=[8], where="west")
    frame = frame.with_columns(y=pl.when(pl.col("at") < datetime(2026, 3, 20, tzinfo=UTC)).then("y"))
    for (day,), part in frame.group_by(pl.col("at").dt.date()):
        part.write_parquet(audit.folder / f"hive/day={day}/0.parquet", mkdir=True)
    spark.read.parquet(str(audit.folder / "hive")).createOrReplaceTempView("scores")
    rules = (
        '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\n[[rules]]\nmetric = "recall"\nmax_drop = 0.02\n'
        'by = "region"\n[[rules]]\nmetric = "score_psi"\nmax = 0.2'
    )
    local = audit.write(frame, rules, window=NEW_YORK).run(8)
    keys = {"source": None, "spark_table": "scores", "partition": "day", "formats": ["html"]}
    result = audit.write(None, rules, window=NEW_YORK, **keys).run(8)
    assert_the_eighth_in_new_york(result, frame)
    assert (result.notes, result.reports) == ([], ["report.html"])
    assert result.checks["status"].to_list() == local.checks["status"].to_list()
    assert result.checks["value"].to_list() == pytest.approx(local.checks["value"].to_list(), abs=2e-3)

    with load(load_config(audit.config), [result.window]) as loaded:
        plan = loaded.frame._jdf.queryExecution().executedPlan().toString()
    assert "GreaterThanOrEqual(at," in plan.partition("PushedFilters")[2]
    assert "day" in plan.partition("PartitionFilters: [")[2].partition("]")[0]
