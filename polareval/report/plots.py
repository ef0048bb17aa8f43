"""`ev.plot`: the report's charts as Altair objects that users can restyle."""

from collections.abc import Callable

import altair as alt
import polars as pl

from polareval.analysis import judging, results, segments, trend
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.registry import Name
from polareval.errors import PolarevalError, unknown
from polareval.findings.formats import printable
from polareval.findings.results import by_fold
from polareval.inputs.table import Table
from polareval.report import charts
from polareval.report.drawings import Drawings
from polareval.report.sections.segments import worst_first

Chart = alt.LayerChart | alt.ConcatChart
_MOST_PANELS, _MOST_CLASSES = 12, 100


class Plots:
    """Models are overlaid where they can be, and otherwise get a panel each.

    With three or more classes, each class has its own panel against the rest; `of` picks one class.
    `model` picks one model, and `metric` replaces the report's default.
    """

    def __init__(self, table: Table) -> None:
        self._table = table

    def roc(self, of: object = None) -> Chart:
        """Recall against the false positive rate, with the chance line."""
        return self._by_class(self._scored().roc, of)

    def pr(self, of: object = None) -> Chart:
        """Precision against recall, with the prevalence marked."""
        return self._by_class(self._scored().pr, of)

    def calibration(self, of: object = None, bins: int = 10) -> Chart:
        """The observed share against the predicted probability: a smooth curve, and a dot for each bin of rows."""
        drawings = self._scored(probabilities=True)
        return self._by_class(lambda name: drawings.calibration(name, bins), of)

    def decision_curve(self) -> Chart:
        """Net benefit at each threshold, beside flagging everyone and flagging no one."""
        return self._scored(probabilities=True).decision_curve()

    def gains(self, of: object = None) -> Chart:
        """The share of positives caught among the top-scoring rows."""
        return self._by_class(self._scored().gains, of)

    def scores(self, model: str | None = None, of: object = None) -> Chart:
        """Each class's histogram of scores, with the threshold drawn if one was given."""
        drawings = self._scored(model)
        return self._by_model(drawings, drawings.scores, of)

    def thresholds(self, model: str | None = None, of: object = None) -> Chart:
        """Recall, precision and the false positive rate at each threshold."""
        drawings = self._scored(model)
        return self._by_model(drawings, drawings.thresholds, of)

    def confusion(self, model: str | None = None) -> Chart:
        """The confusion matrix, shaded by the share of the actual class."""
        table = self._table if model is None else self._table.only(model)
        names = [model.name for model in table.models if model.decides]
        if not names:
            raise PolarevalError("A confusion matrix needs predictions, or a threshold for the scores.")
        if len(table.classes) > _MOST_CLASSES:
            raise PolarevalError(f"{len(table.classes):,} classes are too many to draw. Use confusion(zeros=False).")
        drawings = Drawings(self._table, names)
        if table.multilabel:
            return self._by_model(drawings, drawings.confusion, None)
        return charts.panels({name: drawings.confusion(name, "") for name in names})

    def folds(self, metric: Name | None = None) -> Chart:
        """A metric and its interval in each fold."""
        if self._table.fold is None:
            raise PolarevalError("There are no folds to draw. Name their column with fold=.")
        shown = self._metric(metric)
        return self._all().intervals(by_fold(self._table, [shown]), shown.title)

    def segments(self, metric: Name | None = None) -> Chart:
        """A metric and its interval for each level of each segment, worst first."""
        shown = self._metric(metric)
        levels = worst_first(self._table, segments.segments(self._table, [shown]), shown)
        groups = [
            f"{segment} = {printable(level)}{' (small)' if small else ''}"
            for segment, level, small in levels.select("segment", "level", "small").iter_rows()
        ]
        return self._all().intervals(levels.with_columns(group=pl.Series(groups)), shown.title)

    def trend(self, metric: Name | None = None) -> Chart:
        """A metric and its interval in each period."""
        shown = self._metric(metric)
        periods = trend.trend(self._table, [shown]).rename({"period": "group"}).drop_nulls("group")
        return self._all().trend(periods, shown.title)

    def _metric(self, metric: Name | None) -> AnyMetric:
        if metric is None:
            return judging.default_metric(self._table, judging.deciders(self._table))
        return registry.single(metric, self._table)

    def _all(self) -> Drawings:
        return Drawings(self._table, [model.name for model in self._table.models])

    def _scored(self, model: str | None = None, *, probabilities: bool = False) -> Drawings:
        table = self._table if model is None else self._table.only(model)
        able = results.scored(table, "This chart", probabilities=probabilities)
        return Drawings(self._table, [model.name for model in able.models])

    def _classes(self, of: object) -> list[str]:
        names = [self._table.classes[code] for code in self._table.reported]
        if of is not None and str(of) not in names:
            raise unknown("class", of, names)
        if of is None and len(names) > _MOST_PANELS:
            raise PolarevalError(f'{len(names):,} classes are too many to draw. Pick one, such as of="{names[0]}".')
        return names if of is None else [str(of)]

    def _by_class(self, draw: Callable[[str], alt.LayerChart], of: object) -> Chart:
        drawn = {name: draw(name) for name in self._classes(of)}
        return drawn.popitem()[1] if self._table.binary else charts.panels(drawn)

    def _by_model(self, drawings: Drawings, draw: Callable[[str, str], alt.LayerChart], of: object) -> Chart:
        return charts.panels(
            {
                model if self._table.binary else f"{model}: {name}": draw(model, name)
                for model in drawings.pens
                for name in self._classes(of)
            }
        )
