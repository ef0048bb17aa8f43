"""Fetch the rows of some days from a SQLite or PostgreSQL table, with one read-only query and a time limit."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path, PurePath
from typing import Any, ClassVar
from urllib.parse import urlsplit

import polars as pl

from polareval.audit.secrets import redacted, secret
from polareval.audit.sources.origin import Origin, TimedOut
from polareval.audit.window import DAY, Cut, Days
from polareval.errors import PolarevalError, unknown
from polareval.inputs.sources import Kind

_BATCH = 100_000
_EPOCH = date(1970, 1, 1)
Range = tuple[object, object]  # from the first, up to but not including the second; None is no end


def fetch(origin: Origin, kinds: Mapping[str, Kind], cut: Cut, ids: pl.Series | None = None) -> pl.DataFrame:
    """At least the rows of the cut's days, or of the ids. No error gives the URL's secrets away."""
    url = secret(origin.url_env) if origin.url_env else f"sqlite:///{Path(origin.sources[0]).expanduser()}"
    scheme, _, rest = url.partition("://")
    dialect = scheme.partition("+")[0]  # as SQLAlchemy writes it: postgresql+psycopg
    if dialect == "sqlite":
        opened = _sqlite(origin.folder / rest.removeprefix("/"), origin)
    elif dialect in ("postgres", "postgresql"):
        opened = _postgres(f"{dialect}://{rest}", origin)
    else:
        raise PolarevalError("The database URL must start with postgresql:// or sqlite:///.")
    started = time.monotonic()
    try:
        with opened as table:
            times = [column for column in (cut.time, origin.partition) if column and cut.spans]
            conditions = [table.on_days(column, cut.widened) for column in times]
            rows = table.select(kinds, conditions if ids is None else [table.among(ids)])
            if times and rows.is_empty():  # any one row shows whether its time is of a form that can be read
                return table.select(kinds, [f"{table.column(cut.time)} IS NOT NULL"], "LIMIT 1")
            return rows
    except PolarevalError:
        raise
    except Exception as error:
        cause = redacted(" ".join(str(error).partition("\nLINE ")[0].split()), url)
    # Raised out here, so that the driver's own error is not chained to it for a traceback to print.
    if time.monotonic() - started >= origin.timeout * 0.95:
        raise TimedOut(
            f'Cannot read the table "{origin.table}": gave up after {origin.timeout:g} s ({cause}). '
            "If it is slow and not locked, raise timeout."
        )
    raise PolarevalError(f'Cannot read the table "{origin.table}": {cause}')


class _Table:
    """A table behind a connection. Values reach it as bound parameters, and names only if it has them."""

    mark: ClassVar[str]

    def __init__(self, connection: Any, origin: Origin) -> None:
        self.connection, self.deadline = connection, time.monotonic() + origin.timeout
        self.name = ".".join(map(_quoted, str(origin.table).split(".")))
        self.values: list[object] = []
        self.categories = self.describe()

    def describe(self) -> dict[str, str]:
        """What each column may hold, in PostgreSQL's letters: N for numbers, S for text, D for dates and times."""
        raise NotImplementedError

    def among(self, ids: pl.Series) -> str:
        """The condition that the column of this name has one of these values."""
        raise NotImplementedError

    def cursor(self) -> Any:
        return self.connection.cursor()

    def on_days(self, name: str, spans: Sequence[Days]) -> str:
        """A condition that an index can answer, and that misses no way of writing these days."""
        category, column = self.categories[self.spelt(name)], self.column(name)
        ends = [(days.first, days.last + DAY) for days in spans]
        ranges: list[Range] = []
        if category != "N":  # a bare date compares rightly with dates, timestamps and ISO text
            ranges += [(str(start), str(end)) for start, end in ends]
        if "S" in category:
            ranges += _not_iso({day.year for pair in ends for day in pair})
        if "N" in category:
            ranges += [numbers for start, end in ends for numbers in _as_numbers(start, end)]
        terms = (
            f"{column} >= {self.bind(start)}" + ("" if end is None else f" AND {column} < {self.bind(end)}")
            for start, end in ranges
        )
        return "(" + " OR ".join(f"({term})" for term in terms) + ")"

    def select(self, kinds: Mapping[str, Kind], conditions: Sequence[str], limit: str = "") -> pl.DataFrame:
        where = f"WHERE {' AND '.join(conditions)}" if conditions else ""
        values, self.values = self.values, []
        parts = []
        with closing(self.cursor()) as cursor:
            cursor.execute(f"SELECT {', '.join(map(self.column, kinds))} FROM {self.name} {where} {limit}", values)
            while rows := cursor.fetchmany(_BATCH):
                if time.monotonic() > self.deadline:
                    raise TimeoutError("rows were still coming")
                parts.append(pl.DataFrame(map(_series, kinds, zip(*rows, strict=True))))
        return pl.concat(parts, how="vertical_relaxed") if parts else pl.DataFrame(schema=list(kinds))

    def spelt(self, name: str) -> str:
        """SQLite would take a quoted name that is no column for a piece of text."""
        alike = [column for column in self.categories if column.casefold() == name.casefold()]
        if name not in self.categories and len(alike) != 1:
            raise unknown("column", name, self.categories)
        return name if name in self.categories else alike[0]

    def column(self, name: str) -> str:
        return _quoted(self.spelt(name))

    def bind(self, value: object) -> str:
        self.values.append(value)
        return f"{self.mark}{len(self.values)}"


