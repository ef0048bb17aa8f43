"""Page one: the verdict, the few findings that matter most, and the leader's main figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from polareval.findings.formats import cutoff
from polareval.findings.study import Study
from polareval.findings.wording import Finding, joined, quoted
from polareval.report.blocks import Cell

MOST_FINDINGS = 5
MOST_FURTHER = 20
_TILES = 4


@dataclass(frozen=True)
class Item:
    """A finding, and the other models of which the same is true."""

    finding: Finding
    others: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Conclusions:
    verdict: Finding
    first: Sequence[Item]
    further: Sequence[Item]
    tiles: dict[str, Cell]  # by the metric's title
    note: str


def conclusions(study: Study, findings: Sequence[Finding]) -> Conclusions:
    verdict, *rest = findings
    items: dict[tuple[str, str], Item] = {}
    for finding in rest:  # the same claim about another model only adds its name
        claim = finding.claim.replace(quoted(finding.model), "")
        item = items.setdefault((finding.code, claim), Item(finding))
        if item.finding is not finding and finding.model is not None:
            item.others.append(finding.model)

    # A caution on a model that has already lost gives way to anything on those that have not.
    def lost(item: Item) -> bool:
        return item.finding.severity == "warning" and item.finding.model not in (None, *study.contenders)

    chosen = sorted(items.values(), key=lost)[:MOST_FINDINGS]
    first, further = ([item for item in items.values() if (item in chosen) == side] for side in (True, False))
    return Conclusions(verdict, first, further[:MOST_FURTHER], _tiles(study), _note(study))


def _tiles(study: Study) -> dict[str, Cell]:
    if study.suffix and not study.decides(study.leader):
        names = ["roc_auc_macro", "average_precision_macro", "brier"]
    elif study.suffix:
        names = ["accuracy", "balanced_accuracy", "f1_micro", "roc_auc_macro", "mcc"]
    elif study.decides(study.leader) or study.leader in study.contest.searches:
        names = ["recall", "precision", "roc_auc", "accuracy", "f1"]
    else:
        names = ["roc_auc", "observed_expected", "calibration_slope", "average_precision", "ks"]
    titles, rows = {metric.name: metric.title for metric in study.metrics}, study.headline
    known = [name for name in dict.fromkeys([study.metric.name, *names]) if rows.get(name, {}).get("value") is not None]
    return {titles[name]: Cell.of(rows[name]) for name in known[:_TILES]}


def _note(study: Study) -> str:
    model, search = study.table.find(study.leader), study.contest.searches.get(study.leader)
    threshold = search["threshold"] if search else model.threshold if model.chosen else None
    at = "" if threshold is None else f" at a threshold of {cutoff(threshold)}"
    ranges = study.table.confidence and f"Ranges throughout are {100 * study.table.confidence:g}% confidence intervals."
    return joined(f"Figures for {quoted(study.leader)}{at}.", ranges or None)
