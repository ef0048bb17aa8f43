"""What the predicted classes are taken for, and how each class fares."""

import polars as pl

from polareval.findings.rows import unanswered
from polareval.findings.study import Study
from polareval.findings.wording import joined, quoted
from polareval.report.blocks import Cell, Column, Matrices, Matrix, Row, Section, Table, section
from polareval.report.drawings import NO_ANSWER, sides_of
from polareval.report.sections.models import metric_table

_MATRIX_CLASSES = 12
_MOST_ROWS = 40  # in a table that the contenders share
_RATES = ("precision", "recall", "f1")
_OTHER_ANSWERS = "(other answers)"


def confusion(study: Study) -> Section | None:
    names = [name for name in study.contenders if study.decides(name)]
    if not names or study.table.multilabel:
        return None
    return section(
        "Confusion and classes",
        _matrices(study),
        _mistakes(study, names) if study.labelled > 6 else None,
        _class_by_class(study, names, "Class") if study.suffix else _classic(study, names),
    )


def _matrices(study: Study) -> Matrices | None:
    if study.labelled > _MATRIX_CLASSES:
        return None
    names = [name for name in (study.shown if study.labelled <= 4 else study.contenders) if study.decides(name)]
    intro = (
        "Each row is an actual class, and shows what its cases were predicted to be. Blue cells are right and "
        "orange ones wrong; the deeper the tint, the larger the share of the row."
    )
    return Matrices(intro=intro, matrices=[_matrix(study, name) for name in names[: 6 if study.labelled <= 6 else 2]])


def _matrix(study: Study, name: str) -> Matrix:
    found = study.confusion.filter(model=name).with_columns(pl.col("predicted").fill_null(NO_ANSWER))
    actual, predicted = sides_of(study.table, found)
    if len(predicted) > len(actual) + 2:
        found = found.with_columns(pl.col("predicted").replace(predicted[len(actual) :], _OTHER_ANSWERS))
        predicted = [*actual, _OTHER_ANSWERS]
    cells = {
        (row, column): size for row, column, size in found.group_by("actual", "predicted").agg(pl.sum("count")).rows()
    }
    counts = [[cells.get((row, column), 0) for column in predicted] for row in actual]
    return Matrix(name, study.table.find(name).threshold, actual, predicted, counts)


