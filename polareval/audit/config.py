"""Read an audit's TOML file, and refuse whatever it would otherwise have to pass over."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from msgspec.structs import asdict

from polareval.audit import schema
from polareval.audit.result import DATA_METRICS, PSI, Check, Kind
from polareval.audit.schema import ConfigError, Place, Severity
from polareval.audit.sources.origin import Origin
from polareval.audit.window import Days, Window
from polareval.engine.metrics import registry
from polareval.errors import PolarevalError, unknown
from polareval.inputs.roles import Roles, as_list, kinds_of
from polareval.inputs.sources import FileOptions
from polareval.inputs.sources import Kind as ColumnKind

_NEEDS_TIME = "This rule compares with earlier days, so it needs a `time` column under [data]."


def needs_labels(metric: str) -> bool:
    return metric != PSI and registry.resolve(metric).needs_labels


@dataclass(frozen=True)
class Rule:
    """A limit, a change against the reference days or a baseline model, or drift."""

    number: int
    kind: Kind
    metric: str
    min_rows: int
    severity: Severity
    by: tuple[str, ...]
    models: tuple[str, ...]
    min: float | None = None
    max: float | None = None
    max_drop: float = 0.0
    baseline: str | None = None

    @cached_property
    def needs_labels(self) -> bool:
        return self.kind == "baseline" or needs_labels(self.metric)

    @property
    def terms(self) -> list[float | None]:
        return [self.min, self.max, self.max_drop]

    def makes(self, check: Check) -> bool:
        ours = (self.kind, self.metric, self.baseline, self.severity)
        alike = (check.kind, check.metric, check.baseline, check.severity) == ours
        return alike and set(check.segment) == set(self.by) and check.model in (self.models or [check.model])


@dataclass(frozen=True)
class Config:
    """A config that has been checked. Paths are absolute; `stated` is the file's own content."""

    path: Path
    stated: dict[str, Any]
    name: str
    alpha: float
    roles: Roles
    features: tuple[str, ...]
    data: Origin
    labels: Origin | None
    window: Window
    rules: tuple[Rule, ...]
    waivers: tuple[schema.Waiver, ...]
    checks: schema.DataChecks
    output: Path
    formats: tuple[str, ...]
    urls_env: str | None

    @property
    def variables(self) -> list[str]:
        """The environment variables that hold its secrets."""
        names = [*self.data.variables, *(self.labels.variables if self.labels else []), self.urls_env]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def needs_labels(self) -> bool:
        return any(rule.needs_labels for rule in self.rules)

    def groupings(self) -> list[tuple[str, ...]]:
        """All rows, then the columns, alone or crossed, whose segments are watched."""
        named = [(column,) for column in as_list(self.roles.segments) if column != self.roles.time]
        return sorted(dict.fromkeys([(), *named, *(rule.by for rule in self.rules)]), key=len)

    def kinds(self) -> dict[str, ColumnKind]:
        """Every column that the audit reads."""
        keys = kinds_of((column, "key") for by in (*self.groupings(), self.features) for column in by)
        return {name: kind for name, kind in (keys | self.roles.kinds()).items() if name}


def load_config(path: str | os.PathLike[str]) -> Config:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f'Cannot read "{path}": {error.strerror}.') from None
    except UnicodeDecodeError:
        raise ConfigError(f'"{path}" is not UTF-8 text, which TOML must be. Save it as UTF-8.') from None
    return parse_config(text, path)


def parse_config(text: str, path: str | os.PathLike[str]) -> Config:
    """The config that this text would be if it were saved as `path`."""
    try:
        stated = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Write a path with / or in single quotes." if re.search("(?i)escape|hex", str(error)) else ""
        raise ConfigError(f'"{path}" is not valid TOML: {error}.{hint}') from None
    try:
        return _config(Path(os.path.abspath(path)), stated, Place(str(path), text))  # noqa: PTH100
    except ConfigError as error:
        notify = stated.get("notify")
        variable = str(notify.get("urls_env", "")) if isinstance(notify, dict) else ""
        error.name = str(stated.get("name", Path(path).stem))
        error.urls_env = variable if re.fullmatch(schema.VARIABLE, variable) else None
        raise


def days_in(length: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,4}) ?([dw])", length.strip())):
        raise PolarevalError(f'"{length}" is not a number of days or weeks, such as "7d" or "4w".')
    return int(found[1]) * (7 if found[2] == "w" else 1)


