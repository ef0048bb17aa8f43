"""Read an audit's TOML file, and refuse whatever it would otherwise have to pass over."""

import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import date
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from polareval.audit.result import Kind
from polareval.audit.sources.origin import Origin, OriginError
from polareval.audit.window import Days, Window
from polareval.engine.metrics import registry
from polareval.errors import PolarevalError, unknown
from polareval.inputs.roles import Roles, as_list, kinds_of
from polareval.inputs.sources import FileOptions
from polareval.inputs.sources import Kind as ColumnKind

PSI = "score_psi"


@dataclass(frozen=True)
class Rule:
    """A limit, a change against the reference days or a baseline model, or drift."""

    number: int
    kind: Kind
    metric: str
    min_rows: int
    by: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    min: float | None = None
    max: float | None = None
    max_drop: float = 0.0
    baseline: str | None = None


@dataclass(frozen=True)
class Config:
    """A config that has been checked. Paths are absolute; `stated` is the file's own content."""

    path: Path
    stated: dict[str, Any]
    name: str
    alpha: float
    roles: Roles
    data: Origin
    labels: Origin | None
    window: Window
    rules: tuple[Rule, ...]
    output: Path
    formats: tuple[str, ...]
    urls_env: str | None

    @property
    def variables(self) -> list[str]:
        """The environment variables that hold its secrets."""
        return list(
            dict.fromkeys(
                filter(None, [*self.data.variables, *(self.labels.variables if self.labels else []), self.urls_env])
            )
        )

    @property
    def needs_labels(self) -> bool:
        return any(rule.kind != "drift" for rule in self.rules)

    def groupings(self) -> list[tuple[str, ...]]:
        """The columns, alone or crossed, whose segments must not vanish."""
        named = [(column,) for column in as_list(self.roles.segments) if column != self.roles.time]
        return sorted(dict.fromkeys([*named, *(rule.by for rule in self.rules if rule.by)]), key=len)

    def kinds(self) -> dict[str, ColumnKind]:
        """Every column that the audit reads."""
        by = kinds_of((column, "key") for rule in self.rules for column in rule.by)
        return {name: kind for name, kind in (by | self.roles.kinds()).items() if name}


class ConfigError(PolarevalError):
    """A fault in a config, with whom to tell if that much could be read."""

    name = "audit"
    urls_env: str | None = None


# What a key may hold: its types, and how to say so.
_TEXT = (str,), "text in quotes"
_NAMES = (str, list), 'a name or a list of names, such as ["a", "b"]'
_MODELS = (str, list, dict), 'a column, a list of columns, or { model = "column" }'
_NUMBER = (int, float), "a number"
_WHOLE = (int,), "a whole number"
_TABLE = (dict,), "a table, under a heading in square brackets"
_DAYS = (str,), 'a number of days or weeks, such as "7d" or "4w"'
_KEYS: dict[str, dict[str, tuple[tuple[type, ...], str]]] = {
    "": {"name": _TEXT, "alpha": _NUMBER, "rules": ((list,), "tables, each under [[rules]]")}
    | dict.fromkeys(["data", "labels", "window", "output", "notify"], _TABLE),
    "data": dict.fromkeys(["url_env", "table", "spark_table", "partition", "encoding", "date_format"], _TEXT)
    | dict.fromkeys(["label", "model", "fold", "time", "every", "weight", "count", "id", "missing"], _TEXT)
    | {"source": _NAMES, "segments": _NAMES, "score": _MODELS, "prediction": _MODELS}
    | {"probabilities": ((dict,), '{ class = "column" }'), "positive": ((str, int, float, bool), "a label")}
    | {"threshold": ((int, float, dict), "a number, or { model = number }"), "confidence": _NUMBER}
    | {"approximate": ((bool,), "true or false"), "sheet": ((str, int), "a name or a number"), "timeout": _NUMBER},
    "labels": dict.fromkeys(["url_env", "table", "spark_table"], _TEXT) | {"source": _NAMES, "timeout": _NUMBER},
    "window": {"length": _DAYS, "label_delay": _DAYS, "timezone": _TEXT, "stored_timezone": _TEXT}
    | {"reference": ((str, list), 'a length such as "28d", or two dates'), "min_rows": _WHOLE},
    "rules": {"metric": _TEXT, "min": _NUMBER, "max": _NUMBER, "max_drop": _NUMBER, "baseline": _TEXT}
    | {"by": _NAMES, "model": _NAMES, "min_rows": _WHOLE},
    "output": {"dir": _TEXT, "formats": _NAMES},
    "notify": {"urls_env": _TEXT},
}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class _Section:
    """One table of the file, which knows where its keys stand."""

    file: str
    text: str
    name: str
    values: Mapping[str, Any]
    number: int = 1

    def __post_init__(self) -> None:
        known = _KEYS[self.name]
        for key, value in self.values.items():
            with self.at(key):
                if key not in known:
                    home = next((name for name, keys in _KEYS.items() if key in keys), None)
                    if home is None or key in ("model", "url"):
                        swapped = [name for name in known if sorted(name) == sorted(key)]  # lable is no table
                        raise unknown("key", key, swapped or known)
                    place = f"under {_heading(home)}" if home else "at the top, above every heading"
                    raise PolarevalError(f'There is no key "{key}" here. It belongs {place}.')
                types, expected = known[key]
                names = value if isinstance(value, list) and key not in ("rules", "reference") else []
                wrong = type(value) not in types or any(not isinstance(name, str) for name in names)
                if wrong or (isinstance(value, float) and not math.isfinite(value)):
                    raise PolarevalError(f"{key} must be {expected}.")
                if key.endswith("_env") and not _VARIABLE.fullmatch(value):  # never quoted: it may be a secret
                    raise PolarevalError(f"{key} must be the name of an environment variable, not its value.")

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def require(self, holds: object, key: str, message: str) -> None:
        if not holds:
            with self.at(key):
                raise PolarevalError(message)

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Add the key's place to an error."""
        try:
            yield
        except PolarevalError as error:
            line = self._line(key)
            part = f"rule {self.number}" if self.name == "rules" else self.name and _heading(self.name)
            place = ", ".join(filter(None, [self.file, f"line {line}" if line else "", part]))
            raise ConfigError(f"{place}: {error}") from None

    def _line(self, key: str) -> int | None:
        """The line that sets the key, or else that of the heading: tomllib keeps no positions."""
        inside, seen, found = not self.name, 0, None
        for number, line in enumerate(self.text.split("\n"), start=1):
            if heading := re.match(r"\s*\[\[?\s*([\w-]+)\s*\]", line):
                if not self.name and heading[1] == key:
                    return number
                seen += heading[1] == self.name
                inside = heading[1] == self.name and seen == self.number
                found = number if inside else found
            elif inside and re.match(rf"""\s*["']?{re.escape(key)}["']?\s*[=.]""", line):
                return number
        return found