def _mistakes(study: Study, names: list[str]) -> Table:
    wrong = study.confusion.filter(pl.col("actual") != pl.col("predicted"))
    rows = [
        Row(
            {"actual": Cell(row["actual"]), **{key: Cell(row[key]) for key in ("predicted", "count", "share")}},
            model=name,
        )
        for name in names
        for row in wrong.filter(model=name)
        .sort("count", descending=True, maintain_order=True)
        .head(12 // len(names))
        .to_dicts()
    ]
    columns = [Column("actual", "Actual", "text"), Column("predicted", "Predicted", "text")]
    columns += [Column("count", "Count", "count"), Column("share", "Share of the actual class", "percent")]
    return Table(title="Commonest confusions", columns=columns, rows=rows)


def _class_by_class(study: Study, names: list[str], noun: str) -> Table:
    """Each class against the rest, the leader's hardest first."""
    decided = study.decides(names[0])
    metrics = study.possible(*(_RATES if decided else ()), "roc_auc", "average_precision")
    metrics += study.possible("observed_expected") if study.table.multilabel and not decided else []
    key, first = "f1" if decided else "roc_auc", study.by_class[names[0]]
    labels = [name for name, rows in first.items() if rows["prevalence"]["positives"]]
    hardest = sorted(labels, key=lambda name: first[name][key]["value"] or 0)[: min(20, _MOST_ROWS // len(names))]
    if study.order_metrics and len(hardest) == len(labels):
        hardest, order = labels, "in their order"
    else:
        order = f"lowest {'F1' if decided else 'ROC AUC'} first"
    rows = []
    for label in hardest:
        for name in names:
            found = study.by_class[name][label]
            cells = {metric.name: Cell.of(found[metric.name]) for metric in metrics}
            rows.append(Row(cells | {"rows": Cell(found["prevalence"]["positives"])}, label, name))
    some = f"These are the hardest {len(hardest)} of {len(labels):,}." if len(hardest) < len(labels) else None
    return Table(
        title=f"{noun} by {noun.lower()}",
        intro=joined(
            f"Each {noun.lower()} by itself, {order}.", some, None if names[1:] else f"The model is {quoted(names[0])}."
        ),
        heading=noun,
        columns=[Column("rows", "Rows", "count"), *map(Column.of, metrics)],
        rows=rows,
    )


def _classic(study: Study, names: list[str]) -> Table:
    """Precision, recall and F1 with each class in turn as the positive one, and their averages."""
    found = study.per_class.filter(pl.col("model").is_in(names), pl.col("support") > 0)
    found = found.filter(pl.col("support").rank("ordinal", descending=True).over("model") <= _MOST_ROWS // 4)
    found = found.sort(pl.col("class").cast(pl.Enum(study.table.classes)), maintain_order=True)
    rows = [
        Row({key: Cell(row[key]) for key in (*_RATES, "support")}, row["class"], row["model"])
        for row in found.iter_rows(named=True)
    ]
    kinds, subject = ("macro", "weighted"), "each model" if names[1:] else quoted(names[0])
    means = study.estimates(names, study.possible(*(f"{rate}_{kind}" for rate in _RATES for kind in kinds)))
    rows += [
        Row(
            {rate: Cell(means[name][f"{rate}_{kind}"]["value"]) for rate in _RATES},
            f"{kind.capitalize()} average",
            name,
            muted=True,
        )
        for kind in kinds
        for name in names
    ]
    return Table(
        title="Class by class",
        intro=f"How {subject} does with each class in turn taken as the positive one.",
        heading="Class",
        columns=[*map(Column.of, study.possible(*_RATES)), Column("support", "Support", "count")],
        rows=rows,
    )


def tags(study: Study) -> Section | None:
    return section("Tags", _class_by_class(study, study.contenders, "Tag")) if study.table.multilabel else None


def order(study: Study) -> Section | None:
    intro = (
        "Where the classes are a scale, a near miss is better than a far one. Weighted kappa is 1 for perfect "
        "agreement and 0 for chance; the distance is the mean number of steps off."
    )
    return section("Order", metric_table(study, study.shown, study.order_metrics, intro=intro))


def answers(study: Study) -> Section | None:
    """Rows whose answer is missing or is no class, as a language model's can be."""
    names, rows = [name for name in study.shown if study.decides(name) and not study.table.multilabel], []
    lost = {name: unanswered(study, name) for name in names}
    if all(cells.is_empty() for cells in lost.values()):
        return None
    for name, cells in lost.items():
        own = study.confusion.filter(model=name)
        total, none = float(own["count"].sum()), float(cells["count"].sum())
        right = float(own.filter(pl.col("actual") == pl.col("predicted"))["count"].sum())
        worst = cells.group_by("actual").agg(pl.sum("count")).sort(-pl.col("count"), "actual")["actual"].first()
        values = {"none": none, "share": none / total, "answered": right / (total - none) if total > none else None}
        found = {key: Cell(value) for key, value in values.items()} | {
            "worst": Cell("" if worst is None else str(worst))
        }
        rows.append(Row(found | {"accuracy": Cell.of(study.overall[name]["accuracy"])}, model=name))
    columns = [
        Column("none", "Rows", "count"),
        Column("share", "Share of all rows", "percent"),
        Column("accuracy", "Accuracy"),
        Column("answered", "Accuracy where it answered"),
        Column("worst", "Most often of class", "text"),
    ]
    intro = "An answer that is missing, or is none of the classes, counts as wrong everywhere in this report."
    return section("Unanswered rows", Table(intro=intro, columns=columns, rows=rows))
