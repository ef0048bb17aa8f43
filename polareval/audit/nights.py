"""Measure many nights in one grouped pass, by model, class and segment."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import polars as pl

from polareval.analysis.comparison import compare
from polareval.analysis.drift import scores_by_group
from polareval.analysis.expected import expected
from polareval.analysis.grouping import grouping
from polareval.analysis.results import metrics
from polareval.audit.config import needs_labels
from polareval.audit.ordinary import TEST_CONFIDENCE, Scale, Series
from polareval.audit.result import PSI
from polareval.audit.sources.loading import DAY_COLUMN, Loaded
from polareval.audit.window import Days
from polareval.engine.metrics import registry
from polareval.engine.stats.intervals import Array
from polareval.errors import PolarevalError
from polareval.export import plain
from polareval.inputs.checks import check, without_labels
from polareval.inputs.roles import Column, Roles
from polareval.inputs.survey import totals
from polareval.inputs.table import Table

By: TypeAlias = tuple[str, ...]
# A model, a class and a segment's levels as they are stored.
Place: TypeAlias = tuple[str | None, str | None, tuple[Any, ...]]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_NUMBERS = ("value", "lower", "upper", "n", "positives")


def once(function: _Function) -> _Function:
    """Compute a function of `Nights` once for each set of further arguments."""

    @wraps(function)
    def remembered(nights: "Nights", *arguments: Hashable) -> Any:
        if (function, arguments) not in nights.measured:
            nights.measured[function, arguments] = function(nights, *arguments)
        return nights.measured[function, arguments]

    return cast(_Function, remembered)


@dataclass(frozen=True, eq=False)
class Grid:
    """Arrays with a row for each place and a column for each night. A last, empty row stands for any other place."""

    rows: dict[Place, int]
    cells: Mapping[str, Array]

    def take(self, name: str, places: Sequence[Place], columns: Array) -> Array:
        rows = np.array([self.rows.get(place, -1) for place in places], int)
        return np.asarray(self.cells[name][rows[:, None], columns])

    def series(self, places: Sequence[Place], columns: Array, scale: Scale) -> Series:
        value, lower, upper, n = (self.take(name, places, columns) for name in _NUMBERS[:4])
        return Series(value, lower, upper, np.nan_to_num(n), scale)

    def on(self, name: str, columns: Array | int) -> Array:
        """For every place."""
        return self.cells[name][:-1, columns]


class Nights:
    """The rows of some periods, each as long as the window. Without a `time` column, all rows are one period."""

    def __init__(self, loaded: Loaded, periods: Sequence[Days], audited: Sequence[date]) -> None:
        self.config, self.periods, self.audited = loaded.config, list(periods), list(audited)
        self.columns = {period.last: column for column, period in enumerate(periods)}
        self.measured: dict[Hashable, Any] = {}
        self.faults: dict[date, str] = {}  # days whose rows cannot be checked, which are left out
        self.loaded = loaded
        try:
            self.scored, self.table = self._tables(loaded)
            doubtful = self._obstacle(self.scored) is not None
        except PolarevalError:
            doubtful = True
        if doubtful:
            self.faults = self._faulty_days()
            self.loaded = loaded.without(self.faults)
            self.scored, self.table = self._tables(self.loaded)

    @cached_property
    def night(self) -> pl.Expr:
        """The last day of each row's period."""
        if not self.config.roles.time:
            return pl.lit(self.periods[0].last).alias(DAY_COLUMN)
        if self.config.window.length == 1:
            return pl.col(DAY_COLUMN)
        ends = {day: period.last for period in self.periods for day in period}
        return pl.col(DAY_COLUMN).replace_strict(ends, default=None, return_dtype=pl.Date)

    def on(self, table: Table, days: Sequence[date]) -> Table:
        """The rows of the periods that end on these days."""
        return table.where(self.night.is_in(list(days))) if self.config.roles.time else table

    def require_complete(self, days: Days | None) -> None:
        """Raise the error that names a missing score or prediction."""
        self._checked(self.loaded.on(days), replace(without_labels(self._roles), missing="raise"))

    @cached_property
    def rows(self) -> Array:
        """Each night's rows, complete or not."""
        if self.scored is None:
            return np.zeros(len(self.periods))
        return np.nan_to_num(self.grid(self.tally((), {}), (), ["n"]).cells["n"][0, :])

    @cached_property
    def complete(self) -> Array:
        """Each night's rows with a score, for each model."""
        return np.nan_to_num(self.sizes(()).on("n", np.arange(len(self.periods))))

    @once
    def count(self, labelled: bool) -> Array:
        """Each night's complete rows: those of all models in long data, and otherwise of the fullest."""
        grid = self.tested("prevalence", ()) if labelled else self.sizes(())
        models = list({place[0]: row for place, row in grid.rows.items()}.values())
        rows = np.nan_to_num(grid.cells["n"][models])
        return np.asarray(rows.sum(axis=0) if self.config.roles.model else rows.max(axis=0, initial=0))

    @once
    def sizes(self, by: By) -> Grid:
        """The complete rows in each segment, labelled or not, and the share predicted to be of some one class."""
        found = self._metrics(self.scored, ("selection_rate",), by, None)
        return self.grid(found.with_columns(pl.lit(None, pl.String).alias("class")), by, ["n", "value"])

    @once
    def tested(self, metric: str, by: By) -> Grid:
        """A metric on every night, with the wide intervals that tests use."""
        labels = needs_labels(metric)
        names = dict.fromkeys(["prevalence" if labels else "selection_rate", *self._of_rules(by, labels), metric])
        table = self.table if labels else self.scored
        return self._of_metric(self._metrics(table, tuple(names), by, TEST_CONFIDENCE), metric, by)

    @once
    def shown(self, metric: str, by: By) -> Grid:
        """A metric on the audited nights, with the config's intervals and any notes."""
        return self._of_metric(self.reported(by, needs_labels(metric)), metric, by)

    def intervals(self, metric: str, by: By) -> Grid:
        """A metric on every night, with the config's intervals."""
        table = self.table if needs_labels(metric) else self.scored
        return self._of_metric(self._metrics(table, (metric,), by, self.config.roles.confidence), metric, by)

    @once
    def reported(self, by: By, labels: bool) -> pl.DataFrame:
        """The rules' metrics on the audited nights; with labels, and for uncrossed segments, the standard ones too."""
        table = self.table if labels else self.scored
        names = self._of_rules(by, labels)
        if table and labels and len(by) < 2:
            names = [*registry.standard(table), *self._of_rules(None, labels)]
        audited = table and self.on(table, self.audited)
        return self._metrics(audited, tuple(dict.fromkeys(names)), by, self.config.roles.confidence)

    @once
    def gaps(self, metric: str, by: By, baseline: str) -> Grid:
        """Each model minus the baseline, on the rows that both have."""
        if self.table is None or baseline not in [model.name for model in self.table.models]:
            return self.grid(pl.DataFrame(), by, _NUMBERS[:4])
        found = compare(replace(self.table, confidence=TEST_CONFIDENCE), [metric], baseline, self._keys(by))
        return self.grid(_named(found, by).rename({"difference": "value"}), by, _NUMBERS[:4])

    def expected(self, metric: str, by: By, known: Array, wanted: Array) -> Grid:
        """A metric in the `wanted` columns from their answers alone, by how answers turned out in the `known` ones."""
        assert self.table
        table = self.on(replace(self.table, confidence=None), [self.periods[column].last for column in known])
        rows = self.loaded.on(*(self.periods[column] for column in wanted))
        return self._of_metric(_named(expected(table, rows, [metric], self._keys(by)), by), metric, by)

    @once
    def scores(self, by: By) -> Grid:
        """The scores in each segment, labelled or not; with many classes, those of each class."""
        parts = [pl.DataFrame()]
        found: list[Any] = []
        for view in grouping(self.scored, self._keys(by)).views if self.scored else []:
            model, keys = view.model, view.groups.rename(dict(zip(view.groups.columns, _key_names(by), strict=True)))
            columns: dict[str | None, pl.Expr] = dict(zip(view.table.classes, model.probabilities, strict=False))
            for class_, column in (columns if model.score is None else {None: model.score}).items():
                named = {"model": pl.lit(model.name), "class": pl.lit(class_, pl.String)}
                parts.append(keys.with_columns(**named, at=pl.row_index().cast(pl.Int64) + len(found)))
                found += scores_by_group(view, column)
        grid = self.grid(pl.concat(parts, how="diagonal"), by, ["at"])
        scores = np.array([*found, None], object)[np.nan_to_num(grid.cells["at"], nan=-1).astype(int)]
        return Grid(grid.rows, {"scores": scores})

    def tally(
        self, by: By, keys: Mapping[str, pl.Expr], where: pl.Expr | None = None, *, counted: bool = True
    ) -> pl.DataFrame:
        """The number `n` of rows, complete or not, by night, segment and further keys. `counted` heeds `count`."""
        assert self.scored
        groups, count = grouping(self.scored, self._keys(by)), self.scored.row_count
        named = dict(zip(_key_names(by), groups.keys, strict=True))
        size = pl.len().cast(pl.Int64) if count is None or not counted else count.sum()
        return totals(groups.table.rows, pl.lit(True) if where is None else where, {**named, **keys}, {"n": size})

    def grid(self, frame: pl.DataFrame, by: By, names: Sequence[str]) -> Grid:
        """From a frame of `night`, the segment's keys, and any of `model` and `class`."""
        places, frame = self.placed(frame, by)
        cells = {}
        for name in names:
            text = name == "note"
            cells[name] = np.full((len(places) + 1, len(self.periods)), None if text else np.nan)
            if places:
                values = frame[name] if text else frame[name].cast(pl.Float64)
                cells[name][frame["row"].to_numpy(), frame["column"].to_numpy()] = values.to_numpy()
        return Grid(places, cells)

    def placed(self, frame: pl.DataFrame, by: By) -> tuple[dict[Place, int], pl.DataFrame]:
        """The places in a frame, in order, and the frame with each line's `row` and `column`."""
        if frame.is_empty():
            return {}, frame
        levels = _key_names(by)[1:]
        frame = frame.with_columns(
            *(pl.lit(None, pl.String).alias(name) for name in ("model", "class") if name not in frame.columns),
            column=pl.col("night").replace_strict(self.columns, default=None, return_dtype=pl.Int64),
        ).drop_nulls("column")
        keys = ["model", "class", *levels]
        places = frame.select(keys).unique(maintain_order=True).with_row_index("row")
        order = pl.col("row").min().over("model")
        places = places.sort(order, *levels, "row", nulls_last=True).with_columns(row=pl.row_index())
        stored = (map(plain, row) for row in places.select(keys).rows())  # as from result.json, where a date is text
        rows = {(model, class_, tuple(rest)): row for row, (model, class_, *rest) in enumerate(stored)}
        return rows, frame.join(places, on=keys, nulls_equal=True)

    @once
    def _metrics(self, table: Table | None, names: tuple[str, ...], by: By, confidence: float | None) -> pl.DataFrame:
        if table is None:
            return pl.DataFrame(schema={"metric": pl.String})
        return _named(metrics(replace(table, confidence=confidence), names, self._keys(by)), by)

    def _of_metric(self, found: pl.DataFrame, metric: str, by: By) -> Grid:
        """The one class that is positive goes unnamed."""
        found, table = found.filter(metric=metric), self.table or self.scored
        return self.grid(
            found.drop("class", strict=False) if table and table.positive else found, by, [*_NUMBERS, "note"]
        )

    def _of_rules(self, by: By | None, labels: bool) -> list[str]:
        rules = (rule for rule in self.config.rules if rule.metric != PSI and by in (None, rule.by))
        return [rule.metric for rule in rules if needs_labels(rule.metric) == labels]

    def _keys(self, by: By) -> list[Column]:
        daily = self.config.roles.time and self.config.window.length == 1
        return [DAY_COLUMN if daily else self.night, *by]

    @cached_property
    def _roles(self) -> Roles:
        roles = self.config.roles
        columns = [column for by in self.config.groupings() for column in by]
        keys = [*columns, *self.config.features, *([DAY_COLUMN] if roles.time else [])]
        return replace(roles, segments=list(dict.fromkeys(keys)), missing="drop")

    def _tables(self, loaded: Loaded) -> tuple[Table | None, Table | None]:
        """Every row under a stand-in label, and the labelled rows. Either is None if there is no such row."""
        spans = (
            [Days(min(period.first for period in self.periods), max(self.columns))] if self.config.roles.time else []
        )
        scored, label = self._checked(loaded.on(*spans), without_labels(self._roles)), self._roles.label
        labelled = loaded.labelled if isinstance(label, str) else loaded.on
        return scored, self._checked(labelled(*spans), self._roles) if label else None

    def _faulty_days(self) -> dict[date, str]:
        """One bad day must not stop the audit for as long as it is among the reference days."""
        faults, obstacles = {}, {}
        for day in (day for period in self.periods for day in period) if self.config.roles.time else []:
            try:
                if scored := self._tables(replace(self.loaded, frame=self.loaded.on(Days(day, day))))[0]:
                    obstacles[day] = self._obstacle(scored)
            except PolarevalError as error:
                faults[day] = str(error)
        if None in obstacles.values():  # else it is the rule that is at fault
            faults |= {day: obstacle for day, obstacle in obstacles.items() if obstacle}
        return faults

    def _obstacle(self, table: Table | None) -> str | None:
        """Why a rule has no value for a model, as when its scores are no probabilities."""
        for rule in (rule for rule in self.config.rules if rule.metric != PSI):
            for model in table.models if table else ():
                if model.name in (rule.models or [model.name]) and (
                    why := registry.resolve(rule.metric).obstacle(model)
                ):
                    return f'Rule {rule.number} cannot be checked for "{model.name}": {why}.'
        return None

    def _checked(self, frame: Any, roles: Roles) -> Table | None:
        if self.loaded.is_empty(frame):
            return None
        table = check(frame, roles, self.config.data.options)
        segments = tuple(column for by in self.config.groupings() for column in by if len(by) == 1)
        return replace(table, source_name=self.loaded.source_name, segments=segments, time=None, every=None)


def _key_names(by: By) -> list[str]:
    return ["night", *(f"level{place}" for place in range(len(by)))]


def _named(found: pl.DataFrame, by: By) -> pl.DataFrame:
    """A result whose keys, which follow `model`, have our names."""
    return found.rename(dict(zip(found.columns[1:], _key_names(by), strict=False)))
