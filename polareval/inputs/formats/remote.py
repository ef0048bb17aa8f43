"""Files in cloud storage, and Delta tables anywhere. Polars fetches them, with credentials from the environment."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.formats import files
from polareval.inputs.formats.files import File, Format, Scratch

_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "azure", "abfs", "abfss", "http", "https")
_SUFFIXES: dict[Format, str] = {
    "parquet": "parquet|pq|parq",
    "arrow": "arrow|ipc|feather",
    "text": r"(csv|tsv|tab|psv|txt|json|jsonl|ndjson)(\.gz)?",
}
_ANY_DATA = r"(?i)\.(parquet|pq|parq|arrows?|ipc|feather|[ctp]sv|tab|(nd)?jsonl?|xls[xmb]?|ods)(\.(gz|bz2|xz|zst))?$"
_REQUESTS = 16  # at a time, since each is mostly a wait
# Tables that keep replaced and deleted rows in their folder, by what gives each away.
_LOGS = {"Delta": "_delta_log/*.json", "Iceberg": "metadata/[v0-9]*.metadata.json", "Hudi": ".hoodie/*.properties"}

T = TypeVar("T")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]+://", location) is not None


def check_url(url: str) -> None:
    """A URL is shown in reports and errors, so one with a secret is refused, and not quoted."""
    scheme, _, rest = url.partition("://")
    if scheme not in _SCHEMES:
        raise PolarevalError(
            f"Cannot read a {scheme}:// URL. Use a path, or s3://, gs://, az://, abfss:// or https://."
        )
    has_user = "@" in rest.partition("/")[0] and not scheme.startswith("abfs")  # Azure writes container@account
    has_query = "?" in rest if scheme.startswith("http") else re.search(r"\?[^/]*=", rest)
    if has_user or has_query or re.match(r"[^/]*:.*@", rest):
        raise PolarevalError(
            "A URL cannot have a password or a query. Give credentials in the environment, "
            "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def find(patterns: Sequence[str], scratch: Scratch) -> tuple[list[tuple[str, pl.LazyFrame]], list[File]]:
    """The Delta tables behind paths, globs and URLs, each with its name, and the files outside any."""
    if list(patterns) == ["-"]:
        return [], files.find(patterns, scratch)
    table_of = cache(_table_of)
    tables: dict[str, list[str]] = {}
    plain = []
    for location in dict.fromkeys(chain.from_iterable(_each(expand, patterns))):
        if location.endswith("/"):
            tables.setdefault(location, []).append(location)
        elif _format(location) == "parquet" and (root := _enclosing(location, table_of)):
            tables.setdefault(root, []).append(location)
        else:
            plain.append(location)
    urls = list(filter(is_url, plain))
    local = [location for location in plain if not is_url(location)]
    if texts := [url for url in urls if _format(url) == "text"]:
        local += _each(partial(_download, scratch.path()), texts)
    found = files.find(local, scratch) if local else []
    found += [
        File(url, Path(), form, partitions(url), url) for url in urls if (form := _format(url)) != "text" and form
    ]
    return [(root, _delta(root, chosen)) for root, chosen in tables.items()], found


def expand(pattern: str) -> list[str]:
    """The files behind a path, folder, glob or URL. A whole Delta table is one entry, which ends in a slash."""
    if not is_url(pattern):
        folder = os.path.expanduser(pattern)  # noqa: PTH111  (Path.expanduser raises on "~$book.xlsx")
        if pattern and Path(folder).is_dir() and (table := _table_of(f"{Path(folder).resolve()}/")):
            return [table]
        return list(map(str, files.expand(pattern)))
    if found := _expand_url(pattern):
        return found
    raise PolarevalError(f'There is no Parquet, Arrow, CSV or JSON file, and no Delta table, at "{pattern}".')


def present(pattern: str) -> list[str]:
    """As `expand`, but with no error where nothing is there. A store that cannot be reached is still one."""
    if not is_url(pattern):
        with suppress(PolarevalError):
            return expand(pattern)
        return []
    return _expand_url(pattern)


def partitions(location: str) -> dict[str, str | None]:
    """The keys and values of the Hive folders above a file."""
    return files.partitions(Path("/", location.partition("://")[2]) if is_url(location) else Path(location))


def _each(work: Callable[[str], T], locations: Sequence[str]) -> list[T]:
    if not any(map(is_url, locations)):
        return list(map(work, locations))
    with ThreadPoolExecutor(_REQUESTS) as pool:
        return list(pool.map(work, locations))


def _expand_url(url: str) -> list[str]:
    check_url(url)
    if _format(url) and not re.search(r"[*?]", url) and _exists(url):
        return [url]
    if url.startswith("http"):
        return []
    folder, wild = url.rstrip("/") + "/", re.search(r"[*?[]", url)
    if not wild and _table_of(folder):
        return [folder]
    # A glob may match files, folders of them, or both. Of a folder's files, only those of a data format count.
    named = _listed(url, url) if wild else []
    below = [each for each in _listed(f"{folder}**/*", url) if re.search(_ANY_DATA, each)]
    fixed = url.rfind("/", 0, wild.start()) + 1 if wild else len(folder)
    found = [each for each in sorted({*named, *below}) if files.is_data(Path(each[fixed:]))]
    if other := next((each for each in found if not _format(each)), None):
        raise PolarevalError(f"{other} is not named as Parquet, Arrow, CSV or JSON, plain or in .gz. Download it.")
    return found


def _exists(url: str) -> bool:
    """By a look at its last bytes, which needs no right to list the store."""
    with _fetching(url):
        try:
            pl.scan_parquet(url, glob=False).collect_schema()
        except FileNotFoundError:
            return False
        except pl.exceptions.ComputeError:  # it is there, and of another format
            pass
    return True


def _format(location: str) -> Format | None:
    return next((form for form, ends in _SUFFIXES.items() if re.search(rf"(?i)\.({ends})$", location)), None)


def _listed(pattern: str, name: str) -> list[str]:
    from polareval.inputs.formats.listing import listed  # late, so that its unstable API cannot harm local files

    with _fetching(name):
        return listed(pattern)


def _download(folder: Path, url: str) -> str:
    """Copy a text file under its own name and folders, to be read by the same rules as a local one."""
    parts = re.split(r"[/\\:]", url)
    copy = folder.joinpath(*(part for part in parts if part != ".."))
    with _fetching(url):
        pl.scan_lines(url, glob=False).sink_csv(
            copy, include_header=False, quote_style="never", mkdir=True, check_extension=False
        )
    return str(copy)


def _enclosing(location: str, table_of: Callable[[str], str | None]) -> str | None:
    """The Delta table in whose folder a file lies."""
    if location.startswith(("http://", "https://")):
        return None
    path = location if is_url(location) else Path(location).resolve().as_posix()
    folders = [path[: slash.end()] for slash in re.finditer(r"(?<![:/])/", path)]
    # No table starts at a partition, so a look there would only cost a request.
    looks = (table_of(folder) for folder in reversed(folders) if not re.search(r"=[^/]*/$", folder))
    return next(filter(None, looks), None)


def _table_of(folder: str) -> str | None:
    """The folder, if it is a Delta table."""
    for kind, log in _LOGS.items():
        try:
            found = _listed(folder + log, folder) if is_url(folder) else any(Path(folder).glob(log))
        except PolarevalError as error:
            if "403 Forbidden" in str(error):  # the right to read a file need not come with that to list above it
                return None
            raise
        if found and kind != "Delta":
            raise PolarevalError(
                f'"{folder}" is a table of Apache {kind}, whose files include old rows. Pass its rows as a frame.'
            )
        if found:
            return folder
    return None


def _delta(root: str, chosen: Sequence[str]) -> pl.LazyFrame:
    """The table's current rows: all, or those of the partitions that the chosen files make up."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise PolarevalError(f'"{root}" is a Delta table, which needs a reader: pip install deltalake') from None
    with _fetching(root):
        if root in chosen:
            rows = pl.scan_delta(root)
            rows.collect_schema()  # reads the log now, where its faults are explained
            return rows
        table = DeltaTable(root)
        rows = pl.scan_delta(root, version=table.version())
        schema, keys = rows.collect_schema(), table.metadata().partition_columns
        live = pl.DataFrame(table.get_add_actions(flatten=True))
    wanted = {(each if is_url(each) else Path(each).resolve().as_posix()).removeprefix(root) for each in chosen}
    taken = pl.Series([unquote(path) in wanted for path in live["path"]], dtype=pl.Boolean)
    if not taken.any():
        raise PolarevalError(f'The Delta table "{root}" no longer holds {listing(sorted(wanted), 2)}.')
    if taken.all():
        return rows
    values = live.select(pl.col(f"partition.{key}").cast(schema[key]).alias(key) for key in keys)
    if not keys or values.filter(taken).join(values.filter(~taken), keys, how="semi", nulls_equal=True).height:
        raise PolarevalError(f'"{root}" is a Delta table. Name all of it or whole partitions, not single files.')
    values = values.filter(taken).unique()
    # The filters spare the other partitions' files; the join keeps only the combinations that were chosen.
    near = rows.filter(pl.col(key).is_in(values[key].implode(), nulls_equal=True) for key in keys)
    return near.join(values.lazy(), keys, how="semi", nulls_equal=True, maintain_order="left")


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    """Polars and Delta raise errors of many types. None is chained on, as a store's reply may quote keys."""
    try:
        yield
    except PolarevalError:
        raise
    except Exception as error:
        if "invalid utf8" in str(error):
            raise PolarevalError(f"{name} is not UTF-8 text, as a file behind a URL must be. Download it.") from None
        if silent := re.search(r"(?s)Error performing \w+ (https?://[^/\s]+).*error sending request", str(error)):
            raise PolarevalError(f"Cannot read {name}: no answer from {silent[1]}.") from None
        raise PolarevalError(f"Cannot read {name}: {files.cause(error)}.") from None
