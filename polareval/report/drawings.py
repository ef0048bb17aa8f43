"""Each chart of an evaluation, as a Vega-Lite specification. The report and `ev.plot` both show these."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from polareval.analysis import distribution, gains, segments, thresholds
from polareval.analysis.levels import FEW_ROWS
from polareval.report import charts
from polareval.report.charts import DIAGONAL, SMALL, WIDE, Spec, axis
from polareval.report.study import AT_A_THRESHOLD, Study
from polareval.report.style import INK, MUTED, Pen, count, printable

UNIT = (0, 1)
RATE_PENS = {
    "Recall": Pen(INK),
    "Precision": Pen("#8a5a00", "dashed"),
    "False positive rate": Pen(MUTED, "dotted"),
}
MOST_BANDS = 3  # more shaded intervals would hide each other
_FEW_CASES = 10


class Drawings:
    """`of` is the class that a chart sets against the rest. Charts of several models overlay `names`."""

    def __init__(self, study: Study, names: Sequence[str], size: dict[str, int] = SMALL) -> None:
        self.study, self.table, self.size = study, study.table.only(*names), size
        self.pens = {name: study.pens[name] for name in names}

    @cached_property
    def points(self) -> pl.DataFrame:
        """Exact rows of the curves, descending by threshold."""
        return thresholds.at_thresholds(self.table, AT_A_THRESHOLD, 160)

    @cached_property
    def gains_table(self) -> pl.DataFrame:
        return gains.gains(self.table, 100)

    @cached_property
    def _histogram(self) -> pl.DataFrame:
        return distribution.histogram(self.table, 20 if self.table.models[0].rows < 10_000 else 50)

    def roc(self, of: str) -> Spec:
        x, y = axis("False positive rate", UNIT), axis("Recall", UNIT)
        return self._lines(self._curve(of, "fpr", "recall"), x, y, DIAGONAL)

    def pr(self, of: str) -> Spec:
        share = self.study.supports.filter(pl.col("class") == of)["share"].item()
        x, y = axis("Recall", UNIT), axis("Precision", UNIT)
        # Steps, as in average precision: a straight line between two points would overstate the precision.
        frame = self._curve(of, "recall", "precision").with_columns(pl.col("y").backward_fill().over("series"))
        return self._lines(frame, x, y, {"y": share}, "step-before")

    def calibration(self, bins: pl.DataFrame, of: str) -> Spec:
        found = bins.filter(pl.col("class") == of, pl.col("model").is_in(list(self.pens)))
        found = found.filter(pl.col("n") >= (pl.col("n").sum().over("model") / 20).clip(0, FEW_ROWS))
        band = ["lower", "upper"] if len(self.pens) <= MOST_BANDS else []
        frame = found.select(*band, series="model", x="mean_score", y="observed", marked=True)
        return self._lines(frame, axis("Predicted probability", UNIT), axis("Observed share", UNIT), DIAGONAL)

    def gains(self, of: str) -> Spec:
        found = self.gains_table.filter(pl.col("class") == of)
        frame = found.select(series="model", x="share_of_rows", y="share_of_positives")
        origins = frame.unique("series", maintain_order=True).with_columns(x=0.0, y=0.0)
        x, y = axis("Share of rows, from the top score", UNIT), axis("Share of positives caught", UNIT)
        return self._lines(pl.concat([origins, frame]), x, y, DIAGONAL)

    def lift(self, of: str) -> Spec:
        found = self.gains_table.filter(pl.col("class") == of)
        frame = found.select(series="model", x="share_of_rows", y="lift")
        return self._lines(frame, axis("Share of rows, from the top score", UNIT), axis("Lift"), {"y": 1})

    def score_pens(self, name: str, of: str) -> dict[str, Pen]:
        rest = self.table.classes[0] if self.table.binary else "all other classes"
        return {f"Actually {rest}": Pen("#7d8896"), f"Actually {of}": Pen(self.study.pens[name].colour)}

    def scores(self, name: str, of: str) -> Spec:
        pens = self.score_pens(name, of)
        frame = self._histogram.filter(pl.col("class") == of, model=name).select(
            "start",
            "end",
            series=pl.col("actual").replace_strict([False, True], list(pens)),
            share=pl.col("count") / pl.col("count").sum().over("actual"),
        )
        return charts.histogram(frame, pens, self._threshold(name))

    def thresholds(self, name: str, of: str) -> Spec:
        found = self.points.filter(pl.col("threshold").is_finite(), pl.col("class") == of, model=name)
        parts = [
            found.select(series=pl.lit(title), x="threshold", y=column)
            for title, column in zip(RATE_PENS, ("recall", "precision", "fpr"), strict=True)
        ]
        guides = [] if (threshold := self._threshold(name)) is None else [{"x": threshold}]
        x, y = axis("Threshold"), axis("Rate", UNIT)
        x["scale"] |= {"zero": self.table.find(name).probabilistic}
        return charts.lines(pl.concat(parts), RATE_PENS, x, y, guides, charts.LOW)

    def confusion(self, name: str) -> Spec:
        classes = pl.DataFrame({"actual": self.table.classes})
        cells = classes.join(classes.select(predicted="actual"), how="cross", maintain_order="left_right").join(
            self.study.confusion.filter(model=name), ["actual", "predicted"], "left", maintain_order="left"
        )
        cells = cells.drop("model").fill_null(0)
        return charts.matrix(cells.with_columns(text=pl.Series([count(size) for size in cells["count"]])))

    def trend(self, periods: pl.DataFrame, title: str | None) -> Spec:
        found = periods.filter(pl.col("model").is_in(list(self.pens)))
        band = ["lower", "upper"] if len(self.pens) <= MOST_BANDS else []
        frame = found.select(*band, series="model", x="group", y="value", marked=pl.col("group").n_unique() <= 40)
        x = charts.time_axis(frame["x"]) if frame["x"].dtype.is_temporal() else axis(None)
        return charts.lines(frame, self.pens, x, axis(title), size=WIDE)

    @cached_property
    def levels(self) -> pl.DataFrame:
        """The group metric by segment and level. The first model's worst lead; `small` ones trail."""
        metric, first = self.study.group_metric, self.table.models[0].name
        found = segments.segments(self.table, [metric])
        cases = pl.min_horizontal("positives", pl.col("n") - pl.col("positives"))
        small = (pl.col("n") < FEW_ROWS) | (cases < _FEW_CASES).fill_null(False) | pl.col("value").is_null()
        found = found.with_columns(small=small, merit=pl.col("value") * (1 if metric.higher_is_better else -1))
        keys = [
            pl.col(key).filter(pl.col("model") == first).first().over("segment", "level") for key in ("small", "merit")
        ]
        column = pl.col("segment").cast(pl.Enum(self.table.segments))
        return found.sort(column, *keys, "level", nulls_last=True, maintain_order=True)

    def segments(self) -> Spec:
        groups = [
            f"{segment} = {printable(level)}" + " (small)" * small
            for segment, level, small in self.levels.select(
                "segment", "level", pl.col("small").any().over("segment", "level")
            ).iter_rows()
        ]
        return self.intervals(self.levels.with_columns(group=pl.Series(groups)))

    def intervals(self, groups: pl.DataFrame) -> Spec:
        names = pl.Series("group", map(str, groups["group"]), pl.String)  # Polars cannot cast a duration to text
        frame = groups.select(names, "value", "lower", "upper", "n", series="model")
        return charts.intervals(frame, self.pens, self.study.group_metric.title)

    def _curve(self, of: str, x: str, y: str) -> pl.DataFrame:
        frame = self.points.filter(pl.col("class") == of)
        return frame.select(series="model", x=x, y=y)

    def _lines(
        self, frame: pl.DataFrame, x: Spec, y: Spec, guide: dict[str, float], interpolate: str = "linear"
    ) -> Spec:
        pens = {name: pen for name, pen in self.pens.items() if name in frame["series"]}
        return charts.lines(frame, pens or self.pens, x, y, [guide], self.size, interpolate)

    def _threshold(self, name: str) -> float | None:
        threshold = self.table.find(name).threshold
        return threshold if threshold is not None and abs(threshold) < float("inf") else None
