"""Look into the night's leading failure: what changed in its rows, and what that points to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from polareval.analysis.drift import Profile, Scores
from polareval.audit.checks.drift import Binned
from polareval.audit.checks.features import Feature, feature_of
from polareval.audit.checks.night import Night
from polareval.audit.nights import By, Place
from polareval.audit.ordinary import median
from polareval.audit.result import AuditResult, Check, Diagnosis, Shift
from polareval.engine.stats.intervals import Array
from polareval.findings.formats import percent, printable

_MOST_FEATURES, _BINS = 10, 10
_SHIFTED = 0.1  # the least stability index that is worth a mention
_ADVICE = {
    "volume": "Check whether the load ran in full, and only once. If the change is real, run with --accept.",
    "repeats": "Look for a load that ran twice, or a join that multiplies rows.",
    "presence": "Check the job that writes these rows, and its filters and joins. If it is meant, use --accept.",
    "feature": "Check the pipeline that computes this feature, then score the day again and rerun it.",
    "standing": "Mend that one, and this should recover with it.",
    "version": "Roll the new version back, or run with --accept if its level is meant.",
    "mix": "The model may be sound. Find out why the mix changed, and run with --accept if it is here to stay.",
    "shift": "Check how this feature is computed. If the world has changed, retrain on recent rows.",
    "scores": "Check for a new release of this model, and the features that it is served.",
    "labels": "Check how the labels are made and joined. If they are right, the world has changed: retrain.",
    "unknown": "Compare some of the night's rows with their sources, starting with how the labels were joined.",
}


@dataclass(frozen=True, eq=False)
class Case:
    """A failing check's rows, and the nights to hold them against."""

    night: Night
    check: Check
    usable: Array

    @classmethod
    def of(cls, night: Night, result: AuditResult, check: Check) -> "Case":
        broken = next(held.broken for held in result.held if held.check.key == check.key)
        return cls(night, check, night.reference & night.outside(broken))

    @property
    def by(self) -> By:
        return next(by for by in self.night.config.groupings() if set(by) == set(self.check.segment))

    @property
    def place(self) -> Place:
        models = [place[0] for place in self.night.nights.sizes(()).rows]
        class_ = self.check.class_ if self.check.rule else None
        return self.check.model or models[0], class_, tuple(self.check.segment[column] for column in self.by)

    def scores(self) -> Array:
        """Each night's scores, or None."""
        return np.asarray(self.night.nights.scores(self.by).take("scores", [self.place], self.night.columns)[0])

    def shift(self, name: str, values: Array, *, labels: bool = False) -> Shift:
        usable = self.usable & self.night.labelled if labels else self.usable
        earlier = values[usable & np.isfinite(values)]
        now = values[-1] if self.night.labelled[-1] or not labels else np.nan
        usual = median(earlier)
        reach = max(4 * 1.4826 * float(median(np.abs(earlier - usual))), 1e-9)
        unusual = len(earlier) > 0 and abs(now - usual) > reach and not earlier.min() <= now <= earlier.max()
        return Shift(name, _number(now), _number(usual), unusual=bool(unusual))


def diagnose(night: Night, result: AuditResult, before: AuditResult | None) -> Diagnosis | None:
    failed = result.failed
    if not failed:
        return None
    # A model's failure is what people care about, and one in the data is what explains it.
    newest = [check for check in failed if (check.since == result.date) == (failed[0].since == result.date)]
    lead = min(newest, key=lambda check: (check.rule is None, check.kind == "drift", -_gravity(check)))
    case = Case.of(night, result, lead)
    if not case.usable.any():
        earlier = before and before.diagnosis
        return earlier if earlier and earlier.check.key == lead.key else None
    found = Diagnosis(lead, facts=list(_facts(case)), models=list(_models(case)))
    shifts = (
        _feature(case, feature_of(night.nights, name, case.by)) for name in night.config.features if name not in case.by
    )
    found.features = sorted(filter(None, shifts), key=lambda shift: (not shift.unusual, -(shift.now or 0)))[
        :_MOST_FEATURES
    ]
    mixed, found.mix = _mix(case)
    broken = [*failed, *result.set_aside]
    faults = [check for check in broken if check.rule is None and _overlap(check, lead)]
    found.code, found.cause = _cause(found, faults, mixed)
    if not faults and (part := next((check for check in broken if _is_part(check, lead)), None)):
        found.code, found.cause = "standing", f"It takes in {part.where}, which has been failing since {part.since}."
    found.advice = _ADVICE[found.code]
    return found


