"""Ways to read a column of text as dates or times. The order of day and month is never guessed."""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats.cells import Reading, exact, first_fit, holds, missing, stripped, tolerant
from polareval.inputs.formats.zones import offset_of, zone_with

_OPTION = 'date_format="{0}" (--date-format "{0}")'
_NO_DATE = f"is not a date that can be read. Give its form, such as {_OPTION.format('%d/%m/%Y %H:%M')}."
_NO_OFFSET = "has no UTC offset, though other cells have one."
_SERIAL = f"is a number. If it is a spreadsheet's serial date, pass {_OPTION.format('excel')}."
_SERIAL_DAYS = (36_526, 54_789)  # the years 2000 to 2049

# Shapes are cells with every digit turned into 0. An order names the fields of a shape's day, left to right.
_SHAPE = re.compile(
    r"(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<day>0{8}|(?:0{1,4}|[a-z]{3,9})(?:[-/., ]+(?:0{1,4}|[a-z]{3,9})){1,2}?\.?|00[a-z]{3}0{2,4})"
    r"(?:(?P<gap>[t:]|,? +)(?P<clock>00?:00(?::00)?)(?P<fraction>\.0+)?(?P<half> ?[ap]m)?"
    r"(?P<zone> ?(?:z|utc|gmt|[+-]00(?::?00)?))?)?",
    re.IGNORECASE,
)
_FIELD = re.compile("0+|[A-Za-z]+")
_CODES = {("y", 4): "%Y", ("y", 2): "%y", ("m", "name"): "%B"} | {
    (role, n): f"%{role}" for role in "md" for n in (1, 2)
}
_ORDERS = ("ymd", "dmy", "mdy")


def times(cell: pl.Expr, evidence: pl.DataFrame, date_format: str | None) -> Iterator[Reading]:
    """Readings of the time column."""
    yield Reading(pl.when(False).then(cell.str.to_date("%F", strict=False)), missing(cell))
    digits = stripped(cell).str.replace(r"^(1[0-9]{9})[.,][0-9]+$", "$1")  # Unix time, to the second
    whole = digits.str.extract(r"^(-?[0-9]+)(?:[.,]0+)?$").cast(pl.Int64, strict=False)
    if date_format == "integer":
        yield replace(tolerant(cell, whole), fault="is not an integer.")
        return
    if date_format:
        fault = f'does not match the date format "{date_format}".'
        yield replace(_given(cell, evidence, date_format), fault=fault)
        return
    if holds(tolerant(cell, whole).fits, evidence):
        compact = pl.when(whole >= 10**7).then(whole.cast(pl.String).str.to_date("%Y%m%d", strict=False))
        serial = tolerant(cell, pl.when(whole.is_between(*_SERIAL_DAYS)).then(whole))
        yield replace(serial, fault=f'{_SERIAL} If it is a period, the format is "integer".', doubt=whole > 0)
        yield tolerant(cell, pl.when(whole < 10**7).then(whole))
        yield tolerant(cell, compact)
        # Unix times from 2001 on, as logs and pandas' JSON have them.
        for unit in (10**6, 10**3, 1, 10**-3):
            since = pl.when(whole.is_between(1e15 / unit, 2e15 / unit))
            yield _days_if_midnight(cell, evidence, since.then(_from_epoch(whole, unit)))
        yield replace(tolerant(cell, compact), fault=_NO_DATE)
    elif holds(stripped(cell).str.contains(r"^[0-9]{5}([.,][0-9]+)?$") | missing(cell), evidence):
        yield replace(tolerant(cell, whole), fault=_SERIAL)
    else:
        yield _spelled(cell, evidence)


def dated_keys(cell: pl.Expr, evidence: pl.DataFrame, date_format: str | None) -> Iterator[Reading]:
    """Readings of a key as dates. It needs a day, a month and a full year, so `1.2.10` stays a version."""
    full = stripped(cell).str.contains(r"^(?:[0-9]{4}(?:[-/.]\w+){2}|\w+[-/., ]+\w+[-/., ]+[0-9]{4}\b)")
    if holds(full | missing(cell), evidence):
        if date_format not in (None, "excel", "integer"):
            yield _given(cell, evidence, str(date_format))
        yield _spelled(cell, evidence)


