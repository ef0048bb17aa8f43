"""Findings on a model's decisions: whether they beat having no model, and whether its threshold serves."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis.judging import stated_costs
from polareval.engine.metrics.counts import CountMetric, Metric
from polareval.engine.metrics.registry import direction
from polareval.findings.formats import count, cutoff, number, percent, share
from polareval.findings.results import unit
from polareval.findings.study import Study
from polareval.findings.wording import Finding, Severity, all_of, estimated, joined, quoted, sentence, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
SLIGHT_GAIN = 0.005
IMBALANCE = 2.0  # the commonest class against the rarest
FLATTERY = 0.05  # accuracy above balanced accuracy
THRESHOLD_GAIN = 0.02


def found_in(study: Study, name: str) -> Iterator[Finding]:
    costs = stated_costs(study.table.find(name))
    if not study.decides(name):
        yield from _no_threshold(study, name)
    elif costs in (None, 1):  # at equal costs, accuracy is the measure
        yield from _baseline(study, name)
        yield from _imbalance(study, name)
    elif costs and name in study.shown:
        yield from _benefit(study, name, costs)
    if study.goal and name in study.best:
        yield from _threshold(study, name, study.goal)


def _no_threshold(study: Study, name: str) -> Iterator[Finding]:
    if name != next(other for other in study.names if not study.decides(other)):
        return
    rows, model = study.overall[name], study.table.find(name)
    flagged, recall = (rows.get(key, {}).get("value") for key in ("selection_rate", f"recall{study.suffix}"))
    default = "At 0.5" if model.probabilistic else "By default"
    if not model.decides:
        effect = "Its scores are not probabilities, so there is no default."
    elif recall is None:
        effect = ""
    elif flagged is None:
        effect = f"{default} it would miss {share(1 - recall)} of the average tag’s rows."
    else:
        effect = (
            f"{default} it would flag {share(flagged)} of all rows and miss {share(1 - recall)} of those {study.event}."
        )
    costs = "your costs (if a miss is as bad as nine false alarms, cut at 0.1)"
    how = f"Choose one from {costs if model.probabilistic else 'the recall that you need'} or from a budget of alarms."
    searched = name in study.contest.searches
    claim = "No threshold was given" + ("." if searched else f", so {quoted(name)} is judged on its scores alone.")
    severity: Severity = "info" if model.decides or searched else "warning"
    yield Finding("no_threshold", severity, name, claim, joined(effect, None if searched else how), "thresholds")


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
    skilled = _skilled(study, name)
    code, verb = ("no_gain", "is") if gain["value"] <= 0 else ("uncertain_gain", "may be")
    severity: Severity = "critical" if code == "no_gain" and not skilled and name == study.leader else "warning"
    claim = f"{quoted(name)} {verb} no better than guessing the commonest class."
    if skilled:
        claim = f"On accuracy, {claim}"
        evidence += " It does tell the classes apart, so it pays only if missing a rare class costs more."
    yield Finding(code, severity, name, claim, evidence, "models")


def _skilled(study: Study, name: str) -> bool:
    balanced = study.overall[name]["balanced_accuracy"]["lower" if study.table.z else "value"]
    return bool((balanced or 0) > 1 / max(study.labelled, 1) + 1e-9)


def _imbalance(study: Study, name: str) -> Iterator[Finding]:
    accuracy, balanced = (study.overall[name].get(key, {}).get("value") for key in ("accuracy", "balanced_accuracy"))
    if name not in study.shown or balanced is None or accuracy - balanced < FLATTERY:
        return
    common = study.commonest(name)
    rare = study.per_class.filter(pl.col("support").is_between(0, common["support"] / IMBALANCE, "right"), model=name)
    if rare.height:
        worst = rare.sort("recall", maintain_order=True).row(0, named=True)
        evidence = (
            f"{percent(common['share'])} of rows are {quoted(common['class'])}, so it reaches "
            f"{number(accuracy)} while finding {percent(worst['recall'])} of class {quoted(worst['class'])}. "
            f"Read balanced accuracy ({number(balanced)}) or {'macro ' if study.suffix else ''}F1 instead."
        )
        yield Finding("accuracy_misleads", "warning", name, f"Accuracy flatters {quoted(name)}.", evidence, "confusion")


def _benefit(study: Study, name: str, costs: float) -> Iterator[Finding]:
    """Net benefit (Vickers and Elkin 2006) against the better of flagging everyone and flagging no one."""
    threshold = 1 / (1 + costs)
    everyone = (study.overall[name]["prevalence"]["value"] or 0) > threshold
    if everyone:
        saved = Metric("gain", lambda c: 1000 * (c.tn - costs * c.fn) / c.total, higher_is_better=True)
        rival, worth = "everyone", "false alarms saved"
    else:
        saved = Metric("gain", lambda c: 1000 * (c.tp - c.fp / costs) / c.total, higher_is_better=True)
        rival, worth = "no one", "positives caught"
    gain = study.estimates([name], [saved])[name]["gain"]
    lower, upper = (gain["value"] if gain[end] is None else gain[end] for end in ("lower", "upper"))
    worse, lighter = ("a miss", "false alarms") if costs > 1 else ("a false alarm", "misses")
    evidence = (
        f"That threshold says that {worse} is as bad as {count(round(max(costs, 1 / costs), 1))} {lighter}. "
        f"At that price, its net gain in {worth} per 1,000 rows is {estimated(gain, 1)}."
    )
    subject = f"At {cutoff(study.table.find(name).threshold)}, {quoted(name)}"
    if lower > 0:
        claim = f"{subject} beats flagging {rival}, and flagging {'no one' if everyone else 'everyone'}."
        yield Finding("net_benefit", "info", name, claim, evidence, "benefit")
        return
    useless = upper < 0 or (gain["value"] <= 0 and not _skilled(study, name))
    verb = "does worse than" if upper < 0 else "is no better than" if useless else "may be no better than"
    severity: Severity = "critical" if useless and name == study.leader else "warning"
    yield Finding("no_net_benefit", severity, name, f"{subject} {verb} flagging {rival}.", evidence, "benefit")


def _threshold(study: Study, name: str, goal: CountMetric) -> Iterator[Finding]:
    """Advice on the user's own metric or requirement. A threshold that they chose is not set against any other."""
    best, model, rules = study.best[name], study.table.find(name), all_of(study.count_rules)
    failing = any(not rule.met_by(study.overall[name][rule.metric.name]["value"]) for rule in study.count_rules)
    if best["threshold"] is None:
        if failing:
            claim = f"No threshold lets {quoted(name)} meet {rules}{' with confidence' if study.table.z else ''}."
            evidence = sentence(best["note"].removeprefix("not achievable: "))
            yield Finding("threshold_unreachable", "warning", name, claim, evidence, "thresholds")
    elif idle := _idle(study, name):
        claim = f"On {spoken(goal)}, no threshold lets {quoted(name)} beat flagging {idle}."
        severity: Severity = "critical" if name == study.leader and goal.is_total else "warning"
        yield Finding("no_net_benefit", severity, name, claim, f"That gives {number(best['value'])}.", "thresholds")
    elif not study.decides(name):
        if name == study.leader and (failing or _improves(study, name, goal)):
            claim = f"{quoted(name)} needs a threshold of its own."
            yield Finding("better_threshold", "info", name, claim, _effect(study, name, goal), "thresholds")
    elif failing:
        claim = f"At another threshold, {quoted(name)} meets {rules}."
        yield Finding("better_threshold", "warning", name, claim, _effect(study, name, goal), "thresholds")
    elif _improves(study, name, goal):
        present = "its own predictions" if model.threshold is None else cutoff(model.threshold)
        claim = f"For {spoken(goal)}, {quoted(name)} has a better threshold than {present}."
        yield Finding("better_threshold", "warning", name, claim, _effect(study, name, goal), "thresholds")