def _cause(found: Diagnosis, faults: Sequence[Check], mixed: bool) -> tuple[str, str]:
    check, facts = found.check, {fact.name: fact for fact in found.facts}
    model = printable(check.model)
    if faults:
        fault = min(faults, key=lambda fault: ["repeats", "feature", "volume", "presence"].index(fault.kind))
        return fault.kind, "A fault in the data." + ("" if fault is check else f" {fault.reason}")
    if check.inherits:
        return "version", f"The new version, {model}, does worse than those before it."
    if mixed:
        return "mix", "The mix of rows changed, and not the model."
    spared = [other.name for other in found.models if not other.unusual]
    also = f" Other models held up: {', '.join(map(printable, spared[:3]))}." if spared else ""
    moved = "Scores' PSI" in facts and facts["Scores' PSI"].unusual
    if found.features and found.features[0].unusual:
        feature = found.features[0]
        return "shift", f"The feature {printable(feature.name)} has shifted further than on any reference night.{also}"
    if moved:
        return "scores", f"The scores of {model} have moved, so the model or its inputs changed.{also}"
    if spared:
        return "scores", f"Only {model} does worse, so the model or its inputs changed.{also}"
    if found.models or ("Prevalence" in facts and facts["Prevalence"].unusual):
        sign = "every model does worse" if found.models else "the share of positives is not"
        return "labels", f"The scores are as usual but {sign}, which points to the labels or the outcomes."
    return "unknown", "The rows and scores look as usual, so the scores and outcomes no longer match as they did."


def _facts(case: Case) -> Iterator[Shift]:
    night, (model, class_, levels) = case.night, case.place
    yield case.shift(
        "Rows", np.nan_to_num(night.nights.sizes(case.by).take("n", [(model, None, levels)], night.columns)[0])
    )
    table = night.nights.table
    if table and (class_ or table.positive):
        shares = night.nights.tested("prevalence", case.by).take("value", [case.place], night.columns)[0]
        yield case.shift("Prevalence", shares, labels=True)
    scores = case.scores()
    if binned := Binned.of(scores, case.usable):
        yield case.shift("Mean score", _means(scores))
        shift = case.shift("Scores' PSI", binned.against(case.usable)[0])
        shift.unusual &= (shift.now or 0) > max(_SHIFTED, shift.usual or 0)
        yield shift


def _models(case: Case) -> Iterator[Shift]:
    """How the other models did on the same measure. `unusual` is a change at least half as large."""
    check, night, (_, class_, levels) = case.check, case.night, case.place
    if not check.rule:
        return
    models = [str(place[0]) for place in night.nights.sizes(()).rows]
    values = _values(case, case.by, [(model, class_, levels) for model in models])
    shifts = {model: case.shift(model, own) for model, own in zip(models, values, strict=True)}
    changes = {
        model: one.now - one.usual for model, one in shifts.items() if one.now is not None and one.usual is not None
    }
    own = changes.pop(str(check.model), 0)
    for model, change in changes.items():
        shifts[model].unusual = bool(own) and change / own > 0.5
        yield shifts[model]


