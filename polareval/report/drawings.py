"""Each chart of an evaluation. The report and `ev.plot` both show these."""

from collections.abc import Sequence
from functools import cached_property

import altair as alt
import numpy as np
import polars as pl

from polareval.analysis import calibration, decision, distribution, gains, results, thresholds
from polareval.analysis.levels import FEW_ROWS, natural
from polareval.findings.formats import count
from polareval.findings.results import shares_of
from polareval.inputs.table import Table
from polareval.report import charts
from polareval.report.charts import DIAGONAL, SMALL, WIDE, Axis, axis
from polareval.report.style import INK, MUTED, Pen, pens

UNIT = (0, 1)
NO_ANSWER = "(no answer)"
RATE_PENS = {
    "Recall": Pen(INK),
    "Precision": Pen("#b07400", "dashed"),
    "False positive rate": Pen(MUTED, "dotted"),
}
MOST_BANDS = 3  # more shaded intervals would hide each other


class Drawings:
    """`of` is the class that a chart sets against the rest. Charts of several models overlay `names`."""

    def __init__(self, table: Table, names: Sequence[str], size: charts.Size = SMALL) -> None:
        every = pens(model.name for model in table.models)
        self.table, self.size, self.pens = table.only(*names), size, {name: every[name] for name in names}

    @cached_property
    def points(self) -> pl.DataFrame:
        """Exact rows of the curves, descending by threshold."""
        return thresholds.at_thresholds(self.table, ("recall", "fpr", "precision"), 160)

    @cached_property
    def gains_table(self) -> pl.DataFrame:
        return gains.gains(self.table, 100)

    @cached_property
    def _histogram(self) -> pl.DataFrame:
        return distribution.histogram(self.table, 25 if self.table.models[0].rows < 10_000 else 50)

    def roc(self, of: str) -> alt.LayerChart:
        x, y = axis("False positive rate", UNIT), axis("Recall", UNIT)
        return self._lines(self._curve(of, "fpr", "recall"), x, y, DIAGONAL)

    def pr(self, of: str) -> alt.LayerChart:
        tp, fp, fn, tn = self.points.filter(pl.col("class") == of).select("tp", "fp", "fn", "tn").row(0)
        # Steps, as in average precision: a straight line between two points would overstate the precision.
        frame = self._curve(of, "recall", "precision").with_columns(pl.col("y").backward_fill().over("series"))
        top = 1.2 * np.nanmax(frame["y"].to_numpy(), initial=0)  # a rare class's curves may all lie low
        x, y = axis("Recall", UNIT), axis("Precision", (0, top) if 0 < top < 0.5 else UNIT)
        return self._lines(frame, x, y, {"y": (tp + fn) / (tp + fp + fn + tn)}, "step-before")

    def calibration(self, of: str, bins: int = 10) -> alt.LayerChart:
        """A smooth curve with a dot for each bin of rows. Small risks are spread out on log scales."""
        if not self.table.binary:
            return self.binned(calibration.calibration(self.table, bins).filter(pl.col("class") == of))
        curve = calibration.calibration_curve(self.table).select(*self._band, series="model", x="score", y="observed")
        dots = calibration.calibration(self.table, bins, "quantile").select(
            series="model", x="mean_score", y="observed"
        )
        shares = pl.concat([part[side] for part in (curve, dots) for side in "xy"]).drop_nulls().to_numpy()
        scores, top = dots["x"].to_numpy(), max(float(shares.max()), 1e-9)
        if 0 < np.median(scores) < distribution.SMALL_RISK and top > 10 * scores.min():
            ends, scale = [max(scores.min() / 2, top / 1e4), min(1, 1.5 * top)], {"type": "log", "clamp": True}
        else:
            ends, scale = [0, 1 if top > 0.6 else 1.1 * top], {}
        x, y = (axis(title, ends, percent=True, **scale) for title in ("Predicted probability", "Observed share"))
        diagonal = {"x": ends[0], "y": ends[0], "x2": ends[1], "y2": ends[1]}
        return self._lines(curve, x, y, diagonal).add_layers(charts.points(dots, self.pens))

    def binned(self, bins: pl.DataFrame) -> alt.LayerChart:
        """Calibration from bins alone. Those with very few rows are not drawn."""
        found = bins.filter(pl.col("n") >= (pl.col("n").sum().over("model") / 20).clip(0, FEW_ROWS))
        band = self._band if "lower" in bins else []
        frame = found.select(*band, series="model", x="mean_score", y="observed", marked=True)
        return self._lines(frame, axis("Predicted probability", UNIT), axis("Observed share", UNIT), DIAGONAL)

    @cached_property
    def benefits(self) -> pl.DataFrame:
        """The decision curve at round thresholds, as far up as costs could plausibly put one."""
        prevalence = results.value(self.table, "prevalence", self.table.models[0].name) or 0.01
        given = [1.25 * (self._threshold(name) or 0) for name in self.pens]
        top = min(max(6 * prevalence, *given), 0.98)
        step = distribution.round_step(top, 100)
        return decision.decision_curve(self.table, (step * np.arange(1, int(top / step) + 1)).round(12).tolist())

    @property
    def benefit_pens(self) -> dict[str, Pen]:
        return self.pens | {"Flag everyone": Pen(MUTED, "dotted")}

    def decision_curve(self) -> alt.LayerChart:
        everyone = self.benefits.filter(model=self.table.models[0].name)
        models = self.benefits.select(*self._band, series="model", x="threshold", y="net_benefit")
        frame = pl.concat(
            [models, everyone.select(series=pl.lit("Flag everyone"), x="threshold", y="treat_all")], how="diagonal"
        )
        top = 1.1 * max(float(frame["y"].drop_nulls().to_numpy().max()), 1e-6)
        x, y = axis("Threshold", [0, everyone["threshold"][-1]], percent=True), axis("Net benefit", [-top / 4, top])
        guides = [{"x": at} for at in set(map(self._threshold, self.pens)) if at is not None and 0 < at < 1]
        return charts.lines(frame, self.benefit_pens, x, y, [{"y": 0}, *guides], WIDE)

    def gains(self, of: str) -> alt.LayerChart:
        found = self.gains_table.filter(pl.col("class") == of)
        frame = found.select(series="model", x="share_of_rows", y="share_of_positives")
        origins = frame.unique("series", maintain_order=True).with_columns(x=0.0, y=0.0)
        x, y = axis("Share of rows, from the top score", UNIT), axis("Positives caught", UNIT)
        return self._lines(pl.concat([origins, frame]), x, y, DIAGONAL)

    def score_pens(self, name: str, of: str) -> dict[str, Pen]:
        rest = self.table.classes[0] if self.table.binary else "all other classes"
        return {f"Actually {rest}": Pen("#7d8896"), f"Actually {of}": Pen(self.pens[name].colour)}

    def scores(self, name: str, of: str) -> alt.LayerChart:
        sides = self.score_pens(name, of)
        frame = self._histogram.filter(pl.col("class") == of, model=name).select(
            "start",
            "end",
            series=pl.col("actual").replace_strict([False, True], list(sides)),
            share=pl.col("count") / pl.col("count").sum().over("actual"),
        )
        low, high = frame["start"][0], frame["end"][-1]
        spread = self.table.find(name).probabilistic and low > 0  # the bins of small risks widen geometrically
        x = axis("Score", [low, high], percent=True, type="log", clamp=True) if spread else None
        return charts.histogram(frame, sides, self._threshold(name), x)

    def thresholds(self, name: str, of: str) -> alt.LayerChart:
        found = self.points.filter(pl.col("threshold").is_finite(), pl.col("class") == of, model=name)
        parts = [
            found.select(series=pl.lit(title), x="threshold", y=column)
            for title, column in zip(RATE_PENS, ("recall", "precision", "fpr"), strict=True)
        ]
        guides = [] if (threshold := self._threshold(name)) is None else [{"x": threshold}]
        x, y = axis("Threshold", zero=self.table.find(name).probabilistic), axis("Rate", UNIT)
        return charts.lines(pl.concat(parts), RATE_PENS, x, y, guides, charts.LOW)

    def confusion(self, name: str, tag: str) -> alt.LayerChart:
        """A multilabel model has a matrix for each `tag`."""
        found = results.confusion(self.table.only(name), zeros=self.table.multilabel)
        found = shares_of(found.filter(pl.col("class") == tag) if self.table.multilabel else found)
        found = found.with_columns(pl.col("predicted").fill_null(NO_ANSWER))
        actual, predicted = (["no", "yes"],) * 2 if self.table.multilabel else sides_of(self.table, found)
        cells = pl.DataFrame({"actual": actual}).join(
            pl.DataFrame({"predicted": predicted}), how="cross", maintain_order="left_right"
        )
        cells = cells.join(found, ["actual", "predicted"], "left", maintain_order="left").drop("model").fill_null(0)
        return charts.matrix(cells.with_columns(text=pl.Series([count(size) for size in cells["count"]])))

    def trend(self, periods: pl.DataFrame, title: str | None, ideal: float | None = None) -> alt.LayerChart:
        """From a metric's `value`, `lower` and `upper` by `model` and `group`."""
        found = periods.filter(pl.col("model").is_in(list(self.pens)))
        frame = found.select(*self._band, series="model", x="group", y="value", marked=pl.col("group").n_unique() <= 40)
        if not (frame["x"].dtype.is_temporal() or frame["x"].dtype.is_numeric()):
            return self.intervals(found, title or "")
        x = charts.time_axis(frame["x"]) if frame["x"].dtype.is_temporal() else axis(None)
        return charts.lines(frame, self.pens, x, axis(title), [] if ideal is None else [{"y": ideal}], WIDE)

    def intervals(self, groups: pl.DataFrame, title: str) -> alt.LayerChart:
        names = pl.Series("group", map(str, groups["group"]), pl.String)  # Polars cannot cast a duration to text
        return charts.intervals(groups.select(names, "value", "lower", "upper", "n", series="model"), self.pens, title)

    @property
    def _band(self) -> list[str]:
        return ["lower", "upper"] if len(self.pens) <= MOST_BANDS and self.table.z else []

    def _curve(self, of: str, x: str, y: str) -> pl.DataFrame:
        return self.points.filter(pl.col("class") == of).select(series="model", x=x, y=y)

    def _lines(
        self, frame: pl.DataFrame, x: Axis, y: Axis, guide: dict[str, float], interpolate: str = "linear"
    ) -> alt.LayerChart:
        drawn = {name: pen for name, pen in self.pens.items() if name in frame["series"]}
        return charts.lines(frame, drawn or self.pens, x, y, [guide], self.size, interpolate)

    def _threshold(self, name: str) -> float | None:
        model = self.table.find(name)
        return model.threshold if model.chosen and abs(model.threshold or 0) < float("inf") else None


def sides_of(table: Table, cells: pl.DataFrame) -> tuple[list[str], list[str]]:
    """The rows and the columns of a confusion matrix. Answers that are never a label come last, and have no row."""
    classes = natural(table.classes) if table.ranks is None and not table.binary else list(table.classes)
    if table.ranks is not None and not table.binary:
        classes = [name for _, name in sorted(zip(table.ranks, classes, strict=True))]
    labels, answers = set(cells["actual"]), set(cells["predicted"])
    actual = [name for name in classes if table.binary or name in labels]
    return actual, actual + [name for name in [*classes, NO_ANSWER] if name in answers and name not in actual]
