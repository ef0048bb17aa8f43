"""Findings on one model as a whole: signs of trouble, its gain, its threshold and its calibration."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis.levels import FEW_ROWS
from polareval.engine.metrics.counts import Metric
from polareval.engine.metrics.registry import direction
from polareval.report.study import Study
from polareval.report.style import count, cutoff, number, percent
from polareval.report.wording import Finding, Severity, estimated, quoted, sentence, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
NEAR_PERFECT = 0.99
SLIGHT_GAIN = 0.005
IMBALANCE = 2.0  # the commonest class against the rarest
FLATTERY = 0.05  # accuracy above balanced accuracy
THRESHOLD_GAIN = 0.02
MISCALIBRATION = 0.025


def found_in(study: Study, name: str) -> list[Finding]:
    checks = (_trouble, _baseline, _imbalance, _threshold, _calibration)
    return [finding for check in checks for finding in check(study, name)]


def _trouble(study: Study, name: str) -> Iterator[Finding]:
    auc = study.overall[name].get(f"roc_auc{study.suffix}")
    if not auc or auc["value"] is None or (study.table.z and auc["lower"] is None):
        return
    lower, upper = (auc[end] if study.table.z else auc["value"] for end in ("lower", "upper"))
    evidence = f"Its ROC AUC is {estimated(auc)}"
    if auc["value"] >= NEAR_PERFECT and lower >= 0.9 and auc["n"] >= FEW_ROWS:
        claim = f"{quoted(name)} is nearly perfect, which often means leakage."
        evidence += ". Check that no feature gives the label away, and that these rows were not trained on."
        yield Finding("possible_leakage", "critical", name, claim, evidence, "curves")
    elif upper < 0.5:
        claim = f"{quoted(name)} ranks rows worse than chance."
        if study.table.binary:
            evidence += f". Is {quoted(study.table.positive)} the wrong positive class for these scores?"
        else:
            evidence += ". Check that each probability column belongs to its class."
        yield Finding("inverted_scores", "critical", name, claim, evidence, "curves")
    elif lower <= 0.5:
        claim = f"The scores of {quoted(name)} cannot be told from chance."
        evidence += ", where random scores give 0.500."
        yield Finding("chance_level", "warning", name, claim, evidence, "curves")


def _baseline(study: Study, name: str) -> Iterator[Finding]:
    rows = study.overall[name]
    gain = rows.get("accuracy_gain")
    if not gain or gain["value"] is None:
        return
    accuracy, baseline = (number(rows[key]["value"]) for key in ("accuracy", "baseline_accuracy"))
    evidence = (
        f"Its accuracy is {accuracy}, against {baseline} for always answering "
        f"{quoted(study.commonest(name)['class'])}: a gain of {estimated(gain)}."
    )
    if gain["value"] > 0 and (gain["lower"] is None or gain["lower"] > 0):
        beats = "barely beats" if gain["value"] < SLIGHT_GAIN else "beats"
        claim = f"{quoted(name)} {beats} guessing the commonest class."
        yield Finding("beats_baseline", "info", name, claim, evidence, "models")
        return
    # A model that is tuned to catch a rare class gives up accuracy on purpose, and is still of use.
    balanced = rows["balanced_accuracy"]
    skilled = (balanced["lower" if study.table.z else "value"] or 0) > 1 / max(study.labelled, 1) + 1e-9
    code, verb = ("no_gain", "is") if gain["value"] <= 0 else ("uncertain_gain", "may be")
    useless = code == "no_gain" and not skilled and name == study.leader
    severity: Severity = "critical" if useless else "warning"
    claim = f"{'On accuracy, ' * skilled}{quoted(name)} {verb} no better than guessing the commonest class."
    yield Finding(code, severity, name, claim, evidence, "models")


def _imbalance(study: Study, name: str) -> Iterator[Finding]:
    rows, common = study.overall[name], study.commonest(name)
    accuracy, balanced = (rows.get(metric, {}).get("value") for metric in ("accuracy", "balanced_accuracy"))
    if balanced is None or accuracy - balanced < FLATTERY:
        return
    rare = study.per_class.filter(pl.col("support").is_between(0, common["support"] / IMBALANCE, "right"), model=name)
    if rare.height:
        worst = rare.sort("recall", maintain_order=True).row(0, named=True)
        evidence = (
            f"{percent(common['share'])} of rows are {quoted(common['class'])}, so it reaches "
            f"{number(accuracy)} while finding {percent(worst['recall'])} of class {quoted(worst['class'])}. "
            f"Read balanced accuracy ({number(balanced)}) or {'macro ' if study.suffix else ''}F1 instead."
        )
        claim = f"Accuracy flatters {quoted(name)}."
        yield Finding("accuracy_misleads", "warning", name, claim, evidence, "confusion")


def _threshold(study: Study, name: str) -> Iterator[Finding]:
    if name not in study.best:
        return
    best, model, rules = study.best[name], study.table.find(name), " and ".join(study.count_rules)
    failing = any(isinstance(rule.metric, Metric) for rule in study.missed(name))
    if best["threshold"] is None:
        if failing:
            surely = " with confidence" if study.table.z else ""
            claim = f"No threshold lets {quoted(name)} meet {rules}{surely}."
            evidence = sentence(best["note"].removeprefix("not achievable: "))
            yield Finding("threshold_unreachable", "warning", name, claim, evidence, "thresholds")
    elif not model.decides:
        claim = f"{quoted(name)} has no threshold, so it makes no decisions to judge."
        evidence = f"Its scores are not probabilities: set one with --threshold. {_effect(study, name)}"
        yield Finding("no_threshold", "warning", name, claim, evidence, "thresholds")
    elif failing:
        claim = f"At another threshold, {quoted(name)} meets {rules}."
        yield Finding("better_threshold", "warning", name, claim, _effect(study, name), "thresholds")
    elif _improves(study, name):
        present = "its own predictions" if model.threshold is None else cutoff(model.threshold)
        proviso = ", if both classes matter equally" * (study.threshold_metric.name == "youden")
        claim = f"{quoted(name)} has a better threshold than {present}{proviso}."
        yield Finding("better_threshold", "warning", name, claim, _effect(study, name), "thresholds")


def _effect(study: Study, name: str) -> str:
    """What moving to the best threshold does, and how far that can be trusted."""
    best, metric = study.best[name], study.threshold_metric
    changes = []
    for key, title in {metric.name: spoken(metric), "recall": "recall", "precision": "precision"}.items():
        now, then = (study.at_threshold[chosen][name][key]["value"] for chosen in (False, True))
        changes.append(f"{title} {'' if now is None else f'from {number(now)} '}to {number(then)}")
    tried = "It was picked on these rows, so confirm it on others."
    if best["held_out"] is not None:
        tried = f"On held-out folds, {spoken(metric)} is {number(best['held_out'])}."
    return f"Cutting at {cutoff(best['threshold'])} takes {', '.join(changes[:-1])} and {changes[-1]}. {tried}"


def _improves(study: Study, name: str) -> bool:
    """Whether the best value, held out where it can be, clears the present interval by enough to matter."""
    best, metric = study.best[name], study.threshold_metric
    now, sign = study.at_threshold[False][name][metric.name], direction(metric)
    edge = now["upper" if sign > 0 else "lower"]
    if edge is None:
        return False
    value = best["value"] if best["held_out"] is None else best["held_out"]
    unit = 1 if metric.limits[1] == 1 else abs(now["value"])
    return bool(sign * (value - edge) > 0 and sign * (value - now["value"]) >= THRESHOLD_GAIN * unit)


def _calibration(study: Study, name: str) -> Iterator[Finding]:
    """Only the part of each bin's error that lies outside its interval counts."""
    if study.calibration is None or not study.table.z or not study.table.find(name).probabilistic:
        return
    score, size = pl.col("mean_score"), pl.col("n")
    excess = ((score - score.clip("lower", "upper")).abs() * size / size.sum().over("class")).fill_null(0)
    bins = study.calibration.filter(model=name).with_columns(excess=excess)
    bins = bins.with_columns(total=pl.col("excess").sum().over("class"))
    worst = bins.sort("total", "excess", descending=True).row(0, named=True)
    # For a rare event, probabilities that are out by a half are still out by little.
    limit = min(MISCALIBRATION, (1 - study.commonest(name)["share"]) / 4) or MISCALIBRATION
    error = study.overall[name]["ece"]
    if worst["total"] >= limit or (worst["total"] and (error["lower"] or 0) >= 2 * MISCALIBRATION):
        claim = f"The probabilities of {quoted(name)} are miscalibrated."
        evidence = (
            f"Where it gives class {quoted(worst['class'])} about {percent(worst['mean_score'])}, the true "
            f"share is {percent(worst['observed'])} ({count(worst['n'])} rows). Recalibrate before reading "
            "them as risks."
        )
        section = "calibration" if study.table.binary else "curves"
        yield Finding("miscalibrated", "warning", name, claim, evidence, section)
