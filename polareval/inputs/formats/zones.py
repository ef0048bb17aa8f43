"""Stand a named time zone in for UTC offsets, which Polars cannot hold, so that days stay the writer's."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

_LENIENT = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


def zone_with(offsets: Mapping[datetime, timedelta]) -> str:
    """The first zone whose clocks show these offsets at these instants. UTC if there is none."""
    for name in _names():
        zone = ZoneInfo(name)
        if all(instant.astimezone(zone).utcoffset() == offset for instant, offset in offsets.items()):
            return name
    return "UTC"


def _names() -> Iterator[str]:
    yield "UTC"
    yield from (f"Etc/GMT{hours:+}" for hours in range(-14, 13))
    yield from _places()


@cache
def _places() -> list[str]:
    return sorted(name for name in available_timezones() if "/" in name and is_known(name))


def is_known(zone: str) -> bool:
    """Whether Polars takes this name."""
    try:
        pl.Series(dtype=pl.Datetime).dt.replace_time_zone(zone)
    except pl.exceptions.PolarsError:
        return False
    return True


def offset_of(text: str) -> timedelta:
    """An offset such as +05:30, -0800 or +01."""
    digits = text.replace(":", "").ljust(5, "0")
    return timedelta(hours=int(digits[:3]), minutes=int(digits[0] + digits[3:5]))


@contextmanager
def any_offset(schema: bytes) -> Iterator[None]:
    """Let Polars take in Arrow times at an offset such as +05:30, if this schema, in any form, may have one.

    Only `with_named_zones` can use such times. Polars has no other switch than this variable.
    """
    if _LENIENT in os.environ or not re.search(rb"[+-]\d\d:(?!00)\d\d", schema):
        yield
        return
    os.environ[_LENIENT] = "1"
    try:
        yield
    finally:
        os.environ.pop(_LENIENT, None)


def bare_offsets(schema: Mapping[str, pl.DataType]) -> dict[str, timedelta]:
    """The columns whose time zone is no name but an offset."""
    zones = {name: dtype.time_zone or "" for name, dtype in schema.items() if isinstance(dtype, pl.Datetime)}
    return {name: offset_of(zone) for name, zone in zones.items() if re.fullmatch(r"[+-][\d:]+", zone)}


def with_named_zones(frame: pl.DataFrame) -> pl.DataFrame:
    for name, offset in bare_offsets(frame.schema).items():
        times = frame[name].dt.convert_time_zone("UTC")
        zone = zone_with(dict.fromkeys(times.drop_nulls().dt.truncate("1h").unique(), offset))
        frame = frame.with_columns(times.dt.convert_time_zone(zone))
    return frame