def load_config(path: str | os.PathLike[str]) -> Config:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        stated = tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f'Cannot read "{path}": {error.strerror}.') from None
    except UnicodeDecodeError:
        raise ConfigError(f'"{path}" is not UTF-8 text, which TOML must be. Save it as UTF-8.') from None
    except tomllib.TOMLDecodeError as error:
        hint = " Write a path with / or in single quotes." * bool(re.search("escape|hex", str(error), re.I))
        raise ConfigError(f'"{path}" is not valid TOML: {error}.{hint}') from None
    try:
        return _config(Path(os.path.abspath(path)), _Section(str(path), text, "", stated))  # noqa: PTH100
    except ConfigError as error:
        notify = stated.get("notify")
        variable = str(notify.get("urls_env", "")) if isinstance(notify, dict) else ""
        error.name = str(stated.get("name", Path(path).stem))
        error.urls_env = variable if _VARIABLE.fullmatch(variable) else None
        raise


def days_in(length: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,4}) ?([dw])", length.strip())):
        raise PolarevalError(f'"{length}" is not {_DAYS[1]}.')
    return int(found[1]) * (7 if found[2] == "w" else 1)


def _config(path: Path, top: _Section) -> Config:
    data, window, output, notify = (
        _Section(top.file, top.text, name, top.get(name, {})) for name in ("data", "window", "output", "notify")
    )
    stated_rules = top.get("rules", [])
    tables = stated_rules and all(isinstance(rule, dict) for rule in stated_rules)
    top.require(tables, "rules", "An audit needs at least one rule, under [[rules]].")
    top.require(0 < top.get("alpha", 0.01) < 0.5, "alpha", "alpha must lie between 0 and 0.5, as in 0.01.")
    origin = _origin(path, data)
    data.require(data.get("time") or not origin.partition, "partition", "partition needs a `time` column.")
    with data.at(""):
        given: dict[str, Any] = {"label": ""}
        given |= {part.name: data.get(part.name) for part in fields(Roles) if part.name in data.values}
        roles = Roles(**given)
        roles.kinds()
    for key in window.values.keys() - {"min_rows", "timezone"}:
        window.require(roles.time, key, f"{key} needs a `time` column under [data].")
    days = _window(window)
    rules = [
        rule
        for number, stated in enumerate(stated_rules, start=1)
        for rule in _rules(_Section(top.file, top.text, "rules", stated, number), roles, days)
    ]
    formats = as_list(output.get("formats", ["html"]))
    with output.at("formats"):
        for form in set(formats) - {"html", "pdf"}:
            raise unknown("format", form, ["html", "pdf"])
    return Config(
        path=path,
        stated=dict(top.values),
        name=top.get("name", path.stem),
        alpha=top.get("alpha", 0.01),
        roles=roles,
        data=origin,
        labels=_origin(path, _Section(top.file, top.text, "labels", top.get("labels"))) if top.get("labels") else None,
        window=days,
        rules=tuple(rules),
        output=path.parent / Path(output.get("dir", "audits")).expanduser(),
        formats=tuple(dict.fromkeys(formats)),
        urls_env=notify.get("urls_env"),
    )


