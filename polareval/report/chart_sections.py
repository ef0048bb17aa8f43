"""The sections that are built around charts, with their captions and descriptions."""

import polars as pl

from polareval.engine.metrics import registry
from polareval.report import charts
from polareval.report.drawings import MOST_BANDS, RATE_PENS, Drawings
from polareval.report.figures import Figure
from polareval.report.sections import MOST_MODELS, Section, cell
from polareval.report.study import AT_A_THRESHOLD, MOST_PERIODS, Row, Study, by_model
from polareval.report.style import cutoff, number
from polareval.report.wording import listed, quoted, sentence, spoken

_MOST_CLASSES = 6
_MOST_PANELS = 4  # models that get charts of their own
_ROC = (
    "What catching more positives costs in false alarms. Nearer the top left is better; the dashed diagonal is chance."
)
_PR = (
    "How pure the flagged rows stay as more positives are caught. Higher is better; the dashed line is "
    "the prevalence, which is chance."
)


def scored(study: Study) -> Drawings | None:
    """The charts of the best models that give scores."""
    names = [name for name in study.names if study.table.find(name).scored][:MOST_MODELS]
    return Drawings(study, names, charts.SMALL if study.table.binary else charts.THIRD) if names else None


def curves(drawings: Drawings) -> Section:
    study, table = drawings.study, drawings.table
    classes = [table.classes[code] for code in table.reported]
    if len(classes) > _MOST_CLASSES:
        f1 = {name: rows["f1"]["value"] for name, rows in study.by_class.items() if rows["recall"]["positives"]}
        classes = sorted(f1, key=f1.__getitem__)[:_MOST_CLASSES]
    rows = {}
    for name in classes:
        about = f"class {quoted(name)}, for {listed(drawings.pens)}"
        rows[name] = [
            Figure(
                "ROC curve",
                drawings.roc(name),
                f"Recall against the false positive rate of {about}.{_values(drawings, 'roc_auc')}",
                _ROC * table.binary,
            ),
            Figure(
                "Precision and recall",
                drawings.pr(name),
                f"Precision against recall of {about}.{_values(drawings, 'average_precision')}",
                _PR * table.binary,
            ),
        ]
        if not table.binary and study.calibration is not None:
            rows[name].append(_calibration(drawings, study.calibration, name))
    return {"classes": rows, "pens": drawings.pens, "all_classes": len(classes) == len(table.reported)}


def thresholds(drawings: Drawings) -> Section | None:
    study, table = drawings.study, drawings.table
    if not study.best:
        return None
    positive, names = str(table.positive), [name for name in study.best if name in drawings.pens]
    goal, rates = study.threshold_metric, [registry.resolve(name) for name in AT_A_THRESHOLD]
    rows: list[Row] = []
    for name in names:
        model, best = table.find(name), study.best[name]
        if model.decides:
            estimates = study.at_threshold[False][name]
            rows.append({"model": name, "choice": "in use", "threshold": model.threshold, "estimates": estimates})
        if best["threshold"] is not None:
            rows.append(best | {"choice": "best", "estimates": study.at_threshold[True][name]})
    panels = {
        name: [
            Figure(
                "Scores by class",
                drawings.scores(name, positive),
                f"Histograms of the scores that {quoted(name)} gives each class.",
                legend=drawings.score_pens(name, positive),
            ),
            Figure(
                "Rates by threshold",
                drawings.thresholds(name, positive),
                f"Recall, precision and false positive rate of {quoted(name)} at each threshold.",
                legend=RATE_PENS,
            ),
        ]
        for name in names[:_MOST_PANELS]
    }
    missed = [f"{quoted(name)}: {study.best[name]['note']}" for name in names if study.best[name]["threshold"] is None]
    return {
        "metrics": [goal, *(rate for rate in rates if rate.name not in (goal.name, "selection_rate"))],
        "rates": rates,
        "blank": {name: [cell(0, None, right=True)] * 2 for name in table.classes},
        "rows": rows,
        "notes": [sentence(note) for note in missed],
        "held_out": study.best[names[0]]["held_out"],
        "panels": panels,
        "explorer": [_explorer(drawings, name) for name in names],
    }