def _config(path: Path, stated: dict[str, Any], top: Place) -> Config:
    file, data, output = schema.validated(stated, top), top.within("data"), top.within("output")
    top.require(file.rules, "rules", "An audit needs at least one rule, under [[rules]].")
    origin = _origin(file.data, data, path.parent)
    with data.at(""):
        keys = {"label", *stated.get("data", {})} & {part.name for part in fields(Roles)}
        roles = Roles(**{key: getattr(file.data, key) for key in keys})
        roles.kinds()
    features = tuple(dict.fromkeys(as_list(file.data.features)))
    for key in ("partition", "features"):
        data.require(roles.time or not getattr(file.data, key), key, f"{key} needs a `time` column.")
    joined = not file.labels or (roles.label and roles.id)
    top.require(joined, "labels", "[labels] needs `label` and `id` under [data], to join its rows by.")
    window = _window(file.window, top.within("window"), timed=roles.time is not None)
    rules = [
        rule
        for number, keys_of_rule in enumerate(file.rules, start=1)
        for rule in _rules(keys_of_rule, top.within("rules", number), roles, window)
    ]
    for number, waiver in enumerate(file.waivers, start=1):
        place = top.within("waivers", number)
        _require_known(place, "metric", waiver.metric, [*(rule.metric for rule in rules), *DATA_METRICS])
        _require_known(place, "feature", waiver.feature, list(features))
        _require_known(place, "model", None if roles.model else waiver.model, list(roles.outputs))
    for form in as_list(file.output.formats):
        with output.at("formats"):
            if form not in ("html", "pdf"):
                raise unknown("format", form, ["html", "pdf"])
    message = "dir must be a folder on this machine. Mount the bucket, or copy the folder there after each run."
    output.require("://" not in file.output.dir, "dir", message)
    return Config(
        path=path,
        stated=stated,
        name=file.name or path.stem,
        alpha=file.alpha,
        roles=roles,
        features=features,
        data=origin,
        labels=_origin(file.labels, top.within("labels"), path.parent) if file.labels else None,
        window=window,
        rules=tuple(rules),
        waivers=tuple(file.waivers),
        checks=file.checks,
        output=path.parent / Path(file.output.dir).expanduser(),
        formats=tuple(dict.fromkeys(as_list(file.output.formats))),
        urls_env=file.notify.urls_env,
    )


def _origin(keys: schema.Source, place: Place, folder: Path) -> Origin:
    origin = Origin(
        folder=folder,
        sources=tuple(as_list(keys.source)),
        url_env=keys.url_env,
        table=keys.table,
        spark_table=keys.spark_table,
        partition=keys.partition,
        options=FileOptions(keys.encoding, keys.sheet, keys.date_format),
        timeout=keys.timeout,
    )
    with place.at(""):
        origin.check()
    return origin


def _window(keys: schema.Window, place: Place, *, timed: bool) -> Window:
    values = {key: value for key, value in asdict(keys).items() if value is not None}
    for key, value in values.items():
        place.require(timed or key in ("min_rows", "timezone"), key, f"{key} needs a `time` column under [data].")
        with place.at(key):
            if key.endswith("timezone"):
                try:
                    ZoneInfo(value)
                except (ZoneInfoNotFoundError, ValueError, OSError):
                    raise unknown("time zone", value, sorted(available_timezones())) from None
            elif isinstance(value, tuple):
                values[key] = Days(*sorted(value))
            elif isinstance(value, str):
                values[key] = days_in(value)
                if not values[key] and key != "label_delay":
                    raise PolarevalError(f"{key} must be more than nothing.")
    return Window(**values)


def _require_known(place: Place, key: str, name: str | None, known: list[str]) -> None:
    if name is not None and name not in known:
        raise place.error(key, unknown("model" if key == "baseline" else key, name, known))


def _rules(keys: schema.Rule, place: Place, roles: Roles, window: Window) -> Iterator[Rule]:
    """A table that gives a limit and a max_drop is two rules."""
    name, least, most, drop = keys.metric or "", keys.min, keys.max, keys.max_drop
    place.require(name, "", 'A rule needs a metric, such as metric = "roc_auc".')
    place.require({least, most, drop} != {None}, "", "This rule would check nothing. Give min, max or max_drop.")
    place.require(least is None or most is None or least <= most, "min", "min is above max.")
    place.require(drop is not None or not keys.baseline, "baseline", "baseline needs max_drop.")
    by, models = (tuple(dict.fromkeys(as_list(names))) for names in (keys.by, keys.model))
    place.require(not {roles.time, roles.model} & set(by), "by", "Each day and each model is judged anyway.")
    if not roles.model:  # in long data, only the rows can tell
        _require_known(place, "baseline", keys.baseline, list(roles.outputs))
        for model in models:
            _require_known(place, "model", model, list(roles.outputs))

    def rule(kind: Kind, **terms: Any) -> Rule:
        made = Rule(place.number, kind, name, keys.min_rows or window.min_rows, keys.severity, by, models, **terms)
        place.require(roles.label or not made.needs_labels, "metric", f"{name} needs a `label` column under [data].")
        return made

    if name == PSI:
        place.require(least is None and drop is None, "metric", f"{PSI} takes max, and no min or max_drop.")
        place.require(roles.time, "metric", _NEEDS_TIME)
        place.require(
            roles.score or roles.probabilities or roles.prediction_score,
            "metric",
            f"{PSI} needs score or probabilities.",
        )
        yield rule("drift", max=most)
        return
    with place.at("metric"):
        if "psi" in name.casefold() or "drift" in name.casefold():
            raise PolarevalError(f'There is no metric "{name}". Did you mean "{PSI}"?')
        metric = registry.resolve(name)
    if least is not None or most is not None:
        yield rule("limit", min=least, max=most)
    if drop is not None:
        if not keys.baseline:
            place.require(roles.time, "max_drop", _NEEDS_TIME)
            place.require(drop >= 0, "max_drop", "max_drop is a size: write it without a minus sign.")
            message = f"{name} grows with the number of rows. Use a rate, such as recall."
            place.require(not metric.is_total, "max_drop", message)
        message = f"{name} is best near {metric.ideal}, so a gap between models has no good side. Use min and max."
        place.require(metric.ideal is None or not keys.baseline, "baseline", message)
        message = f"{name} has no interval to tell a change from noise. Use min or max."
        place.require(metric.has_interval, "max_drop", message)
        yield rule("baseline" if keys.baseline else "change", max_drop=drop, baseline=keys.baseline)