def _origin(path: Path, keys: _Section) -> Origin:
    origin = Origin(
        path.parent,
        tuple(as_list(keys.get("source"))),
        options=FileOptions(*map(keys.get, ("encoding", "sheet", "date_format"))),
        **{
            key: keys.get(key)
            for key in ("url_env", "table", "spark_table", "partition", "timeout")
            if key in keys.values
        },
    )
    try:
        origin.check()
    except OriginError as error:
        keys.require(False, error.key, str(error))
    return origin


def _window(window: _Section) -> Window:
    values = dict(window.values)
    for key, value in window.values.items():
        with window.at(key):
            if key.endswith("timezone"):
                try:
                    ZoneInfo(value)
                except (ZoneInfoNotFoundError, ValueError, OSError):
                    raise unknown("time zone", value, sorted(available_timezones())) from None
            elif isinstance(value, list):
                values[key] = _fixed_days(value)
            else:
                values[key] = days_in(value) if isinstance(value, str) else value
                if values[key] < 1 and key != "label_delay":
                    raise PolarevalError(f"{key} must be more than nothing.")
    return Window(**values)


def _fixed_days(ends: list[Any]) -> Days:
    try:
        first, last = sorted(date.fromisoformat(str(end)) for end in ends)
    except ValueError:
        raise PolarevalError("A fixed reference is two dates, as in [2026-01-01, 2026-01-28].") from None
    return Days(first, last)


def _rules(rule: _Section, roles: Roles, window: Window) -> Iterator[Rule]:
    """A table that gives a limit and a max_drop is two rules."""
    name, least, most, drop = map(rule.get, ("metric", "min", "max", "max_drop"))
    rule.require(name, "", 'A rule needs a metric, such as metric = "roc_auc".')
    rule.require({least, most, drop} != {None}, "", "This rule would check nothing. Give min, max or max_drop.")
    rule.require(least is None or most is None or least <= most, "min", "min is above max.")
    rule.require(drop is not None or not rule.get("baseline"), "baseline", "baseline needs max_drop.")
    rule.require(rule.get("min_rows", 1) > 0, "min_rows", "min_rows must be at least 1.")
    by, models = (tuple(dict.fromkeys(as_list(rule.get(key)))) for key in ("by", "model"))
    rule.require(not {roles.time, roles.model} & set(by), "by", "Each day and each model is judged anyway.")
    for key in ("model", "baseline"):
        for model in as_list(rule.get(key)):
            if not roles.model and model not in roles.outputs:  # in long data, only the rows can tell
                with rule.at(key):
                    raise unknown("model", model, roles.outputs)
    shared = {"by": by, "models": models, "min_rows": rule.get("min_rows", window.min_rows)}
    needs_time = "This rule compares with earlier days, so it needs a `time` column under [data]."

    if name == PSI:
        rule.require(least is None and drop is None, "metric", f"{PSI} takes max, and no min or max_drop.")
        rule.require(roles.time, "metric", needs_time)
        rule.require(roles.score or roles.probabilities, "metric", f"{PSI} needs score or probabilities.")
        yield Rule(rule.number, "drift", PSI, max=most, **shared)
        return
    with rule.at("metric"):
        if "psi" in name.casefold() or "drift" in name.casefold():
            raise PolarevalError(f'There is no metric "{name}". Did you mean "{PSI}"?')
        metric = registry.resolve(name)
    rule.require(roles.label, "metric", f"{name} needs a `label` column under [data].")
    if least is not None or most is not None:
        yield Rule(rule.number, "limit", name, min=least, max=most, **shared)
    if drop is not None:
        baseline = rule.get("baseline")
        rule.require(baseline or roles.time, "max_drop", needs_time)
        rule.require(baseline or drop >= 0, "max_drop", "max_drop is a size: write it without a minus sign.")
        counted = metric.is_total and not baseline
        rule.require(not counted, "max_drop", f"{name} grows with the number of rows. Use a rate, such as recall.")
        sure = metric.has_interval
        rule.require(sure, "max_drop", f"{name} has no interval to tell a change from noise. Use min or max.")
        yield Rule(
            rule.number,
            "baseline" if baseline else "change",
            name,
            max_drop=drop,
            baseline=baseline,
            **shared,
        )


def _heading(name: str) -> str:
    return "[[rules]]" if name == "rules" else f"[{name}]"
