"""SQLite and PostgreSQL give the same night however they keep it, within a time limit, and give no secret away."""

import logging
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path, PureWindowsPath

import polars as pl
import psycopg
import pytest

from polareval.audit.secrets import redacted
from polareval.audit.sources.database import fetch, sqlite_uri
from polareval.audit.sources.origin import Origin
from polareval.audit.window import Cut
from tests.audit.new_york import NEW_YORK, assert_the_eighth_in_new_york

PASSWORD = "Tr0ub4dor"
AT = pl.col("at")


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
        AT.dt.to_string("%Y-%m-%d %H:%M:%S"),
        AT.dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"),
        AT.dt.convert_time_zone("Pacific/Kiritimati").dt.to_string("%Y-%m-%d %H:%M:%S%:z"),
        AT.dt.convert_time_zone("Etc/GMT+12").dt.to_string("%Y-%m-%d %H:%M:%S%:z"),
        AT.dt.epoch("s"),
        AT.dt.epoch("ms"),
        AT.dt.epoch("us"),
        AT.dt.epoch("ns"),
        AT.dt.convert_time_zone("America/New_York").dt.to_string("%Y%m%d").cast(pl.Int64),
        AT.dt.convert_time_zone("America/New_York").dt.to_string("%Y%m%d"),
        *(
            pl.when(pl.row_index() % 2 == 0).then(AT.dt.to_string("%F %T")).otherwise(AT.dt.to_string(f"{day} %T"))
            for day in ("%Y/%m/%d", "%Y-%-m-%-d", "%d %b %Y")
        ),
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
    sqlite(nights().with_columns(AT.dt.epoch("s")))
    monkeypatch.setenv("DB", "sqlite:///rows.db")
    keys = {"source": None, "url_env": "DB", "table": 'my "scores'}
    assert 'Did you mean "gbm"?' in audit.write(**keys, score="gbn").run(8).errors[0]
    assert "no such table" in audit.write(**keys | {"table": "t"}).run(8).errors[0]
    assert "no rows on 2026-03-30" in audit.write(**keys).run(30).errors[0]
    monkeypatch.setenv("DB", "sqlite:///other.db")
    assert "no SQLite file" in audit.run(8).errors[0] and not (audit.folder / "other.db").exists()
    monkeypatch.delenv("DB")
    assert audit.run(8).errors == ["The environment variable DB is not set."]


def test_sqlite_times_of_an_unknown_form_are_named_and_not_taken_for_no_rows(audit, nights, sqlite):
    sqlite(nights().with_columns(AT.dt.epoch("s") / 86_400 + 2_440_587.5))  # julianday()
    assert "2461100." in audit.write(source="rows.db", table='my "scores').run(8).errors[0]


def test_sqlite_in_wal_mode_is_read_from_a_folder_that_is_read_only():
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(Path(folder, "rows.db"))) as database:
            database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7 AS y")
        Path(folder).chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # no folder is closed to root
        try:
            assert fetch(Origin(Path(folder), ("rows.db",), table="t"), {"y": "label"}, Cut()).rows() == [(7,)]
        finally:
            os.seteuid(user)


def test_sqlite_takes_the_uri_of_a_unc_path(audit, nights, sqlite):
    sqlite(nights().with_columns(AT.dt.epoch("s")))
    unc = PureWindowsPath(f"/{audit.folder}/rows.db")  # POSIX reads //server/share as a local path
    with closing(sqlite3.connect(f"{sqlite_uri(unc)}?mode=ro", uri=True)) as database:
        assert database.execute('SELECT count(*) FROM "my ""scores"').fetchone() == (6000,)


def test_sqlite_gives_up_on_a_lock_and_on_a_query_without_end(audit, nights, sqlite):
    sqlite(nights().with_columns(AT.dt.epoch("s")))
    with closing(sqlite3.connect(audit.folder / "rows.db")) as database:
        database.execute(
            "CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
            "SELECT -i AS at, i AS y, i AS gbm FROM n"
        )
        assert "gave up after 0.1 s" in audit.write(source="rows.db", table="endless", timeout=0.1).run(8).errors[0]
        database.execute("BEGIN EXCLUSIVE")
        assert "database is locked" in audit.run(9).errors[0]


@pytest.mark.parametrize("kept_as", ["INTEGER", "TEXT", ""])
def test_sqlite_gives_the_labels_of_the_ids_at_hand(audit, nights, kept_as):
    frame = nights().with_row_index("id")
    with closing(sqlite3.connect(audit.folder / "labels.db")) as database, database:
        database.execute(f"CREATE TABLE outcomes (id {kept_as}, y)")
        database.executemany("INSERT INTO outcomes VALUES (?, ?)", frame.select("id", "y").rows())
    audit.write(frame.drop("y"), id="id", window=NEW_YORK, more='[labels]\nsource = "labels.db"\ntable = "outcomes"')
    assert_the_eighth_in_new_york(audit.run(8), frame)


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
        settings += " -c DateStyle=SQL,DMY"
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
                    "extract(epoch FROM at)::int AS unix, extract(epoch FROM at) * 1000 AS millis, "
                    "to_char(at AT TIME ZONE 'America/New_York', 'YYYYMMDD')::int AS digits, "
                    "to_char(at AT TIME ZONE 'UTC', 'YYYY/MM/DD HH24:MI:SS') AS words, "
                    "md5(region)::uuid AS key FROM ml.scores"
                )
            yield f"127.0.0.1:{port}", Path(home, "log")
        finally:
            run(pg_ctl, "stop", "-w", "-m", "immediate")


