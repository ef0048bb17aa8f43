"""Fail what the reference had in number and the window lacks: a model, a segment, or a class within one."""

from collections.abc import Iterator
from dataclasses import replace

from polareval.audit import sentences
from polareval.audit.config import Config
from polareval.audit.measure import Period
from polareval.audit.memory import Memory
from polareval.audit.result import Check

# Something is there "in number" if this many of its rows were to be expected: e^-20 is no accident.
_EXPECTED = 20


def presence(config: Config, tonight: Period, reference: Period, memory: Memory, *, labels: bool) -> Iterator[Check]:
    """A check for each thing that is gone or has come back. With `labels`, classes count too."""
    gone: list[Check] = []
    for by in [(), *config.groupings()]:
        least = min([config.window.min_rows, *(rule.min_rows for rule in config.rules if rule.by == by)])
        for classes in (False, True)[: 1 + labels]:
            (now, now_among), (then, then_among) = (_counted(period, by, classes) for period in (tonight, reference))
            watched = {
                check.key: replace(check)
                for check in memory.failing("presence")
                if set(check.segment) == set(by) and (check.class_ is not None) == classes
            }
            for key, check in then.items():
                expected = check.n * now_among.get(_pool(check), 0) / then_among[_pool(check)]
                if key not in now and check.n >= least and expected >= _EXPECTED:
                    watched.setdefault(key, replace(check, reference=check.n, reference_days=reference.days))
            for key, check in watched.items():
                if any(_covers(wider, check) for wider in gone):
                    continue
                check.value = check.n = now[key].n if key in now else 0
                check.status, check.since = "pass" if check.n else "fail", None
                check.reason = sentences.presence(check)
                gone += [check] * (not check.n)
                yield check


def _counted(period: Period, by: tuple[str, ...], classes: bool) -> tuple[dict[str, Check], dict[str, int]]:
    """The rows of each thing, and of each pool that they are a share of."""
    long, checks, pools = period.loaded.config.roles.model is not None, {}, dict[str, int]()
    for (model, class_, _), group in (period.classes(by) if classes else period.sizes(by)).items():
        segment = dict(zip(by, group.levels, strict=True))
        check = Check("presence", "rows", model if long else None, class_, segment, n=group.n)
        checks[check.key] = check
    for check in checks.values():
        pools[_pool(check)] = pools.get(_pool(check), 0) + check.n
    return checks, pools


def _pool(check: Check) -> str:
    """A class is a share of its segment's labelled rows, so labels that are merely late are no failure."""
    return "" if check.class_ is None else replace(check, class_=None).key


def _covers(wider: Check, check: Check) -> bool:
    alike = wider.model == check.model and wider.class_ in (None, check.class_)
    return alike and wider.segment.items() <= check.segment.items()
