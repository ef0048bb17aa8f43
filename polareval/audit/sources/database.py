"""Fetch the rows of some days from a SQLite or PostgreSQL table, with one read-only query."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any

import polars as pl

from polareval.audit.secrets import redacted
from polareval.errors import PolarevalError, unknown

_BATCH = 100_000


@dataclass(frozen=True)
class Filter:
    """The rows whose `column` lies in any span: from its first date, up to but not including its second."""

    column: str
    spans: Sequence[tuple[date, date]]


def fetch(url: str, folder: Path, table: str, columns: Sequence[str], only: Sequence[Filter]) -> pl.DataFrame:
    """Read the columns. A SQLite path is relative to `folder`. No error gives the URL's secrets away."""
    scheme, _, rest = url.partition("://")
    dialect = scheme.partition("+")[0]  # as SQLAlchemy writes it: postgresql+psycopg
    if dialect not in ("sqlite", "postgres", "postgresql"):
        raise PolarevalError("The database URL must start with postgresql:// or sqlite:///.")
    opened = _sqlite(folder / rest.removeprefix("/")) if dialect == "sqlite" else _postgres(f"{dialect}://{rest}")
    try:
        with opened as connection:
            return _select(connection, table, columns, only)
    except PolarevalError:
        raise
    except Exception as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
    # Raised out here, so that the driver's own error is not chained to it for a traceback to print.
    raise PolarevalError(f'Cannot read the table "{table}": {redacted(cause, url)}')


@contextmanager
def _sqlite(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise PolarevalError(f'There is no SQLite file "{path.name}" in "{path.parent}".')
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=60)) as connection:
        yield connection


@contextmanager
def _postgres(url: str) -> Iterator[Any]:
    try:
        import psycopg
        from psycopg.types.numeric import FloatLoader
        from psycopg.types.string import TextLoader
    except ImportError:
        raise PolarevalError("PostgreSQL needs a driver: pip install 'polareval[postgres]'.") from None
    # Raw cursors take $1 for a parameter, and so leave a % in a column's name alone.
    with psycopg.connect(url, cursor_factory=psycopg.RawCursor) as connection:
        connection.server_cursor_factory = psycopg.RawServerCursor
        connection.read_only = True
        connection.adapters.register_loader("numeric", FloatLoader)
        connection.adapters.register_loader("uuid", TextLoader)
        connection.execute("SET TIME ZONE 'UTC'")
        connection.execute("SET cursor_tuple_fraction = 1")  # plan for all of the rows, not the first few
        yield connection


def _select(connection: Any, table: str, columns: Sequence[str], only: Sequence[Filter]) -> pl.DataFrame:
    lite = isinstance(connection, sqlite3.Connection)
    source = ".".join(map(_quoted, table.split(".")))
    present = [column[0] for column in connection.execute(f"SELECT * FROM {source} LIMIT 0").description]

    def find(name: str) -> str:
        """SQLite would take a quoted name that is no column for a piece of text."""
        alike = [column for column in present if column.casefold() == name.casefold()]
        if name not in present and len(alike) != 1:
            raise unknown("column", name, present)
        return _quoted(name if name in present else alike[0])

    conditions: list[str] = []
    bounds: list[object] = []
    for place, part in enumerate(only):
        column, ranges = find(part.column), []
        for span in part.spans:
            # A bare date compares rightly with dates, timestamps and ISO text, whatever follows the day.
            forms: list[list[object]] = [[day.isoformat() for day in span]]
            if lite and not place:  # which may also keep Unix time, and sorts every number before any text
                seconds = [int(datetime.combine(day, time(), UTC).timestamp()) for day in span]
                forms += [[*seconds], [1000 * second for second in seconds]]
            for form in forms:
                bounds += form
                first, second = (f"{'?' if lite else '$'}{len(bounds) - back}" for back in (1, 0))
                ranges.append(f"({column} >= {first} AND {column} < {second})")
        conditions.append(f"({' OR '.join(ranges)})")
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    with closing(connection.cursor() if lite else connection.cursor("polareval")) as cursor:
        cursor.execute(f"SELECT {', '.join(map(find, columns))} FROM {source}{where}", bounds)
        parts = [
            pl.DataFrame(_series(name, cells) for name, cells in zip(columns, zip(*rows, strict=True), strict=True))
            for rows in iter(lambda: cursor.fetchmany(_BATCH), [])
        ]
    return pl.concat(parts, how="vertical_relaxed") if parts else pl.DataFrame(schema=columns)


def _series(name: str, cells: Sequence[object]) -> pl.Series:
    """SQLite lets a column mix types. Numbers among text become text, so that no cell is lost."""
    types = set(map(type, cells)) - {type(None)}
    if len(types) > 1 and types != {int, float}:
        return pl.Series(name, [cell if cell is None else str(cell) for cell in cells])
    return pl.Series(name, cells, dtype=pl.Float64 if float in types else None)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
