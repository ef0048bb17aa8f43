"""`evaluate` and `Evaluation`: the public face of the layers beneath."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl

from polareval.analysis import (
    calibration,
    comparison,
    decision,
    expected,
    folds,
    gains,
    ranking,
    results,
    samples,
    segments,
    source_rows,
    thresholds,
    trend,
    weakness,
)
from polareval.analysis.constraints import Require
from polareval.analysis.grouping import By
from polareval.analysis.summary import summary
from polareval.engine.metrics.registry import Name, Names
from polareval.errors import PolarevalError
from polareval.inputs.checks import check
from polareval.inputs.frames.arrays import Values, with_arrays
from polareval.inputs.roles import Column, Columns, Label, Probabilities, Roles, Threshold
from polareval.inputs.sources import FileOptions
from polareval.inputs.table import Table

if TYPE_CHECKING:
    from polareval.report.plots import Plots


def evaluate(
    data: object = None,
    label: Label | Values | None = None,
    *,
    score: Columns | Values | None = None,
    prediction: Columns | Probabilities | Values | None = None,
    probabilities: Probabilities | str | Values | None = None,
    prediction_score: Columns | Values | None = None,
    positive: object = None,
    threshold: Threshold | None = None,
    model: str | Values | None = None,
    fold: str | Values | None = None,
    segments: str | Sequence[str] | Values = (),
    time: str | Values | None = None,
    every: str | None = None,
    weight: Column | Values | None = None,
    count: Column | Values | None = None,
    id: str | Values | None = None,
    cluster: str | Values | None = None,
    sample: str | Values | None = None,
    training: object = None,
    classes: Sequence[object] | None = None,
    tag_separator: str | None = None,
    missing: Literal["raise", "drop"] = "raise",
    confidence: float | None = 0.95,
    approximate: bool = False,
    encoding: str | None = None,
    sheet: str | int | None = None,
    date_format: str | None = None,
) -> "Evaluation":
    """Check a table of predictions, and return it ready for questions.

    Any column may be given as an array or a series in place of its name, and then no table is needed:
    `evaluate(label=y, score=p)`, or just `evaluate(y, p)`.

    Args:
        data: A Polars, pandas, Arrow or Spark table, or the path of a file, a folder or a glob.
        label: The true class: a column or a Polars expression. For tags, a column of lists or {tag: column}.
        score: Scores for the positive class: a column, a list of them, or {model name: column}.
        prediction: Predicted classes, in the same three forms.
        probabilities: {class: column}, or {model name: {class: column}}; or a matrix or a column of vectors.
        prediction_score: Beside `prediction`, the probability of whichever class was predicted.
        positive: The class that a high score points to, where that is not obvious. Any others are the rest.
        threshold: A number or {model name: number}. A score at or above it is positive.
        model: In long data, the column that names each row's model.
        fold: The column of cross-validation folds.
        segments: Columns to break results down by, and to search for weak spots.
        time: A column of dates, cut into periods of `every`, such as "1d", "1w" or "1mo".
        weight: A sampling weight. Intervals rest on the effective number of rows.
        count: For a table that is already aggregated, how many rows each one stands for.
        id: In long data, the column that pairs rows across models.
        cluster: A column whose equal values mark rows that are not independent. By default `id`, if it repeats.
        sample: A column that tells training rows from test or out-of-time ones. The former are never judged.
        training: The sample's training levels. By default "train" or "training".
        classes: The classes in their order. Any other prediction is no answer, and any other label an error.
        tag_separator: What joins several tags in one cell of text, such as ",".
        missing: "drop" leaves out rows with a missing value, for each model on its own.
        confidence: The level of the intervals, or None for no intervals.
        approximate: Tally scores on a grid, in memory that does not grow with the rows.
        encoding, sheet, date_format: For files that leave these in doubt.
    """
    given = locals()
    data, roles = with_arrays(data, {role.name: given[role.name] for role in fields(Roles)})
    return Evaluation(check(data, Roles(**roles), FileOptions(encoding, sheet, date_format)))


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A checked table of predictions. Results are Polars frames: models as given, then groups ascending.

    `names` takes metric names or `Metric` objects, and None gives a short standard set. `by` takes
    columns of the source or Polars expressions.
    """

    checked: Table

    @property
    def models(self) -> list[str]:
        return [model.name for model in self.checked.models]

    @property
    def classes(self) -> list[str]:
        return list(self.checked.classes)

    @property
    def dropped(self) -> dict[str, int]:
        """How many rows each model lost to `missing="drop"`."""
        return {model.name: model.dropped for model in self.checked.models}

    def metrics(self, names: Names = None, by: By = None) -> pl.DataFrame:
        """A row for each model, group and metric, with its interval, and a note where it is undefined."""
        return results.metrics(self.checked, names, by)

    def table(self, names: Names = None, by: By = None) -> pl.DataFrame:
        """A row for each model and group, and a column for each metric."""
        return results.wide_form(self.checked, names, by)

    def value(self, name: Name, model: str | None = None) -> float | None:
        """One number, or None where it is undefined."""
        return results.value(self.checked, name, model)

    def confusion(self, by: By = None, *, zeros: bool = True) -> pl.DataFrame:
        """The count of each actual and predicted class. `zeros=False` leaves out the empty cells."""
        return results.confusion(self.checked, by, zeros=zeros)

    def per_class(self, by: By = None) -> pl.DataFrame:
        """Precision, recall, F1 and support for every class."""
        return results.per_class(self.checked, by)

    def summary(self) -> None:
        """Print the per-class table, with accuracy and the macro and weighted averages."""
        print(summary(self.checked))

    def curve(self, by: By = None) -> pl.DataFrame:
        """Counts and rates at every distinct score, descending from infinity."""
        return results.curve(self.checked, by)

    def best_threshold(self, name: Name = "youden", require: Require = (), by: By = None) -> pl.DataFrame:
        """The observed score that does best, among those whose intervals meet `require`."""
        return thresholds.best_threshold(self.checked, name, require, by)

    def with_threshold(self, threshold: Threshold | pl.DataFrame) -> "Evaluation":
        """The same predictions cut at a number, {model name: number}, or the result of `best_threshold`."""
        if isinstance(threshold, pl.DataFrame):
            if not {"model", "threshold"} <= set(threshold.columns):
                raise PolarevalError("A table of thresholds needs the columns model and threshold.")
            if threshold["model"].is_duplicated().any():
                raise PolarevalError("A model takes one threshold, but this table has one for each group.")
            threshold = dict(zip(threshold["model"], threshold["threshold"], strict=True))
        return Evaluation(self.checked.with_threshold(threshold))

    def cv_summary(self, names: Names = None) -> pl.DataFrame:
        """Each metric's mean and spread over the folds."""
        return folds.cv_summary(self.checked, names)

    def compare(self, names: Names = None, baseline: str | None = None, by: By = None) -> pl.DataFrame:
        """Each model minus the baseline, which is the first model unless named, on the rows that both have."""
        return comparison.compare(self.checked, names, baseline, by)

    def rank(self, name: Name | None = None, require: Require = ()) -> pl.DataFrame:
        """The models, best first, on the terms of the report's verdict."""
        return ranking.rank(self.checked, name, require)

    def calibration(
        self, bins: int = 10, strategy: Literal["uniform", "quantile"] = "uniform", by: By = None
    ) -> pl.DataFrame:
        """The mean probability against the observed share, in bins of equal width or of equal size."""
        return calibration.calibration(self.checked, bins, strategy, by)

    def calibration_curve(self, by: By = None) -> pl.DataFrame:
        """The observed share as a smooth function of the probability, with its band."""
        return calibration.calibration_curve(self.checked, by)

    def decision_curve(self, thresholds: float | Iterable[float] | None = None) -> pl.DataFrame:
        """The net benefit of acting at each threshold, beside that of treating everyone."""
        return decision.decision_curve(self.checked, thresholds)

    def samples(self, names: Names = None) -> pl.DataFrame:
        """Metrics for each level of the sample, with the change from training and the scores' PSI."""
        return samples.samples(self.checked, names)

    def expected(self, rows: object, names: Names = None, by: By = None) -> pl.DataFrame:
        """Metrics for rows that have no labels yet, if each answer is right as often as it is here."""
        return expected.expected(self.checked, rows, names, by)

    def errors(self, n: int = 20, model: str | None = None) -> pl.DataFrame:
        """The source rows of each model's most confident mistakes."""
        return source_rows.errors(self.checked, n, model)

    def disagreements(self, a: str, b: str, n: int = 20) -> pl.DataFrame:
        """The source rows on which two models differ most."""
        return source_rows.disagreements(self.checked, a, b, n)

    def predictions(self) -> pl.DataFrame:
        """The rows under evaluation, with all their columns."""
        return source_rows.predictions(self.checked)

    def gains(self, bins: int = 10) -> pl.DataFrame:
        """The share of positives among the top-scoring tenth, fifth and so on, and the lift."""
        return gains.gains(self.checked, bins)

    def trend(self, names: Names = None) -> pl.DataFrame:
        """Metrics for each period of the time column."""
        return trend.trend(self.checked, names)

    def segments(self, names: Names = None) -> pl.DataFrame:
        """Metrics for each level of each segment, with numbers in bands and rare levels pooled."""
        return segments.segments(self.checked, names)

    def weak_segments(
        self, name: Name | None = None, min_rows: int = 30, depth: int = 2, fdr: float = 0.05
    ) -> pl.DataFrame:
        """Segments of up to `depth` columns that do worse than the rest beyond noise, worst first."""
        return weakness.weak_segments(self.checked, name, min_rows, depth, fdr)

    def gaps(self, by: str | Sequence[str], names: Names = None, min_rows: int = 30) -> pl.DataFrame:
        """For each metric, the lowest and the highest group, their difference and their ratio."""
        return segments.gaps(self.checked, by, names, min_rows)

    @property
    def plot(self) -> "Plots":
        """Altair charts, such as `ev.plot.roc()`."""
        from polareval.report.plots import Plots

        return Plots(self.checked)

    def findings(self, metric: Name | None = None, require: Require = ()) -> pl.DataFrame:
        """What the report concludes, a sentence to a row."""
        from polareval.findings.collect import findings

        return findings(self.checked, metric, require)

    def report(
        self,
        path: str | os.PathLike[str],
        title: str | None = None,
        metric: Name | None = None,
        require: Require = (),
        paper: str = "A4",
        templates: str | os.PathLike[str] | None = None,
    ) -> Path:
        """Write the report as HTML, PDF, Markdown or JSON, by the path's ending, and return the path."""
        from polareval.report.document import write

        target = Path(path).expanduser()
        write(
            self.checked,
            [target],
            title=title,
            metric=metric,
            require=require,
            paper=paper,
            templates=templates,
        )
        return target

    def __repr__(self) -> str:
        rows = max(model.rows for model in self.checked.models)
        return f"<Evaluation of {', '.join(self.models)} on {rows:,} rows and {len(self.classes):,} classes>"

    def _repr_html_(self) -> str:
        from polareval.report.document import notebook_html

        return notebook_html(self.checked)
