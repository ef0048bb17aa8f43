"""Which model to prefer, whether its lead is beyond noise, and whether it meets the requirements."""

from collections.abc import Iterator

from polareval.engine.metrics.counts import Metric
from polareval.engine.metrics.registry import direction
from polareval.report.study import Study
from polareval.report.style import cutoff, number, span
from polareval.report.wording import Finding, Severity, chance, estimated, listed, quoted, sentence, spoken


def verdict(study: Study) -> Finding:
    code, claim, evidence = _lead(study) if study.ranking[0]["eligible"] else _no_candidate(study)
    severity: Severity = "info" if study.ranking[0]["eligible"] else "critical"
    return Finding(code, severity, study.leader, claim, evidence, "models")


def requirements(study: Study) -> Iterator[Finding]:
    if not study.ranking[0]["eligible"]:
        return
    for name in study.names:
        if faults := _faults(study, name):
            yield Finding("ruled_out", "info", name, f"{quoted(name)} is ruled out.", faults, "models")
    for rule in study.rules:
        row = study.overall[study.leader][rule.metric.name]
        if row["lower"] is not None and row["lower"] < rule.limit < row["upper"]:
            claim = f"{quoted(study.leader)} may miss {rule} on new data."
            evidence = f"Its {spoken(rule.metric)} is {estimated(row)}, an interval that holds the limit."
            safe = study.best.get(study.leader, {}).get("threshold")
            if safe is not None and isinstance(rule.metric, Metric):
                evidence += f" Cutting at {cutoff(safe)} meets it with confidence."
            yield Finding("requirement_uncertain", "warning", study.leader, claim, evidence, "models")


def _faults(study: Study, name: str) -> str:
    values = {rule: study.overall[name][rule.metric.name]["value"] for rule in study.missed(name)}
    return " ".join(
        f"It needs {rule}, but it is {'undefined' if value is None else number(value)}."
        for rule, value in values.items()
    )


def _no_candidate(study: Study) -> tuple[str, str, str]:
    top, metric, name = study.ranking[0], spoken(study.metric), quoted(study.leader)
    if top["value"] is None:
        why = study.overall[study.leader][study.metric.name]["note"] or "it is undefined"
        return "metric_undefined", f"No model can be judged on {metric}.", sentence(why)
    subject = "No model meets" if study.names[1:] else f"{name} does not meet"
    claim = f"{subject} {' and '.join(study.require)} as it stands."
    evidence = f"On {metric}, {name} scores {estimated(top)}. {_faults(study, study.leader)}"
    return "requirements_unmet", claim, evidence


def _lead(study: Study) -> tuple[str, str, str]:
    top, metric, name = study.ranking[0], spoken(study.metric), quoted(study.leader)
    rules, sign = " and ".join(study.require), direction(study.metric)
    rivals = [row["model"] for row in study.ranking[1:] if row["eligible"]]
    if not rivals:
        meets = f"{'alone ' if study.names[1:] else ''}meets {rules}, and " if rules else ""
        return "performance", f"{name} {meets}scores {estimated(top)} on {metric}.", ""

    among = f"Of the models that meet {rules}, " if rules else ""
    if tied := [row["model"] for row in study.ranking[1:] if row["rank"] == 1]:
        return (
            "no_clear_lead",
            f"{among}{listed([study.leader, *tied])} tie on {metric}, at {number(top['value'])}.",
            "",
        )
    claim = f"{among}{name} leads on {metric}, at {estimated(top)}"
    tests = [study.differences.get(rival) for rival in rivals]
    tested = [row for row in tests if row and row["p_adjusted"] is not None]
    if len(tested) < len(tests):
        return "untested_lead", f"{claim}.", "Whether the lead is beyond noise could not be tested."

    # Models that have different rows can change places on the rows that they share.
    level = [row for row in tested if row["p_adjusted"] >= study.alpha or sign * row["difference"] > 0]
    row = (level or tested)[0]
    ends = [] if row["lower"] is None else [span(*sorted(-sign * row[end] for end in ("lower", "upper")))]
    support = "; ".join([*ends, chance(row["p_adjusted"])])
    margin = f"Its margin over {quoted(row['model'])} is {number(-sign * row['difference'])} ({support})."
    if not level:
        return "clear_lead", f"{claim}, and the lead is beyond noise.", margin
    if level[1:]:
        margin += f" Nor can these rows tell it from {listed(row['model'] for row in level[1:])}."
    return "no_clear_lead", f"{claim}, but the lead is within noise.", margin
