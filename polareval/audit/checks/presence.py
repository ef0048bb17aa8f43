"""Presence: a model, a segment, a class or a predicted class that every ordinary night has is gone."""

from collections.abc import Iterator, Sequence

import numpy as np

from polareval.audit.checks.night import Night
from polareval.audit.nights import By, Grid, Nights, once
from polareval.audit.result import Check
from polareval.engine.metrics import registry
from polareval.engine.stats.intervals import Array
from polareval.findings.formats import count, printable

_RARE = np.log(1e-8)  # the chance of an absence below which it is no accident
_FAR = 4.5  # standard deviations of the nights' shares
_LONGEST = 7  # nights of absence that count together


def checks(night: Night) -> Iterator[Check]:
    """A check for each thing that is gone or has come back."""
    config, gone = night.config, list[Check]()
    for by in config.groupings():
        rules = [rule for rule in config.rules if rule.by == by]
        least = min([config.window.min_rows, *(rule.min_rows for rule in rules)])
        kinds = [(Check("presence", "rows"), _segments(night.nights, by))]
        if config.needs_labels and night.labelled[-1]:
            kinds.append((Check("presence", "rows", class_=""), _classes(night.nights, by, "prevalence")))
        if any(rule.kind != "drift" and registry.resolve(rule.metric).needs_threshold for rule in rules):
            kinds.append((Check("presence", "predicted_rows", class_=""), _classes(night.nights, by, "selection_rate")))
        for blank, grid in kinds:
            made, places = night.suspects(blank, by, grid, _is_absent(night, grid))
            if not made:
                continue
            rows, among = (np.nan_to_num(grid.take(name, places, night.columns)) for name in ("rows", "among"))
            labels = blank.class_ is not None and blank.metric == "rows"
            for check, absent, usual in judged(night, made, rows, among, least, labels=labels):
                if any(_covers(wider, check) for wider in gone) and not night.memory.is_failing(check):
                    continue
                gone += [check] if absent else []
                check.reason = _sentence(check, usual)
                yield check


def judged(
    night: Night, checks: Sequence[Check], rows: Array, among: Array, least: int, *, labels: bool = False
) -> Iterator[tuple[Check, bool, float]]:
    """The checks whose `rows`, a share of those `among`, are gone or back; whether gone; and a night's usual rows.

    The chance of none is the negative binomial's, with the share's variation learnt from the reference nights.
    """
    for check, own, pool, sound in zip(checks, rows, among, night.sound(checks, labels=labels), strict=True):
        held, usable = night.memory.get(check), sound & night.reference & (pool > 0)
        check.n = int(own[-1])
        check.value = float(check.n)
        if held and held.failing:
            check.reference, check.reference_days = held.check.reference, held.check.reference_days
            check.status = "pass" if check.n else "fail"
            yield check, not check.n, check.reference or 0
            continue
        # Weekdays on which it never has rows, twice over, are its days off.
        nights, rows_then = (np.bincount(night.weekdays, weights, 7) for weights in (usable, own * usable))
        working = ((rows_then > 0) | (nights < 2))[night.weekdays]
        run = np.logical_and.accumulate((own == 0)[::-1])[::-1] & sound & working & night.current
        run[: -_LONGEST if (usable & ~run).sum() >= 2 * _LONGEST else -1] = False
        usable &= working & ~run
        arrived = usable & np.logical_or.accumulate(own > 0)
        if arrived.sum() >= _LONGEST or not (check.segment or check.class_ or check.feature):
            usable = arrived  # the nights before it first came are no absences
        if not run[-1] or own[usable].sum() < least:
            continue
        share = own[usable].sum() / pool[usable].sum()
        means = share * pool[usable]
        variation = max((((own[usable] - means) ** 2).sum() - means.sum()) / (means**2).sum(), 1e-9)
        chances = -np.log1p(share * pool[run] * variation) / variation
        if missed := int((own[usable] == 0).sum()):  # it comes and goes, and an absence may last
            chances = np.maximum(chances, np.log(missed / usable.sum()) / 2)
        # A share that swings between all and nothing, as the weather's does, has a heavier tail than that.
        angles = np.arcsin(np.sqrt(own[usable] / pool[usable]))
        if chances.sum() < _RARE and angles.mean() * np.sqrt(max(1, run.sum() / 2)) > _FAR * angles.std():
            check.status, check.reference, check.reference_days = "fail", round(means.mean()), night.reference_days
            yield check, True, means.mean()


def _is_absent(night: Night, grid: Grid) -> Array:
    """Where there is no row tonight, and a usual night has enough for that to be remarkable within a week."""
    absent = np.asarray(grid.on("rows", night.column) == 0)
    if absent.any():
        earlier = grid.on("rows", night.columns[night.reference])
        absent &= np.nansum(earlier, axis=1) * _LONGEST > -_RARE * earlier.shape[1]
    return absent


@once
def _segments(nights: Nights, by: By) -> Grid:
    """Each segment's rows among all rows; in long data, of each model."""
    sizes, long = nights.sizes(by), nights.config.roles.model is not None
    places = {(model if long else None, None, levels): row for (model, _, levels), row in sizes.rows.items()}
    rows = np.nan_to_num(sizes.cells["n"][[*places.values(), -1]])
    among = np.tile(rows.sum(axis=0), (len(rows), 1))
    if long and by:  # a model that is gone, or not yet there, has no segments to miss
        models = [(place[0], None, ()) for place in places]
        among[:-1] = np.nan_to_num(nights.sizes(()).take("n", models, np.arange(among.shape[1])))
    return Grid({place: row for row, place in enumerate(places)}, {"rows": rows, "among": among})


@once
def _classes(nights: Nights, by: By, metric: str) -> Grid:
    """Each class's rows, or predicted rows, among its segment's, under names that a change of spelling keeps."""
    table, grid = nights.table or nights.scored, nights.tested(metric, by)
    assert table
    apart = metric != "prevalence" or nights.config.roles.model is not None
    distinct = len(set(map(str.casefold, table.classes))) == len(table.classes)
    found = {}
    for (model, class_, levels), row in grid.rows.items():
        share, among = grid.cells["value"][row], grid.cells["n"][row]
        name = str(class_).casefold() if distinct else class_
        for named, part in {"negative": 1 - share, "positive": share}.items() if class_ is None else [(name, share)]:
            found[model if apart else None, named, levels] = np.ceil((part * among).round(6)), among
    cells = np.array([*found.values(), np.full((2, len(nights.periods)), np.nan)])
    return Grid({place: row for row, place in enumerate(found)}, {"rows": cells[:, 0], "among": cells[:, 1]})


def _covers(wider: Check, check: Check) -> bool:
    alike = wider.model in (None, check.model) and (wider.class_ is None or wider.key[1:4] == check.key[1:4])
    return alike and wider.segment.items() <= check.segment.items()


def _sentence(check: Check, usual: float) -> str:
    how, whose = ("labelled", "of") if check.metric == "rows" else ("predicted", "by")
    parts = {how: check.class_, whose: check.model, "in": check.where}
    who = " ".join(f"{link} {printable(part)}" for link, part in parts.items() if part)
    if check.n:
        return f"Rows {who} are back: there are {check.n:,}."
    return f"Rows {who} are gone, after {count(round(usual))} a night on {check.reference_days}."
