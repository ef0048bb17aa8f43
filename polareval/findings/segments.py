"""Findings on where a contender does worse: in a segment or in a class."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis import segments
from polareval.analysis.levels import FEW_ROWS, POOLED
from polareval.analysis.weakness import pools_the_rest
from polareval.findings.formats import count, number, percent, printable, share
from polareval.findings.results import Row
from polareval.findings.risks import expected_against_seen, odds_factor
from polareval.findings.rows import NOTABLE
from polareval.findings.study import Study
from polareval.findings.wording import Finding, Severity, chance, estimated, joined, listed, quoted, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
SHORTFALL, GRAVE_SHORTFALL = 0.02, 0.2
GROUP_GAP = 0.05
SEGMENT_ODDS_FACTOR = 1.25
_APART = 1.05  # a level's observed over expected, from the whole model's
CLASS_SHORTFALL = 0.1
TAG_RECALL, TAG_AUC = 0.1, 0.6
_MOST_SEGMENTS, _MOST_GAPS = 2, 3


def found_in(study: Study, name: str) -> Iterator[Finding]:
    if study.table.segments:
        yield from _weak_segments(study, name)
        yield from _gaps(study, name)
        yield from _miscalibrated_segments(study, name)
    if study.table.multilabel:
        yield from _weak_tags(study, name)
        yield from _miscalibrated_tags(study, name)
    else:
        yield from _weak_class(study, name)


def _weak_segments(study: Study, name: str) -> Iterator[Finding]:
    found, pooled = [], pools_the_rest(study.steady_metric, study.table)
    rest = "on the rest" if pooled else "on average in the other such groups"
    for row in study.weak:
        if row["model"] == name and abs(row["difference"]) >= SHORTFALL and row["p_adjusted"] < 2 * study.blame:
            figures = (
                f"On those {count(row['n'])} rows its {spoken(study.steady_metric)} is {estimated(row)}, "
                f"against {number(row['rest'])} {rest} ({chance(row['p_adjusted'])})."
            )
            severity = _severity(study, row, grave=abs(row["difference"]) >= GRAVE_SHORTFALL)
            claim, evidence = (
                f"{quoted(name)} is weak where {printable(row['segment'])}.",
                joined(_errors(study, row), figures),
            )
            found.append(Finding("weak_segment", severity, name, claim, evidence, "segments"))
    yield from sorted(found, key=lambda finding: finding.severity == "info")[:_MOST_SEGMENTS]


def _severity(study: Study, row: Row, *, grave: bool) -> Severity:
    """A large table has some corner where any model slips, so a tiny one is a caution only if the fault is grave."""
    return "warning" if grave or row["n"] >= NOTABLE * study.rows(row["model"]) else "info"


def _errors(study: Study, row: Row) -> str:
    """In plain words, the kind of error that rises most in a weak segment."""
    there, alarms = row.get("recall there"), row.get("fpr there")
    if there is None or alarms is None:
        return ""
    recall, fpr = (study.overall[row["model"]][key]["value"] for key in ("recall", "fpr"))
    if max(recall - there, alarms - fpr) < SHORTFALL:  # the fault lies among other classes
        return ""
    if recall - there >= alarms - fpr:
        return f"There it misses {share(1 - there)} of the rows {study.event}, against {share(1 - recall)} overall."
    return f"There it flags {share(alarms)} of the rows that it should not, against {share(fpr)} overall."


def _gaps(study: Study, name: str) -> Iterator[Finding]:
    """For each segment column, the pair of groups whose error rates differ most surely."""
    if study.suffix or not study.decides(name):
        return
    found: list[tuple[float, Finding]] = []
    for column in study.table.segments:
        gaps = segments.gaps(study.table.only(name), column, ["fpr", "recall"], clearest=True)
        level = study.blame / len(study.table.segments)
        real = gaps.filter(pl.col("difference") >= GROUP_GAP, pl.col("p_adjusted") < level).to_dicts()
        if real:
            claim = f"The errors of {quoted(name)} fall unevenly by {printable(column)}."
            evidence = " ".join(_contrast(study, gap) for gap in real)
            finding = Finding("group_gap", "warning", name, claim, evidence, "segments")
            found.append((max(gap["difference"] for gap in real), finding))
    yield from (finding for _, finding in sorted(found, key=lambda pair: -pair[0])[:_MOST_GAPS])


def _contrast(study: Study, gap: Row) -> str:
    if gap["metric"] == "fpr":
        high, low = (f"{percent(gap[f'{end}_value'])} for {quoted(gap[end])}" for end in ("highest", "lowest"))
        return f"Of the rows that should not be flagged, it flags {high} against {low}."
    high, low = (f"{percent(1 - gap[f'{end}_value'])} for {quoted(gap[end])}" for end in ("lowest", "highest"))
    return f"Of the rows {study.event}, it misses {high} against {low}."


def _miscalibrated_segments(study: Study, name: str) -> Iterator[Finding]:
    """The level with the most rows misjudged, beyond what is wrong with the model as a whole."""
    whole = study.overall[name].get("observed_expected", {}).get("value")
    if not whole or not study.gives_risks(name):
        return
    # Risks that are far off everywhere have a ratio that moves with a level's prevalence alone.
    if odds_factor(whole, study.overall[name]["prevalence"]["value"]) >= SEGMENT_ODDS_FACTOR**2:
        return
    found = study.levels.filter(pl.col("n") >= FEW_ROWS, pl.col("level").ne_missing(POOLED), model=name)
    ratios, shares = found.filter(metric="observed_expected"), found.filter(metric="prevalence")["value"]
    off = [
        row
        for row in ratios.with_columns(observed=shares).drop_nulls("value").to_dicts()
        if max(study.chance(row, null, ratios.height) for null in (1, whole)) < study.blame
        and not min(whole, 1) / _APART <= row["value"] <= max(whole, 1) * _APART
        and odds_factor(row["value"], row["observed"]) >= SEGMENT_ODDS_FACTOR
    ]
    if worst := max(off, key=lambda row: row["positives"] * abs(1 - 1 / (row["value"] or 1)), default=None):
        where = f"{printable(worst['segment'])} = {printable(worst['level'])}"
        claim = f"The risks of {quoted(name)} are too {'low' if worst['value'] > 1 else 'high'} where {where}."
        evidence = (
            f"{expected_against_seen(study, worst, worst['observed'])}. "
            f"Observed over expected is {estimated(worst)} there, and {number(whole)} on all rows."
        )
        severity = _severity(study, worst, grave=odds_factor(worst["value"], worst["observed"]) >= 2)
        yield Finding("miscalibrated_segment", severity, name, claim, evidence, "segments")


def _weak_tags(study: Study, name: str) -> Iterator[Finding]:
    """Tags on which the model is near chance: by its scores, or by its decisions where those are the user's."""
    tags = study.by_class[name]
    if study.decides(name):
        weak = [tag for tag, rows in tags.items() if (rows["recall"]["upper"] or 1) < TAG_RECALL]
        fault = f"it finds under {TAG_RECALL:.0%} of the rows"
    else:
        weak = [tag for tag, rows in tags.items() if rows["roc_auc"]["lower"] and rows["roc_auc"]["value"] < TAG_AUC]
        fault = f"its ROC AUC is under {TAG_AUC}, where chance gives 0.5"
    if weak:
        claim = f"{quoted(name)} is of little use for {len(weak):,} of the {len(tags):,} tags."
        yield Finding("weak_class", "warning", name, claim, f"For {listed(weak)}, {fault}.", "tags")