def _idle(study: Study, name: str) -> str | None:
    """Whom the best threshold flags, if it makes no use of the scores."""
    best = study.best[name]
    return "no one" if not best["tp"] + best["fp"] else None if best["fn"] + best["tn"] else "everyone"


def _effect(study: Study, name: str, goal: CountMetric) -> str:
    """What moving to the best threshold does, and how far that can be trusted."""
    best, changes = study.best[name], []
    for key, title in {goal.name: spoken(goal), "recall": "recall", "precision": "precision"}.items():
        now, then = (study.at_threshold[which][name][key]["value"] for which in ("present", "best"))
        changes.append(f"{title} {'' if now is None else f'from {number(now)} '}to {number(then)}")
    tried = "It was picked on these rows, so confirm it on others."
    if best["held_out"] is not None:
        tried = f"On held-out folds, {spoken(goal)} is {number(best['held_out'])}."
    return f"Cutting at {cutoff(best['threshold'])} takes {', '.join(changes[:-1])} and {changes[-1]}. {tried}"


def _improves(study: Study, name: str, goal: CountMetric) -> bool:
    """Whether the best value, held out where it can be, clears the present interval by enough to matter."""
    best, now, sign = study.best[name], study.at_threshold["present"][name][goal.name], direction(goal)
    edge = now["upper" if sign > 0 else "lower"]
    if edge is None:
        return now["value"] is None
    value = best["value"] if best["held_out"] is None else best["held_out"]
    return bool(
        sign * (value - edge) > 0 and sign * (value - now["value"]) >= THRESHOLD_GAIN * unit(goal, now["value"])
    )
