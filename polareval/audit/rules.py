"""Judge the rules: limits on the value, changes beyond noise, and drift."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from polareval.analysis.drift import Profile
from polareval.audit import sentences
from polareval.audit.config import Config, Rule
from polareval.audit.measure import Group, Period, Place
from polareval.audit.memory import Memory
from polareval.audit.noise import TEST_Z, p_beyond
from polareval.audit.presence import presence
from polareval.audit.result import Check
from polareval.engine.metrics import registry
from polareval.engine.stats.intervals import Estimate, difference
from polareval.engine.stats.significance import holm
from polareval.errors import PolarevalError, unknown
from polareval.report.style import printable


@dataclass
class _Change:
    """A change check, which waits for all the others before it is decided."""

    check: Check
    drop: float
    allowed: float
    p_value: float


@dataclass
class _Night:
    config: Config
    tonight: Period
    reference: Period | None
    memory: Memory
    changes: list[_Change] = field(default_factory=list)
    drifts: list[tuple[Check, float]] = field(default_factory=list)

    def checks(self, rule: Rule, groups: dict[Place, Group]) -> Iterator[tuple[Check, Place, Group]]:
        """A check for each group of the rule's models. One that cannot be judged has its reason set."""
        counted = {(model, levels) for model, _, levels in groups}
        waiting = {
            place: replace(group, n=0)
            for place, group in self.tonight.sizes(rule.by).items()
            if (place[0], place[2]) not in counted
        }
        for place, group in (groups | waiting).items():
            model, class_, _ = place
            if model == rule.baseline or model not in (rule.models or [model]):
                continue
            segment = dict(zip(rule.by, group.levels, strict=True))
            check = Check(rule.kind, rule.metric, model, class_, segment, rule.baseline, rule.number, n=group.n)
            check.value, check.lower, check.upper = group.value, group.lower, group.upper
            if group.n < rule.min_rows:
                sentences.too_few(check, rule, group.n)
            elif group.value is None and group.scores is None:
                sentences.skip(check, group.note or "it is undefined")
            yield check, place, group

    def earlier(self, check: Check, rule: Rule, measured: dict[str, Any] | None) -> dict[str, Any] | None:
        """What a check is judged against: the reference that it failed against, or else tonight's."""
        assert self.reference
        if check.reason:
            return None
        if (held := self.memory.get(check)) and held.reference:
            check.reference_days = held.check.reference_days
            return held.reference
        check.reference_days = self.reference.days
        if measured and measured["n"] >= rule.min_rows:
            return measured
        sentences.too_few(check, rule, measured["n"] if measured else 0, f"its reference, {check.reference_days},")
        return None


def judge(
    config: Config, rules: Sequence[Rule], tonight: Period, reference: Period | None, memory: Memory
) -> tuple[list[Check], list[str]]:
    """The night's checks, and an error for each rule that checked nothing."""
    night = _Night(config, tonight, reference, memory)
    made: dict[Rule, list[Check]] = {}
    errors = []
    for rule in rules:
        try:
            _require_models(rule, tonight)
            made[rule] = list(_KINDS[rule.kind](night, rule))
        except PolarevalError as error:
            errors.append(f"Rule {rule.number} could not be checked. {error}")
    _decide_changes(night)
    _decide_drifts(night)
    checks: list[Check] = []
    try:
        labels = any(rule.kind != "drift" for rule in rules)
        checks += presence(config, tonight, reference, memory, labels=labels) if reference else []
    except PolarevalError as error:
        errors.append(f"Segments could not be compared with the reference. {error}")
    judged = {check.key for own in made.values() for check in own if check.status != "skipped"}
    for rule, own in made.items():
        errors += _unchecked(config, rule, own)
        failing = [] if memory.accept else memory.failing(rule.kind, rule)
        checks += _still_failing(own, [old for old in failing if old.key not in judged])
    return checks, list(dict.fromkeys(errors))


def _require_models(rule: Rule, tonight: Period) -> None:
    present = [model.name for model in tonight.scored.models] if tonight.scored else []
    for name in filter(None, (*rule.models, rule.baseline)):
        if name not in present:
            raise unknown("model", name, present)


def _limits(night: _Night, rule: Rule) -> Iterator[Check]:
    for check, _, _ in night.checks(rule, night.tonight.metric(rule.metric, rule.by)):
        if not check.reason:
            assert check.value is not None
            low = rule.min is not None and check.value < rule.min
            high = rule.max is not None and check.value > rule.max
            check.limit = rule.max if high or rule.min is None else rule.min
            check.status = "fail" if low or high else "pass"
            check.reason = sentences.limit(check, rule)
        yield check


def _against_earlier(night: _Night, rule: Rule) -> Iterator[Check]:
    assert night.reference
    now, before = (period.metric(rule.metric, rule.by, for_test=True) for period in (night.tonight, night.reference))
    for check, place, _ in night.checks(rule, night.tonight.metric(rule.metric, rule.by)):
        if then := night.earlier(check, rule, _numbers(before[place]) if place in before else None):
            check.reference = None if then["value"] is None else float(then["value"])
            gap = difference(_estimate(_numbers(now[place])), _estimate(then), TEST_Z)[0]
            _propose(night, check, rule, gap, then, now[place].step)
        yield check


