"""What the results support saying, in sentences: the verdict, and how each model does as a whole."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis.constraints import Require
from polareval.analysis.levels import FEW_ROWS
from polareval.engine.registry import Name
from polareval.inputs.table import Table
from polareval.report import group_findings
from polareval.report.study import Row, Study
from polareval.report.style import count, cutoff, number, percent, span
from polareval.report.wording import Finding, Severity, chance, estimated, listed, quoted, sentence, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
NEAR_PERFECT = 0.99
IMBALANCE = 2.0  # the commonest class against the rarest
FLATTERY = 0.05  # accuracy above balanced accuracy
THRESHOLD_GAIN = 0.02
MISCALIBRATION = 0.025


def findings(table: Table, metric: Name | None = None, require: Require = ()) -> pl.DataFrame:
    rows = [(f.code, f.severity, f.model, f.text) for f in found_in(Study(table.held(), metric, require))]
    return pl.DataFrame(rows, dict.fromkeys(("code", "severity", "model", "text"), pl.String), orient="row")


def found_in(study: Study) -> list[Finding]:
    """The verdict, then the rest by severity. Within one severity the leader's come first."""
    found = [*_requirements(study), *_sample(study)]
    for name in study.names:
        for check in (_trouble, _baseline, _imbalance, _threshold, _calibration):
            found += check(study, name)
        if name == study.leader:
            found += group_findings.found_in(study)
    verdict = _verdict(study)
    found += _caveats(study)
    return [verdict, *sorted(found, key=lambda f: ("critical", "warning", "info").index(f.severity))]


def _verdict(study: Study) -> Finding:
    top, metric, name = study.ranking[0], spoken(study.metric), quoted(study.leader)
    rules = " and ".join(map(str, study.rules))

    def verdict(code: str, severity: Severity, claim: str, evidence: str = "") -> Finding:
        return Finding(code, severity, study.leader, claim, evidence, "models")

    if top["value"] is None:
        why = study.overall[study.leader][study.metric.name]["note"] or "it is undefined"
        return verdict("metric_undefined", "critical", f"No model can be judged on {metric}.", sentence(why))
    if not top["eligible"]:
        return verdict(
            "requirements_unmet",
            "critical",
            f"{'No model meets' if study.differences else f'{name} does not meet'} {rules} as it stands.",
            f"On {metric}, {name} scores {estimated(top)}. It {top['note'].split('; approximate')[0]}.",
        )
    rivals = [row["model"] for row in study.ranking[1:] if row["eligible"]]
    if not rivals:
        only = (
            f"is the only model that meets {rules}, and " if len(study.names) > 1 else f"meets {rules}, and "
        )
        return verdict(
            "performance", "info", f"{name} {only if rules else ''}scores {estimated(top)} on {metric}."
        )

    claim = f"{name} leads on {metric}, at {estimated(top)}"
    claim = f"Of the models that meet {rules}, {claim}" if rules else claim
    tests = {rival: study.differences.get(rival, {}).get("p_adjusted") for rival in rivals}
    if None in tests.values():
        return verdict(
            "untested_lead", "info", f"{claim}.", "Whether the lead is beyond noise could not be tested."
        )
    sign = 1 if study.metric.higher_is_better else -1
    level = [
        r
        for r, p in tests.items()
        if p is not None and p >= study.alpha or sign * study.differences[r]["difference"] > 0
    ]
    row = study.differences[(level or rivals)[0]]
    ends = (
        sorted(-sign * row[end] for end in ("lower", "upper")) if row["lower"] is not None else [None, None]
    )
    support = "; ".join(filter(None, [span(*ends), chance(row["p_adjusted"])]))
    margin = f"{quoted(row['model'])} is {number(-sign * row['difference'])} ({support})"
    if not level:
        return verdict(
            "clear_lead", "info", f"{claim}, and the lead is beyond noise.", f"Its margin over {margin}."
        )
    more = f" Nor can these rows tell it from {listed(level[1:])}." if level[1:] else ""
    return verdict(
        "no_clear_lead", "info", f"{claim}, but the lead is within noise.", f"Its margin over {margin}.{more}"
    )


def _requirements(study: Study) -> Iterator[Finding]:
    for row in study.ranking[1:]:
        if study.ranking[0]["eligible"] and not row["eligible"] and study.rules and row["note"]:
            claim = f"{quoted(row['model'])} is ruled out."
            yield Finding("ruled_out", "info", row["model"], claim, sentence(row["note"]), "models")
    for rule in study.rules if study.ranking[0]["eligible"] else ():
        row = study.overall[study.leader][rule.metric.name]
        if row["lower"] is not None and row["lower"] < rule.limit < row["upper"]:
            yield Finding(
                "requirement_uncertain",
                "warning",
                study.leader,
                f"{quoted(study.leader)} may miss {rule} on new data.",
                f"Its {spoken(rule.metric)} is {estimated(row)}, and the limit lies inside that interval.",
                "models",
            )


