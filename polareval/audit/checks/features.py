"""Faults in a feature: missing values, a change of unit, values never seen before, and a column gone constant.

A feature that merely drifts fails nothing. Each fault is looked for in all rows and in each segment.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polareval.analysis.grouping import key_of
from polareval.audit.checks import presence
from polareval.audit.checks.evidence import Test, Trial, decide, holds, weigh
from polareval.audit.checks.night import Night
from polareval.audit.nights import By, Grid, Nights, Place, once
from polareval.audit.ordinary import Series, median
from polareval.audit.result import Check
from polareval.audit.schema import Severity
from polareval.engine.stats.intervals import Array
from polareval.findings.formats import percent, printable

# The least rise in the share of rows that is a fault, and the least factor that is a change of unit.
_NULLS, _UNSEEN, _UNIT = 0.2, 0.1, np.log(1.5)
_SURE_UNIT = np.log(8)
_FEWEST_ROWS, _MOST_VALUES = 20, 50
_MANY_VALUES = 10  # in a night. A column with fewer is a code, or a reading that many rows share


@dataclass(frozen=True, eq=False)
class Feature:
    """A feature's values in the segments of one grouping: a count for each night and value, to three digits."""

    nights: Nights
    name: str
    by: By
    numeric: bool
    counts: pl.DataFrame

    @cached_property
    def grid(self) -> Grid:
        value, n = pl.col("value"), pl.col("n")
        known = n.filter(value.is_not_null())
        sums = {"rows": n.sum(), "known": known.sum(), "varied": known.sum() - known.max(), "values": value.count()}
        if self.numeric:
            size = value.abs().log()
            size, sized = pl.when(size.is_finite()).then(size), pl.when(size.is_finite()).then(n)
            sums |= {
                "sized": sized.sum(),
                "size": (size * n).sum() / sized.sum(),
                "least": size.min(),
                "most": size.max(),
            }
            sums |= {"square": (size * size * n).sum() / sized.sum(), "low": value.min(), "high": value.max()}
            sums |= {"plain": (size.exp() * n).sum() / sized.sum()}
        found = self.counts.group_by(pl.exclude("value", "n")).agg(**sums)
        return self.nights.grid(found, self.by, list(sums))

    @cached_property
    def cells(self) -> tuple[Array, Array, Array, Array]:
        """Of each count of a value that is not missing: its row and column in the grid, the value, and the count."""
        found = self.nights.placed(self.counts, self.by)[1].drop_nulls("value")
        value = found["value"] if self.numeric else found["value"].cast(pl.Enum(self.words)).to_physical()
        return found["row"].to_numpy().astype(int), found["column"].to_numpy(), value.to_numpy(), found["n"].to_numpy()

    @cached_property
    def words(self) -> list[str]:
        return self.counts["value"].drop_nulls().unique().sort().to_list()


@once
def feature_of(nights: Nights, name: str, by: By) -> Feature:
    assert nights.scored
    value = key_of(nights.scored, name)
    numeric = nights.scored.rows.dtype(value).is_numeric()
    value = value.cast(pl.Float64).round_sig_figs(3) if numeric else value.cast(pl.String).str.strip_chars()
    return Feature(
        nights, name, by, numeric, nights.tally(by, {"value": value if numeric else value.replace("", None)})
    )


def checks(night: Night, severity: Severity) -> Iterator[Check]:
    """Of a new fault, only the grouping that shows it most sharply: one airport's nulls also touch its airlines."""
    faults = {"nulls": _nulls, "unit": _unit, "unseen": _unseen, "constant": _constant}
    for name in night.config.features:
        features = [
            feature_of(night.nights, name, by) for by in night.config.groupings() if name not in by and len(by) < 2
        ]
        # A column with one value a day, such as the month, changes its value and its scale as a matter of course.
        calendar = not median(features[0].grid.cells["varied"][0, night.columns[night.reference]]) > 0
        for metric, fault in faults.items():
            blank = Check("feature", metric, feature=name, severity=severity)
            standing = [old for old in night.memory.failing("feature") if (old.feature, old.metric) == (name, metric)]
            if calendar and metric in ("unit", "unseen") and not standing:
                continue
            found = [fault(night, feature, blank) for feature in features]
            sharpest = max(found, key=lambda pairs: sum(weight for check, weight in pairs if check.status == "fail"))
            for pairs in found:
                yield from (check for check, _ in pairs if pairs is sharpest or night.memory.is_failing(check))


