"""What one night's audit found, and its stored form, `result.json`.

Every field that came after format 1 has a default, so one reader opens both formats.
"""

import datetime as dt
import math
from collections.abc import Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
import polars as pl
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from polareval.audit.schema import Severity
from polareval.audit.window import Days
from polareval.engine.metrics import registry
from polareval.errors import PolarevalError
from polareval.findings.formats import printable

FORMAT_VERSION = 2
EXIT_CODES = {"pass": 0, "pending": 0, "fail": 1, "error": 2}
PSI = "score_psi"
# What the checks that need no rule measure, with their titles.
DATA_METRICS = {
    "rows": "Rows",
    "predicted_rows": "Predicted rows",
    "repeats": "Repeated rows",
    "nulls": "Missing values",
    "unit": "Scale",
    "unseen": "New values",
    "constant": "Variety",
}
Kind: TypeAlias = Literal["limit", "change", "baseline", "drift", "presence", "volume", "repeats", "feature"]
Status: TypeAlias = Literal["pass", "fail", "warn", "waived", "pending", "skipped"]
Key: TypeAlias = tuple[Hashable, ...]
_NUMBERS = ("value", "lower", "upper", "reference", "limit")
_COLUMNS = pl.Schema(
    {"date": pl.Date}
    | dict.fromkeys(["metric", "model", "class", "segment"], pl.String)
    | dict.fromkeys(["value", "lower", "upper", "reference"], pl.Float64)
    | {"n": pl.Int64, "status": pl.String, "reason": pl.String, "rule": pl.Int64, "kind": pl.String}
    | {"baseline": pl.String, "limit": pl.Float64, "p_adjusted": pl.Float64, "since": pl.Date}
    | {"audit_status": pl.String, "feature": pl.String, "expected": pl.Float64}
)


def title_of(metric: str) -> str:
    return "Score PSI" if metric == PSI else DATA_METRICS.get(metric) or registry.resolve(metric).title


class Check(Struct, dict=True):
    """One rule or data check, judged for one model, class and segment."""

    kind: Kind
    metric: str
    model: str | None = None
    class_: str | None = field(default=None, name="class")
    segment: dict[str, Any] = {}
    baseline: str | None = None
    feature: str | None = None
    rule: int | None = None  # its place in the config, from 1
    severity: Severity = "fail"
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    reference: float | None = None
    limit: float | None = None  # the worst value that the rule allows
    alarm: float | None = None  # how far this one night had to go to fail by itself
    expected: float | None = None  # from the scores alone, while the labels are awaited
    p_adjusted: float | None = None
    n: int = 0
    status: Status = "skipped"
    reason: str = ""
    reference_days: Days | None = None
    inherits: bool = False  # whether the reference is that of the versions before a new model
    since: dt.date | None = None  # the first night of its present failure

    @cached_property
    def key(self) -> Key:
        """What makes it the same check from night to night, also after a limit is edited."""
        levels = tuple(sorted((column, printable(level)) for column, level in self.segment.items()))
        return self.kind, self.metric, self.model, self.class_, levels, self.baseline, self.feature, self.severity

    @property
    def where(self) -> str:
        return " and ".join(f"{column} = {printable(level)}" for column, level in self.segment.items())

    @cached_property
    def subject(self) -> str:
        """Such as `Recall of champion in region = west`."""
        parts = {" of ": self.feature or self.model, " for class ": self.class_, " in ": self.where}
        return title_of(self.metric) + "".join(link + printable(part) for link, part in parts.items() if part)

    @property
    def decided(self) -> bool:
        return self.status not in ("skipped", "pending")

    @property
    def within_noise(self) -> bool:
        """Whether it passed though its value is past the limit."""
        if self.status != "pass" or self.kind == "limit" or self.value is None or self.limit is None:
            return False
        inside = 0.0 if self.kind == "drift" else self.reference
        return inside is not None and (self.value - self.limit) * (inside - self.limit) < 0

    def skip(self, why: str) -> None:
        self.status, self.reason = "skipped", f"{self.subject} cannot be judged: {why}."


