"""Choose the files that can hold some days, so that the years before them are never opened."""

import glob
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import polars as pl

from polareval.audit.sources.origin import Origin
from polareval.audit.window import Cut
from polareval.inputs.formats import remote
from polareval.inputs.formats.files import reading
from polareval.inputs.sources import Kind, open_source

_DATE = re.compile(r"\{date(?::([^}]+))?\}")
_TEXT = re.compile(r"(?i)\.([ct]sv|txt|(nd)?jsonl?|xls[xmb]?)(\.\w{2,3})?$")


def scan(origin: Origin, kinds: Mapping[str, Kind], cut: Cut, *, stream: bool) -> pl.LazyFrame | None:
    """At least the rows of the cut's days; None if no file can hold any."""
    days = sorted({day for span in cut.widened for day in span})
    paths = [path for source in origin.sources for path in _matches(origin.folder, source, days)]

    def opened(chosen: list[str], kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        source = open_source(chosen, list(kinds), origin.options)
        # No filter spares text its parsing, and a scan would parse it twice: to check it, then to read it.
        whole = _TEXT.search(chosen[0]) and not (source.large or stream)
        return source.read(kinds).lazy() if whole else source.scan(kinds)

    if days:
        time, folders = cut.time, list(map(remote.partitions, paths))
        keys = [origin.partition] if origin.partition else sorted(folders[0] if folders else [], key=time.__ne__)
        for key in keys:
            dates = [_date(folder.get(key)) for folder in folders]
            if None in dates and key != time:
                continue
            wanted = {day for span in cut.spans for day in span} if key == time else set(days)
            near = [path for path, day in zip(paths, dates, strict=True) if day is None or day in wanted]
            trusted = key in (time, origin.partition)
            if trusted or (near and time and _tracks(opened(near, {time: "time", key: "time"}))):
                paths = near
                break
    return opened(paths, kinds) if paths else None


def _matches(folder: Path, source: str, days: Sequence[date]) -> list[str]:
    """The files behind a source. Where it has a `{date}`, those of each day that has any."""
    if not days:
        return remote.expand(_anchored(folder, _DATE.sub(_any_day, source)))
    if not _DATE.search(source):
        return remote.expand(_anchored(folder, source))
    patterns = dict.fromkeys(_dated(source, day) for day in days)
    return [path for pattern in patterns for path in remote.present(_anchored(folder, pattern))]


def _dated(source: str, day: date) -> str:
    return _DATE.sub(lambda field: day.strftime(field[1] or "%Y-%m-%d"), source)


def _any_day(field: re.Match[str]) -> str:
    return re.sub(r"(%-?\w)+", "*", field[1] or "%Y-%m-%d")


def _anchored(folder: Path, source: str) -> str:
    """A path starts at the config's folder, which is never a pattern itself."""
    if remote.is_url(source):
        return source
    path = Path(source).expanduser()
    plain = (folder / path).exists() or not re.search(r"[*?[]", source)
    return str(folder / path if plain else glob.escape(str(folder)) / path)


def _date(text: str | None) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text or "")
    return None


def _tracks(rows: pl.LazyFrame) -> bool:
    """Whether the folders' dates are the rows' own, and not, say, those of their loading."""
    with reading("the source"):
        apart = (pl.nth(0).cast(pl.Date) - pl.nth(1).cast(pl.Date)).dt.total_days().abs().max()
        return (rows.select(apart).collect().item() or 0) <= 1
