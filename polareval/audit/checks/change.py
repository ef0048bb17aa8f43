"""A change: worse than on the reference nights, or than a baseline model, by more than `max_drop` and beyond noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from polareval.audit.checks.evidence import Test, Trial, weigh
from polareval.audit.checks.night import RUNS, Night, too_few
from polareval.audit.config import Rule
from polareval.audit.nights import Place
from polareval.audit.ordinary import ENOUGH_NIGHTS, Scale, Series, with_nights
from polareval.audit.result import Check
from polareval.audit.window import Days
from polareval.engine.metrics import registry
from polareval.engine.stats.intervals import Array
from polareval.findings.formats import number, printable

NOISE = ", but noise could explain that"
_FREEDOM = 6  # a storm changes the rows far more than it changes how well a model does on them
ACCEPTED = "is accepted as the new normal"


def trials(night: Night, rules: Sequence[Rule]) -> tuple[dict[Rule, list[Check]], list[Trial]]:
    """Each rule's checks, and the evidence on those that can be judged. Rules of one metric are weighed together."""
    made = {rule: list(night.of_rule(rule)) for rule in rules}
    found: list[Trial] = []
    for alike in dict.fromkeys((rule.metric, rule.baseline) for rule in rules):
        open_ = {
            rule: own
            for rule, pairs in made.items()
            if (rule.metric, rule.baseline) == alike and (own := [pair for pair in pairs if not pair[0].reason])
        }
        found += _weighed(night, open_) if open_ else []
    return {rule: [check for check, _ in pairs] for rule, pairs in made.items()}, found


def word(trial: Trial) -> None:
    """Give a decided check its sentence."""
    check, allowed = trial.check, trial.allowed
    assert check.value is not None
    check.limit, against = trial.limit, f"on {check.reference_days}"
    lately = f", and {number(trial.value)} over the last {trial.nights} nights" if trial.nights > 1 else ""
    if check.baseline:  # the gap is on the rows that both have, which keeps the sentence true to the test
        check.reference, check.reference_days = check.value - trial.value, None
        check.limit, check.alarm = check.reference + trial.limit, check.alarm and check.reference + check.alarm
        lately, against = "", f"for {printable(check.baseline)}{f' (by their gap on {trial.since})' if lately else ''}"
    elif check.inherits:
        against = f"for the versions before it {against}"
    opening = f"{check.subject} is {number(check.value)}{lately}, against {number(check.reference)} {against}"
    if allowed < 0:  # a challenger that has to win by a margin
        check.reason = f"{opening}: it {'is clearly not' if check.status == 'fail' else 'may be'} {-allowed:g} better."
    elif trial.drop > allowed:
        noise = "" if check.status == "fail" else NOISE
        check.reason = f"{opening}: {number(trial.drop)} worse, where {allowed:g} is allowed{noise}."
    else:
        wary = ", but it takes more nights like this to count as a recovery" if check.status == "fail" else ""
        check.reason = f"{opening}: within the {allowed:g} allowed{wary}."


def series_of(night: Night, metric: str, by: tuple[str, ...], places: Sequence[Place]) -> Series:
    found, grid = registry.resolve(metric), night.nights.tested(metric, by)
    series = grid.series(places, night.columns, Scale(*found.limits))
    if not found.per_class or not found.needs_scores or found.needs_threshold:
        return series
    positives = grid.take("positives", places, night.columns)  # a ranking metric's variance rests on the smaller class
    return replace(series, fewest=np.minimum(positives, series.n - positives))


def _weighed(night: Night, open_: Mapping[Rule, list[tuple[Check, Place]]]) -> list[Trial]:
    rules, checks = (
        [rule for rule, pairs in open_.items() for _ in pairs],
        [check for own in open_.values() for check, _ in own],
    )
    first, metric = rules[0], registry.resolve(rules[0].metric)
    if not first.baseline and night.is_fresh(first):
        for check in checks:
            check.status, check.reason = "pass", f"{check.subject} is {number(check.value)}, which {ACCEPTED}."
        return []
    series = Series.stacked(
        [(_gaps if rule.baseline else _values)(night, rule, pairs) for rule, pairs in open_.items()]
    )
    margins = np.array([rule.max_drop for rule in rules])
    test = Test(
        -1 if metric.higher_is_better is False else 1, margins, freedom=_FREEDOM, labels=first.needs_labels, runs=RUNS
    )
    if first.baseline:
        test = replace(test, level=0.0)
    else:
        slides = not isinstance(night.config.window.reference, Days)
        test = replace(test, side=test.side if metric.ideal is None else 0, ideal=metric.ideal, slides=slides)
    found = {id(trial.check): trial for trial in weigh(night, checks, lambda _: series, test)}
    for row, (check, rule) in enumerate(zip(checks, rules, strict=True)):
        trial = found.get(id(check))
        if rule.baseline:
            rows, whose = series.n[row, -1], f"its comparison with {printable(rule.baseline)}"
        else:
            rows, whose = trial.reference.n if trial else series.n[row, night.reference].sum(), "its reference"
        if rows < rule.min_rows:
            too_few(check, rule, rows, whose if rule.baseline else f"{whose}, {night.reference_days},")
        elif trial is None:
            check.skip("there is no interval, here or in what it is compared with, to tell a change by")
    return [trial for trial in found.values() if not trial.check.reason]


def _values(night: Night, rule: Rule, pairs: Sequence[tuple[Check, Place]]) -> Series:
    places = [place for _, place in pairs]
    series = series_of(night, rule.metric, rule.by, places)
    if night.config.roles.model:
        series, borrowed = _with_earlier_versions(night, rule, places, series)
        for (check, _), inherits in zip(pairs, borrowed.tolist(), strict=True):
            check.inherits = inherits
    return series


def _gaps(night: Night, rule: Rule, pairs: Sequence[tuple[Check, Place]]) -> Series:
    """Each model minus the baseline."""
    gaps = night.nights.gaps(rule.metric, rule.by, str(rule.baseline))
    return gaps.series([(model, None, levels) for _, (model, _, levels) in pairs], night.columns, Scale())


def _with_earlier_versions(night: Night, rule: Rule, places: list[Place], series: Series) -> tuple[Series, Array]:
    """Until a model of long data has nights enough of its own, the busiest other model's stand in for the rest."""
    own = series.n >= rule.min_rows
    young = (own & night.reference).sum(axis=1) < min(ENOUGH_NIGHTS, night.reference.sum())
    before = young[:, None] & ~np.logical_or.accumulate(own, axis=1)
    borrowed, most = np.zeros(own.shape, bool), np.where(before, series.n, np.inf)
    for other in {place[0] for place in night.nights.sizes(()).rows} if before.any() else ():
        theirs = series_of(night, rule.metric, rule.by, [(other, *place[1:]) for place in places])
        busier = theirs.n > most
        series, most, borrowed = with_nights(series, theirs, busier), np.maximum(most, theirs.n), borrowed | busier
    return series, np.asarray(borrowed.any(axis=1))