def _against_baseline(night: _Night, rule: Rule) -> Iterator[Check]:
    gaps = night.tonight.gaps(rule.metric, rule.by, rule.baseline)
    for check, place, _ in night.checks(rule, night.tonight.metric(rule.metric, rule.by)):
        gap = gaps.get(place, Group((), 0))
        if not check.reason and gap.n < rule.min_rows:
            sentences.too_few(check, rule, gap.n, f"its comparison with {printable(rule.baseline)}")
        if not check.reason:
            assert check.value is not None
            # On the rows that both have, which keeps the sentence true to the test.
            check.reference = None if gap.value is None else check.value - gap.value
            _propose(night, check, rule, _estimate(_numbers(gap)), None)
        yield check


def _propose(
    night: _Night, check: Check, rule: Rule, gap: Estimate, then: dict[str, Any] | None, step: float = 0
) -> None:
    """Test whether the gap is worse than the rule allows by more than `step`, a continuity correction."""
    sign = -1 if registry.resolve(rule.metric).higher_is_better is False else 1
    p_value = p_beyond(gap, -sign * (rule.max_drop + step), below=sign > 0)
    if check.reference is None or np.isnan(p_value):
        sentences.skip(check, "there is no interval, here or in what it is compared with, to tell a change by")
        return
    drop = -sign * float(gap.value[0])
    check.limit = check.reference - sign * rule.max_drop
    night.memory.note(check, then, drop)
    night.changes.append(_Change(check, drop, rule.max_drop, p_value))


def _decide_changes(night: _Night) -> None:
    adjusted = holm(np.array([change.p_value for change in night.changes]))
    for change, p_adjusted in zip(night.changes, adjusted.tolist(), strict=True):
        check, held = change.check, night.memory.get(change.check)
        clear = p_adjusted < night.config.alpha
        # Want of proof is no recovery: a failing check must come at least half of the way back. As it is
        # already under suspicion, it also gets no allowance for the number of checks.
        lingers = bool(
            held and held.failing and (change.drop > max(change.allowed, held.mean_drop / 2) or change.p_value < 0.05)
        )
        check.p_adjusted, check.status = p_adjusted, "fail" if clear or lingers else "pass"
        check.reason = sentences.change(check, change.drop, change.allowed)
        if night.memory.accept and check.kind == "change" and check.reference_days == night.tonight.days:
            check.reason = sentences.accepted(check)


def _drift(night: _Night, rule: Rule) -> Iterator[Check]:
    assert night.reference
    before = {
        place: {"n": group.n} | asdict(group.scores.profile())
        for place, group in night.reference.scores(rule.by).items()
        if group.scores
    }
    for check, place, group in night.checks(rule, night.tonight.scores(rule.by)):
        if (then := night.earlier(check, rule, before.get(place))) and group.scores:
            drift = group.scores.drift_from(Profile(list(map(float, then["deciles"])), then["shares"], then["size"]))
            check.value, check.limit = drift.psi, rule.max
            night.memory.note(check, then)
            night.drifts.append((check, drift.p_value if drift.psi > (rule.max or 0) else 1.0))
        yield check


def _decide_drifts(night: _Night) -> None:
    """A small group has a high index by chance, so a new failure must also be more than noise."""
    adjusted = holm(np.array([p_value for _, p_value in night.drifts]))
    for (check, _), p_adjusted in zip(night.drifts, adjusted, strict=True):
        assert check.value is not None and check.limit is not None
        held = night.memory.get(check)
        lingers = held and held.failing and check.value > check.limit
        check.status = "fail" if p_adjusted < night.config.alpha or lingers else "pass"
        check.reason = sentences.drift(check)


def _unchecked(config: Config, rule: Rule, checks: Sequence[Check]) -> list[str]:
    """Say so if the rule checked nothing, or nothing of a model that it should have."""
    judged = {check.model for check in checks if check.status != "skipped"}
    named = () if config.roles.model else config.roles.outputs
    # Long data may bring a new model, or a small one. Enough rows and no value is another matter.
    blind = [
        check.model for check in checks if check.n >= rule.min_rows and check.value is None and not check.reference_days
    ]
    owed = [model for model in (*(rule.models or named), *blind) if model not in (*judged, rule.baseline)]
    if judged and not owed:
        return []
    of = f" of {printable(owed[0])}" if judged else ""
    skipped = [check for check in checks if not judged or check.model == owed[0]]
    why = max(skipped, key=lambda check: check.n).reason if skipped else "It found no rows to judge."
    return [f"Rule {rule.number} checked nothing{of}. {why}"]


def _still_failing(checks: Sequence[Check], unjudged: Sequence[Check]) -> list[Check]:
    """The checks, of which one that was failing and cannot be judged tonight has not recovered."""
    found = {check.key: check for check in checks}
    for old in unjudged:
        if old.key not in found:
            found[old.key] = replace(old, value=None, lower=None, upper=None, p_adjusted=None, n=0, status="skipped")
            sentences.skip(found[old.key], "it has no rows")
        check = found[old.key]
        check.status, check.reference, check.reference_days = "fail", old.reference, old.reference_days
        check.reason += " It has not been seen to recover."
    return list(found.values())


def _numbers(group: Group) -> dict[str, Any]:
    return {"n": group.n, "value": group.value, "lower": group.lower, "upper": group.upper}


def _estimate(numbers: dict[str, Any]) -> Estimate:
    value, lower, upper = (np.array([numbers[name]], float) for name in ("value", "lower", "upper"))
    return Estimate(value, lower, upper)


_KINDS = {"limit": _limits, "change": _against_earlier, "baseline": _against_baseline, "drift": _drift}
