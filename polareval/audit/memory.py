"""Carry failures from night to night, each with the reference that it first failed against."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from polareval.audit.config import Config, Rule
from polareval.audit.result import Check, Held
from polareval.audit.window import Days


class Memory:
    """What earlier nights left, less what the config or the user has since let go."""

    def __init__(self, held: Iterable[Held], day: date, config: Config, accepted: Days | None, *, accept: bool) -> None:
        self.day, self.accept = day, accept
        self._measured: dict[str, tuple[dict[str, Any] | None, float | None]] = {}
        self._held = {one.check.key: one for one in held if _stands(one, day, config, accepted, accept)}

    def get(self, check: Check) -> Held | None:
        return self._held.get(check.key)

    def failing(self, kind: str, rule: Rule | None = None) -> list[Check]:
        checks = (one.check for one in self._held.values() if one.failing and one.check.kind == kind)
        return [check for check in checks if rule is None or _made_by(check, rule)]

    def note(self, check: Check, reference: dict[str, Any] | None, drop: float | None = None) -> None:
        """Keep what a check was measured against, in case it fails."""
        self._measured[check.key] = reference, drop

    def after(self, checks: Sequence[Check]) -> tuple[list[Held], list[Check]]:
        """Date each failure. Give what the next night must know, and the checks that recovered."""
        failed = {check.key: check for check in checks if check.status == "fail"}
        judged = {check.key for check in checks if check.status != "skipped"}
        held = {key: one for key, one in self._held.items() if key in judged or not self.accept}
        for check in checks:
            if check.status == "fail":
                old = self.get(check)
                check.since = old.check.since if old and old.failing else self.day
        for key, check in failed.items():
            reference, drop = self._measured.get(key, (None, None))
            old = held.get(key)
            if old is None or not old.failing:
                old = Held(check, self.day, reference=reference)
            held[key] = new = replace(old, check=check, last=self.day)
            if drop is not None:
                new.drops += 1
                new.mean_drop += (drop - new.mean_drop) / new.drops
        passed = {check.key: check for check in checks if check.status == "pass" and check.key not in failed}
        recovered = [check for key, check in passed.items() if key in held and held[key].failing]
        for check in recovered:
            old = held.pop(check.key)
            if check.kind in (
                "change",
                "drift",
            ):  # the days that failed are no reference to catch a relapse by
                held[check.key] = replace(old, failing=False)
        return list(held.values()), recovered


def _stands(held: Held, day: date, config: Config, accepted: Days | None, accept: bool) -> bool:
    check, reference = held.check, config.window.reference
    if check.kind == "presence":
        watched = tuple(check.segment) in config.groupings() or not check.segment
    else:
        watched = any(_made_by(check, rule) for rule in config.rules)
    if not watched or not (config.roles.model or check.model in (None, *config.roles.outputs)):
        return False
    if accept:
        return check.reference_days is None  # a limit cannot be accepted away, only edited
    if check.reference_days is None:
        return True
    if isinstance(reference, Days):
        return held.failing and check.reference_days == reference
    if accepted and check.reference_days.first < accepted.first:
        return False
    return held.failing or held.last >= config.window.reference_days(day).first


def _made_by(check: Check, rule: Rule) -> bool:
    same = (check.kind, check.metric, check.baseline) == (rule.kind, rule.metric, rule.baseline)
    return same and set(check.segment) == set(rule.by) and check.model in (rule.models or [check.model])