class Reference(Struct, omit_defaults=True):
    """What was ordinary for a check on its reference nights; see `ordinary.Ordinary`."""

    n: int
    value: float = 0.0
    lower: float | None = None
    upper: float | None = None
    movement: float = 0.0
    nights: int = 1
    weekly: list[float] = []
    days: Days | None = None
    # The scores' profile, for drift.
    deciles: list[float] = []
    shares: list[float] = []
    size: float = 0.0
    # For a feature, the values that were new, or the ends of its range.
    values: list[str] = []
    ends: list[float] = []


class Held(Struct):
    """What is remembered of a failed check, so that a lasting break cannot become its own reference."""

    check: Check  # as it stood when it last failed
    last: dt.date  # the last night on which it failed
    failing: bool = True
    drops: int = 0  # the nights on which the drop was measured, and their mean
    mean_drop: float = 0.0
    reference: Reference | None = None
    mending: float = 0.0  # the evidence so far that it has recovered
    broken: list[Days] = []  # the days that are no reference for it
    terms: list[float | None] = []  # of the rule that it failed
    dropped: dt.date | None = None  # when the config ceased to make this check, while it was failing


class Shift(Struct):
    """One thing about the rows, on the failing night and on its reference nights."""

    name: str
    now: float | None
    usual: float | None
    unusual: bool = False


class Diagnosis(Struct):
    """The likeliest cause of the night's leading failure, and the facts behind it."""

    check: Check
    code: str = "unknown"
    cause: str = ""
    advice: str = ""
    mix: str = ""
    facts: list[Shift] = []
    features: list[Shift] = []
    models: list[Shift] = []


class _Window(Struct):
    timezone: str = "UTC"
    reference: Days | None = None


class _Version(Struct):
    format_version: int


class _Header(Struct):
    window: _Window | None


