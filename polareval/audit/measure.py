"""Measure the rows of some days, by model, class and segment."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polareval.analysis.comparison import compare
from polareval.analysis.drift import Scores, scores_by_group
from polareval.analysis.grouping import grouping
from polareval.audit.noise import TEST_CONFIDENCE, TEST_Z, for_small_counts
from polareval.audit.sources.loading import Loaded
from polareval.audit.window import Days
from polareval.engine.measure import measure
from polareval.engine.metrics import registry
from polareval.engine.reduce.view import View
from polareval.export import json_text
from polareval.inputs.checks import check
from polareval.inputs.roles import Roles, as_list
from polareval.inputs.sources import FileOptions
from polareval.inputs.table import Table
from polareval.report.style import printable

# A model, a class and a segment's levels as text, which is how they compare across nights.
Place: TypeAlias = tuple[str | None, str | None, tuple[str, ...]]


@dataclass(frozen=True)
class Group:
    """What was measured in one place."""

    levels: tuple[Any, ...]
    n: int
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    note: str | None = None
    step: float = 0.0  # about how far a single row can move the value
    scores: Scores | None = None


class Period:
    """The window, or the reference days. Each table is checked, and each sum made, at most once."""

    def __init__(self, loaded: Loaded, days: Days | None, *, lenient: bool = False) -> None:
        """`lenient` drops incomplete rows: one bad night must not stop the audit for a month after it."""
        self.loaded, self.days, config = loaded, days, loaded.config
        segments = dict.fromkeys([*as_list(config.roles.segments), *(c for rule in config.rules for c in rule.by)])
        self._roles = replace(config.roles, segments=list(segments))
        self._lenient = lenient

    @cached_property
    def scored(self) -> Table | None:
        """Every row, labelled or not, under a stand-in label; None if there is none."""
        roles = replace(self._roles, missing="drop") if self._lenient else self._roles
        return self._checked(self.loaded.on(self.days), _without_labels(roles))

    @cached_property
    def table(self) -> Table | None:
        """The labelled rows; None if there is none."""
        if not self._roles.label:
            return None
        return self._checked(self.loaded.labelled(self.days), replace(self._roles, missing="drop"))

    @property
    def rows(self) -> int:
        return _size(self.scored)

    @property
    def dropped(self) -> int:
        """The rows that `missing = "drop"` left out: in a wide table, of the model that lost fewest."""
        lost = [model.dropped for model in self.scored.models] if self.scored else [0]
        return sum(lost) if self._roles.model else min(lost)

    @property
    def labelled(self) -> int:
        return _size(self.table)

    def sizes(self, by: Sequence[str]) -> dict[Place, Group]:
        """The number of rows in each segment, labelled or not."""
        return {
            (view.model.name, None, _text(levels)): Group(levels, n)
            for view in _views(self.scored, by)
            for levels, n in _groups(view)
            if n
        }

    def classes(self, by: Sequence[str]) -> dict[Place, Group]:
        """The labelled rows of each class in each segment, under names that a change of spelling keeps."""
        found: dict[Place, Group] = {}
        for view in _views(self.table, by):
            names = ["negative", "positive"] if view.table.binary else list(view.table.classes)
            if len(set(map(str.casefold, names))) == len(names):
                names = list(map(str.casefold, names))
            groups, rows = _groups(view), view.tally.class_rows
            for group, code in zip(*rows.nonzero(), strict=True):
                levels = groups[group][0]
                found[view.model.name, names[code], _text(levels)] = Group(levels, int(rows[group, code]))
        return found

    def metric(self, name: str, by: Sequence[str], *, for_test: bool = False) -> dict[Place, Group]:
        """A metric in each segment, with the config's interval, or with one to test a change by."""
        found: dict[Place, Group] = {}
        metric = registry.resolve(name)
        # Asked together, the metrics of all rules share one sort.
        rules = (rule for rule in self.loaded.config.rules if rule.by == tuple(by) and rule.kind != "drift")
        together = [metric, *(registry.resolve(rule.metric) for rule in rules)]
        for view in _views(self.table, by):
            table = view.table
            estimate = measure(view, together, TEST_Z if for_test else table.z)[0]
            each = metric.per_class and table.positive is None
            cells = [(*group, name) for group in _groups(view) for name in (table.classes if each else [None])]
            notes, steps = estimate.remarks(), np.zeros(len(cells))
            if for_test:
                estimate, steps = for_small_counts(estimate, metric, view)
            for at, (levels, n, class_) in enumerate(cells):
                three = (estimate.value[at], estimate.lower[at], estimate.upper[at])
                value, lower, upper = (None if np.isnan(number) else float(number) for number in three)
                group = Group(levels, n, value, lower, upper, notes[at], float(steps[at]))
                found[view.model.name, class_, _text(levels)] = group
        return found

    def gaps(self, name: str, by: Sequence[str], baseline: str | None) -> dict[Place, Group]:
        """Each model minus the baseline, on the rows that both have."""
        if self.table is None or baseline not in [model.name for model in self.table.models]:
            return {}
        found = compare(replace(self.table, confidence=TEST_CONFIDENCE), [name], baseline, by)
        rest = found.select("n", "difference", "lower", "upper", "method").rows()
        keys = as_stored([row[: 1 + len(by)] for row in found.rows()])
        return {(key[0], None, _text(key[1:])): Group(key[1:], *row) for key, row in zip(keys, rest, strict=True)}

    def scores(self, by: Sequence[str]) -> dict[Place, Group]:
        """The scores in each segment, labelled or not; with many classes, those of each class."""
        found: dict[Place, Group] = {}
        for view in _views(self.scored, by):
            model = view.model
            columns: dict[str | None, pl.Expr] = dict(zip(view.table.classes, model.probabilities, strict=False))
            for class_, column in (columns if model.score is None else {None: model.score}).items():
                for (levels, n), scores in zip(_groups(view), scores_by_group(view, column), strict=True):
                    found[model.name, class_, _text(levels)] = Group(levels, n, scores=scores)
        return found

    def _checked(self, frame: Any, roles: Roles) -> Table | None:
        if self.loaded.is_empty(frame):
            return None
        return replace(check(frame, roles, FileOptions()), source_name=self.loaded.source_name)


def _without_labels(roles: Roles) -> Roles:
    """Roles under which rows can be checked, counted and sorted before their labels have come."""
    outputs = roles.outputs.values()
    if predictions := [output.prediction for output in outputs if output.prediction is not None]:
        return replace(roles, label=predictions[0])
    if classes := [name for output in outputs for name in output.probabilities]:
        return replace(roles, label=pl.lit(classes[0]))
    return replace(roles, label=pl.lit(True), positive=None)


def _views(table: Table | None, by: Sequence[str]) -> list[View]:
    return [view for view in grouping(table, by).views if view.model.rows] if table else []


def _groups(view: View) -> list[tuple[tuple[Any, ...], int]]:
    sizes = view.tally.rows.astype(int).tolist()
    return list(zip(map(tuple, as_stored(view.groups.rows())) if view.keys else [()], sizes, strict=True))


def as_stored(levels: Sequence[Any]) -> Any:
    """Levels as they come back from result.json, where a date is text."""
    return json.loads(json_text(levels))


def _text(levels: Sequence[Any]) -> tuple[str, ...]:
    return tuple(map(printable, levels))


def _size(table: Table | None) -> int:
    if table is None:
        return 0
    sizes = [model.rows for model in table.models]
    return sum(sizes) if table.model else max(sizes)
