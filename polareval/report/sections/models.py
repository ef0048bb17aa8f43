"""The models side by side: their ranking, and their main metrics."""

from collections.abc import Mapping, Sequence

import numpy as np

from polareval.engine.metrics.base import AnyMetric
from polareval.findings.formats import decimals
from polareval.findings.study import Study
from polareval.findings.wording import joined, listed, quoted, sentence, spoken
from polareval.report.blocks import Cell, Column, Row, Section, Table, section


def models(study: Study) -> Section | None:
    leader, labelled = study.overall[study.leader], study.labelled
    guess = {"accuracy": leader.get("baseline_accuracy", {}).get("value"), "accuracy_gain": 0.0}
    chance = {f"roc_auc{study.suffix}": 0.5} if labelled > 1 else {}
    if labelled > 1:
        guess["balanced_accuracy"] = 1 / labelled
    if not study.suffix:
        chance["average_precision"] = leader["prevalence"]["value"]
    always = f"Always {quoted(study.commonest(study.leader)['class'])}"
    return section(
        "Models",
        _ranking(study) if study.names[1:] or study.named or study.rules else None,
        metric_table(
            study,
            [name for name in study.shown if study.decides(name)],
            study.decision_metrics,
            title="Decisions",
            intro="How good the predicted tags are. Accuracy is the share of rows with every tag right."
            if study.table.multilabel
            else "How good the predicted classes are, beside the baseline of always guessing the commonest one.",
            baseline=None if study.table.multilabel else (always, guess),
        ),
        metric_table(
            study,
            [name for name in study.shown if study.table.find(name).scored],
            study.score_metrics,
            title="Scores",
            intro=joined(
                "How well the scores order the rows, whatever the threshold.",
                "Brier score, log loss and calibration error judge them as probabilities, and there lower is better."
                if "brier" in leader
                else None,
            ),
            baseline=("Chance", chance),
        ),
    )


def _ranking(study: Study) -> Table:
    contest, metric, rows = study.contest, study.metric, []
    rules = [rule for rule in contest.rules if rule.metric.name != metric.name]
    for name in study.shown:
        own = study.standings[name]
        cells = {key: Cell.of(row) for key, row in contest.estimates[name].items()}
        cells["rank"] = Cell(own["rank"] or ("ruled out" if contest.rules else None))
        if name in contest.searches:
            cells["threshold"] = Cell(contest.searches[name]["threshold"])
        if margin := study.margins.get(name):
            cells |= {"margin": Cell.of(margin, "difference"), "p": Cell(margin["p_adjusted"])}
        rows.append(Row(cells, model=name))
    places = decimals(study.standings[study.leader]["value"])
    columns = [Column("rank", "Rank", "count"), Column.of(metric, plot=True, places=places)]
    if contest.searches:
        columns.append(Column("threshold", "Threshold", "cutoff"))
    columns += [Column.of(rule.metric, remark=f"needs {rule.operator} {rule.limit:g}") for rule in rules]
    better = "higher" if metric.higher_is_better else "lower" if metric.ideal is None else f"nearer {metric.ideal:g}"
    verb = "Ranked" if study.names[1:] else "Judged"
    intro = f"{verb} by {spoken(metric)}, where {better} is better. {metric.definition}"
    notes = []
    if study.margins:
        columns += [Column("margin", "Against the leader", "signed"), Column("p", "Adjusted p", "p_value")]
        intro += (
            " A gap to the leader may be noise where p is large; that test is sharper than the overlap of the bars."
        )
        notes = [f"Test: {method}." for method in dict.fromkeys(row["method"] for row in study.margins.values())]
    if contest.overlap == "shared":
        notes.append("Here the models are on the rows that all of them have. In other tables each has all its own.")
    if contest.by_fold is not None:
        notes.append("These are means over the folds. The other tables pool the folds.")
    if len(study.names) > len(study.shown):
        notes.append(f"The best {len(study.shown)} of {len(study.names):,} models are shown.")
    return Table(intro=intro, columns=columns, rows=rows, notes=notes)


def metric_table(
    study: Study,
    names: Sequence[str],
    metrics: Sequence[AnyMetric],
    *,
    title: str = "",
    intro: str = "",
    baseline: tuple[str, Mapping[str, float | None]] | None = None,
) -> Table | None:
    """Models by metrics, with the best value of each metric marked and the engine's remarks, each said once."""
    if not names or not metrics:
        return None
    cells: dict[str, dict[str, Cell]] = {name: {} for name in names}
    remarks: dict[str, tuple[dict[str, None], dict[str, None]]] = {}
    for metric in metrics:
        found = [study.overall[name][metric.name] for name in names]
        values = {row["value"] for row in found} - {None}
        best = max(values, key=lambda value: metric.merit(np.float64(value))) if len(values) > 1 else float("nan")
        for row in found:
            cells[row["model"]][metric.name] = Cell.of(row, best=row["value"] == best)
            if row["note"]:
                titles, about = remarks.setdefault(row["note"], ({}, {}))
                titles[spoken(metric)] = about[row["model"]] = None
    rows = [Row(cells[name], model=name) for name in names]
    if baseline:
        rows.append(Row({key: Cell(value) for key, value in baseline[1].items()}, baseline[0], muted=True))
    notes = [sentence(f"{', '.join(titles)} of {listed(about)}: {note}") for note, (titles, about) in remarks.items()]
    return Table(
        title=title, intro=intro, columns=[Column.of(metric) for metric in metrics], rows=rows, notes=notes[:8]
    )