def _mix(case: Case) -> tuple[bool, str]:
    """Whether the segments' shares account for the change, and a sentence on that or on where the change lies."""
    check, night, (model, class_, levels) = case.check, case.night, case.place
    columns = [by[0] for by in night.config.groupings() if len(by) == 1 and by[0] not in case.by]
    whole = case.shift("", _values(case, case.by, [case.place])[0]) if check.rule else None
    if not (whole and columns) or whole.now is None or whole.usual is None:
        return False, ""
    best = 0.0, "It shows within the segments too, so a change in their mix does not explain it."
    for column in columns:
        sizes = night.nights.sizes(by := (*case.by, column))
        inside = [place for place in sizes.rows if place[0] == model and place[2][:-1] == levels]
        rows = np.nan_to_num(sizes.take("n", inside, night.columns))
        now, then = rows[:, -1] / rows[:, -1].sum(), rows[:, case.usable].sum(axis=1) / rows[:, case.usable].sum()
        values = _values(case, by, [(model, class_, place[2]) for place in inside])
        parts = np.nan_to_num(now * (values[:, -1] - median(values[:, case.usable]))) / (whole.now - whole.usual)
        grown, worst = int((now - then).argmax()), int(parts.argmax())
        if parts.sum() < 1 / 3 and now[grown] - then[grown] > 0.1:
            share = f"{percent(now[grown])} of rows, against {percent(then[grown])}"
            return True, f"Within each {column} little changed, but {printable(inside[grown][2][-1])} has {share}."
        if parts[worst] > 0.75 * parts.sum() > 0 and parts[worst] / parts.sum() - now[worst] > max(best[0], 0.25):
            where = f"{column} = {printable(inside[worst][2][-1])}"
            best = (
                parts[worst] / parts.sum() - now[worst],
                f"Most of it lies in {where}, with {percent(now[worst])} of rows.",
            )
    return False, best[1]


def _values(case: Case, by: By, places: Sequence[Place]) -> Array:
    """The failing metric on each night; for drift, the mean score."""
    nights, columns = case.night.nights, case.night.columns
    if case.check.kind == "drift":
        return np.array([_means(own) for own in nights.scores(by).take("scores", places, columns)])
    values = nights.tested(case.check.metric, by).take("value", places, columns)
    rule = case.night.memory.rule_of(case.check)
    return np.where(case.night.labelled, values, np.nan) if rule and rule.needs_labels else values


def _feature(case: Case, feature: Feature) -> Shift | None:
    """Its stability index tonight and on a usual night, in tenths or by its commonest words, and missing values."""
    night, grid, place = case.night, feature.grid, (None, None, case.place[2])
    row, column, value, n = feature.cells
    ours = row == grid.rows.get(place, -1)
    column, value, n = column[ours], value[ours], n[ours]
    earlier = np.isin(column, night.columns[case.usable])
    rows = np.nan_to_num(grid.take("rows", [place], night.columns)[0])
    if not earlier.any() or not rows[-1]:
        return None
    if feature.numeric:
        order = value[earlier].argsort()
        below = n[earlier][order].cumsum() / n[earlier].sum()
        tenths = value[earlier][order][below.searchsorted(np.arange(1, _BINS) / _BINS)]
        bins = np.searchsorted(tenths, value) + np.searchsorted(tenths, value, "right")
    else:
        ranks = np.argsort(np.argsort(-np.bincount(value[earlier], n[earlier], len(feature.words)), kind="stable"))
        bins = np.minimum(ranks, _BINS)[value]
    counts = np.zeros((len(night.nights.periods), 2 * _BINS))
    np.add.at(counts, (column, bins), n)
    counts = counts[night.columns]
    counts[:, -1] = rows - counts.sum(axis=1)
    psi = Binned(Profile([], [], 0), np.nan_to_num(counts / rows[:, None]), rows, held=False).against(case.usable)[0]
    usual = psi[case.usable & np.isfinite(psi)]
    unusual = psi[-1] > max(_SHIFTED, usual.max(initial=0))
    return Shift(feature.name, _number(psi[-1]), _number(median(usual)), bool(unusual))


def _means(nightly: Sequence[Scores | None] | Array) -> Array:
    return np.array([np.nan if scores is None else scores.values @ np.diff(scores.below) for scores in nightly])


def _gravity(check: Check) -> float:
    """How far it is from what it was held to. The segment at fault is further than the whole that it drags down."""
    against = check.limit if check.reference is None else check.reference
    return abs(check.value - against) if check.value is not None and against is not None and check.rule else 0


def _is_part(part: Check, whole: Check) -> bool:
    """Whether it is the same model's older failure, in a segment within the other's."""
    older = part.since is not None and whole.since is not None and part.since < whole.since
    return older and part.model == whole.model and part.segment.items() > whole.segment.items()


def _overlap(one: Check, other: Check) -> bool:
    return all(other.segment.get(column, level) == level for column, level in one.segment.items())


def _number(value: Array | float) -> float | None:
    return float(value) if np.isfinite(value) else None