def _given(cell: pl.Expr, evidence: pl.DataFrame, date_format: str) -> Reading:
    if date_format == "excel":
        days = stripped(cell).str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
        # Day 25569 is 1970-01-01. A serial date is too coarse for fractions of a second.
        seconds = ((days - 25569) * 86400).round().cast(pl.Int64, strict=False)
        return _days_if_midnight(cell, evidence, _from_epoch(seconds, 10**6))
    if not re.search("%[YyGFDxs+c]", date_format):
        raise PolarevalError(
            f'"{date_format}" is not a date format with a year. Write it as for strftime, such as "%d/%m/%Y".'
        )
    form = date_format.replace(".%f", "%.f")  # Python's spelling of Polars' fraction of a second
    literal = _parsed(cell, evidence, [form])
    # The format settles the order of day and month, even where it leaves out the time of day.
    order = "".join(re.findall("%-?([ymd])", form.lower().replace("%b", "%m"))[:3])
    return first_fit([literal, _spelled(cell, evidence, order), literal], evidence)


def _from_epoch(count: pl.Expr, microseconds: float) -> pl.Expr:
    scaled = count * int(microseconds) if microseconds >= 1 else count // round(1 / microseconds)
    return scaled.cast(pl.Datetime("us"))


def _spelled(cell: pl.Expr, evidence: pl.DataFrame, order: str | None = None) -> Reading:
    """Dates in the forms that the evidence shows, in the one order of day and month that suits them all."""
    shape = stripped(cell).str.replace_all("[0-9]", "0")
    shapes = evidence.select(shape.drop_nulls().unique(maintain_order=True)).to_series()
    matches = [match for shape in shapes if (match := _SHAPE.fullmatch(shape))]
    forms = {
        each: tuple(dict.fromkeys(form for match in matches if (form := _format(match, each))))
        for each in _ORDERS
        if order in (None, each)
    }
    # 26/03/01 could be in 2026. That is rare, so it counts only if the last field varies more than the first.
    first, last = (stripped(cell).str.extract(r"^([0-9]{2})\W[0-9]+\W([0-9]{2})\b", at) for at in (1, 2))
    years = evidence.select(last.drop_nulls().unique()).to_series().to_list()
    if order is None and years and holds(first.drop_nulls().n_unique() >= len(years), evidence):
        reading = _in_one_order(cell, evidence, [forms["dmy"], forms["mdy"]])
        return replace(reading, fits=reading.fits & last.is_in(years).fill_null(True))
    return _in_one_order(cell, evidence, list(forms.values()))


def _in_one_order(cell: pl.Expr, evidence: pl.DataFrame, orders: list[tuple[str, ...]]) -> Reading:
    """`orders` are rivals, each a set of formats. Where several fit and differ, the reading is in doubt."""
    rivals = {forms: _parsed(cell, evidence, list(forms)) for forms in dict.fromkeys(orders) if forms}
    fitting = {forms: reading for forms, reading in rivals.items() if holds(reading.fits, evidence)}
    if not fitting:
        readings = rivals.values() or [Reading(cell, missing(cell))]
        best = max(readings, key=lambda reading: evidence.select(reading.fits.sum()).item())
        return replace(best, fault=_NO_DATE) if best.fault != _NO_OFFSET else best
    first, *others = fitting.values()
    if not others:
        return first
    agree = pl.all_horizontal(first.value.eq_missing(other.value) for other in others)
    if holds(agree, evidence):
        return replace(first, fits=first.fits & agree)
    shared = set.intersection(*map(set, fitting))
    options = " or ".join(_OPTION.format(min(set(forms) - shared or forms).replace("%.f", "")) for forms in fitting)
    return replace(
        first,
        fits=pl.all_horizontal(reading.fits for reading in fitting.values()),
        fault=f"can be more than one date, and no other cell settles the order. Pass {options}.",
        doubt=~agree,
    )


