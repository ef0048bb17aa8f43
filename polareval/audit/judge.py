"""Judge one night: are its rows and labels fit, what does each check say, and what does the next night inherit."""

from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np
from msgspec.structs import replace

from polareval.audit.checks import change, drift, features, limit, presence, volume
from polareval.audit.checks.evidence import decide
from polareval.audit.checks.night import Night
from polareval.audit.config import Config, Rule
from polareval.audit.labels import Coverage
from polareval.audit.ordinary import ENOUGH_NIGHTS
from polareval.audit.result import AuditResult, Check
from polareval.audit.schema import Waiver
from polareval.errors import PolarevalError, unknown
from polareval.findings.formats import percent, printable


def judge(night: Night, coverage: Coverage | None, result: AuditResult) -> None:
    """Fill in the result. Raises if the night has no rows that could be judged."""
    config = night.config
    if _count_rows(night, result):
        _count_labels(night, coverage, result)
        short = bool(result.errors)
        if short:
            night.labelled = np.append(night.labelled[:-1], False)
        rules = [rule for rule in config.rules if not (short and rule.needs_labels)]
        by_rule = _by_rules(night, rules, result)
        of_data = list(_of_data(night)) if config.roles.time else []
        listed = [check for check in of_data if check.status == "fail" or night.memory.is_failing(check)]
        result.judged = _with_standing(night, [*listed, *(check for own in by_rule.values() for check in own)], by_rule)
        result.watched = night.watched - len(listed)
        _note_reference(night, result)
    if result.errors:  # it lets nothing go, and accepts nothing
        night.memory.forget_nothing(result)
    night.memory.settle(result)
    for check in result.judged:
        if check.status == "fail":
            _set_aside(config, check, result.date)


def _count_rows(night: Night, result: AuditResult) -> bool:
    """Whether there are rows to judge."""
    nights, window, least = night.nights, result.window, night.config.window.min_rows
    for day in window or []:
        if day in nights.faults:
            raise PolarevalError(nights.faults[day])
    rows, complete = int(nights.rows[night.column]), int(nights.count(False)[night.column])
    result.rows = {"total": rows}
    if rows < least and _is_day_off(night):
        result.idle = True
        result.notes.append(
            f"There are {rows:,} rows. {result.date:%A}s had too few to judge on the reference days too."
        )
        return False
    if not rows:
        raise PolarevalError(f"There are no rows on {window}." if window else "There are no rows.")
    sizes = nights.complete[:, night.column]
    if night.config.roles.missing == "raise" and rows > (sizes.sum() if night.config.roles.model else sizes.min()):
        nights.require_complete(window)
    if rows > complete:
        result.rows["dropped"] = rows - complete
    if window:
        result.rows["reference"] = int(nights.rows[night.columns[night.reference]].sum())
    if complete < least:
        result.errors.append(f"There are {complete:,} rows, and min_rows asks for {least:,}.")
    return True


def _is_day_off(night: Night) -> bool:
    """Whether this weekday always has too few rows, while other days have enough."""
    enough = night.nights.rows[night.columns[:-1]] >= night.config.window.min_rows
    since = np.logical_or.accumulate(enough)
    alike = since & (night.weekdays[:-1] == night.weekdays[-1])
    return bool(night.config.window.length == 1 and alike.sum() >= 2 and not enough[alike].any())


def _count_labels(night: Night, coverage: Coverage | None, result: AuditResult) -> None:
    if coverage is None:
        return
    column, least = night.column, night.config.window.min_rows
    labelled = int(night.nights.count(True)[column])
    waiting = result.rows["total"] - result.rows.get("dropped", 0) - labelled
    result.rows |= {"labelled": labelled, "waiting": waiting}
    if not night.config.needs_labels or result.errors:
        return
    usual = f", where older days have {percent(coverage.settled)}" if coverage.settled else ""
    share = f"{percent(float(coverage.share[column]))} of rows have a label{usual}."
    if coverage.overdue[column] and not coverage.fit[column]:
        result.errors.append(f"{share} Later days have theirs, so these seem lost.")
    elif not coverage.fit[column]:
        result.waiting = True
        result.notes.append(f"{share} {waiting:,} rows are waiting, and a later run will judge this day.")
    elif labelled < least:
        rest = f" {waiting:,} rows are waiting for a label." if waiting else ""
        result.errors.append(f"There are {labelled:,} labelled rows, and min_rows asks for {least:,}.{rest}")
    elif coverage.overdue[column]:
        result.notes.append(f"{share} No more are coming, so the day is judged on these.")


def _by_rules(night: Night, rules: Sequence[Rule], result: AuditResult) -> dict[Rule, list[Check]]:
    able = []
    for rule in rules:
        try:
            _measure(night, rule)
            able.append(rule)
        except PolarevalError as error:
            result.errors.append(f"Rule {rule.number} could not be checked. {error}")
    made = {rule: limit.checks(night, rule) for rule in able if rule.kind == "limit"}
    for family, kinds in ((change, ("change", "baseline")), (drift, ("drift",))):
        checks, trials = family.trials(night, [rule for rule in able if rule.kind in kinds])
        decide(night, trials)
        for trial in trials:
            family.word(trial)
        made |= checks
    made = {rule: made[rule] for rule in able}
    if not result.errors:
        result.errors += dict.fromkeys(filter(None, (_unchecked(night, rule, own) for rule, own in made.items())))
    return made


