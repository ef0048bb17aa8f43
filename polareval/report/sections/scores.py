"""The sections on scores: how they rank the rows, and whether they come true."""

from typing import Any

import polars as pl

from polareval.findings.formats import cutoff, number
from polareval.findings.results import by_model
from polareval.findings.study import Study
from polareval.findings.wording import joined, listed, quoted
from polareval.report import charts
from polareval.report.blocks import Block, Cell, Column, Figures, Row, Section, Table, section
from polareval.report.drawings import Drawings
from polareval.report.figures import Figure
from polareval.report.sections.models import metric_table

_MOST_CLASSES = 6
_ROUND = ("1.0000", "2.0000", "3.0000", "5.0000")
_ROC = (
    "What catching more positives costs in false alarms. Nearer the top left is better; the dashed diagonal is chance."
)
_PR = (
    "How pure the flagged rows stay as more positives are caught. Higher is better; the dashed line is "
    "the prevalence, which is chance."
)
_CALIBRATION = (
    "Whether probabilities come true as often as they say. On the dashed diagonal they do; above it they are too "
    "low, and below it too high."
)


def scored(study: Study) -> Drawings | None:
    """The charts of the best models whose scores are more than predictions."""
    models = map(study.table.find, study.shown)
    names = [m.name for m in models if m.scored and (study.gives_risks(m.name) or not m.probabilistic)]
    return Drawings(study.table, names, charts.SMALL if study.table.binary else charts.THIRD) if names else None


def curves(study: Study, drawings: Drawings) -> Section | None:
    def ranking(name: str, captions: tuple[str, str]) -> list[Figure]:
        about = f"class {quoted(name)}, for {listed(drawings.pens)}."
        roc = f"Recall against the false positive rate of {about}{_values(study, 'roc_auc')}"
        pr = f"Precision against recall of {about}{_values(study, 'average_precision')}"
        return [
            Figure("ROC curve", drawings.roc(name), roc, captions[0]),
            Figure("Precision and recall", drawings.pr(name), pr, captions[1]),
        ]

    if study.table.binary:
        figures = ranking(str(study.table.positive), (_ROC, _PR))
        return section("Discrimination", Figures(figures=figures, models=list(drawings.pens)))
    names = [name for name, rows in study.by_class[study.leader].items() if rows["prevalence"]["positives"]]
    if len(names) > _MOST_CLASSES:  # a few curves out of so many would say little
        return None
    blocks, risks = [], any(map(study.gives_risks, drawings.pens))
    for name in names:
        figures = ranking(name, ("", ""))
        if all(map(study.gives_risks, drawings.pens)):
            alt = f"The observed share of class {quoted(name)} against its predicted probability."
            figures.append(Figure("Calibration", drawings.calibration(name), alt))
        blocks.append(Figures(title=f"Class {quoted(name)}", figures=figures, models=list(drawings.pens)))
    intro = (
        "Each class against all the others. An ROC curve is better nearer the top left, and a precision curve "
        "higher up; their dashed lines are chance."
    )
    return section("Curves by class", Block(intro=joined(intro, _CALIBRATION if risks else None)), *blocks)


def calibration(study: Study, drawings: Drawings) -> Section | None:
    names = [name for name in drawings.pens if study.gives_risks(name)]
    if not names:
        return None
    positive, drawn = str(study.table.positive), [name for name in names if name in study.contenders] or names[:1]
    if not study.table.binary:
        chart = Drawings(study.table, drawn).binned(pl.concat(map(study.bins, drawn)))
        alt = f"The observed share against the predicted probability, for {listed(drawn)}."
        figure = Figure("All classes together", chart, alt, _CALIBRATION)
        return section("Calibration", Figures(figures=[figure], models=drawn))
    blocks = []
    for name in drawn:
        alt = f"The observed share of class {quoted(positive)} against the probability that {quoted(name)} gives it."
        caption = f"{_CALIBRATION} Each dot is a tenth of the rows." if name == drawn[0] else ""
        figures = [
            Figure("Calibration", Drawings(study.table, [name]).calibration(positive), alt, caption),
            histogram(drawings, name, positive, charts.SMALL, explained=name == drawn[0]),
        ]
        blocks.append(Figures(title=name if study.names[1:] else "", figures=figures))
    intro = (
        "Observed over expected is above 1 where the risks are too low overall. The slope is under 1 where they are "
        "too extreme, and above 1 where they are too timid. Brier skill is 0 for giving every row the same risk."
    )
    return section("Calibration", metric_table(study, names, study.risk_metrics, intro=intro), *blocks)


def benefit(study: Study, drawings: Drawings) -> Section | None:
    names = [name for name in study.contenders if name in drawings.pens and study.gives_risks(name)]
    if not study.table.binary or not names or study.labelled < 2:
        return None
    own = Drawings(study.table, names)
    found = by_model(own.benefits, "threshold")
    thresholds = [at for at in found[names[0]] if f"{at:e}".startswith(_ROUND)][-6:]
    rows = [Row({cutoff(at): _per_thousand(found[name][at]) for at in thresholds}, model=name) for name in names]
    rows.append(
        Row(
            {cutoff(at): Cell(1000 * found[names[0]][at]["treat_all"]) for at in thresholds},
            "Flag everyone",
            muted=True,
        )
    )
    intro = (
        "Whether acting on the risks beats having no model. A threshold states your costs: at 10%, one miss is as bad "
        "as nine false alarms. Net benefit counts the positives caught per row, less the false alarms at that price. "
        "A model is worth using where it is above both flagging everyone and 0, which is flagging no one."
    )
    alt = f"The net benefit of {listed(names)} at each threshold, beside flagging everyone and no one."
    return section(
        "Net benefit",
        Figures(intro=intro, figures=[Figure("Decision curve", own.decision_curve(), alt, legend=own.benefit_pens)]),
        Table(
            heading="Per 1,000 rows, at",
            columns=[Column(cutoff(at), cutoff(at), places=1) for at in thresholds],
            rows=rows,
        ),
    )


def _per_thousand(row: dict[str, Any]) -> Cell:
    value, lower, upper = (None if row[key] is None else 1000 * row[key] for key in ("net_benefit", "lower", "upper"))
    return Cell(value, lower, upper)


def histogram(drawings: Drawings, name: str, positive: str, size: charts.Size, *, explained: bool) -> Figure:
    caption = "Each class adds up to 100%. The less the two overlap, the better the scores tell the classes apart."
    chart = drawings.scores(name, positive)
    chart.height = size["height"]
    alt = f"Histograms of the scores that {quoted(name)} gives each class."
    return Figure("Scores by class", chart, alt, caption if explained else "", drawings.score_pens(name, positive))


def _values(study: Study, key: str) -> str:
    """The metric that sums a chart up, for readers who cannot see it."""
    rows = [study.overall[name].get(key) for name in study.shown]
    values = [f"{quoted(row['model'])} {number(row['value'])}" for row in rows if row and row["value"] is not None]
    return f" {study.possible(key)[0].title}: {', '.join(values)}." if values else ""