def _sample(study: Study) -> Iterator[Finding]:
    sizes = {name: rows["prevalence"]["positives"] for name, rows in study.by_class.items()}
    rows = next(iter(study.by_class.values()))["prevalence"]["n"]
    if study.table.binary:
        sizes[study.table.classes[0]] = rows - sum(sizes.values())
    few = sorted((name for name in sizes if sizes[name] < FEW_ROWS), key=sizes.__getitem__)
    if few:
        others = f", and {len(few) - 1:,} more classes have under {FEW_ROWS}" if few[2:] else ""
        yield Finding(
            "few_rows",
            "warning",
            None,
            "There are too few rows for firm conclusions" + (" about every class." if study.suffix else "."),
            f"Class {quoted(few[0])} has {count(sizes[few[0]])} of the {count(rows)} rows{others}.",
            "data",
        )
    for model in study.table.models:
        if model.dropped:
            share = model.dropped / (model.rows + model.dropped)
            yield Finding(
                "rows_dropped",
                "warning" if share >= 0.01 else "info",
                model.name,
                f"{quoted(model.name)} is judged without its incomplete rows.",
                f"That leaves out {count(model.dropped)} of {count(model.rows + model.dropped)} ({percent(share)}), "
                "which may differ from the rest.",
                "data",
            )


def _trouble(study: Study, name: str) -> Iterator[Finding]:
    auc = study.overall[name].get(f"roc_auc{study.suffix}")
    if not auc or auc["value"] is None:
        return
    lower, upper = (auc["value"] if auc[end] is None else auc[end] for end in ("lower", "upper"))
    if auc["value"] >= NEAR_PERFECT and lower >= 0.9 and auc["n"] >= FEW_ROWS:
        yield Finding(
            "possible_leakage",
            "critical",
            name,
            f"{quoted(name)} is nearly perfect, which often means leakage.",
            f"Its ROC AUC is {estimated(auc)}. Check that no feature gives the label away, and that these rows "
            "were kept out of training.",
            "curves",
        )
    elif upper < 0.5:
        cause = (
            "its probability columns match the classes"
            if study.suffix
            else (
                f"{quoted(study.table.positive)} is the positive class, the one that a high score points to"
            )
        )
        claim = f"{quoted(name)} ranks rows worse than chance."
        evidence = f"Its ROC AUC is {estimated(auc)}. Check that {cause}."
        yield Finding("inverted_scores", "critical", name, claim, evidence, "curves")
    elif lower <= 0.5:
        claim = f"The scores of {quoted(name)} cannot be told from chance."
        evidence = f"Its ROC AUC is {estimated(auc)}, where random scores give 0.500."
        yield Finding("chance_level", "warning", name, claim, evidence, "curves")


def _baseline(study: Study, name: str) -> Iterator[Finding]:
    rows = study.overall[name]
    gain = rows.get("accuracy_gain")
    if not gain or gain["value"] is None:
        return
    evidence = (
        f"Its accuracy is {number(rows['accuracy']['value'])}, against {number(rows['baseline_accuracy']['value'])} "
        f"for always answering {quoted(study.commonest['class'])}: a gain of {estimated(gain)}."
    )
    if gain["value"] > 0 and (gain["lower"] is None or gain["lower"] > 0):
        claim = f"{quoted(name)} beats guessing the commonest class."
        yield Finding("beats_baseline", "info", name, claim, evidence, "models")
        return
    # A model tuned to catch a rare class gives up accuracy on purpose, and is still of use.
    balanced, guess = rows["balanced_accuracy"], 1 / max((study.supports["support"] > 0).sum(), 1)
    skilled = (balanced["lower"] or balanced["value"] or 0) > guess + 1e-9
    sure = gain["value"] <= 0
    yield Finding(
        "no_gain" if sure else "uncertain_gain",
        "critical" if sure and not skilled else "warning",
        name,
        f"{'On accuracy, ' if skilled else ''}{quoted(name)} {'is' if sure else 'may be'} no better than guessing "
        "the commonest class.",
        evidence,
        "models",
    )


def _imbalance(study: Study, name: str) -> Iterator[Finding]:
    rows, common = study.overall[name], study.commonest
    accuracy, balanced = (rows.get(metric, {}).get("value") for metric in ("accuracy", "balanced_accuracy"))
    present = study.per_class.filter(pl.col("support") > 0, model=name)
    uneven = present["support"].to_numpy().max() >= IMBALANCE * present["support"].to_numpy().min()
    if uneven and balanced is not None and accuracy - balanced >= FLATTERY:
        worst = present.sort("recall", maintain_order=True).row(0, named=True)
        yield Finding(
            "accuracy_misleads",
            "warning",
            name,
            f"Accuracy flatters {quoted(name)}.",
            f"{percent(common['share'])} of rows are {quoted(common['class'])}, so it reaches {number(accuracy)} "
            f"while finding {percent(worst['recall'])} of class {quoted(worst['class'])}. Read balanced accuracy "
            f"({number(balanced)}) or {'macro ' if study.suffix else ''}F1 instead.",
            "confusion",
        )


