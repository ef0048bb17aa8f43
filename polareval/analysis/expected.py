"""Metrics for rows whose labels have not come, from how the same answers turned out on labelled rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis.grouping import By, grouping, stacked
from polareval.analysis.results import as_long_form
from polareval.engine.measure import bounded, fits, noises
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.registry import Names
from polareval.engine.reduce.curve import over_curve
from polareval.engine.reduce.sweep import sweep_of
from polareval.engine.reduce.tally import WEIGHT
from polareval.engine.reduce.view import View, per_row
from polareval.engine.stats.intervals import Array, Estimate, Noise, quiet
from polareval.errors import PolarevalError
from polareval.inputs.checks import check, without_labels
from polareval.inputs.roles import as_list, kinds_of
from polareval.inputs.table import Model, Table

ASSUMPTION = "expected without labels: assumes that each answer is right as often as it was on the labelled rows"
_MOST_CLASSES = 100


def expected(table: Table, rows: object, names: Names = None, by: By = None) -> pl.DataFrame:
    """Each row counts towards every class, by the chance that its answer gives that class."""
    if table.multilabel or len(table.classes) > _MOST_CLASSES:
        raise PolarevalError(
            f"expected takes one class a row, out of at most {_MOST_CLASSES}. For tags, evaluate each by itself."
        )
    wanted, fresh, frames = registry.resolve_all(names, table), _unlabelled(table, rows), []
    if table.time is not None and table.time in kinds_of((column, "key") for column in as_list(by)):
        fresh = fresh.including({table.time: "time"})
    for model in fresh.models:
        known = View(table, table.find(model.name))
        groups = grouping(_shared_out(fresh, replace(model, threshold=known.model.threshold), known), by)
        (view,) = groups.views
        if known.model.probabilistic and not model.probabilistic:
            raise PolarevalError(
                f'"{model.name}" gave probabilities before, but in the new rows {model.not_probabilities}.'
            )
        frames.append(as_long_form(groups, view, wanted, _estimates(view, known, wanted)))
    return stacked(frames)


def _unlabelled(table: Table, rows: object) -> Table:
    """The new rows, which need only the columns of the answers, and any weight or count."""
    roles = replace(
        table.roles, classes=table.classes, positive=table.positive, threshold=None, confidence=table.confidence
    )
    unused: dict[str, Any] = dict.fromkeys(("fold", "id", "cluster", "sample", "training", "time", "every"))
    options = replace(table.rows.origin.options, sheet=None)
    fresh = check(rows, without_labels(replace(roles, segments=(), **unused)), options)
    if table.cluster in fresh.rows.origin.source.columns:
        fresh = fresh.including({str(table.cluster): "id"})
    return replace(fresh, time=table.time, every=table.every, ranks=table.ranks)


def _shared_out(fresh: Table, model: Model, known: View) -> Table:
    """A copy of each row for each class, which counts for the chance of that class."""
    classes = len(fresh.classes)
    chances = _chances(known, model)

    def step(frame: pl.LazyFrame) -> pl.LazyFrame:
        frame = frame.with_columns(**{f"__chance{code}": chance for code, chance in enumerate(chances)})
        total = pl.sum_horizontal(f"__chance{code}" for code in range(classes))
        return pl.concat(
            frame.with_columns(
                __class=pl.lit(code, pl.UInt16), __chance=(pl.col(f"__chance{code}") / total).fill_nan(1 / classes)
            )
            for code in range(classes)
        )

    count = pl.col("__chance") if fresh.row_count is None else pl.col("__chance") * fresh.row_count
    actual = pl.col("__class") == 1 if fresh.binary else pl.col("__class")
    return replace(fresh, rows=fresh.rows.then(step), models=(model,), actual=actual, row_count=count)


@quiet
def _chances(known: View, model: Model) -> list[pl.Expr]:
    """For each class: from its score by an isotonic fit, or else from how the predicted class turned out."""
    if model.score is not None:
        chance = per_row(_isotonic(known, 1), model.score)
        return [1 - chance, chance]
    if model.probabilities:
        return [per_row(_isotonic(known, code), score) for code, score in enumerate(model.probabilities)]
    tally, cells = known.tally, known.tally.confusion
    assert cells is not None and model.prediction is not None
    counts = np.zeros((tally.classes, tally.classes + 1))
    np.add.at(counts, (cells.actual, cells.predicted), cells.amounts[WEIGHT])
    counts[:, counts.sum(axis=0) == 0] = tally.support.T  # an answer that was never given tells nothing
    return [per_row(own.take, model.prediction.cast(pl.Int64).fill_null(0)) for own in counts]


def _isotonic(known: View, code: int) -> Callable[[Array], Array]:
    """The rising function of the score that best fits the outcomes, by pooling adjacent violators."""
    blocks = over_curve(sweep_of(known, code), lambda cuts: (cuts.thresholds, *cuts.tables.cells[:2]))
    scores, tp, fp = map(np.concatenate, zip(*blocks, strict=True))
    ends = np.arange(len(scores))
    while True:
        shares = np.diff(tp[ends]) / np.diff(tp[ends] + fp[ends])
        rising = np.concatenate([[True], shares[1:] > shares[:-1], [True]])
        if rising.all():
            break
        ends = ends[rising]
    edges = np.nan_to_num(np.column_stack([scores[ends[:-1]], scores[ends[1:] - 1]]).ravel().astype(float))
    return lambda given: np.interp(given, edges, np.repeat(shares, 2))


def _cluster_size(view: View, cluster: str) -> Array:
    """How many rows a row's cluster holds, on average."""
    found = view.totals({"rows": view.sum(power=0)}, {"cluster": view.table.rows.column(cluster)})
    rows = pl.col("rows").cast(pl.Float64)
    found = found.with_columns(pairs=pl.when(pl.col("cluster").is_null()).then(rows).otherwise(rows * rows))
    return np.asarray(view.dense(found, "pairs") / view.dense(found, "rows"))


@quiet
def _estimates(view: View, known: View, wanted: Sequence[AnyMetric]) -> list[Estimate]:
    """Intervals are those of so many labelled rows, widened for the labelled rows' own noise and clusters,
    and further where the new rows' clusters are larger."""
    z, fitted = known.table.z, fits(view, wanted, "variance")
    noise: dict[AnyMetric, Noise] = {}
    if z is not None:
        uncertain = {metric: fit for metric, fit in fitted.items() if metric.has_interval}
        labelled = noises(known, fits(known, list(uncertain), "influence"), z) if known.table.cluster else {}
        larger = np.ones(view.group_count)
        if (cluster := known.table.cluster) and cluster in view.table.rows.kinds:
            larger = np.fmax(_cluster_size(view, cluster) / _cluster_size(known, cluster), 1)
        for metric, own in noises(view, uncertain, z).items():
            clustering = labelled.get(metric, Noise(z))
            slots = len(view.table.reported) if metric.per_class else 1
            wider = np.outer(
                larger + view.tally.sizes / known.tally.sizes, np.broadcast_to(clustering.inflation, slots)
            ).ravel()
            noise[metric] = Noise(float(np.max(clustering.z)), wider, own.variance * wider)
    found = [bounded(view, metric, fitted.get(metric), noise.get(metric)) for metric in wanted]
    return [estimate.noting(~np.isnan(estimate.value), ASSUMPTION) for estimate in found]
