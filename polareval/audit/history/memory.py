"""Carry failures from night to night.

A failure ends in one of three ways, and each is written into the night's result: the check is seen to recover,
the user accepts the new level, or the config changes. Anything else, such as an error, a gap or too few rows,
leaves it standing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from hashlib import sha256

from msgspec.structs import replace

from polareval.audit.config import Config, Rule
from polareval.audit.result import AuditResult, Check, Held, Key, Reference
from polareval.audit.window import DAY, Days

_GRACE = 28 * DAY  # a failure that the config dropped stands again if the config is put back within this time


@dataclass(frozen=True)
class Evidence:
    """What a check was measured against tonight, and what it showed."""

    reference: Reference
    drop: float
    nights: int
    first: date  # the first day of those nights
    mending: float


class Memory:
    """What earlier nights left, less what the config or the user has since let go."""

    def __init__(self, config: Config, night: AuditResult, accepted: Days | None, *, accept: bool) -> None:
        """`night` holds what it inherited, and `accepted` is the window from which references start."""
        self._config, self._day, self.accept = config, night.date, accept
        self._window = night.window or Days(night.date, night.date)
        self._evidence: dict[Key, Evidence] = {}
        self._held: dict[Key, Held] = {}
        self._dropped: list[Held] = []
        self.released: list[Check] = []
        for held in night.held:
            self._inherit(
                replace(held, broken=held.broken or [Days(held.check.since or held.last, held.last)]), accepted
            )
        self.anchors = {
            name: anchor
            for name, anchor in night.anchors.items()
            if not (accepted and anchor.days and anchor.days.first < accepted.first)
        }

    def get(self, check: Check) -> Held | None:
        return self._held.get(check.key) if self._held else None

    def holding(self, kind: str | None = None) -> list[Held]:
        """Checks that are failing, or whose broken days are still to be kept out of their reference."""
        return [held for held in self._held.values() if kind in (None, held.check.kind)]

    def failing(self, kind: str | None = None) -> list[Check]:
        return [held.check for held in self.holding(kind) if held.failing]

    def is_failing(self, check: Check) -> bool:
        return bool((held := self.get(check)) and held.failing)

    def note(self, check: Check, evidence: Evidence) -> None:
        self._evidence[check.key] = evidence

    def rule_of(self, check: Check) -> Rule | None:
        return next((rule for rule in self._config.rules if rule.makes(check)), None)

    def forget_nothing(self, night: AuditResult) -> None:
        """For a night that ends in an error, which may come from a slip in the config: all that it inherited stays."""
        kept = {held.check.key for held in self._held.values()}
        self._dropped = [held for held in night.held if held.check.key not in kept]
        self.released, self.accept, self.anchors = [], False, night.anchors

    def settle(self, result: AuditResult) -> None:
        """Date the night's failures, and write into it what has ended and what the next night must know."""
        held, failed = dict(self._held), {check.key: check for check in result.judged if check.status == "fail"}
        for check in result.judged:
            if check.status == "fail":
                old = self.get(check)
                check.since = old.check.since if old and old.failing else self._day
        for key, check in failed.items():
            held[key] = self._failed(check, held.get(key))
        passed = {check.key: check for check in result.judged if check.status == "pass" and check.key not in failed}
        for key, old in list(held.items()):
            if key in failed or not old.failing:
                continue
            if key in passed:
                broken = [
                    *old.broken[:-1],
                    Days(old.broken[-1].first, max(old.last, self._day - len(self._window) * DAY)),
                ]
                held[key] = replace(old, failing=False, broken=broken)
                if old.terms and old.terms != self._terms(old.check):
                    self._release(old.check, "its rule was edited")
                else:
                    result.recovered.append(passed[key])
            elif self.accept and not result.waiting:  # a limit whose segment has shrunk or gone
                self._release(held.pop(key).check, "the new state was accepted")
        result.held = [*held.values(), *(one for one in self._dropped if one.check.key not in held)]
        result.released, result.anchors = self.released, self.anchors

    def _inherit(self, held: Held, accepted: Days | None) -> None:
        check, reference = held.check, self._config.window.reference
        if held.dropped and self._day > held.dropped + _GRACE:
            return
        failing, compares = held.failing or held.dropped is not None, check.kind not in ("limit", "baseline")
        fixed = isinstance(reference, Days)
        if compares and accepted and (check.since or held.last) <= accepted.last:
            self._release(check, "the new level was accepted", held.failing)
        elif compares and isinstance(reference, Days) and not _within(check.reference_days, reference):
            self._release(check, "the reference dates were changed", held.failing)
        elif not self.watches(check):
            self._release(check, "the config no longer makes this check", held.failing)
            if failing:
                self._dropped.append(replace(held, failing=False, dropped=held.dropped or self._day))
        else:
            oldest = self._day - 14 * len(self._window) * DAY
            oldest = oldest if fixed else self._config.window.reference_days(self._day).first
            broken = [days for days in held.broken if days.last >= oldest] or (held.broken[-1:] if failing else [])
            if broken and (failing or check.kind != "limit"):
                self._held[check.key] = replace(held, failing=failing, dropped=None, broken=broken)

    def watches(self, check: Check) -> bool:
        config = self._config
        if not config.roles.model and check.model not in (None, *config.roles.outputs):
            return False
        if check.rule:
            return self.rule_of(check) is not None
        if not config.roles.time or set(check.segment) not in map(set, config.groupings()):
            return False
        if check.kind == "presence":
            return check.metric != "rows" or check.class_ is None or config.needs_labels
        switch = getattr(config.checks, "features" if check.feature else check.kind)
        return switch == check.severity and check.feature in (None, *config.features)

    def _failed(self, check: Check, old: Held | None) -> Held:
        evidence = self._evidence.get(check.key)
        if old is None or not old.failing:
            first = evidence.first if evidence else self._window.first
            broken = [*(old.broken if old else []), Days(first, self._day)]
            old = Held(check, self._day, reference=evidence.reference if evidence else None, broken=broken)
        broken = [*old.broken[:-1], Days(old.broken[-1].first, self._day)]
        new = replace(old, check=check, last=self._day, broken=broken, terms=self._terms(check))
        if evidence:
            new.drops += evidence.nights
            new.mean_drop += (evidence.drop - new.mean_drop) * evidence.nights / new.drops
            new.mending = evidence.mending
        return new

    def _terms(self, check: Check) -> list[float | None]:
        """Those of every rule that makes the check, as one may give its min and another its max."""
        return [term for rule in self._config.rules if rule.makes(check) for term in rule.terms]

    def _release(self, check: Check, why: str, failing: bool = True) -> None:
        if failing:
            reason = f"{check.subject} had been failing since {check.since}, and is let go: {why}."
            self.released.append(replace(check, reason=reason))


def fingerprint(held: Iterable[Held]) -> str:
    """Tells whether two nights hand on the same failures."""
    failures = sorted(repr((one.check.key, one.check.since)) for one in held if one.failing)
    return sha256("".join(failures).encode(errors="replace")).hexdigest()[:16] if failures else ""


def with_failures(held: Sequence[Held], others: Iterable[Held]) -> list[Held]:
    """What is held, and those of the others' failures that it lacks."""
    failing = {one.check.key for one in held if one.failing}
    added = {one.check.key: one for one in others if one.failing and one.check.key not in failing}
    return [*(one for one in held if one.check.key not in added), *added.values()]


def _within(days: Days | None, reference: Days) -> bool:
    return days is None or (days.first == reference.first and days.last in reference)