def _miscalibrated_tags(study: Study, name: str) -> Iterator[Finding]:
    tags = study.by_class[name]
    off = {
        tag: ratio
        for tag, rows in tags.items()
        if (ratio := rows.get("observed_expected"))
        and study.chance(ratio, 1, len(tags)) < study.blame
        and odds_factor(ratio["value"], rows["prevalence"]["value"]) >= SEGMENT_ODDS_FACTOR
    }
    if off:
        claim = f"The probabilities of {quoted(name)} are miscalibrated for {len(off):,} of the {len(tags):,} tags."
        each = ", ".join(f"{number(ratio['value'])} for {quoted(tag)}" for tag, ratio in list(off.items())[:3])
        yield Finding("miscalibrated", "warning", name, claim, f"Observed over expected is {each}; 1 is right.", "tags")


def _weak_class(study: Study, name: str) -> Iterator[Finding]:
    if not study.suffix:
        return
    recalls = [rows["recall"] for rows in study.by_class[name].values() if rows["recall"]["value"] is not None]
    mean = sum(row["value"] for row in recalls) / max(len(recalls), 1)
    low = [row for row in recalls if row["value"] <= mean - CLASS_SHORTFALL]
    low = [row for row in low if study.chance(row, mean, len(recalls)) < study.alpha]
    if worst := min(low, key=lambda row: row["upper"], default=None):
        cells = study.confusion.filter(
            pl.col("predicted").ne_missing(worst["class"]), model=name, actual=worst["class"]
        )
        taken = cells.sort("count", descending=True, maintain_order=True).row(0, named=True)
        fate = "gets no answer" if taken["predicted"] is None else f"is taken for {quoted(taken['predicted'])}"
        evidence = (
            f"It misses {share(1 - worst['value'])} of that class, against {share(1 - mean)} of the average class; "
            f"{share(taken['share'])} {fate}."
        )
        claim = f"{quoted(name)} often misses class {quoted(worst['class'])}."
        yield Finding("weak_class", "warning", name, claim, evidence, "confusion")