def _threshold(study: Study, name: str) -> Iterator[Finding]:
    if name not in study.best:
        return
    best, metric, threshold = study.best[name], study.threshold_metric, study.table.find(name).threshold
    rules = " and ".join(study.count_rules)
    if best["threshold"] is None:
        if rules:
            claim = (
                f"No threshold lets {quoted(name)} meet {rules}{' with confidence' if study.table.z else ''}."
            )
            evidence = sentence(best["note"].removeprefix("not achievable: "))
            yield Finding("threshold_unreachable", "warning", name, claim, evidence, "thresholds")
        return
    now, then = study.at_threshold[False][name], study.at_threshold[True][name]
    tried = "It was picked on these rows, so confirm it on others."
    if best["held_out"] is not None:
        tried = f"Chosen the same way, it gives {number(best['held_out'])} on held-out folds."

    def change(key: str) -> str:
        before = "" if now[key]["value"] is None else f"from {number(now[key]['value'])} "
        return f"{before}to {number(then[key]['value'])}"

    effect = (
        f"A threshold of {cutoff(best['threshold'])} takes {spoken(metric)} {change(metric.name)}, with "
        + " and ".join(f"{key} {change(key)}" for key in ("recall", "precision") if key != metric.name)
        + f". {tried}"
    )
    failing = any(row["model"] == name and not row["eligible"] for row in study.ranking)
    if not study.table.find(name).decides:
        claim = f"{quoted(name)} has no threshold, so it is judged on ranking alone."
        evidence = (
            f"Its scores are not probabilities. The best cut for {spoken(metric)} is {cutoff(best['threshold'])}, "
            f"with recall {number(then['recall']['value'])} and precision {number(then['precision']['value'])}. "
            "Set one with --threshold."
        )
        yield Finding("no_threshold", "warning", name, claim, evidence, "thresholds")
    elif rules and failing:
        claim = f"At another threshold, {quoted(name)} meets {rules}."
        yield Finding("better_threshold", "warning", name, claim, effect, "thresholds")
    elif _improves(study, now[metric.name], best):
        current = "its own predictions" if threshold is None else cutoff(threshold)
        claim = f"{quoted(name)} has a better threshold than {current}."
        yield Finding("better_threshold", "warning", name, claim, effect, "thresholds")


def _improves(study: Study, now: Row, best: Row) -> bool:
    """Whether the best value, held out where it can be, clears the present interval by enough to matter."""
    metric = study.threshold_metric
    sign, edge = (1, now["upper"]) if metric.higher_is_better else (-1, now["lower"])
    value = best["value"] if best["held_out"] is None else best["held_out"]
    unit = 1 if metric.limits[1] == 1 else abs(now["value"] or 0)
    return bool(
        edge is not None
        and sign * (value - edge) > 0
        and sign * (value - now["value"]) >= THRESHOLD_GAIN * unit
    )


def _calibration(study: Study, name: str) -> Iterator[Finding]:
    """Only the part of each bin's error that lies outside its interval counts."""
    if study.calibration is None:
        return
    score = pl.col("mean_score")
    excess = (score - score.clip("lower", "upper")).abs() * pl.col("n") / pl.col("n").sum().over("class")
    bins = study.calibration.filter(model=name).drop_nulls("lower").with_columns(excess=excess)
    bins = bins.with_columns(total=pl.col("excess").sum().over("class")).filter(
        pl.col("total") >= MISCALIBRATION
    )
    if bins.height:
        worst = bins.sort("total", "excess", descending=True).row(0, named=True)
        yield Finding(
            "miscalibrated",
            "warning",
            name,
            f"The probabilities of {quoted(name)} are miscalibrated.",
            f"Where it gives class {quoted(worst['class'])} about {percent(worst['mean_score'])}, the true share is "
            f"{percent(worst['observed'])} ({count(worst['n'])} rows). Recalibrate before reading them as risks.",
            "calibration" if study.table.binary else "curves",
        )


def _caveats(study: Study) -> Iterator[Finding]:
    auc = study.overall[study.leader].get(f"roc_auc{study.suffix}")
    if study.table.approximate and auc:
        bounds = [
            part.partition(", ")[2] for part in (auc["note"] or "").split("; ") if part.startswith("approx")
        ]
        bound = f" The ROC AUC of {quoted(study.leader)} is {bounds[0]}." if any(bounds) else ""
        evidence = f"Scores were tallied on a grid.{bound} Counts at the threshold, Brier score and log loss are exact."
        yield Finding(
            "approximate", "info", None, "Curves and ranking metrics are approximate.", evidence, "methods"
        )
    if study.table.confidence is None:
        evidence = "Thresholds, calibration, folds and periods were therefore not checked against noise."
        yield Finding("no_intervals", "info", None, "Intervals are turned off.", evidence, "methods")
    for reason in study.left_out:
        yield Finding("left_out", "info", None, "Part of the analysis is left out.", reason, "methods")
