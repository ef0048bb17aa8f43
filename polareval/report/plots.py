"""`ev.plot`: the report's charts as Altair objects that users can restyle."""

from collections.abc import Callable

import altair as alt

from polareval.analysis import calibration, results, trend
from polareval.engine.metrics.registry import Name
from polareval.errors import PolarevalError, unknown
from polareval.inputs.table import Table
from polareval.report import charts
from polareval.report.charts import Spec
from polareval.report.drawings import Drawings
from polareval.report.study import Study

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
        """The observed share against the predicted probability."""
        found, drawings = calibration.calibration(self._table, bins), self._scored()
        return self._by_class(lambda name: drawings.calibration(found, name), of)

    def gains(self, of: object = None) -> Chart:
        """The share of positives caught among the top-scoring rows."""
        return self._by_class(self._scored().gains, of)

    def scores(self, model: str | None = None, of: object = None) -> Chart:
        """Each class's histogram of scores, with the threshold drawn."""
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
        drawings = Drawings(Study(self._table), names)
        return _chart(charts.panels({name: drawings.confusion(name) for name in names}))

    def folds(self, metric: Name | None = None) -> Chart:
        """A metric and its interval in each fold."""
        drawings = self._all(metric)
        if drawings.study.folds is None:
            raise PolarevalError("There are no folds to draw. Name their column with fold=.")
        return _chart(drawings.intervals(drawings.study.folds))

    def segments(self, metric: Name | None = None) -> Chart:
        """A metric and its interval for each level of each segment, worst first."""
        return _chart(self._all(metric).segments())

    def trend(self, metric: Name | None = None) -> Chart:
        """A metric and its interval in each period."""
        drawings = self._all(metric)
        shown = drawings.study.group_metric
        periods = trend.trend(self._table, [shown]).rename({"period": "group"}).drop_nulls("group")
        return _chart(drawings.trend(periods, shown.title))

    def _all(self, metric: Name | None) -> Drawings:
        study = Study(self._table, metric)
        study.group_metric = study.metric  # a chart shows what was asked for, even a total
        return Drawings(study, list(study.pens))

    def _scored(self, model: str | None = None) -> Drawings:
        table = results.scored(self._table if model is None else self._table.only(model), "This chart")
        return Drawings(Study(self._table), [model.name for model in table.models])

    def _classes(self, of: object) -> list[str]:
        names = [self._table.classes[code] for code in self._table.reported]
        if of is not None and str(of) not in names:
            raise unknown("class", of, names)
        if of is None and len(names) > _MOST_PANELS:
            raise PolarevalError(f'{len(names):,} classes are too many to draw. Pick one, such as of="{names[0]}".')
        return names if of is None else [str(of)]

    def _by_class(self, draw: Callable[[str], Spec], of: object) -> Chart:
        specs = {name: draw(name) for name in self._classes(of)}
        return _chart(*specs.values()) if self._table.binary else _chart(charts.panels(specs))

    def _by_model(self, drawings: Drawings, draw: Callable[[str, str], Spec], of: object) -> Chart:
        specs = {
            model if self._table.binary else f"{model}: {name}": draw(model, name)
            for model in drawings.pens
            for name in self._classes(of)
        }
        return _chart(charts.panels(specs))


def _chart(spec: Spec) -> Chart:
    """Built part by part, because `from_dict` would give the layers none of a chart's methods."""
    rest = {key: value for key, value in spec.items() if key not in ("concat", "layer")}
    if "concat" in spec:
        return alt.ConcatChart(concat=[_chart(part) for part in spec["concat"]], **rest)
    return alt.LayerChart(layer=[alt.Chart.from_dict(layer, validate=False) for layer in spec["layer"]], **rest)
