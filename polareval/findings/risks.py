"""Findings on a model's scores: whether they rank the rows, and whether they come true."""

import math
from collections.abc import Iterator

import polars as pl

from polareval.analysis.levels import FEW_ROWS
from polareval.findings.formats import count, percent, share
from polareval.findings.results import Row
from polareval.findings.study import Study
from polareval.findings.wording import Finding, estimated, joined, quoted

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
NEAR_PERFECT, PERFECT = 0.99, 0.999
ODDS_FACTOR = 1.12  # between the observed and the expected odds, so that errors in a rare event are relative
LOGIT_SHIFT, SLOPE_FACTOR = 0.2, 1.2
CALIBRATION_ERROR = 0.025
_SLACK = 0.05  # stands in for AUC's interval where intervals are off
_GLOSSES = {
    "too extreme": "Its high risks are too high, and its low ones too low.",
    "too timid": "Its high risks are too low, and its low ones too high.",
}


def found_in(study: Study, name: str) -> Iterator[Finding]:
    yield from (ranking := list(_ranking(study, name)))
    inverted = any(finding.code == "inverted_scores" for finding in ranking)  # which no recalibration should hide
    if inverted or name not in study.shown or not study.gives_risks(name):
        return
    subject, advice = f"The probabilities of {quoted(name)}", "Recalibrate them before they are read as risks."
    if found := faults(study, name):
        evidence = joined(_GLOSSES.get(found[0]), _evidence(study, name), advice)
        yield Finding(
            "miscalibrated", "warning", name, f"{subject} are {' and '.join(found)}.", evidence, "calibration"
        )
    elif is_miscalibrated(study, name):
        evidence = joined(_worst_bin(study, name), advice)
        yield Finding("miscalibrated", "warning", name, f"{subject} are miscalibrated.", evidence, "calibration")
    elif name == study.leader and (found := faults(study, name, study.alpha)):
        claim = f"{subject} may be {' and '.join(found)}."
        yield Finding("calibration_uncertain", "info", name, claim, _evidence(study, name), "calibration")
    elif name == study.leader and _precise(study, name):
        claim = f"{subject} can be read as risks."
        yield Finding("calibrated", "info", name, claim, _evidence(study, name), "calibration")


def _ranking(study: Study, name: str) -> Iterator[Finding]:
    key = f"roc_auc{study.suffix}"
    auc = study.contest.estimates[name].get(key) if study.contest.by_fold is not None else None
    auc = auc or study.overall[name].get(key)
    if not auc or auc["value"] is None or (study.table.z and auc["lower"] is None):
        return
    lower, upper = (auc["lower"], auc["upper"]) if study.table.z else (auc["value"] - _SLACK, auc["value"] + _SLACK)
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


def faults(study: Study, name: str, level: float | None = None) -> list[str]:
    """What is wrong with the height and the spread of a model's risks, by tests at this level."""
    rows, level, found = study.overall[name], level or study.blame, []
    if "observed_expected" not in rows:
        return []
    ratio, slope = rows["observed_expected"], rows["calibration_slope"]
    misspread = study.chance(slope, 1) < level and not 1 / SLOPE_FACTOR < slope["value"] < SLOPE_FACTOR
    if study.chance(ratio, 1) < level:
        # Where most risks are near 0 or 1, a shift of the logit hardly shows in the totals.
        shifted = not misspread and abs(rows["calibration_intercept"]["value"] or 0) >= LOGIT_SHIFT
        if shifted or odds_factor(ratio["value"], rows["prevalence"]["value"]) >= ODDS_FACTOR:
            found.append("too low" if ratio["value"] > 1 else "too high")
    return [*found, "too extreme" if slope["value"] < 1 else "too timid"] if misspread else found


def is_miscalibrated(study: Study, name: str) -> bool:
    return bool(faults(study, name)) or (study.overall[name].get("ece", {}).get("lower") or 0) >= CALIBRATION_ERROR


def expected_against_seen(study: Study, ratio: Row, observed: float) -> str:
    """Observed over expected in words, without a full stop."""
    if not ratio["value"]:
        return f"It expects some rows {study.event}, and there are none"
    if study.table.weight:
        return (
            f"It expects a share of {percent(observed / ratio['value'])} {study.event}, and finds {percent(observed)}"
        )
    expected = ratio["positives"] / ratio["value"]
    return f"It expects {expected:,.0f} rows {study.event}, and there are {count(ratio['positives'])}"


def _evidence(study: Study, name: str) -> str:
    rows = study.overall[name]
    ratio, slope = rows["observed_expected"], rows["calibration_slope"]
    totals = expected_against_seen(study, ratio, rows["prevalence"]["value"])
    spread = "" if slope["value"] is None else f", and the calibration slope {estimated(slope)}"
    return f"{totals}. Observed over expected is {estimated(ratio)}{spread}; 1 is right."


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


def _precise(study: Study, name: str) -> bool:
    """Whether there are rows enough to have shown a serious fault."""
    rows = (study.overall[name].get(key, {}) for key in ("observed_expected", "calibration_slope"))
    return all(row.get("lower") is not None and row["lower"] > 2 / 3 and row["upper"] < 3 / 2 for row in rows)