def _explorer(drawings: Drawings, name: str) -> Section:
    """What the slider shows at each stop, ascending and ready formatted, and the stop that it starts on."""
    study, model = drawings.study, drawings.table.find(name)
    stops = {row["threshold"]: row for row in drawings.points.filter(model=name).iter_rows(named=True)}
    marks = {study.best[name]["threshold"]: (True, " (best)"), model.threshold: (False, " (in use)")}
    marks.pop(None, None)
    for threshold, (best, _) in marks.items():
        stops[threshold] = {key: row["value"] for key, row in study.at_threshold[best][name].items()}
    order = sorted(stops)
    return {
        "model": name,
        "start": order.index(list(marks)[-1]) if marks else 0,
        "stops": [_stop(cutoff(at) + marks.get(at, (None, ""))[1], stops[at]) for at in order],
    }


def _stop(threshold: str, row: Row) -> list[str]:
    """The threshold, then the count, share and tint of each cell in reading order, then the rates."""
    texts = [threshold]
    for own, other in (("tn", "fp"), ("fp", "tn"), ("fn", "tp"), ("tp", "fn")):
        total = row[own] + row[other]
        texts += cell(row[own], row[own] / total if total else None, right=own[0] == "t").values()
    return texts + [number(row[name]) for name in AT_A_THRESHOLD]


def calibration(drawings: Drawings) -> Section | None:
    study, table = drawings.study, drawings.table
    if not table.binary:
        return None
    positive, models = str(table.positive), listed(drawings.pens)
    gains = Figure(
        "Cumulative gains",
        drawings.gains(positive),
        f"The share of positives among the top-scoring rows, for {models}.",
        "How many of the positives are reached by acting on the highest scores first. The dashed "
        "diagonal is a random order.",
    )
    if study.calibration is None:
        caption = "How many times richer in positives the top-scoring rows are than a random pick."
        alt = f"The lift among the top-scoring rows, for {models}."
        figures = [gains, Figure("Lift", drawings.lift(positive), alt, caption)]
    else:
        figures = [_calibration(drawings, study.calibration, positive), gains]
    found = by_model(drawings.gains_table.with_columns(value="share_of_positives"), "bin")
    tops = (1, 5, 10, 20, 30, 50)
    return {
        "title": "Gains" if study.calibration is None else "Calibration and gains",
        "figures": figures,
        "pens": drawings.pens,
        "tops": tops,
        "gains": {name: [found[name][top] for top in tops] for name in study.names if name in found},
    }


def _calibration(drawings: Drawings, bins: pl.DataFrame, name: str) -> Figure:
    alt = f"The observed share of class {quoted(name)} against its predicted probability."
    caption = (
        "Whether probabilities come true as often as they say. On the diagonal they do; below it they "
        "are too high. Bins with very few rows are not drawn."
    )
    spec = drawings.calibration(bins, name)
    return Figure("Calibration", spec, alt + _values(drawings, "ece"), caption * drawings.table.binary)


def trend(study: Study) -> Section | None:
    if study.trend is None or study.trend.drop_nulls("value")["group"].n_unique() < 2:
        return None
    drawings, metric = Drawings(study, study.names[:MOST_MODELS]), study.group_metric
    periods = study.trend.filter(model=study.leader)
    banded = study.table.z and len(drawings.pens) <= MOST_BANDS
    figure = Figure(
        f"{metric.title} by period",
        drawings.trend(study.trend, None),
        f"The {spoken(metric)} of {listed(drawings.pens)} in each period.",
        "Each period is measured on its own rows."
        + (" Moves that stay within the shaded interval are likely to be noise." if banded else ""),
        drawings.pens,
    )
    blanks = periods.filter(pl.col("value").is_null()).group_by("note", maintain_order=True).len()
    notes = [f"There is no value in {size:,} of the periods: {note}." for note, size in blanks.iter_rows()]
    return {
        "figure": figure,
        "periods": periods.height,
        "first": periods["group"].min(),
        "last": periods["group"].max(),
        "rows": periods["n"].median() or 0,
        "notes": notes + [f"Only the latest {MOST_PERIODS} periods are used."] * (periods.height == MOST_PERIODS),
    }


def _values(drawings: Drawings, name: str) -> str:
    """The metric that sums a chart up, for readers who cannot see it."""
    study = drawings.study
    rows = [study.overall[model].get(name) for model in drawings.pens]
    values = [f"{quoted(row['model'])} {number(row['value'])}" for row in rows if row and row["value"] is not None]
    return f" {registry.resolve(name).title}: {', '.join(values)}." if values and study.table.binary else ""
