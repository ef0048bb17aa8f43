"""The keys of an audit's TOML file and what each may hold, with errors that point at the line."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_type_hints

import msgspec
from msgspec import Meta, field

from polareval.errors import PolarevalError, unknown

_FINITE = Meta(ge=-sys.float_info.max, le=sys.float_info.max)
VARIABLE = r"^[A-Za-z_][A-Za-z0-9_]*$"

# A description completes the sentence "This key must be".
Text: TypeAlias = Annotated[str | None, Meta(description="text in quotes")]
Names: TypeAlias = Annotated[str | list[str] | None, Meta(description='a name or a list of names, such as ["a", "b"]')]
Columns: TypeAlias = Annotated[
    str | list[str] | dict[str, Any] | None, Meta(description='a column, a list of columns, or { name = "column" }')
]
Number: TypeAlias = Annotated[Annotated[float, _FINITE] | None, Meta(description="a number")]
Rows: TypeAlias = Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="a whole number, at least 1")]
Length: TypeAlias = Annotated[str | None, Meta(description='a number of days or weeks, such as "7d" or "4w"')]
Variable: TypeAlias = Annotated[
    Annotated[str, Meta(pattern=VARIABLE)] | None,
    Meta(description="the name of an environment variable, not its value"),
]
Severity: TypeAlias = Literal["fail", "warn"]
Switch: TypeAlias = Annotated[Literal["fail", "warn", "off"], Meta(description='"fail", "warn" or "off"')]


class Keys(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """One table of the file."""


class Source(Keys):
    source: Names = None
    url_env: Variable = None
    table: Text = None
    spark_table: Text = None
    partition: Text = None
    encoding: Text = None
    sheet: Annotated[str | int | None, Meta(description="a name or a number")] = None
    date_format: Text = None
    timeout: Annotated[float, Meta(description="a number of seconds")] = 600


class Data(Source):
    label: Annotated[str | dict[str, str], Meta(description='a column, or { tag = "column" }')] = ""
    score: Columns = None
    prediction: Columns = None
    prediction_score: Columns = None
    probabilities: Annotated[str | dict[str, Any] | None, Meta(description='a column, or { class = "column" }')] = None
    positive: Annotated[str | int | float | bool | None, Meta(description="a label")] = None
    classes: Annotated[list[str | int] | None, Meta(description="a list of labels")] = None
    tag_separator: Text = None
    threshold: Annotated[float | dict[str, float] | None, Meta(description="a number, or { model = number }")] = None
    model: Text = None
    fold: Text = None
    segments: Names = None
    features: Names = None
    time: Text = None
    every: Text = None
    weight: Text = None
    count: Text = None
    id: Text = None
    cluster: Text = None
    sample: Text = None
    training: Names = None
    missing: Text = None
    confidence: Number = None
    approximate: Annotated[bool, Meta(description="true or false")] = False


class Window(Keys):
    length: Length = None
    label_delay: Length = None
    label_patience: Length = None
    timezone: Text = None
    stored_timezone: Text = None
    reference: Annotated[
        str | tuple[date, date] | None,
        Meta(description='a length such as "28d", or two dates, as in [2026-01-01, 2026-01-28]'),
    ] = None
    min_rows: Rows = None


class Rule(Keys):
    metric: Text = None
    min: Number = None
    max: Number = None
    max_drop: Number = None
    baseline: Text = None
    by: Names = None
    model: Names = None
    min_rows: Rows = None
    severity: Annotated[Severity, Meta(description='"fail" or "warn"')] = "fail"


class Waiver(Keys):
    until: Annotated[date, Meta(description="its last day, as in 2026-05-01")]
    reason: Annotated[str, Meta(pattern=r"\S", description="text that says why")]
    metric: Text = None
    model: Text = None
    feature: Text = None
    segment: Annotated[
        str | dict[str, Any] | None, Meta(description='a segment, as in "region = west" or { region = "west" }')
    ] = None


class DataChecks(Keys):
    volume: Switch = "fail"
    repeats: Switch = "fail"
    features: Switch = "fail"


class Output(Keys):
    dir: Annotated[str, Meta(description="a folder, in quotes")] = "audits"
    formats: Names = field(default_factory=lambda: ["html"])


class Notify(Keys):
    urls_env: Variable = None


class File(Keys):
    name: Text = None
    alpha: Annotated[float, Meta(gt=0, lt=0.5, description="between 0 and 0.5, as in 0.01")] = 0.01
    data: Data = field(default_factory=Data)
    labels: Source | None = None
    window: Window = field(default_factory=Window)
    rules: Annotated[list[Rule], Meta(description="tables, each under [[rules]]")] = []
    waivers: Annotated[list[Waiver], Meta(description="tables, each under [[waivers]]")] = []
    checks: DataChecks = field(default_factory=DataChecks)
    output: Output = field(default_factory=Output)
    notify: Notify = field(default_factory=Notify)


_TABLES: dict[str, type[Keys]] = {
    "": File,
    "data": Data,
    "labels": Source,
    "window": Window,
    "rules": Rule,
    "waivers": Waiver,
    "checks": DataChecks,
    "output": Output,
    "notify": Notify,
}
_REPEATED = ("rules", "waivers")


class ConfigError(PolarevalError):
    """A fault in a config, with whom to tell if that much could be read."""

    name = "audit"
    urls_env: str | None = None


@dataclass(frozen=True)
class Place:
    """One table of the file's text, which knows where its keys stand."""

    file: str
    text: str
    table: str = ""
    number: int = 1

    def within(self, table: str, number: int = 1) -> "Place":
        return Place(self.file, self.text, table, number)

    def require(self, holds: object, key: str, message: str) -> None:
        if not holds:
            raise self.error(key, message)

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Add the key's place to an error."""
        try:
            yield
        except PolarevalError as error:
            raise self.error(getattr(error, "key", key), error) from None

    def error(self, key: str, message: object) -> ConfigError:
        line = self._line(key)
        part = f"{self.table[:-1]} {self.number}" if self.table in _REPEATED else self.table and _heading(self.table)
        return ConfigError(f"{', '.join(filter(None, [self.file, f'line {line}' if line else '', part]))}: {message}")

    def _line(self, key: str) -> int | None:
        """The line that sets the key, or else that of the heading: tomllib keeps no positions."""
        inside, seen, found = not self.table, 0, None
        for number, line in enumerate(self.text.split("\n"), start=1):
            if heading := re.match(r"\s*\[\[?\s*([\w-]+)\s*\]", line):
                if not self.table and heading[1] == key:
                    return number
                seen += heading[1] == self.table
                inside = heading[1] == self.table and seen == self.number
                found = number if inside else found
            elif inside and re.match(rf"""\s*["']?{re.escape(key)}["']?\s*[=.]""", line):
                return number
        return found


