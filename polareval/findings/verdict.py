"""Which model to prefer, whether its lead is beyond noise, and whether it meets the requirements."""

from collections.abc import Iterator

from polareval.analysis.comparison import compare
from polareval.analysis.ranking import BREAK_EVEN, search_metric
from polareval.findings import risks
from polareval.findings.formats import count, cutoff, decimals, number, share, span
from polareval.findings.study import Study
from polareval.findings.wording import (
    Finding,
    Severity,
    all_of,
    chance,
    estimated,
    joined,
    listed,
    quoted,
    sentence,
    spoken,
)

_SEVERITY: dict[str, Severity] = {
    "requirements_unmet": "critical",
    "metric_undefined": "critical",
    "different_rows": "warning",
}
_SLIGHT = 0.005  # of the leader's value


def verdict(study: Study) -> Finding:
    if not study.standings[study.leader]["eligible"]:
        code, claim, evidence = _no_candidate(study)
    elif study.contest.overlap == "different":
        code, claim, evidence = _different_rows(study)
    else:
        code, claim, evidence = _lead(study)
        evidence = joined(evidence, _terms(study), _in_plain_words(study))
    return Finding(code, _SEVERITY.get(code, "info"), study.leader, claim, evidence, "models")


def requirements(study: Study) -> Iterator[Finding]:
    if not study.standings[study.leader]["eligible"]:
        return
    for name in study.names:
        if faults := _faults(study, name):
            yield Finding("ruled_out", "info", name, f"{quoted(name)} is ruled out.", faults, "models")
    for rule in study.contest.rules:
        row = study.contest.estimates[study.leader][rule.metric.name]
        bound = row["lower" if rule.is_floor else "upper"]
        # A search has kept the interval clear of the limit, so only held-out rows that miss it are news.
        searched = study.leader in study.contest.searches and rule.metric.needs_threshold
        if bound is not None and not rule.met_by(row["value"] if searched else bound):
            claim = f"{quoted(study.leader)} may miss {rule} on new data."
            evidence = f"Its {spoken(rule.metric)} is {estimated(row)}"
            evidence += " on held-out folds." if searched else ", an interval that holds the limit."
            safe = study.best.get(study.leader, {}).get("threshold")
            if safe is not None and rule.metric.needs_threshold and not searched:
                evidence += f" Cutting at {cutoff(safe)} meets it with confidence."
            yield Finding("requirement_uncertain", "warning", study.leader, claim, evidence, "models")


def order_matters(study: Study) -> Iterator[Finding]:
    """Most metrics count a near miss as a far one, so on a scale another model may be the better."""
    if study.named or not study.order_metrics or study.contest.overlap == "different":
        return
    kappa = study.order_metrics[0]
    best = max(study.shown, key=lambda name: study.overall[name][kappa.name]["value"] or 0)
    if best != study.leader:
        gap = compare(study.contest.table.only(study.leader, best), [kappa]).row(0, named=True)
        if (gap["difference"] or 0) > 0 and (gap["p_value"] or 0) < study.alpha:
            claim = f"If the classes are a scale, {quoted(best)} is the better model."
            values = " against ".join(number(study.overall[name][kappa.name]["value"]) for name in (best, study.leader))
            evidence = (
                f"Its mistakes are nearer misses than those of {quoted(study.leader)}: {spoken(kappa)} is {values}."
            )
            yield Finding("order_matters", "warning", study.leader, claim, evidence, "order")


def _faults(study: Study, name: str) -> str:
    texts = []
    if study.contest.unreachable(name) and study.count_rules:
        texts.append(f"No threshold meets {all_of(study.count_rules)}{' with confidence' if study.table.z else ''}.")
    for rule in study.contest.missed(name):
        value = study.contest.estimates[name][rule.metric.name]["value"]
        texts.append(f"It needs {rule}, but it is {'undefined' if value is None else number(value)}.")
    return joined(*texts)


def _no_candidate(study: Study) -> tuple[str, str, str]:
    top, metric, name = study.standings[study.leader], spoken(study.metric), quoted(study.leader)
    unreachable = study.count_rules and study.contest.unreachable(study.leader)
    if top["value"] is None and not unreachable:
        return "metric_undefined", f"No model can be judged on {metric}.", sentence(top["note"] or "it is undefined")
    rules, several = all_of(study.contest.rules), bool(study.names[1:])
    if unreachable:
        claim = f"No threshold can be shown to let {'any model' if several else name} meet {rules}."
        return "requirements_unmet", claim, "A limit must hold for its whole interval." if study.table.z else ""
    claim = f"{'No model meets' if several else f'{name} does not meet'} {rules} as it stands."
    return "requirements_unmet", claim, f"On {metric}, {name} scores {estimated(top)}. {_faults(study, study.leader)}"


def _different_rows(study: Study) -> tuple[str, str, str]:
    rows = [(name, study.contest.estimates[name][study.metric.name]) for name in study.names[:3]]
    each = "; ".join(f"{quoted(name)} scores {number(row['value'])} on {count(row['n'])} rows" for name, row in rows)
    remedy = "Score them on the same rows"
    remedy += ", or pair the rows that they share with id= (--id)." if study.table.model and not study.table.id else "."
    claim = "The models were scored on different rows, so none can be called the best."
    return "different_rows", claim, f"On {spoken(study.metric)}, {each}. {remedy}"