class AuditResult(Struct):
    """A night's verdict. `status` is "pass", "pending", "fail" or "error", and `checks` has a row for each check."""

    name: str
    date: dt.date
    config: dict[str, Any]
    versions: dict[str, str]
    timezone: str = "UTC"
    window: Days | None = None
    reference_days: Days | None = None
    accepted: bool = False
    rows: dict[str, int] = {}
    errors: list[str] = []
    notes: list[str] = []
    judged: list[Check] = field(default_factory=list, name="checks")
    watched: int = 0  # data checks that found nothing, which are not listed
    recovered: list[Check] = []
    released: list[Check] = []  # failures ended by acceptance or by the config, each with its reason
    diagnosis: Diagnosis | None = None
    waiting: bool = False  # for labels, so a later run judges it again
    idle: bool = False  # a day of the week on which the source never has rows
    labelled_to: dt.date | None = None  # the last day that was fit to judge when this one was first run
    held: list[Held] = []
    anchors: dict[str, Reference] = {}  # each change check's first reference, which a slide is measured from
    inherited: str | None = None  # the fingerprint of the failures that it started from
    reports: list[str] = []
    folder: Path | None = None  # where it is stored; None if it is not
    others: "list[AuditResult]" = []  # the other days that the same run judged

    def __repr__(self) -> str:
        return f"<AuditResult {self.name} {self.date} {self.status}: {self.verdict}>"

    @property
    def status(self) -> str:
        if self.errors:
            return "error"
        if any(check.status == "fail" for check in self.judged):
            return "fail"
        if self.waiting:
            return "pending"
        return "pass" if self.idle or any(check.decided for check in self.judged) else "error"

    @property
    def exit_code(self) -> int:
        """That of the command line: the worst of every day that the run judged."""
        return max(EXIT_CODES[result.status] for result in (self, *self.others))

    @property
    def checks(self) -> pl.DataFrame:
        return checks_frame([self])

    @property
    def failed(self) -> list[Check]:
        """New failures first; among them faults in the data, which cause others, then whole models."""
        failed = [check for check in self.judged if check.status == "fail"]
        return sorted(failed, key=lambda check: (check.since != self.date, check.rule is not None, len(check.segment)))

    @property
    def set_aside(self) -> list[Check]:
        """What would have failed, but for its severity or a waiver."""
        return [check for check in self.judged if check.status in ("warn", "waived")]

    @property
    def unjudged(self) -> list[Check]:
        """Failures of earlier nights that an error, or the wait for labels, kept this one from looking at."""
        made = {check.key for check in self.judged if check.decided}
        standing = (held.check for held in self.held if held.failing and held.check.status == "fail")
        return [check for check in standing if check.key not in made]

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        statuses = [check.status for check in self.judged]
        made, failed = sum(check.decided for check in self.judged), statuses.count("fail")
        others = {"warn": "warned", "waived": "waived", "pending": "waiting for labels", "skipped": "skipped"}
        counts = [f"{statuses.count(status):,} {words}" for status, words in others.items() if status in statuses]
        rest = "".join(f", {part}" for part in counts[:-1]) + (f", and {counts[-1]}." if counts else ".")
        if self.status == "error":
            also = f", and {failed:,} of {_checks(made)} failed." if failed else "."
            return f"The audit could not {'be completed' if self.judged else 'run'}{also}"
        if failed:
            return f"{failed:,} of {_checks(made)} failed{rest}"
        return "There is nothing to judge." if self.idle else f"{_checks(statuses.count('pass'))} passed{rest}"

    @property
    def page(self) -> str:
        """The file in `folder` to open first."""
        return [*self.reports, "result.json"][0]

    def to_json(self) -> str:
        stored = asdict(self)
        for moved in ("folder", "others", "timezone", "reference_days", "judged"):
            del stored[moved]
        if self.window:
            start, end = (instant.isoformat() for instant in self.window.instants(self.timezone))
            ends = {"first": self.window.first, "last": self.window.last, "start": start, "end": end}
            stored["window"] = ends | {"timezone": self.timezone, "reference": self.reference_days}
        opening = {"format_version": FORMAT_VERSION, "name": self.name, "date": self.date, "status": self.status}
        whole = opening | {"checks": list(map(_with_infinities, self.judged))} | stored
        return msgspec.json.format(msgspec.json.encode(whole)).decode() + "\n"

    @classmethod
    def read(cls, path: Path) -> "AuditResult":
        """Raises `msgspec.DecodeError` if the file is damaged."""
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Version).format_version) > FORMAT_VERSION:
            raise PolarevalError(
                f'"{path}" has format version {version}, and this release of polareval '
                f"reads up to {FORMAT_VERSION}. Upgrade polareval."
            )
        result = msgspec.json.decode(content, type=cls, strict=False)  # which reads "Infinity" as a number
        window = msgspec.json.decode(content, type=_Header).window or _Window()
        return replace(result, timezone=window.timezone, reference_days=window.reference, folder=path.parent)


def checks_frame(results: Iterable[AuditResult]) -> pl.DataFrame:
    """A row for each check. A night that made none has one row, of its own status, that says why."""
    rows: list[dict[str, Any]] = []
    for result in results:
        night = {"date": result.date, "audit_status": result.status}
        rows += [
            asdict(check) | night | {"class": check.class_, "segment": check.where or None} for check in result.judged
        ] or [night | {"status": result.status, "reason": " ".join(result.errors or result.notes)}]
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in _COLUMNS}, schema=_COLUMNS)


def _checks(number: int) -> str:
    return "1 check" if number == 1 else f"{number:,} checks"


def _with_infinities(check: Check) -> Check:
    """JSON has no infinity, so it is stored as text."""
    words = {math.inf: "Infinity", -math.inf: "-Infinity"}
    infinite = {name: words[value] for name in _NUMBERS if (value := getattr(check, name)) in words}
    return replace(check, **infinite) if infinite else check