def _of_data(night: Night) -> Iterator[Check]:
    switches = night.config.checks
    yield from presence.checks(night)
    for kind, severity in (
        (volume.volume, switches.volume),
        (volume.repeats, switches.repeats),
        (features.checks, switches.features),
    ):
        if severity != "off":
            yield from kind(night, severity)


def _measure(night: Night, rule: Rule) -> None:
    """Raise what would keep this one rule from being judged."""
    sizes = night.nights.sizes(())
    present = [str(place[0]) for place, row in sizes.rows.items() if sizes.cells["n"][row, night.column] > 0]
    for name in filter(None, (*rule.models, rule.baseline)):
        if name not in present:
            raise unknown("model", name, present)
    if rule.baseline:
        night.nights.gaps(rule.metric, rule.by, rule.baseline)


def _unchecked(night: Night, rule: Rule, checks: Sequence[Check]) -> str | None:
    """Say so if the rule checked nothing, or nothing of a model that it should have."""
    judged = {check.model for check in checks if check.status != "skipped"}
    named = () if night.config.roles.model else night.config.roles.outputs
    # Long data may bring a new model, or a small one. Enough rows and no value is another matter.
    blind = [
        check.model for check in checks if check.n >= rule.min_rows and check.value is None and rule.kind != "drift"
    ]
    owed = [model for model in (*(rule.models or named), *blind) if model not in (*judged, rule.baseline)]
    if (judged and not owed) or _usually_checks(night, rule, checks):
        return None
    of = f" of {printable(owed[0])}" if judged else ""
    skipped = [check for check in checks if not judged or check.model == owed[0]]
    why = max(skipped, key=lambda check: check.n).reason if skipped else "It found no rows to judge."
    return f"Rule {rule.number} checked nothing{of}. {why}"


def _usually_checks(night: Night, rule: Rule, checks: Sequence[Check]) -> bool:
    """A thin night, or one of a single class, is no fault of the rule. Presence and volume say if it is the data's."""
    columns = night.columns[night.reference]
    if not checks or not len(columns):
        return False
    grid = night.nights.sizes(rule.by) if rule.kind == "drift" else night.nights.tested(rule.metric, rule.by)
    able = (grid.on("n", columns) >= rule.min_rows) & np.isfinite(
        grid.on("n" if rule.kind == "drift" else "value", columns)
    )
    models = {place[0] for place, row in grid.rows.items() if able[row].any()}
    return all(check.model in models for check in checks) and bool(able.any(axis=0).mean() >= 0.5)


def _with_standing(night: Night, checks: list[Check], by_rule: dict[Rule, list[Check]]) -> list[Check]:
    """A check that was failing, and has too few rows to be judged tonight, has not recovered."""
    decided = {check.key for check in checks if check.status != "skipped"}
    for old in [] if night.memory.accept else night.memory.failing():
        rule = night.memory.rule_of(old)
        labels = rule.needs_labels if rule else old.metric == "rows" and old.class_ is not None
        if old.key in decided or (rule and rule not in by_rule) or (labels and not night.labelled[-1]):
            continue
        check = next((check for check in checks if check.key == old.key), None)
        if check is None:
            check = replace(old, value=None, lower=None, upper=None, p_adjusted=None, n=0)
            check.skip("it has no rows")
            checks.append(check)
        check.status, check.reference, check.reference_days = "fail", old.reference, old.reference_days
        check.reason += " It has not been seen to recover."
    return checks


def _note_reference(night: Night, result: AuditResult) -> None:
    nights = int(night.reference.sum())
    if nights < ENOUGH_NIGHTS and not night.accepted and any(check.reference_days for check in result.judged):
        unit = "night" if night.config.window.length == 1 else "window"
        result.notes.append(
            f"The reference has {nights} {unit}{'' if nights == 1 else 's'}, too few to learn the ordinary movement "
            f"between them, which takes {ENOUGH_NIGHTS}. Until then, false alarms are more likely."
        )


def _set_aside(config: Config, check: Check, day: date) -> None:
    if waiver := next((waiver for waiver in config.waivers if day <= waiver.until and _covers(waiver, check)), None):
        check.status = "waived"
        check.reason += f" Waived until {waiver.until}: {waiver.reason}"
    elif check.severity == "warn":
        check.status = "warn"


def _covers(waiver: Waiver, check: Check) -> bool:
    levels = {column: printable(level) for column, level in check.segment.items()}
    if isinstance(waiver.segment, str):
        spelt = {f"{column}={level}".replace(" ", "") for column, level in levels.items()} | {
            check.where.replace(" ", "")
        }
        inside = waiver.segment.replace(" ", "") in spelt or waiver.segment in levels.values()
    else:
        inside = all(levels.get(column) == printable(level) for column, level in (waiver.segment or {}).items())
    named = ((waiver.metric, check.metric), (waiver.model, check.model), (waiver.feature, check.feature))
    return inside and all(wanted in (None, actual) for wanted, actual in named)
