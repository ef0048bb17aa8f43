"""What one night's audit found, and its stored form, `result.json`."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from pathlib import Path
from typing import Any, Literal

import polars as pl

from polareval.audit.window import Days
from polareval.errors import PolarevalError
from polareval.export import json_text
from polareval.report.style import printable

FORMAT_VERSION = 1
EXIT_CODES = {"pass": 0, "fail": 1, "error": 2}
Kind = Literal["limit", "change", "baseline", "drift", "presence"]
_NUMBERS = ("value", "lower", "upper", "reference", "limit", "p_adjusted")
_COLUMNS = pl.Schema(
    {"date": pl.Date}
    | dict.fromkeys(["metric", "model", "class", "segment"], pl.String)
    | dict.fromkeys(["value", "lower", "upper", "reference"], pl.Float64)
    | {"n": pl.Int64, "status": pl.String, "reason": pl.String, "rule": pl.Int64, "kind": pl.String}
    | {"baseline": pl.String, "limit": pl.Float64, "p_adjusted": pl.Float64, "since": pl.Date}
    | {"audit_status": pl.String}
)


@dataclass
class Check:
    """One rule, judged for one model, class and segment."""

    kind: Kind
    metric: str
    model: str | None = None
    class_: str | None = None
    segment: dict[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    rule: int | None = None  # its place in the config, from 1
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    reference: float | None = None
    limit: float | None = None  # the worst value that the rule allows
    p_adjusted: float | None = None
    n: int = 0
    status: Literal["pass", "fail", "skipped"] = "skipped"
    reason: str = ""
    reference_days: Days | None = None
    since: date | None = None  # the first night of its present failure

    @property
    def key(self) -> str:
        """What makes it the same check from night to night, also after a limit is edited."""
        levels = sorted((column, printable(level)) for column, level in self.segment.items())
        return json.dumps([self.kind, self.metric, self.model, self.class_, levels, self.baseline])

    @property
    def subject(self) -> str:
        return " ".join(filter(None, [self.metric, self.model, self.class_, self.where]))

    @property
    def where(self) -> str:
        return " and ".join(f"{column} = {printable(level)}" for column, level in self.segment.items())


@dataclass
class Held:
    """What is remembered of a failed check, so that a lasting break cannot become its own reference."""

    check: Check  # as it stood when it last failed
    last: date  # the last night on which it failed
    failing: bool = True
    drops: int = 0  # the nights on which the drop was measured, and their mean
    mean_drop: float = 0.0
    reference: dict[str, Any] | None = None  # what was measured on `check.reference_days`


@dataclass
class AuditResult:
    """A night's verdict. `status` is "pass", "fail" or "error", and `checks` has a row for each check."""

    name: str
    date: date
    config: dict[str, Any]
    versions: dict[str, str]
    timezone: str = "UTC"
    window: Days | None = None
    reference_days: Days | None = None
    accepted: bool = False
    rows: dict[str, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    judged: list[Check] = field(default_factory=list, repr=False)
    recovered: list[Check] = field(default_factory=list, repr=False)
    held: list[Held] = field(default_factory=list, repr=False)
    reports: list[str] = field(default_factory=list)
    folder: Path | None = None  # where it is stored; None if it is not

    @property
    def status(self) -> str:
        if self.errors or all(check.status == "skipped" for check in self.judged):
            return "error"
        return "fail" if self.failed else "pass"

    @property
    def checks(self) -> pl.DataFrame:
        return checks_frame([self])

    @property
    def failed(self) -> list[Check]:
        """New failures first, and among them whole models before segments."""
        failed = [check for check in self.judged if check.status == "fail"]
        return sorted(failed, key=lambda check: (check.since != self.date, len(check.segment)))

    @property
    def unjudged(self) -> list[Check]:
        """Failures of earlier nights that an error kept this one from looking at."""
        made = {check.key for check in self.judged}
        return [held.check for held in self.held if held.failing and held.check.key not in made]

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        skipped = sum(check.status == "skipped" for check in self.judged)
        made = f"{len(self.judged) - skipped:,} check{'s' * (len(self.judged) - skipped != 1)}"
        rest = f", and {skipped:,} skipped." if skipped else "."
        if self.status == "error":
            also = f", and {len(self.failed):,} of {made} failed." if self.failed else "."
            return f"The audit could not {'be completed' if self.judged else 'run'}{also}"
        return f"{len(self.failed):,} of {made} failed{rest}" if self.failed else f"{made} passed{rest}"

    @property
    def page(self) -> str:
        """The file in `folder` to open first."""
        return [*self.reports, "result.json"][0]

    def to_json(self) -> str:
        window = self.window and {
            **asdict(self.window),
            **dict(zip(("start", "end"), self.window.instants(self.timezone), strict=True)),
            "timezone": self.timezone,
            "reference": self.reference_days and asdict(self.reference_days),
        }
        return json_text(
            {"format_version": FORMAT_VERSION, "name": self.name, "date": self.date, "status": self.status}
            | {"errors": self.errors, "notes": self.notes, "window": window, "accepted": self.accepted}
            | {"rows": self.rows, "checks": list(map(_record, self.judged))}
            | {"recovered": list(map(_record, self.recovered))}
            | {"held": [vars(held) | {"check": _record(held.check)} for held in self.held]}
            | {"reports": self.reports, "config": self.config, "versions": self.versions}
        )

    @classmethod
    def read(cls, path: Path) -> "AuditResult":
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise PolarevalError(
                f'"{path}" has format version {stored["format_version"]}, and this release of polareval '
                f"reads up to {FORMAT_VERSION}. Upgrade polareval."
            )
        plain = ("name", "config", "versions", "accepted", "rows", "errors", "notes", "reports")
        window = stored["window"] or {}
        return cls(
            **{name: stored[name] for name in plain},
            date=date.fromisoformat(stored["date"]),
            timezone=window.get("timezone", "UTC"),
            window=_days(window),
            reference_days=_days(window.get("reference")),
            judged=list(map(_check, stored["checks"])),
            recovered=list(map(_check, stored["recovered"])),
            held=list(map(_held, stored["held"])),
            folder=path.parent,
        )


def checks_frame(results: Iterable[AuditResult]) -> pl.DataFrame:
    """A row for each check. A night that made none has one row, of status "error", that says why."""
    rows: list[dict[str, Any]] = []
    for result in results:
        night = {"date": result.date, "audit_status": result.status}
        rows += [
            vars(check) | night | {"class": check.class_, "segment": check.where or None} for check in result.judged
        ] or [night | {"status": "error", "reason": " ".join(result.errors)}]
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in _COLUMNS}, schema=_COLUMNS)


def _record(check: Check) -> dict[str, Any]:
    return {name.rstrip("_"): value for name, value in asdict(check).items()}


_CHECK_FIELDS = {part.name: part.name.rstrip("_") for part in fields(Check)}


def _check(record: Mapping[str, Any]) -> Check:
    values = {name: record[stored] for name, stored in _CHECK_FIELDS.items()}
    values |= {name: float(record[name]) for name in _NUMBERS if record[name] is not None}  # "Infinity"
    values |= {"reference_days": _days(record["reference_days"])}
    values |= {"since": record["since"] and date.fromisoformat(record["since"])}
    return Check(**values)


def _held(record: Mapping[str, Any]) -> Held:
    check, last = _check(record["check"]), date.fromisoformat(record["last"])
    return Held(check, last, record["failing"], record["drops"], float(record["mean_drop"]), record["reference"])


def _days(stored: Mapping[str, str] | None) -> Days | None:
    return Days.from_json(stored) if stored else None
