"""Findings on where a contender does worse: in a segment or in a class."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis import segments
from polareval.analysis.levels import FEW_ROWS, POOLED
from polareval.findings.formats import count, number, percent, printable, share
from polareval.findings.risks import expected_against_seen, odds_factor
from polareval.findings.study import Row, Study, by_model
from polareval.findings.wording import Finding, chance, estimated, listed, quoted, spoken

# With many rows everything is beyond noise, so a finding must also be large enough to matter.
SHORTFALL = 0.02
GROUP_GAP = 0.05
SEGMENT_ODDS_FACTOR = 1.25
CLASS_SHORTFALL = 0.1
TAG_RECALL, TAG_AUC = 0.1, 0.6
_MOST_SEGMENTS, _MOST_GAPS = 2, 3


def found_in(study: Study, name: str) -> Iterator[Finding]:
    if study.table.segments:
        yield from _weak_segments(study, name)
        yield from _gaps(study, name)
        yield from _miscalibrated_segments(study, name)
    yield from _weak_tags(study, name) if study.table.multilabel else _weak_class(study, name)


def _weak_segments(study: Study, name: str) -> Iterator[Finding]:
    rows = [row for row in study.weak if row["model"] == name and abs(row["difference"]) >= SHORTFALL]
    for row in [row for row in rows if row["p_adjusted"] < 2 * study.blame][:_MOST_SEGMENTS]:
        evidence = _errors(study, row) + (
            f"On those {count(row['n'])} rows its {spoken(study.steady_metric)} is {estimated(row)}, "
            f"against {number(row['rest'])} on the rest ({chance(row['p_adjusted'])})."
        )
        claim = f"{quoted(name)} is weak where {printable(row['segment'])}."
        yield Finding("weak_segment", "warning", name, claim, evidence, "segments")


def _errors(study: Study, row: Row) -> str:
    """In plain words, the kind of error that rises most in a weak segment."""
    if row.get("recall there") is None or row["fpr there"] is None:
        return ""
    recall, fpr = (study.overall[row["model"]][key]["value"] for key in ("recall", "fpr"))
    if recall - row["recall there"] >= row["fpr there"] - fpr:
        return f"There it misses {share(1 - row['recall there'])} of the rows {study.event}, against {share(1 - recall)} overall. "
    return f"There it flags {share(row['fpr there'])} of the rows that it should not, against {share(fpr)} overall. "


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
    """The level whose risks are furthest off, beyond what is wrong with the model as a whole."""
    whole = study.overall[name].get("observed_expected", {}).get("value")
    if not whole or not study.gives_risks(name):
        return
    found = study.levels.filter(pl.col("n") >= FEW_ROWS, pl.col("level").ne_missing(POOLED), model=name)
    levels = by_model(found.with_columns(model=pl.col("segment") + "=" + pl.col("level").fill_null("")), "metric")
    faults = []
    for rows in levels.values():
        ratio, observed = rows["observed_expected"], rows["prevalence"]["value"]
        p_value = max(study.chance(ratio, null, len(levels)) for null in (1, whole))
        apart = abs((ratio["value"] or 0) / whole - 1) >= (SEGMENT_ODDS_FACTOR - 1) / 2
        if p_value < study.blame and apart and _further_off(ratio["value"], whole):
            if odds_factor(ratio["value"], observed) >= SEGMENT_ODDS_FACTOR:
                faults.append((abs(ratio["positives"] * (1 - 1 / max(ratio["value"], 1e-9))), ratio, observed))
    if faults and not _mostly_off(study, name, whole):
        _, ratio, observed = max(faults, key=lambda fault: fault[0])
        where = f"{printable(ratio['segment'])} = {printable(ratio['level'])}"
        claim = f"The risks of {quoted(name)} are too {'low' if ratio['value'] > 1 else 'high'} where {where}."
        words = expected_against_seen(ratio, observed, weighted=bool(study.table.weight))
        evidence = f"Of rows {study.event} it {words}: observed over expected is {estimated(ratio)} there"
        evidence += f", and {number(whole)} on all rows."
        yield Finding("miscalibrated_segment", "warning", name, claim, evidence, "segments")


def _further_off(ratio: float, whole: float) -> bool:
    return not min(whole, 1) <= ratio <= max(whole, 1)


def _mostly_off(study: Study, name: str, whole: float) -> bool:
    """Whether the risks are so far off everywhere that their ratio moves with a level's prevalence alone."""
    return odds_factor(whole, study.overall[name]["prevalence"]["value"]) >= SEGMENT_ODDS_FACTOR**2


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
