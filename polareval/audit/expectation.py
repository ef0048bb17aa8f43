"""While a night waits for its labels, say what its scores lead one to expect, where that has worked before."""

from contextlib import suppress

import numpy as np

from polareval.audit.checks.night import Night
from polareval.audit.ordinary import ENOUGH_NIGHTS
from polareval.audit.result import AuditResult
from polareval.errors import PolarevalError
from polareval.findings.formats import number

_BETTER = 0.9  # its mean error has to be under this share of a constant's


def add_expected(night: Night, result: AuditResult) -> None:
    """Learn from the older half of the labelled nights, and try it on the newer half against their usual value."""
    known = night.columns[night.reference & night.labelled]
    older, newer = known[: len(known) // 2], known[len(known) // 2 :]
    if len(newer) < ENOUGH_NIGHTS or night.nights.loaded.origin.on_spark:
        return
    for metric, by in dict.fromkeys((rule.metric, rule.by) for rule in night.config.rules if rule.needs_labels):
        checks = [
            one for one in result.judged if (one.status, one.metric, tuple(one.segment)) == ("pending", metric, by)
        ]
        places = [(check.model, check.class_, tuple(check.segment.values())) for check in checks]
        with suppress(PolarevalError):  # not every table has expected values
            seen = night.nights.tested(metric, by)
            actual, tried = seen.take("value", places, newer), night.nights.expected(metric, by, older, newer)
            constant = np.ma.masked_invalid(seen.take("value", places, older)).mean(axis=1).filled(np.nan)
            errors = np.ma.masked_invalid([tried.take("value", places, newer) - actual, constant[:, None] - actual])
            ours, theirs = np.abs(errors).mean(axis=2).filled(np.nan)
            if not (useful := ours < _BETTER * theirs).any():
                continue
            tonight = night.nights.expected(metric, by, known, night.columns[-1:]).take(
                "value", places, night.columns[-1:]
            )
            for row in np.flatnonzero(useful & np.isfinite(tonight[:, 0])):
                checks[row].expected = float(tonight[row, 0])
                checks[row].reason += (
                    f" Its scores suggest {number(checks[row].expected)}. On past nights such an estimate was off by "
                    f"{number(ours[row])}, and the usual value by {number(theirs[row])}."
                )
