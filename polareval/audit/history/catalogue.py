"""A line for each stored night, so that a run opens only the few results that it needs. It can always be rebuilt."""

from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec

from polareval.audit.history.memory import fingerprint
from polareval.audit.result import AuditResult
from polareval.audit.window import Days

NAME = "nights.json"
_MOST_EVENTS = 3


class Entry(msgspec.Struct, omit_defaults=True):
    day: date
    status: str  # a result's, or "lost" where the result is gone or damaged
    size: int = 0  # of result.json, by which a change to it is noticed
    name: str = ""
    verdict: str = ""
    page: str = ""
    events: list[str] = []
    waiting: bool = False
    labelled_to: date | None = None
    accepted: Days | None = None
    inherited: str | None = None  # the fingerprints of the failures that it started from, and that it hands on
    standing: str = ""
    failed_rerun: bool = False

    @classmethod
    def of(cls, result: AuditResult, size: int) -> "Entry":
        new = [check for check in result.failed if check.since == result.date]
        kinds = {"New": new, "Recovered": result.recovered, "Let go": result.released}
        events = result.errors[:_MOST_EVENTS]
        events += [f"{kind}: {check.reason}" for kind, checks in kinds.items() for check in checks[:_MOST_EVENTS]]
        return cls(
            day=result.date,
            status=result.status,
            size=size,
            name=result.name,
            verdict=result.verdict,
            page=result.page,
            events=events,
            waiting=result.waiting,
            labelled_to=result.labelled_to,
            accepted=result.window if result.accepted else None,
            inherited=result.inherited,
            standing=fingerprint(result.held),
        )


def read(folder: Path) -> dict[date, Entry]:
    with suppress(OSError, msgspec.DecodeError):
        return {entry.day: entry for entry in msgspec.json.decode((folder / NAME).read_bytes(), type=list[Entry])}
    return {}


def content(entries: list[Entry]) -> bytes:
    """A night to a line, which keeps a history in git small."""
    return b"[\n" + b",\n".join(map(msgspec.json.encode, entries)) + b"\n]\n"