def _lead(study: Study) -> tuple[str, str, str]:
    top, metric, name = study.standings[study.leader], spoken(study.metric), quoted(study.leader)
    rules = all_of(study.contest.rules)
    rivals = [rival for rival in study.names[1:] if study.standings[rival]["eligible"]]
    if not rivals:
        meets = f"{'alone ' if study.names[1:] else ''}meets {rules}, and " if rules else ""
        return "performance", f"{name} {meets}scores {estimated(top)} on {metric}.", ""

    among = f"Of the models that meet {rules}, " if rules else ""
    if tied := [rival for rival in rivals if study.standings[rival]["rank"] == 1]:
        claim = f"{among}{listed([study.leader, *tied])} tie on {metric}, at {number(top['value'])}."
        return "no_clear_lead", claim, _sounder(study, tied)
    claim = f"{among}{name} leads on {metric}, at {estimated(top)}"
    tested = [study.margins[rival] for rival in rivals if rival in study.margins]
    if not tested or any(row["p_adjusted"] is None for row in tested):
        return "untested_lead", f"{claim}.", "Whether the lead is beyond noise could not be tested."

    level = [row["model"] for row in tested if not study.beaten(row["model"])]
    row = study.margins[level[0]] if level else tested[0]
    sign = 1 if row["difference"] <= 0 else -1  # the leader is ahead, whichever way the metric runs
    ends = sorted(-sign * row[end] for end in ("lower", "upper") if row[end] is not None)
    places = 3 if level else decimals(row["difference"])
    support = [span(ends[0], ends[1], places)] if ends and (not level or ends[0] <= 0) else []
    support.append(chance(row["p_adjusted"]))
    margin = (
        f"Its margin over {quoted(row['model'])} is {number(-sign * row['difference'], places)} ({'; '.join(support)})."
    )
    if not level:
        slight = "slight, but " if abs(row["difference"]) < _SLIGHT * abs(top["value"]) else ""
        return "clear_lead", f"{claim}, and the lead is {slight}beyond noise.", margin
    if level[1:]:
        margin += f" Nor can these rows tell it from {listed(level[1:])}."
    return "no_clear_lead", f"{claim}, but the lead is within noise.", joined(margin, _sounder(study, level))


def _sounder(study: Study, level: list[str]) -> str:
    """Among models that rank alike, the one whose probabilities can be believed."""
    if study.decides(study.leader) or not risks.is_miscalibrated(study, study.leader):
        return ""
    able = [name for name in level if name in study.shown and study.gives_risks(name)]
    sound = [name for name in able if not risks.is_miscalibrated(study, name)]
    return f"If you need the probabilities, prefer {quoted(sound[0])}, whose own hold up." if sound else ""


def _terms(study: Study) -> str:
    """How the contest departed from measuring each model as it came."""
    contest, texts = study.contest, []
    if contest.overlap == "shared":
        rows = contest.estimates[study.leader][study.metric.name]["n"]
        texts.append(f"This is on the {count(rows)} rows that every model has.")
    if contest.by_fold is not None:
        texts.append("This is the mean over the folds, because pooling their scores distorts it.")
    if study.table.multilabel and study.metric.needs_threshold and not study.decides(study.leader):
        texts.append("Each tag is cut at 0.5, as no threshold was given.")
    if search := contest.searches.get(study.leader):
        even = search_metric(study.metric, study.count_rules) is BREAK_EVEN
        where = (
            "where it comes nearest to flagging as many rows as are positive" if even else "at its own best threshold"
        )
        held_out = ", and tried on held-out folds" if search["held_out"] else ""
        subject = "Each model is" if contest.searches.keys() - {study.leader} else "It is"
        texts.append(
            f"{subject} cut {where}{held_out}; for {quoted(study.leader)} that is {cutoff(search['threshold'])}."
        )
    return joined(*texts)


def _in_plain_words(study: Study) -> str:
    """What the leader does, for a reader who knows no metric."""
    name, value = (
        quoted(study.leader) if study.names[1:] else "it",
        {k: row["value"] for k, row in study.headline.items()},
    )
    if not (study.decides(study.leader) or study.leader in study.contest.searches):
        if (auc := value.get(f"roc_auc{study.suffix}")) is None:
            return ""
        kind = "with a tag" if study.table.multilabel else study.event
        shown = f"Shown a row {kind} and one of the rest, {name} scores the first higher {share(auc)} of the time."
        return joined(shown, _range_of_tags(study) if study.table.multilabel else None)
    subject = "It" if name == "it" else name
    if study.table.multilabel:
        return f"{subject} gets every tag right in {share(value['accuracy'])} of the rows."
    if study.suffix:
        return f"{subject} gets {share(value['accuracy'])} of the rows right."
    if value["precision"] is None:
        return f"{subject} flags no row at all."
    if value["recall"] is None:
        return ""
    caught = f"{subject} catches {share(value['recall'])} of the rows {study.event}"
    return f"{caught}, and {share(1 - value['precision'])} of its alarms are false."


def _range_of_tags(study: Study) -> str | None:
    rows = [rows["roc_auc"] for rows in study.by_class[study.leader].values() if rows["roc_auc"]["value"] is not None]
    ends = [f"{share(row['value'])} for {quoted(row['class'])}" for row in sorted(rows, key=lambda row: row["value"])]
    return f"That runs from {ends[0]} to {ends[-1]}." if ends[1:] else None
