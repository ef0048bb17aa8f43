"""Where to cut the scores: the threshold in use beside the best, operating points, and a slider."""

import polars as pl

from polareval.analysis import distribution
from polareval.engine.metrics import registry
from polareval.findings.formats import cutoff
from polareval.findings.results import by_model, unique
from polareval.findings.study import Study
from polareval.findings.wording import all_of, listed, quoted, sentence, spoken
from polareval.report import charts
from polareval.report.blocks import Cell, Column, Explorer, Figures, Row, Section, Slider, Table, section
from polareval.report.drawings import RATE_PENS, Drawings
from polareval.report.figures import Figure
from polareval.report.sections.scores import histogram

_MOST_MODELS = 6
_STEPS = 200
_POINTS = {
    "recall@fpr=0.01": ("Recall", "flagging 1% of negatives"),
    "recall@fpr=0.1": ("Recall", "flagging 10% of negatives"),
    "precision@recall=0.5": ("Precision", "catching half"),
    "precision@recall=0.9": ("Precision", "catching 90%"),
}
_TOPS = (1, 5, 10, 20, 50)


def thresholds(study: Study, drawings: Drawings) -> Section | None:
    names = [name for name in study.best if name in drawings.pens][:_MOST_MODELS]
    if not names:
        return None
    explorer = Explorer(
        title="Try a threshold", classes=study.table.classes, sliders=[_slider(study, n) for n in names]
    )
    return section(
        "Thresholds",
        _best(study, names),
        explorer,
        _operating_points(study, names),
        _top_scores(study, drawings, names),
        *_figures(study, drawings, [name for name in names if name in study.contenders] or names[:1]),
    )


def _best(study: Study, names: list[str]) -> Table:
    goal, rows, notes = study.goal or registry.resolve("youden"), [], []
    rates = ("recall", "fpr", "precision") if study.goal else ("recall", "fpr", "precision", "f1", "accuracy")
    metrics = unique([goal, *map(registry.resolve, rates)])

    def row(name: str, which: str, threshold: float | str | None, remark: str) -> Row:
        cells = {metric.name: Cell.of(study.at_threshold[which][name][metric.name]) for metric in metrics}
        if which == "best" and study.best[name]["held_out"] is not None:
            cells["held_out"] = Cell(study.best[name]["held_out"])
        return Row(cells | {"threshold": Cell(threshold, remark=remark, best=True)}, model=name)

    for name in names:
        model, best = study.table.find(name), study.best[name]
        if model.decides:
            rows.append(row(name, "present", model.threshold, "in use" if model.chosen else "default"))
        if best["threshold"] is None:
            notes.append(sentence(f"{quoted(name)}: {best['note']}"))
        else:
            rows.append(row(name, "best", best["threshold"], "best"))
    columns = [Column("threshold", "Threshold", "cutoff"), *map(Column.of, metrics)]
    notes.append("A best threshold is picked on these same rows, so its figures are optimistic.")
    if any("held_out" in row.cells for row in rows):
        columns.insert(2, Column("held_out", "Held out"))
        notes[-1] += " Held out, each fold is cut at the threshold that the other folds choose."
    chosen = study.table.find(names[0]).chosen
    intro = (
        f"The {'threshold in use' if chosen else 'default threshold'}, beside the one that is best for {spoken(goal)}"
    )
    if study.count_rules:
        intro += f" among those {'whose intervals meet' if study.table.z else 'that meet'} {all_of(study.count_rules)}"
    intro += ". Lowering a threshold catches more positives and raises more false alarms."
    if not study.goal:
        intro += " Youden’s J knows nothing of your costs, so its threshold is a landmark and not advice."
    return Table(intro=intro, columns=columns, rows=rows, notes=notes)


def _slider(study: Study, name: str) -> Slider:
    model = study.table.find(name)
    start = model.threshold if model.chosen and model.threshold is not None else study.best[name]["threshold"]
    marks = [
        threshold
        for threshold in (model.threshold if model.chosen else None, study.best[name]["threshold"])
        if threshold is not None
    ]
    found = distribution.counts_at(study.table, name, _STEPS, marks).with_row_index("place")
    even = found.filter("even")
    step = distribution.round_step(even["threshold"][-1] - even["threshold"][0], 6)
    multiple = pl.col("threshold") / step
    if even["threshold"][0] > 0 and model.probabilistic:  # small risks, on a log scale
        multiple = pl.col("threshold").log10()
    ticks = even.filter((multiple - multiple.round()).abs() < 1e-6)["place"].to_list()
    nearest = (found["threshold"] - (start or 0)).abs().arg_min() or 0
    stops = found.select("threshold", pl.col("tn", "fp", "fn", "tp").round_sig_figs(10)).rows()
    return Slider(name, stops, nearest, ticks, [cutoff(threshold) for threshold in found["threshold"]])


def _operating_points(study: Study, names: list[str]) -> Table:
    found = study.estimates(names, list(_POINTS))
    return Table(
        title="Operating points",
        intro="What each model gives when its threshold is set to meet a limit. The intervals allow for that.",
        columns=[Column(key, title, remark=limit) for key, (title, limit) in _POINTS.items()],
        rows=[Row({key: Cell.of(found[name][key]) for key in _POINTS}, model=name) for name in names],
    )


def _top_scores(study: Study, drawings: Drawings, names: list[str]) -> Table:
    found = by_model(drawings.gains_table, "bin")

    def cell(name: str, top: int) -> Cell:
        row = found[name][top]
        return Cell.of(row, "share_of_positives", remark="" if row["lift"] is None else f"lift {row['lift']:.1f}")

    return Table(
        title="Acting on the top scores",
        intro="The share of all positives among the highest-scoring rows. The lift is how many times more that is "
        "than a random pick would hold.",
        columns=[Column(f"top_{top}", f"Top {top}%") for top in _TOPS],
        rows=[Row({f"top_{top}": cell(name, top) for top in _TOPS}, model=name) for name in names],
    )


def _figures(study: Study, drawings: Drawings, names: list[str]) -> list[Figures]:
    positive = str(study.table.positive)
    gains = Figure(
        "Cumulative gains",
        drawings.gains(positive).properties(**charts.LOW),
        f"The share of positives among the top-scoring rows, for {listed(drawings.pens)}.",
        legend=drawings.pens,
    )
    figures = [gains]
    for name in names:
        title = f"Rates by threshold: {name}" if study.names[1:] else "Rates by threshold"
        alt = f"Recall, precision and false positive rate of {quoted(name)} at each threshold."
        figures.append(Figure(title, drawings.thresholds(name, positive), alt, legend=RATE_PENS))
    # Scores that are probabilities are drawn beside their calibration.
    figures += [
        histogram(drawings, name, positive, charts.LOW, explained=True)
        for name in names[:1]
        if not study.gives_risks(name)
    ]
    return [Figures(figures=figures)]
