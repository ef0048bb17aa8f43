"""How the contenders do in each segment: the weak ones, every level, and the gaps between levels."""

import polars as pl

from polareval.analysis import segments as analysis
from polareval.analysis.levels import FEW_ROWS, POOLED, is_small
from polareval.analysis.weakness import pools_the_rest
from polareval.engine.metrics.base import AnyMetric
from polareval.findings.formats import printable
from polareval.findings.results import unique
from polareval.findings.study import Study
from polareval.findings.wording import joined, listed, spoken
from polareval.inputs import table as inputs
from polareval.report.blocks import Block, Cell, Column, Row, Section, Table, section

_MOST_COLUMNS = 6
_MOST_LEVELS, _MOST_ROWS = 20, 80  # for one column, and for all of them together
_MOST_WEAK = 10


def segments(study: Study) -> Section | None:
    if not study.table.segments:
        return None
    levels = worst_first(study.table, study.levels, study.steady_metric)
    columns = _telling(study, levels)
    most = min(_MOST_LEVELS, max(3, _MOST_ROWS // (len(columns) * len(study.contenders))))
    hidden = [column for column in study.table.segments if column not in columns]
    return section(
        "Segments",
        _weak(study),
        *(_levels(study, levels.filter(segment=column), most, explained=column == columns[0]) for column in columns),
        Block(notes=[f"Levels are not listed for {listed(hidden, 8)}, where they differ less."]) if hidden else None,
        _gaps(study, columns),
    )


def worst_first(table: inputs.Table, levels: pl.DataFrame, metric: AnyMetric) -> pl.DataFrame:
    """A result of `segments`, in the order of the first model's values. Levels that are `small` come last."""
    found = levels.filter(metric=metric.name, model=levels["model"][0])
    merit = (
        metric.merit(found["value"].to_numpy())
        if metric.higher_is_better is not None or metric.ideal is not None
        else found["value"]
    )
    small = pl.Series(is_small(found["n"].to_numpy(), found["positives"].to_numpy())) | found["value"].is_null()
    order = found.select("segment", "level", small=small, merit=pl.Series(merit))
    order = order.sort(pl.col("segment").cast(pl.Enum(table.segments)), "small", "merit", maintain_order=True)
    return order.join(levels, ["segment", "level"], nulls_equal=True, maintain_order="left_right")


def _telling(study: Study, levels: pl.DataFrame) -> list[str]:
    """The columns to list: all of them, or those whose levels differ most."""
    spread = (
        levels.filter(~pl.col("small")).group_by("segment").agg(spread=pl.col("merit").max() - pl.col("merit").min())
    )
    widths = dict(spread.iter_rows())
    kept = sorted(study.table.segments, key=lambda column: -widths.get(column, 0))[:_MOST_COLUMNS]
    return [column for column in study.table.segments if column in kept]


def _weak(study: Study) -> Block:
    overlaps = ", and every overlap of two groups," if study.table.segments[1:] else ""
    pooled = pools_the_rest(study.steady_metric, study.table)
    rest = "the rest of the rows" if pooled else "the mean of the other such groups"
    intro = (
        f"Every group of {FEW_ROWS} rows or more{overlaps} was tested against {rest} on {spoken(study.steady_metric)}."
    )
    if not study.weak:
        return Block(intro=f"{intro} None does markedly worse beyond noise for {listed(study.contenders)}.")
    rows = [
        Row(
            {study.steady_metric.name: Cell.of(row)}
            | {key: Cell(row[key]) for key in ("n", "rest", "difference", "p_adjusted")},
            row["segment"],
            name,
        )
        for name in study.contenders
        for row in [row for row in study.weak if row["model"] == name][: _MOST_WEAK // len(study.contenders)]
    ]
    return Table(
        intro=f"{intro} These do worse beyond noise for {listed(dict.fromkeys(row.model for row in rows))}, each even "
        "without the rows of those above it.",
        heading="Weak segment",
        columns=[
            Column("n", "Rows", "count"),
            Column.of(study.steady_metric),
            Column("rest", "The rest" if pooled else "The others"),
            Column("difference", "Difference", "signed"),
            Column("p_adjusted", "Adjusted p", "p_value"),
        ],
        rows=rows,
    )


def _levels(study: Study, levels: pl.DataFrame, most: int, *, explained: bool) -> Table:
    metric, rows = study.steady_metric, []
    others = [m for m in unique([metric, study.group_metric, *study.segment_rates]) if m.name != metric.name]
    parts = levels.partition_by("level", maintain_order=True)
    for level in parts[:most]:
        for own in level.partition_by("model", maintain_order=True):
            found = {row["metric"]: row for row in own.iter_rows(named=True)}
            first = found[metric.name]
            cells = {key: Cell(row["value"]) if key == "prevalence" else Cell.of(row) for key, row in found.items()}
            remark = ("undefined" if first["value"] is None else "small group") if first["small"] else ""
            rows.append(
                Row(cells | {"n": Cell(first["n"])}, printable(first["level"]), first["model"], remark, first["small"])
            )
    notes = [f"The worst {most} of {len(parts):,} groups are shown."] if len(parts) > most else []
    if POOLED in levels["level"]:
        notes.append("“(other)” pools the rarer levels.")
    intro = joined(
        f"Worst first by {spoken(metric)}. An upright line is the value of {listed([study.leader])} on all rows.",
        "Groups too small to rank are marked and come last.",
    )
    return Table(
        title=f"By {levels['segment'][0]}",
        intro=intro if explained else "",
        heading="Group",
        columns=[Column("n", "Rows", "count"), Column.of(metric, plot=True), *map(Column.of, others)],
        rows=rows,
        guide=study.overall[study.leader].get(metric.name, {}).get("value"),
        notes=notes,
    )


def _gaps(study: Study, columns: list[str]) -> Table | None:
    """Decisions only: for risks, the tables above already show each level's ranking and calibration."""
    names = [name for name in study.contenders if study.decides(name)]
    if not names:
        return None
    metrics = study.possible(*(("accuracy",) if study.suffix else ("selection_rate", "recall", "fpr", "precision")))
    titles, rows = {metric.name: metric.title for metric in metrics}, []
    for column in columns[: max(1, _MOST_COLUMNS // len(names))]:
        for gap in analysis.gaps(study.table.only(*names), column, metrics).drop_nulls("difference").to_dicts():
            cells = {end: Cell(gap[f"{end}_value"], remark=gap[end]) for end in ("lowest", "highest")}
            cells |= {"metric": Cell(titles[gap["metric"]]), "difference": Cell.of(gap, "difference")}
            rows.append(Row(cells | {key: Cell(gap[key]) for key in ("ratio", "p_adjusted")}, column, gap["model"]))
    note = (
        "The conclusions quote the pair with the strongest evidence, which need not be these extremes. Where "
        "prevalence differs between groups, even a calibrated model has unequal error rates."
    )
    return Table(
        title="Gaps between groups",
        intro="The lowest and the highest group on each metric, leaving out small groups. A ratio of 1 is parity.",
        heading="Segment",
        columns=[
            Column("metric", "Metric", "text"),
            *(Column(key, key.capitalize()) for key in ("lowest", "highest", "difference", "ratio")),
            Column("p_adjusted", "Adjusted p", "p_value"),
        ],
        rows=rows,
        notes=[] if study.suffix else [note],
    )