@pytest.mark.parametrize(
    ("time", "label"),
    [("at", "y"), ("naive", "truth"), ("day", "y"), ("unix", "y"), ("millis", "y"), ("digits", "y"), ("words", "y")],
)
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


@pytest.fixture
def owner(postgres, monkeypatch):
    """A connection that may change anything, whose URL is in the variable DB."""
    monkeypatch.setenv("DB", f"postgresql://auditor:{PASSWORD}@{postgres[0]}/postgres")
    with psycopg.connect(os.environ["DB"], autocommit=True) as connection:
        yield connection


def read(table, ids=None, **kinds):
    return fetch(Origin(Path(), url_env="DB", table=table), kinds, Cut(), ids).rows()


def test_postgres_keeps_every_digit_of_a_whole_numeric(owner):
    rows = [(101, 10**17 + 1, f"{10**30 + 1}", 0.25), (102, 10**17 + 2, f"{10**30 + 2}", 1.0)]
    owner.execute("CREATE TABLE codes (branch numeric, id numeric(18), long numeric, score numeric)")
    owner.cursor().executemany("INSERT INTO codes VALUES (%s, %s, %s, %s)", rows)
    assert repr(read("codes", branch="key", id="key", long="key", score="number")) == repr(rows)


def test_postgres_needs_a_grant_of_only_the_columns_in_use(audit, nights, owner, monkeypatch):
    owner.execute(f"CREATE ROLE narrow LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA ml TO narrow")
    owner.execute('GRANT SELECT (at, y, "100% gbm") ON ml.scores TO narrow')
    monkeypatch.setenv("DB", os.environ["DB"].replace("auditor", "narrow"))
    audit.write(source=None, url_env="DB", table="ml.scores", score="100% gbm", window=NEW_YORK)
    assert_the_eighth_in_new_york(audit.run(8), nights())


def test_postgres_gives_text_from_a_database_with_no_encoding(owner, monkeypatch):
    owner.execute("CREATE DATABASE legacy ENCODING 'SQL_ASCII' TEMPLATE template0")
    monkeypatch.setenv("DB", os.environ["DB"].removesuffix("postgres") + "legacy")
    with psycopg.connect(os.environ["DB"]) as legacy:
        legacy.execute("CREATE TABLE t AS SELECT 'Łódź' AS region".encode())
    assert read("t", region="key") == [("Łódź",)]


@pytest.mark.parametrize("kept_as", ["bigint", "text", "numeric"])
def test_postgres_gives_the_labels_of_the_ids_at_hand(owner, kept_as):
    owner.execute(f"CREATE TABLE of_{kept_as} AS SELECT n::{kept_as} AS id, n * 10 AS y FROM generate_series(1, 9) n")
    assert read(f"of_{kept_as}", pl.Series("id", ["2", "7", "11"]), y="label") == [(20,), (70,)]


def test_a_locked_table_is_waited_for_once_and_is_an_error_and_an_alert(audit, postgres, owner, webhook):
    audit.write(source=None, url_env="DB", table="ml.scores", score="100% gbm", timeout=0.2, more=webhook.config)
    with owner.transaction():
        owner.execute("LOCK ml.scores")
        assert audit.run(8, since=5).status == "error"
    assert postgres[1].read_text().count("canceling statement due to statement timeout") == 1
    assert "gave up after 0.2 s" in webhook.messages[0]["message"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://auditor:Xyzzy7@{address}/postgres", "authentication failed"),
        ("postgresql://auditor:Xyzzy7%Plugh9@{address}/postgres", "percent-encoded"),
        ("postgresql://auditor:Xyzzy7 Plugh9@{address}/postgres", "Cannot read"),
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
    assert len(files) >= 3 and not any(word in everything for word in ("xyzzy", "plugh", PASSWORD.lower()))


@pytest.mark.parametrize("password", ["Xyzzy7@Plugh9", "Xyzzy7/Plugh9", "Xyzzy7%40Plugh9", "Xyzzy7:Plugh9#?"])
@pytest.mark.parametrize("form", ["postgresql://me:{}@db:5432/ml", "postgres://db?password={}"])
def test_the_pieces_of_a_password_are_hidden_too(password, form):
    error = 'failed to resolve host "plugh9@db": invalid port "Xyzzy7"'
    hidden = redacted(error, form.format(password))
    assert hidden.startswith('failed to resolve host "***@') and hidden.endswith('invalid port "***"')


def test_a_password_is_hidden_where_the_host_was_left_out():
    assert redacted('invalid port "Xyzzy7"', "postgresql://me:Xyzzy7/ml") == 'invalid port "***"'
