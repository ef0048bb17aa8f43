"""A finding, and the phrases that findings and captions share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from polareval.engine.metrics.base import AnyMetric
from polareval.findings.formats import decimals, number, p_value, printable, span

Severity = Literal["critical", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    model: str | None  # None where it is about the table
    claim: str
    evidence: str
    section: str  # the anchor of the section that shows more

    @property
    def text(self) -> str:
        return f"{self.claim} {self.evidence}".strip()


def quoted(name: object) -> str:
    return f"“{printable(name)}”"


def listed(names: Iterable[object], most: int = 4) -> str:
    """Quoted names as a phrase, cut short after `most`."""
    parts = [quoted(name) for name in names]
    if len(parts) > most + 1:
        parts[most:] = [f"{len(parts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def spoken(metric: AnyMetric) -> str:
    """A metric's title as it is written within a sentence."""
    title = printable(metric.title)
    keeps_capital = metric.title == metric.name or title.startswith(("Youden", "Brier", "Gini"))
    return title if keeps_capital or not title[1:2].islower() else title[0].lower() + title[1:]


def estimated(row: Mapping[str, Any], places: int | None = None) -> str:
    """A value with its interval, where it has one."""
    places = places or decimals(row["value"])
    interval = span(row["lower"], row["upper"], places)
    return number(row["value"], places) + (f" ({interval})" if interval else "")


def chance(p: float) -> str:
    return f"p {'' if p < 0.001 else '= '}{p_value(p)}"


def sentence(note: str) -> str:
    """One of the engine's notes, capitalised and closed."""
    return note[:1].upper() + note[1:].rstrip(".") + "."


def joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def all_of(rules: Iterable[object]) -> str:
    return " and ".join(map(printable, rules))
