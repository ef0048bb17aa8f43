"""Volume: far more or far fewer rows than such a night usually has, or the same rows over again."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from polareval.audit.checks.evidence import Test, decide, weigh
from polareval.audit.checks.night import Night
from polareval.audit.nights import Nights, once
from polareval.audit.ordinary import ENOUGH_NIGHTS, Series, median
from polareval.audit.result import Check
from polareval.audit.schema import Severity
from polareval.engine.stats.intervals import Array
from polareval.findings.formats import count, percent, printable

# A load that is lost or repeated halves or doubles the rows. Holidays often take a third.
_FEWER = 0.6
# With ids, a repeat is the same row for certain. Without them rows may just look alike, so half of those
# that usually occur once have to repeat.
_REPEATED_IDS, _REPEATED_ROWS = 0.01, 0.5
_MOST_IDS = 2_000_000


def volume(night: Night, severity: Severity) -> Iterator[Check]:
    check, nights = Check("volume", "rows", severity=severity), night.nights
    daily, failing = night.config.window.length == 1, night.memory.is_failing(check)
    if night.reference.sum() < (ENOUGH_NIGHTS if daily else 2) and not failing:
        return
    night.watched += 1
    whole = night.config.window.length / np.array([len(period) for period in night.periods])
    choices = [nights.rows[night.columns] * whole]
    if night.config.roles.model:  # a model that joins adds rows, and one that takes over leaves the total alone
        choices.append(nights.complete[:, night.columns].max(axis=0) * whole)
    rows = min(choices, key=lambda rows: abs(np.log(rows[-1] / median(rows[night.reference]))))
    earlier = rows[night.reference]
    patternless = daily and (night.reference & (night.weekdays == night.weekdays[-1])).sum() < 2
    if patternless and not failing and earlier.min() * 0.8 <= rows[-1] <= earlier.max() / 0.8:
        return  # it may be a weekend
    if not failing and earlier.max() * _FEWER <= rows[-1] <= earlier.min() / _FEWER:
        return
    series = Series.around(np.log(rows)[None], 1 / np.sqrt(rows)[None], np.sign(rows)[None])
    trials = weigh(night, [check], lambda _: series, Test(0, tolerance=-np.log(_FEWER)))
    decide(night, trials, tests=1)
    for trial in trials:
        check.n, check.value, check.reference = round(rows[-1]), float(rows[-1]), float(np.exp(trial.usual))
        when = f"a {night.periods[-1].last:%A}" if trial.reference.weekly else "a night"
        check.reason = (
            f"There are {check.n:,} rows, against {count(round(check.reference))} for {when} "
            f"on {check.reference_days}: {check.value / check.reference:.2g} times as many."
        )
        yield check


def repeats(night: Night, severity: Severity) -> Iterator[Check]:
    """Ids that always repeat are clusters, so only a rise in the share that repeats fails."""
    check, roles = Check("repeats", "repeats", severity=severity), night.config.roles
    if roles.count and not roles.id:
        return
    repeated, distinct = _copies(night.nights)[:, night.columns]
    single = 1 - np.nan_to_num(median((repeated / distinct)[night.reference]))
    tolerance = _REPEATED_IDS if roles.id else max(_REPEATED_ROWS * single, _REPEATED_IDS)
    night.watched += 1
    if not night.memory.is_failing(check) and not repeated[-1] > tolerance * distinct[-1]:
        return
    series = Series.of_shares((repeated / distinct)[None], distinct[None])
    trials = weigh(night, [check], lambda _: series, Test(-1, tolerance=tolerance))
    decide(night, trials, tests=1)
    for trial in trials:
        check.value, check.n = trial.value, int(night.nights.rows[night.column])
        what = f"the values of {printable(roles.id)}" if roles.id else "the distinct rows"
        check.reason = (
            f"{percent(check.value)} of {what} occur more than once, "
            f"against {percent(check.reference)} on {check.reference_days}."
        )
        yield check


@once
def _copies(nights: Nights) -> Array:
    """Each night's ids that repeat, and all its ids. Of very many, a share of the ids stands for all."""
    config, table = nights.config, nights.scored
    assert table
    names = [config.roles.id, config.roles.model] if config.roles.id else list(table.rows.kinds)
    columns = [table.rows.column(name) for name in names if name]
    identity = (
        pl.struct(column.alias(str(place)) for place, column in enumerate(columns)).hash().reinterpret(signed=True)
    )
    among = columns[0].is_not_null() if config.roles.id else pl.lit(True)
    if (every := int(nights.rows.sum() // _MOST_IDS) + 1) > 1:
        among &= identity % every == 0
    found = nights.tally((), {"identity": identity}, among, counted=False)
    found = found.group_by("night").agg(repeated=(pl.col("n") > 1).sum(), distinct=pl.len())
    return np.array([cells[0] for cells in nights.grid(found, (), ["repeated", "distinct"]).cells.values()])