def _format(shape: re.Match[str], order: str) -> str | None:
    """The strftime format of a shape, if it has one. `order` counts only where the shape leaves it open."""
    fields = ["0000", "00", "00"] if shape["day"] == "0" * 8 else _FIELD.findall(shape["day"])
    if len(fields) == 2:  # a month
        order = "ym" if fields[0] == "0000" else "my"
    elif fields[0] == "0000":
        order = "ymd"
    elif fields[0].isalpha() or fields[1].isalpha():
        order = "mdy" if fields[0].isalpha() else "dmy"
    codes = [
        _CODES.get((role, "name" if field.isalpha() else len(field))) for field, role in zip(fields, order, strict=True)
    ]
    if None in codes or (len(codes) == 2 and "%y" in codes):
        return None
    day = "%Y%m%d" if shape["day"] == "0" * 8 else _FIELD.sub("{}", shape["day"]).format(*codes)
    form = re.sub("[A-Za-z]+", "%A", shape["weekday"] or "") + day
    if shape["clock"]:
        form += shape["gap"] + ("%I:%M" if shape["half"] else "%H:%M")
        form += ":%S%.f" if shape["clock"].count(":") == 2 else ""
        form += re.sub("[A-Za-z]+", "%p", shape["half"] or "")
        form += re.sub("(?i)[+-].*|z", "%#z", shape["zone"] or "")
    return form


def _parsed(cell: pl.Expr, evidence: pl.DataFrame, forms: list[str]) -> Reading:
    """Dates in any of the formats. Times with an offset do not mix with times without."""
    zoned = [form for form in forms if re.search("(?i)%[#:]*z|%\\+|utc|gmt", form)]
    mixed = 0 < len(zoned) < len(forms)
    forms = zoned or forms
    if forms == ["%Y-%m-%d"]:
        day = cell.str.to_date(forms[0], strict=False)
        quick = Reading(day, exact(cell, day) & (cell.str.len_bytes() == 10).fill_null(True))
        if holds(quick.fits, evidence):
            return quick
    moments = [
        stripped(cell).str.to_datetime(form, time_unit="us", time_zone="UTC" if zoned else None, strict=False)
        for form in forms
    ]
    # %Y also takes "26" for the year 26.
    moment = pl.coalesce(pl.when(each.dt.year() >= 1000).then(each) for each in moments)
    if not zoned:
        return _days_if_midnight(cell, evidence, moment)
    reading = _in_its_zone(cell, evidence, moment)
    return replace(reading, fault=_NO_OFFSET) if mixed else reading


def _days_if_midnight(cell: pl.Expr, evidence: pl.DataFrame, moment: pl.Expr) -> Reading:
    """Spreadsheets and databases write a plain date with the time 00:00."""
    midnight = (moment == moment.dt.truncate("1d")).fill_null(True)
    reading = tolerant(cell, moment)
    return Reading(moment.dt.date(), reading.fits & midnight) if holds(midnight, evidence) else reading


def _in_its_zone(cell: pl.Expr, evidence: pl.DataFrame, moment: pl.Expr) -> Reading:
    """In a zone that has the cells' offsets, so that days start at the writer's midnight. Otherwise in UTC."""
    offset = stripped(cell).str.extract(r":[0-9.]+ ?(?:[AaPp][Mm] ?)?([+-][0-9:]+)$").fill_null("+00")
    written = evidence.select(moment=moment, offset=offset).drop_nulls().rows()
    zone = zone_with({instant: offset_of(text) for instant, text in written})
    reading, local = tolerant(cell, moment), moment.dt.convert_time_zone(zone)
    as_written = offset.str.replace(":", "").str.pad_end(5, "0").str.replace("-0000", "+0000")
    fits = reading.fits & (local.dt.to_string("%z") == as_written).fill_null(True)
    return first_fit([Reading(local, fits), reading], evidence)
