"""Choose the files that can hold some days, so that the years before them are never opened."""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import polars as pl

from polareval.audit.config import Config
from polareval.audit.window import Days
from polareval.errors import PolarevalError
from polareval.inputs.formats import files
from polareval.inputs.sources import Kind, open_source

_DATE = re.compile(r"\{date(?::([^}]+))?\}")
_TEXT = re.compile(r"(?i)\.([ct]sv|txt|(nd)?jsonl?|xls[xmb]?)(\.\w{2,3})?$")


def scan(config: Config, kinds: dict[str, Kind], spans: Sequence[Days]) -> pl.LazyFrame | None:
    """At least the rows of these days; None if no file can hold any."""
    days = sorted({day for span in config.window.widened(spans) for day in span})
    paths = [path for source in config.sources for path in _matches(config.path.parent, source, days)]

    def opened(chosen: Sequence[Path], kinds: dict[str, Kind]) -> pl.LazyFrame:
        source = open_source(list(chosen), list(kinds), config.options)
        # No filter spares text its parsing, and a scan would parse it twice: to check it, then to read it.
        whole = _TEXT.search(chosen[0].name) and not (source.large or config.roles.approximate)
        return source.read(kinds).lazy() if whole else source.scan(kinds)

    if time := config.roles.time:
        folders = [files.partitions(path) for path in paths]
        keys = [config.partition] if config.partition else sorted(folders[0] if folders else [], key=time.__ne__)
        for key in keys:
            dates = [_date(folder.get(key)) for folder in folders]
            if None in dates and key != time:
                continue
            wanted = {day for span in spans for day in span} if key == time else set(days)
            near = [path for path, day in zip(paths, dates, strict=True) if day is None or day in wanted]
            trusted = key in (time, config.partition)
            if trusted or (near and _tracks(opened(near, {time: "time", key: "time"}))):
                paths = near
                break
    return opened(paths, kinds) if paths else None


def _matches(folder: Path, source: str, days: Sequence[date]) -> list[Path]:
    """The files behind a source. Where it has a `{date}`, those of each day that has any."""
    if not _DATE.search(source) or not days:
        return _expand(folder, source)
    found: list[Path] = []
    for pattern in dict.fromkeys(_dated(source, day) for day in days):
        with suppress(PolarevalError):
            found += _expand(folder, pattern)
    return found


def _dated(source: str, day: date) -> str:
    return _DATE.sub(lambda field: day.strftime(field[1] or "%Y-%m-%d"), source)


def _expand(folder: Path, source: str) -> list[Path]:
    """The config's own folder is never a pattern."""
    path = Path(source).expanduser()
    plain = (folder / path).exists() or not re.search(r"[*?[]", source)
    return files.expand(str(folder / path if plain else glob.escape(str(folder)) / path))


def _date(text: str | None) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text or "")
    return None


def _tracks(rows: pl.LazyFrame) -> bool:
    """Whether the folders' dates are the rows' own, and not, say, those of their loading."""
    with files.reading("the source"):
        apart = (pl.nth(0).cast(pl.Date) - pl.nth(1).cast(pl.Date)).dt.total_days().abs().max()
        return (rows.select(apart).collect().item() or 0) <= 1
