"""Findings on the rows themselves: too few, left out, unanswered, or used in training."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis import judging
from polareval.analysis.levels import FEW_ROWS
from polareval.findings.formats import count, percent, printable
from polareval.findings.study import Study
from polareval.findings.wording import Finding, Severity, listed, quoted

NOTABLE = 0.01  # of the rows


def found_in(study: Study) -> Iterator[Finding]:
    yield from _few_rows(study)
    yield from _training_rows(study)
    for name in study.names:
        yield from _dropped(study, name)
    for name in study.shown:
        yield from _invalid_answers(study, name)


def _few_rows(study: Study) -> Iterator[Finding]:
    sizes = {name: rows["prevalence"]["positives"] for name, rows in study.by_class[study.leader].items()}
    rows = study.rows(study.leader)
    if study.table.binary:
        sizes[study.table.classes[0]] = rows - sum(sizes.values())
    elif study.labelled > 1:
        sizes = {name: size for name, size in sizes.items() if size}
    few = sorted((name for name in sizes if sizes[name] < FEW_ROWS), key=sizes.__getitem__)
    if few:
        claim = f"There are too few rows for firm conclusions{' on some classes' if study.suffix else ''}."
        others = f", and {len(few):,} classes have under {FEW_ROWS}" if few[2:] else ""
        evidence = f"Class {quoted(few[0])} has {count(sizes[few[0]])} of the {count(rows)} rows{others}."
        yield Finding("few_rows", "warning", None, claim, evidence, "data")


def _training_rows(study: Study) -> Iterator[Finding]:
    for column, (level, _) in judging.training_levels(study.given).items():
        where = f"{printable(column)} = {printable(level)}"
        if column == study.table.sample:
            claim, evidence = f"Rows where {where} are not judged.", "A model flatters itself on its training rows."
            yield Finding("training_rows", "info", None, claim, evidence, "data")
        else:
            claim = f"Rows where {where} are pooled with the rest."
            evidence = (
                "If a model was trained on them, its figures are too good: name the column with sample= (--sample)."
            )
            yield Finding("training_rows", "warning", None, claim, evidence, "data")


def _dropped(study: Study, name: str) -> Iterator[Finding]:
    model = study.table.find(name)
    if model.dropped:
        given = model.rows + model.dropped
        severity: Severity = "warning" if model.dropped >= NOTABLE * given else "info"
        claim = f"{quoted(name)} is judged without its incomplete rows."
        evidence = (
            f"That leaves out {count(model.dropped)} of {count(given)} ({percent(model.dropped / given)}), "
            "which may differ from the rest."
        )
        yield Finding("rows_dropped", severity, name, claim, evidence, "data")


def unanswered(study: Study, name: str) -> pl.DataFrame:
    """A model's confusion cells whose answer is missing, or is never a label."""
    labels = study.supports.filter(pl.col("support") > 0)["class"]
    if study.table.binary or study.table.find(name).probabilities:  # every answer is one of the classes
        labels = study.supports["class"]
    return study.confusion.filter(~pl.col("predicted").is_in(labels.implode()).fill_null(False), model=name)


def _invalid_answers(study: Study, name: str) -> Iterator[Finding]:
    if study.table.multilabel or not study.decides(name) or (cells := unanswered(study, name)).is_empty():
        return
    wrong, rows = (float(found["count"].sum()) for found in (cells, study.confusion.filter(model=name)))
    claim = f"{quoted(name)} gives an answer that is never a label in {percent(wrong / rows)} of the rows."
    evidence = f"Those {count(wrong)} count as wrong, and add no class to the averages."
    answers = cells.drop_nulls("predicted").group_by("predicted").agg(pl.col("count").sum())
    if answers.height:
        evidence += f" They are {listed(answers.sort(-pl.col('count'), 'predicted')['predicted'], 2)}."
    yield Finding("invalid_answers", "warning" if wrong >= NOTABLE * rows else "info", name, claim, evidence, "answers")
