"""How the models hold up across folds, over time, and from sample to sample."""

import polars as pl

from polareval.analysis.folds import cv_summary
from polareval.findings.formats import count, printable
from polareval.findings.results import by_model, first_of
from polareval.findings.study import MOST_PERIODS, Study
from polareval.findings.wording import listed, spoken
from polareval.report.blocks import Cell, Column, Figures, Row, Section, Table, section
from polareval.report.drawings import MOST_BANDS, Drawings
from polareval.report.figures import Figure

_SAMPLE_MODELS, _SAMPLE_ROWS = 6, 30
_LISTED_FOLDS, _DRAWN_FOLDS = 10, 50


def samples(study: Study) -> Section | None:
    if study.samples is None:
        return None
    metric, rows = study.steady_metric, []
    metrics = {m.name: m for m in [*study.risk_metrics, study.group_metric, metric]}
    found = study.samples.filter(pl.col("model").is_in(study.shown[:_SAMPLE_MODELS]))
    for part in found.partition_by("group", "model", maintain_order=True)[:_SAMPLE_ROWS]:
        each = {row["metric"]: row for row in part.iter_rows(named=True)}
        row = each[metric.name]
        cells = {key: Cell.of(one) for key, one in each.items()} | {"n": Cell(row["n"])}
        if not row["is_training"]:
            cells |= {"change": Cell(row["change"], row["change_lower"], row["change_upper"]), "psi": Cell(row["psi"])}
        rows.append(Row(cells, printable(row["group"]), row["model"], "not judged" if row["is_training"] else ""))
    order = list(dict.fromkeys(row.name for row in rows))
    columns = [
        Column("n", "Rows", "count"),
        Column.of(metric, plot=True),
        Column("change", "Change from training", "signed"),
    ]
    columns += [Column.of(metrics[key]) for key in found["metric"].unique(maintain_order=True) if key != metric.name]
    intro = "Each sample by itself. A large fall from the training rows means that a model has learnt them by heart."
    if found["psi"].count():
        columns.append(Column("psi", "Score shift", remark="PSI"))
        intro += (
            " The population stability index (PSI) says how far the scores have moved: "
            "under 0.1 is little, and over 0.25 much."
        )
    rows.sort(key=lambda row: order.index(row.name))
    return section("Samples", Table(intro=intro, heading="Sample", columns=columns, rows=rows))


def folds(study: Study) -> Section | None:
    if study.folds is None or study.folds["group"].n_unique() < 2:
        return None
    metric = study.group_metric
    found = study.folds.filter(metric=metric.name)
    each, summary = by_model(found, "group"), first_of(cv_summary(study.table.only(*study.shown), [metric]))
    names = [name for name in study.shown if name in summary]
    spread = {"std": "Standard deviation", "min": "Lowest", "max": "Highest"}
    rows = []
    for name in names:
        mean = Cell.of(summary[name], "mean", parts=[row["value"] for row in each[name].values()][:_DRAWN_FOLDS])
        rows.append(Row({"mean": mean} | {key: Cell(summary[name][key]) for key in (*spread, "folds")}, model=name))
    overall = Table(
        intro=f"Each model’s {spoken(metric)}, fold by fold. The dot is the mean and each tick is one fold. "
        "The bar is the mean’s interval, widened because the folds share training rows.",
        columns=[
            Column("mean", "Mean", plot=True),
            *(Column(*pair) for pair in spread.items()),
            Column("folds", "Folds", "count"),
        ],
        rows=rows,
    )
    labels = [printable(fold) for fold in found["group"].unique(maintain_order=True)]
    listing = Table(
        title=f"{metric.title} in each fold",
        columns=[Column(label, label) for label in labels],
        rows=[
            Row({printable(fold): Cell(row["value"]) for fold, row in each[name].items()}, model=name) for name in names
        ],
    )
    return section("Folds", overall, listing if len(labels) <= _LISTED_FOLDS else None)


def trend(study: Study) -> Section | None:
    if study.trend is None:
        return None
    metric = study.group_metric
    found = study.trend.filter(metric=metric.name)
    if found.drop_nulls("value")["group"].n_unique() < 2:
        return None
    drawings, periods = Drawings(study.table, study.shown), found.filter(model=study.leader)
    caption = "Each period is measured on its own rows."
    if study.table.z and len(drawings.pens) <= MOST_BANDS:
        caption += " Moves that stay within the shaded interval are likely to be noise."
    alt = f"The {spoken(metric)} of {listed(drawings.pens)} in each period."
    figure = Figure(f"{metric.title} by period", drawings.trend(found, None), alt, caption, drawings.pens)
    figures, ratios = [figure], study.trend.filter(metric="observed_expected", model=study.leader)
    if ratios["value"].count() > 1 and metric.name != "observed_expected":
        own, alt = Drawings(study.table, [study.leader]), f"Observed over expected for {listed([study.leader])}."
        caption = "Above the dashed line the risks were too low in that period, and below it too high."
        figures.append(Figure("Observed over expected by period", own.trend(ratios, None, 1), alt, caption, own.pens))
    blanks = periods.filter(pl.col("value").is_null()).group_by("note", maintain_order=True).len()
    notes = [f"There is no value in {size:,} of the periods: {note}." for note, size in blanks.iter_rows()]
    if periods.height == MOST_PERIODS:
        notes.append(f"Only the latest {MOST_PERIODS} periods are used.")
    first, last, rows = periods.select(first=pl.min("group"), last=pl.max("group"), n=pl.median("n").round()).row(0)
    intro = (
        f"{periods.height:,} periods with {count(rows)} rows in a typical one. "
        f"The first begins on {printable(first)} and the last on {printable(last)}."
    )
    return section("Trend", Figures(intro=intro, figures=figures, notes=notes))