class _Sqlite(_Table):
    mark = "?"

    def describe(self) -> dict[str, str]:
        return {column[0]: "NS" for column in self.connection.execute(f"SELECT * FROM {self.name} LIMIT 0").description}

    def among(self, ids: pl.Series) -> str:
        either = [*ids.cast(pl.String), *ids.cast(pl.Int64, strict=False).drop_nulls()]  # 7 is not '7' here
        return f"{self.column(ids.name)} IN (SELECT value FROM json_each({self.bind(json.dumps(either))}))"


class _Postgres(_Table):
    mark = "$"

    def describe(self) -> dict[str, str]:
        # From the catalogue, as SELECT * is denied to a role that was granted only some columns.
        query = (
            "SELECT attname, typcategory::text FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid "
            "WHERE attrelid = $1::regclass AND attnum > 0"
        )
        return dict(self.connection.execute(query, [self.name]).fetchall())

    def among(self, ids: pl.Series) -> str:
        return f"{self.column(ids.name)} = ANY({self.bind(ids.cast(pl.String).to_list())})"

    def cursor(self) -> Any:
        return self.connection.cursor("polareval")  # one with a name keeps the rows on the server until asked


@contextmanager
def _sqlite(path: Path, origin: Origin) -> Iterator[_Table]:
    if not path.is_file():
        raise PolarevalError(f'There is no SQLite file "{path.name}" in "{path.parent}".')

    @contextmanager
    def opened(mode: str) -> Iterator[_Table]:
        with closing(sqlite3.connect(f"{sqlite_uri(path)}?{mode}", uri=True, timeout=origin.timeout)) as connection:
            table = _Sqlite(connection, origin)
            connection.set_progress_handler(lambda: time.monotonic() > table.deadline, 100_000)
            yield table

    try:
        with opened("mode=ro") as table:
            yield table
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname != "SQLITE_READONLY_DIRECTORY":
            raise
        # In WAL mode a reader has to make the log if it is not there. With no log, the file holds every row.
        written = path.stat().st_mtime_ns
        with opened("immutable=1") as table:
            yield table
        if path.stat().st_mtime_ns != written:
            raise PolarevalError(
                f'"{path.name}" changed while it was read. Let the audit write in its folder.'
            ) from None


def sqlite_uri(path: PurePath) -> str:
    """SQLite refuses a host in a URI, and takes the server of a UNC path as part of the path."""
    parts = urlsplit(path.as_uri())
    return f"file:////{parts.netloc}{parts.path}" if parts.netloc else f"file://{parts.path}"


@contextmanager
def _postgres(url: str, origin: Origin) -> Iterator[_Table]:
    try:
        import psycopg
        from psycopg.adapt import Loader
        from psycopg.types.string import TextLoader
    except ImportError:
        raise PolarevalError("PostgreSQL needs a driver: pip install 'psycopg[binary]'") from None

    class Numeric(Loader):
        def load(self, data: Any) -> int | float | str:
            """Whole numbers are often codes and ids, which must keep every digit."""
            text = bytes(data).decode()
            if not text.lstrip("-").isdigit():
                return float(text)
            return int(text) if abs(int(text)) < 2**63 else text

    # Keepalives end the wait for a server that has gone. What the URL itself says comes first.
    patience = {"connect_timeout": max(2, round(min(origin.timeout, 60))), "keepalives_idle": 60}
    settings: dict[str, Any] = patience | psycopg.conninfo.conninfo_to_dict(url) | {"client_encoding": "utf8"}
    # Raw cursors take $1 for a parameter, and so leave a % in a column's name alone.
    with psycopg.connect(cursor_factory=psycopg.RawCursor, **settings) as connection:
        connection.server_cursor_factory = psycopg.RawServerCursor
        connection.read_only = True
        connection.adapters.register_loader("numeric", Numeric)
        connection.adapters.register_loader("uuid", TextLoader)
        # LOCAL, as a pooler may hand the session on. The last one plans for all of the rows, not the first few.
        connection.execute(
            f"SET LOCAL statement_timeout = {max(1, round(origin.timeout * 1000))}; SET LOCAL TIME ZONE 'UTC'; "
            "SET LOCAL DateStyle = 'ISO'; SET LOCAL cursor_tuple_fraction = 1"
        )
        yield _Postgres(connection, origin)


def _not_iso(years: set[int]) -> list[Range]:
    """Where no ISO date of this century sorts, but 2026/03/06, 6.3.2026 and the like of these years do."""
    gaps: list[Range] = [("", "2000-01-01"), ("2099-12-32", None)]
    for year in sorted(years):
        gaps += [(f"{year}-{month:02}-32", f"{year + month // 12}-{month % 12 + 1:02}-01") for month in range(1, 13)]
    return gaps


def _as_numbers(start: date, end: date) -> list[Range]:
    """The days as YYYYMMDD, and as Unix time in seconds, milli-, micro- and nanoseconds."""
    first, last = ((day - _EPOCH).days * 86_400 for day in (start, end))
    unix: list[Range] = [(first * 1000**power, last * 1000**power) for power in range(4)]
    return [(int(f"{start:%Y%m%d}"), int(f"{end:%Y%m%d}")), *unix]


def _series(name: str, cells: Sequence[object]) -> pl.Series:
    """SQLite lets a column mix types. Numbers among text become text, so that no cell is lost."""
    types = set(map(type, cells)) - {type(None)}
    if len(types) > 1 and types != {int, float}:
        return pl.Series(name, [cell if cell is None else str(cell) for cell in cells])
    return pl.Series(name, cells, dtype=pl.Float64 if float in types else None)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