def validated(stated: dict[str, Any], top: Place) -> File:
    """The file's tables. No error quotes a value, which might be a secret."""
    try:
        return msgspec.convert(stated, File)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
    table, index, key = [*re.findall(r"^\.(\w+)(?:\[(\d+)\])?(?:\.(\w+))?", path), ("", "", "")][0]
    named = re.search(r"(?s)(unknown|required) field `(.*)`", problem)
    if named:
        key = named[2]
    elif not key:
        table, key = "", table
    place = top.within(table, int(index or 0) + 1)
    if named and named[1] == "unknown":
        raise place.error(key, _misplaced(key, table))
    hint = get_type_hints(_TABLES[table], include_extras=True)[key]
    described = [part.description for part in get_args(hint) if isinstance(part, Meta)]
    expected = described[0] if described else "a table, under a heading in square brackets"
    raise place.error(key, f"{key} is missing. It must be {expected}." if named else f"{key} must be {expected}.")


def _misplaced(key: str, table: str) -> str:
    known = _TABLES[table].__struct_fields__
    home = next((name for name, keys in _TABLES.items() if key in keys.__struct_fields__), None)
    if home is None or key in ("model", "feature", "segment", "labels"):  # slips of the pen, more often than of place
        swapped = [name for name in known if sorted(name) == sorted(key)]  # lable is no table
        return str(unknown("key", key, swapped or known))
    place = f"under {_heading(home)}" if home else "at the top, above every heading"
    return f'There is no key "{key}" here. It belongs {place}.'


def _heading(table: str) -> str:
    return f"[[{table}]]" if table in _REPEATED else f"[{table}]"