def _tried(
    night: Night, checks: Sequence[Check], series: Series, test: Test, word: Callable[[Trial, int], None]
) -> list[tuple[Check, float]]:
    """The decided checks, each with how much of the fault it accounts for."""
    trials = weigh(night, checks, lambda _: series, test)
    for trial in trials:
        row = next(row for row, check in enumerate(checks) if check is trial.check)
        trial.check.n, trial.check.value = int(series.n[row, -1]), trial.value
        word(trial, row)
    decide(night, trials, tests=len(night.config.features))
    # A finer grouping always fits a little better, so it has to fit clearly better.
    return [(trial.check, trial.check.n * trial.drop**2 * 0.9 ** len(trial.check.segment)) for trial in trials]


def _stricter(feature: Feature) -> int:
    """A gap of an hour or two can be a large part of one segment's day."""
    return 2 if feature.by else 1


def _where(check: Check) -> str:
    return f"{printable(check.feature)}{f' in {check.where}' if check.segment else ''}"


def _nulls(night: Night, feature: Feature, blank: Check) -> list[tuple[Check, float]]:
    grid = feature.grid
    rows, known = grid.on("rows", night.column), grid.on("known", night.column)
    made, places = night.suspects(blank, feature.by, grid, (rows >= _FEWEST_ROWS) & (1 - known / rows > _NULLS))
    if not made:
        return []
    rows, known = (grid.take(name, places, night.columns) for name in ("rows", "known"))

    def word(trial: Trial, _: int) -> None:
        trial.check.reason = (
            f"{_where(trial.check)} is missing in {percent(trial.value)} of rows, "
            f"against {percent(trial.usual)} on {trial.reference.days}."
        )

    return _tried(
        night, made, Series.of_shares(1 - known / rows, rows), Test(-1, tolerance=_NULLS * _stricter(feature)), word
    )


def _unit(night: Night, feature: Feature, blank: Check) -> list[tuple[Check, float]]:
    """A new unit multiplies every value, so the geometric mean, the least and the greatest size all move alike."""
    if not feature.numeric:
        return []
    grid = feature.grid
    moved = np.abs(grid.on("size", night.column) - median(grid.on("size", night.columns[night.reference])))
    suspect = (grid.on("sized", night.column) >= _FEWEST_ROWS) & (moved > _UNIT)
    made, places = night.suspects(blank, feature.by, grid, suspect)
    if not made:
        return []
    names = ("size", "least", "most", "plain", "values", "square", "sized")
    cells = np.array([grid.take(name, places, night.columns) for name in names])
    earlier = np.where(night.sound(made) & night.reference, cells, np.nan)
    usual = median(earlier)
    shift, deviation = cells[..., -1] - usual, 1.4826 * median(np.abs(earlier - usual[..., None]))
    alike = (np.abs(shift[1:3] - shift[0]) <= np.maximum(np.abs(shift[0]) / 3, 3 * deviation[1:3])).all(axis=0)
    # A quantity with no true zero, such as a temperature, changes by large factors when it nears zero.
    sure = (np.abs(shift[0]) > _SURE_UNIT) | ((np.abs(shift[3]) > 5 * deviation[3]) & (usual[4] >= _MANY_VALUES))
    kept = [row for row, check in enumerate(made) if (alike[row] and sure[row]) or night.memory.is_failing(check)]
    made, (size, square, rows) = [made[row] for row in kept], cells[[0, 5, 6]][:, kept]
    rows = np.nan_to_num(rows)

    def word(trial: Trial, _: int) -> None:
        trial.check.value = float(np.exp(trial.value - trial.usual))
        trial.check.reason = (
            f"Values of {_where(trial.check)} are {trial.check.value:.3g} times as large as on {trial.reference.days}."
        )

    # Storms are told apart by the ends, so the tails can be light.
    series = Series.around(size, np.sqrt((square - size**2).clip(1e-4) / rows), rows)
    found = _tried(night, made, series, Test(0, tolerance=_UNIT, freedom=10), word)
    for check, _ in found:
        check.reference = 1.0
    return found


