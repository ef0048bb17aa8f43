"""Findings on whether the leader holds up: across folds, over time, and away from its training rows."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from polareval.analysis.levels import FEW_ROWS
from polareval.analysis.segments import gap_among
from polareval.engine.metrics.registry import direction
from polareval.engine.stats.intervals import Estimate
from polareval.engine.stats.significance import student
from polareval.findings.formats import number, printable
from polareval.findings.results import unit
from polareval.findings.study import Study
from polareval.findings.wording import Finding, Severity, chance, quoted, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
SWING = 0.03
OVERFIT = 0.05
DRIFT = 0.15  # in observed over expected
_FEW_PERIODS = 9
_OUTLIER = 5  # robust standard deviations between periods; real days have heavy tails


def found_in(study: Study) -> Iterator[Finding]:
    name, folds, periods = study.leader, _fit(study, study.folds), _fit(study, study.trend)
    if swing := _swing(study, folds, "in fold"):
        yield Finding(
            "unstable_folds", "warning", name, f"{quoted(name)} is unstable across the folds.", swing, "folds"
        )
    if study.samples is not None:
        for model in study.shown:
            yield from _overfit(study, study.samples, model)
        if swing := _swing(study, _fit(study, study.samples.filter(~pl.col("is_training"))), "on the sample"):
            yield Finding(
                "sample_gap", "warning", name, f"{quoted(name)} does not hold up in every sample.", swing, "samples"
            )
    yield from _calibration_drift(study)
    if decline := _decline(study, periods):
        yield Finding(
            "decline_over_time", "warning", name, f"{quoted(name)} has got worse over time.", decline, "trend"
        )
    if swing := _swing(study, periods, "in the period of"):
        severity: Severity = "warning" if _stands_out(study, periods) and not decline else "info"
        yield Finding("unstable_over_time", severity, name, f"{quoted(name)} is not steady over time.", swing, "trend")


def _overfit(study: Study, samples: pl.DataFrame, name: str) -> Iterator[Finding]:
    metric = study.steady_metric
    rows = samples.filter(model=name, metric=metric.name).drop_nulls("value").to_dicts()
    changes = [
        {"value": r["change"], "lower": r["change_lower"], "upper": r["change_upper"]}
        for r in rows
        if not r["is_training"]
    ]
    # If even one sample holds up, the others have changed; the model has not just learnt its training rows.
    if changes and all(
        change["value"] is not None
        and -direction(metric) * change["value"] >= OVERFIT
        and study.chance(change, 0) < study.blame
        for change in changes
    ):
        each = ", ".join(f"{number(row['value'])} on {quoted(row['group'])}" for row in rows[:5])
        claim = f"{quoted(name)} does much better on its training rows than on new ones."
        evidence = f"Its {spoken(metric)} is {each}. Only new rows are judged here; a simpler model may do as well."
        yield Finding("overfit", "warning", name, claim, evidence, "samples")


def _fit(study: Study, groups: pl.DataFrame | None) -> pl.DataFrame:
    """The leader's groups that are large enough to judge."""
    if groups is None:
        return pl.DataFrame()
    found = groups.filter(pl.col("n") >= FEW_ROWS, model=study.leader, metric=study.steady_metric.name)
    return found.drop_nulls("lower")


def _swing(study: Study, groups: pl.DataFrame, where: str) -> str | None:
    """The evidence, if two of the groups differ by more than sampling explains among so many."""
    if groups.height < 2 or study.table.z is None:
        return None
    estimates = Estimate(groups["value"].to_numpy(), groups["lower"].to_numpy(), groups["upper"].to_numpy())
    gap = gap_among(estimates, np.array([printable(group) for group in groups["group"]]), study.table.z, True)
    if (
        gap["difference"] < SWING * unit(study.steady_metric, gap["highest_value"])
        or not gap["p_adjusted"] < study.blame
    ):
        return None
    return (
        f"Its {spoken(study.steady_metric)} is {number(gap['lowest_value'])} {where} {gap['lowest']} and "
        f"{number(gap['highest_value'])} {where} {gap['highest']}, more than sampling explains "
        f"({chance(gap['p_adjusted'])})."
    )


def _stands_out(study: Study, periods: pl.DataFrame) -> bool:
    """Whether the worst period is beyond the ordinary movement between periods, where that can be known."""
    merit = periods["value"].to_numpy() * direction(study.steady_metric)
    middle = np.median(merit)
    return len(merit) < _FEW_PERIODS or bool(
        middle - merit.min() > _OUTLIER * 1.4826 * np.median(np.abs(merit - middle))
    )


def _decline(study: Study, periods: pl.DataFrame) -> str | None:
    metric, (early, late, p_value) = study.steady_metric, _thirds(periods)
    if p_value >= study.blame or direction(metric) * (early - late) < SWING * unit(metric, early):
        return None
    return f"Its {spoken(metric)} {_moved(periods, early, late, p_value)}"


def _calibration_drift(study: Study) -> Iterator[Finding]:
    """Risks can go stale while they rank as well as ever, and early errors can cancel late ones in the total."""
    if study.trend is None or not study.gives_risks(study.leader):
        return
    periods = study.trend.filter(pl.col("n") >= FEW_ROWS, model=study.leader, metric="observed_expected")
    early, late, p_value = _thirds(periods := periods.drop_nulls("value"))
    if (
        p_value < study.blame
        and abs(late - 1) >= DRIFT
        and abs(late - early) >= DRIFT
        and abs(late - 1) > abs(early - 1) / 2
    ):
        claim = f"The risks of {quoted(study.leader)} have become too {'low' if late > 1 else 'high'}."
        evidence = f"Observed over expected {_moved(periods, early, late, p_value)}"
        yield Finding("calibration_drift", "warning", study.leader, claim, evidence, "trend")


def _thirds(periods: pl.DataFrame) -> tuple[float, float, float]:
    """The means of the first and the last third, and the p-value of their gap given how periods differ anyway."""
    if periods.height < _FEW_PERIODS:
        return 0, 0, 1
    size = periods.height // 3
    early, late = periods["value"][:size].to_numpy(), periods["value"][-size:].to_numpy()
    error = max(np.sqrt((early.var(ddof=1) + late.var(ddof=1)) / size), 1e-12)
    return early.mean(), late.mean(), float(student((early.mean() - late.mean()) / error, np.array(2 * size - 2)))


def _moved(periods: pl.DataFrame, early: float, late: float, p_value: float) -> str:
    size = periods.height // 3
    return (
        f"averages {number(early)} in the first {size:,} periods, and {number(late)} in the {size:,} "
        f"since {printable(periods['group'][-size])} ({chance(p_value)})."
    )
