"""Findings on where the leading model does worse: in a segment, a class, a fold or a period."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from polareval.analysis.levels import FEW_ROWS
from polareval.analysis.segments import gap_among
from polareval.engine.stats.intervals import Estimate
from polareval.report.study import MOST_PERIODS, Row, Study
from polareval.report.style import count, number, percent, printable
from polareval.report.wording import Finding, chance, estimated, quoted, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
SHORTFALL = 0.02
GROUP_GAP = 0.05
SWING = 0.03
CLASS_SHORTFALL = 0.1
_MOST_SEGMENTS, _MOST_GAPS = 2, 3


def found_in(study: Study) -> list[Finding]:
    return [*_weak_segments(study), *_gaps(study), *_weak_class(study), *_folds(study), *_trend(study)]


def _weak_segments(study: Study) -> Iterator[Finding]:
    for row in [row for row in study.weak if abs(row["difference"]) >= SHORTFALL][:_MOST_SEGMENTS]:
        yield Finding(
            "weak_segment",
            "warning",
            study.leader,
            f"{quoted(study.leader)} is weak where {printable(row['segment'])}.",
            f"On those {count(row['n'])} rows its {spoken(study.weakness_metric)} is {number(row['value'])}, "
            f"against {number(row['rest'])} on the rest ({chance(row['p_adjusted'])}).",
            "segments",
        )


def _gaps(study: Study) -> Iterator[Finding]:
    """For each segment column, the pair of groups whose error rates differ most surely."""
    if study.suffix or not study.fairness_metrics:
        return
    found: list[tuple[float, Finding]] = []
    for column in study.table.segments:
        real = {
            row["metric"]: row
            for row in study.gaps(column, clearest=True)
            if row["metric"] in ("fpr", "recall")
            and row["difference"] >= GROUP_GAP
            and (row["p_adjusted"] or 0) < study.alpha / (2 * len(study.table.segments))
        }
        if real:
            titles = {"fpr": "The false positive rate", "recall": "Recall"}
            parts = [f"{titles[key]} is {_contrast(real[key])}." for key in titles if key in real]
            claim = f"The errors of {quoted(study.leader)} fall unevenly by {printable(column)}."
            finding = Finding("group_gap", "warning", study.leader, claim, " ".join(parts), "segments")
            found.append((max(row["difference"] for row in real.values()), finding))
    yield from (finding for _, finding in sorted(found, key=lambda pair: -pair[0])[:_MOST_GAPS])


def _contrast(gap: Row) -> str:
    high, low = (f"{percent(gap[f'{end}_value'])} for {quoted(gap[end])}" for end in ("highest", "lowest"))
    return f"{high} against {low}"


def _weak_class(study: Study) -> Iterator[Finding]:
    if not study.suffix:
        return
    mean = study.overall[study.leader]["recall_macro"]["value"]
    recalls = [rows["recall"] for rows in study.by_class.values()]
    low = [row for row in recalls if row["upper"] is not None and row["upper"] < mean]
    worst = min(low, key=lambda row: row["upper"], default=None)
    if worst and worst["value"] <= mean - CLASS_SHORTFALL:
        cells = study.confusion.filter(pl.col("predicted") != worst["class"], model=study.leader, actual=worst["class"])
        taken = cells.sort("count", descending=True, maintain_order=True).row(0, named=True)
        yield Finding(
            "weak_class",
            "warning",
            study.leader,
            f"{quoted(study.leader)} often misses class {quoted(worst['class'])}.",
            f"Its recall there is {estimated(worst)}, against {number(mean)} for the average class; "
            f"{percent(taken['share'])} of the class is taken for {quoted(taken['predicted'])}.",
            "confusion",
        )


def _folds(study: Study) -> Iterator[Finding]:
    if swing := _swing(study, study.folds, "in fold"):
        claim = f"{quoted(study.leader)} is unstable across the folds."
        yield Finding("unstable_folds", "warning", study.leader, claim, swing, "folds")


def _trend(study: Study) -> Iterator[Finding]:
    if swing := _swing(study, study.trend, "in the period of"):
        claim = f"{quoted(study.leader)} is not steady over time."
        yield Finding("unstable_over_time", "warning", study.leader, claim, swing, "trend")


def _swing(study: Study, groups: pl.DataFrame | None, where: str) -> str | None:
    """The evidence, if two of the groups differ by more than sampling explains among so many."""
    if groups is None or study.table.z is None:
        return None
    fit = groups.filter(pl.col("n") >= FEW_ROWS, model=study.leader).drop_nulls("lower").tail(MOST_PERIODS)
    if fit.height < 2:
        return None
    estimates = Estimate(fit["value"].to_numpy(), fit["lower"].to_numpy(), fit["upper"].to_numpy())
    gap = gap_among(estimates, np.array([printable(group) for group in fit["group"]]), study.table.z, True)
    if not (gap["difference"] >= SWING and gap["p_adjusted"] < study.alpha):
        return None
    return (
        f"Its {spoken(study.group_metric)} is {number(gap['lowest_value'])} {where} {gap['lowest']} and "
        f"{number(gap['highest_value'])} {where} {gap['highest']}, more than sampling explains "
        f"({chance(gap['p_adjusted'])})."
    )