def _unseen(night: Night, feature: Feature, blank: Check) -> list[tuple[Check, float]]:
    """A word that no other reference night had, or a number as far outside their range as that range is wide."""
    usable, grid = night.columns[night.sound([blank])[0] & night.reference], feature.grid
    kept = [
        held.reference
        for held in night.memory.holding("feature")
        if (held.check.feature, held.check.metric) == (feature.name, "unseen")
        if held.reference and holds(night, held, len(usable))
    ]
    ends = _range(feature, usable) if feature.numeric else []
    ends = next((reference.ends for reference in kept if reference.ends), ends)
    if not kept and feature.numeric:
        low, high = grid.on("low", night.column), grid.on("high", night.column)
        if not ends or not ((low < ends[0]) | (high > ends[1])).any():
            night.watched += len(low)
            return []
    row, column, value, n = feature.cells
    if feature.numeric:
        new = (value < ends[0]) | (value > ends[1]) if ends else np.zeros(len(value), bool)
    else:
        width, earlier = len(feature.nights.periods), np.isin(column, usable)
        seen = np.bincount(
            np.unique(value[earlier].astype(int) * width + column[earlier]) // width, minlength=len(feature.words)
        )
        new = (seen[value] == earlier) & (len(usable) > earlier)
        new |= np.isin(feature.words, [word for reference in kept for word in reference.values])[value]
    hits = np.zeros_like(grid.cells["rows"])
    np.add.at(hits, (row[new], column[new]), n[new])
    rows = grid.on("rows", night.column)
    made, places = night.suspects(
        blank, feature.by, grid, (rows >= _FEWEST_ROWS) & (hits[:-1, night.column] > _UNSEEN * rows)
    )
    if not made:
        return []

    def word(trial: Trial, at: int) -> None:
        tonight = new & (column == night.column) & (row == grid.rows[places[at]])
        commonest = value[tonight][np.argsort(-n[tonight], kind="stable")[:_MOST_VALUES]].tolist()
        values = [f"{one:g}" if feature.numeric else feature.words[one] for one in commonest]
        trial.reference.ends, trial.reference.values = ends, trial.reference.values or values
        such = f", such as {', '.join(printable(one[:40]) for one in values[:3])}" if values else ""
        trial.check.reason = (
            f"{percent(trial.value)} of {_where(trial.check)} has values not seen on {trial.reference.days}{such}."
        )

    cut = Grid(grid.rows, {"hits": hits}).take("hits", places, night.columns)
    rows = grid.take("rows", places, night.columns)
    return _tried(
        night, made, Series.of_shares(cut / rows, rows), Test(-1, tolerance=_UNSEEN * _stricter(feature)), word
    )


def _range(feature: Feature, usable: Array) -> list[float]:
    """Where its numbers may lie. Nothing is said of one that is mostly a single value, such as rainfall."""
    whole = feature_of(feature.nights, feature.name, ()).grid.cells
    if not median(whole["varied"][0, usable] / whole["known"][0, usable]) > _UNSEEN:
        return []
    low, high = float(np.nanmin(whole["low"][0, usable])), float(np.nanmax(whole["high"][0, usable]))
    return [2 * low - high, 2 * high - low] if np.isfinite(high - low) else []


def _constant(night: Night, feature: Feature, blank: Check) -> list[tuple[Check, float]]:
    """The rows that differ from the commonest value are gone."""
    grid = feature.grid
    varies = (grid.on("varied", night.columns[night.reference]) > 0).sum(axis=1) > night.reference.sum() / 2
    single = varies & (grid.on("varied", night.column) == 0) & (grid.on("known", night.column) >= _FEWEST_ROWS)
    made, places = night.suspects(blank, feature.by, grid, single)
    if not made:
        return []
    varied, known = (np.nan_to_num(grid.take(name, places, night.columns)) for name in ("varied", "known"))
    found = []
    for check, absent, usual in presence.judged(night, made, varied, known, _FEWEST_ROWS):
        place: Place = places[made.index(check)]
        row, column, value, _ = feature.cells
        only = value[(column == night.column) & (row == grid.rows.get(place, -1))]
        nightly = median(grid.take("values", [place], night.columns[night.reference])[0])
        ever = len(
            np.unique(value[(row == grid.rows.get(place, -1)) & np.isin(column, night.columns[night.reference])])
        )
        if nightly < min(_MANY_VALUES, ever / 2) and not night.memory.is_failing(check):
            continue  # a reading such as the temperature, which may well stay the same for a day
        if not absent:
            check.reason = f"{_where(check)} varies again."
        elif len(only):
            shown = f"{only[0]:g}" if feature.numeric else printable(feature.words[only[0]][:40])
            check.reason = f"{_where(check)} is {shown} in every row, after varying on {check.reference_days}."
        else:
            continue
        found.append((check, usual * 0.9 ** len(check.segment)))
    return found
