"""Findings on a model's scores: whether they rank the rows, and whether they come true."""

import math
from collections.abc import Iterator

import polars as pl

from polareval.analysis.levels import FEW_ROWS
from polareval.findings.formats import count, number, percent, share
from polareval.findings.study import Row, Study
from polareval.findings.wording import Finding, estimated, joined, quoted

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
NEAR_PERFECT, PERFECT = 0.99, 0.999
ODDS_FACTOR = 1.12  # between the observed and the expected odds, so that errors in a rare event are relative
SLOPE_FACTOR = 1.2
CALIBRATION_ERROR = 0.025


def found_in(study: Study, name: str) -> Iterator[Finding]:
    yield from _ranking(study, name)
    if name not in study.shown or not study.gives_risks(name):
        return
    if fault := miscalibration(study, name):
        claim, evidence = fault
        evidence = joined(evidence or _worst_bin(study, name), "Recalibrate them before they are read as risks.")
        yield Finding("miscalibrated", "warning", name, claim, evidence, "calibration")
    elif name == study.leader:
        yield from _calibrated(study, name)


def _ranking(study: Study, name: str) -> Iterator[Finding]:
    key = f"roc_auc{study.suffix}"
    auc = study.contest.estimates[name].get(key) if study.contest.by_fold is not None else None
    auc = auc or study.overall[name].get(key)
    if not auc or auc["value"] is None or (study.table.z and auc["lower"] is None):
        return
    lower, upper = (auc[end] if study.table.z else auc["value"] for end in ("lower", "upper"))
    evidence = f"Its ROC AUC is {estimated(auc)}"
    # One class against dozens of others is easily ranked, so many classes must also be nearly all right.
    accuracy = (study.overall[name].get("accuracy", {}).get("value") or 0) if study.suffix else 1
    if min(auc["value"], accuracy) >= NEAR_PERFECT and lower >= 0.9 and auc["n"] >= FEW_ROWS:
        claim = f"{quoted(name)} is nearly perfect: the task is easy, or the answer has leaked."
        evidence += ". Check that no feature gives the label away, and that these rows were not trained on."
        yield Finding(
            "possible_leakage", "warning" if auc["value"] >= PERFECT else "info", name, claim, evidence, "curves"
        )
    elif upper < 0.5:
        claim = f"{quoted(name)} ranks rows worse than chance."
        if study.table.binary:
            evidence += f". Is {quoted(study.table.positive)} the wrong positive class for these scores?"
        else:
            evidence += ". Check that each probability column belongs to its class."
        yield Finding("inverted_scores", "critical", name, claim, evidence, "curves")
    elif lower <= 0.5:
        claim = f"The scores of {quoted(name)} cannot be told from chance."
        yield Finding("chance_level", "warning", name, claim, f"{evidence}, where random scores give 0.500.", "curves")


def odds_factor(ratio: float, observed: float) -> float:
    """How many times the observed odds are above or below the expected, from observed over expected."""
    if not 0 < observed < min(ratio, 1):
        return math.inf
    odds = (ratio - observed) / (1 - observed)
    return max(odds, 1 / odds)


def miscalibration(study: Study, name: str) -> tuple[str, str | None] | None:
    """A claim, and its evidence if the totals give any, where the probabilities are wrong in level or spread."""
    rows, subject = study.overall[name], f"The probabilities of {quoted(name)}"
    ratio, slope = rows.get("observed_expected"), rows.get("calibration_slope")
    level = spread = None
    if ratio and study.chance(ratio, 1) < study.blame:
        if odds_factor(ratio["value"], rows["prevalence"]["value"]) >= ODDS_FACTOR:
            level = "too low" if ratio["value"] > 1 else "too high"
    if slope and study.chance(slope, 1) < study.blame and not 1 / SLOPE_FACTOR < slope["value"] < SLOPE_FACTOR:
        spread = "too extreme" if slope["value"] < 1 else "too timid"
    if level or spread:
        texts = [_totals(study, name)] if level else []
        if spread and slope:
            high, low = ("high", "low") if slope["value"] < 1 else ("low", "high")
            gloss = "" if level else f"High risks are too {high} and low ones too {low}. "
            texts.append(f"{gloss}The calibration slope is {estimated(slope)}, where 1 is right.")
        return f"{subject} are {' and '.join(filter(None, [level, spread]))}.", joined(*texts)
    if (rows.get("ece", {}).get("lower") or 0) >= CALIBRATION_ERROR:
        return f"{subject} are miscalibrated.", None
    return None


def expected_against_seen(ratio: Row, observed: float, *, weighted: bool) -> str:
    """Words for observed over expected, to be followed by what is counted."""
    if not ratio["value"]:
        return "expects some, but there are none"
    if weighted or ratio["positives"] is None:
        return f"expects {percent(observed / ratio['value'])}, but finds {percent(observed)}"
    return f"expects {ratio['positives'] / ratio['value']:,.0f}, against {count(ratio['positives'])} seen"


def _totals(study: Study, name: str) -> str:
    ratio, observed = study.overall[name]["observed_expected"], study.overall[name]["prevalence"]["value"]
    words = expected_against_seen(ratio, observed, weighted=bool(study.table.weight))
    return f"Of rows {study.event} it {words}: observed over expected is {estimated(ratio)}."


def _worst_bin(study: Study, name: str) -> str:
    """The tenth of the probability scale in which the most rows are furthest off, over all classes."""
    size, bins = pl.col("n"), study.bins(name)
    if study.suffix:  # the lowest bin holds every class that was ruled out, which says little
        bins = bins.filter((pl.col("bin") > 1) | (pl.len() == 1))
    worst = bins.sort((pl.col("mean_score") - pl.col("observed")).abs() * size, "bin").row(-1, named=True)
    return (
        f"What it calls {share(worst['mean_score'])} likely comes true {share(worst['observed'])} of the time "
        f"({count(worst['n'])} cases)."
    )


def _calibrated(study: Study, name: str) -> Iterator[Finding]:
    """Good news, where there are rows enough to have shown a serious fault."""
    ratio, slope = (study.overall[name].get(key, {}) for key in ("observed_expected", "calibration_slope"))
    if all(row.get("lower") is not None and row["lower"] > 2 / 3 and row["upper"] < 3 / 2 for row in (ratio, slope)):
        claim = f"The probabilities of {quoted(name)} can be read as risks."
        evidence = f"{_totals(study, name)} The calibration slope is {number(slope['value'])}; 1 is right for both."
        yield Finding("calibrated", "info", name, claim, evidence, "calibration")
