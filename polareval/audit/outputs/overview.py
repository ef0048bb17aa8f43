"""One page for several audits, on which one that has stopped running stays in sight."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from urllib.parse import quote

import msgspec

from polareval.atomic import write_whole
from polareval.audit.config import load_config
from polareval.audit.history.catalogue import Entry
from polareval.audit.history.store import History
from polareval.audit.outputs.pages import TONES
from polareval.audit.window import Days
from polareval.errors import PolarevalError
from polareval.report import render

_NIGHTS = 14
_ORDER = ["error", "stopped", "fail", "pending", "pass"]


class _Known(msgspec.Struct):
    """An audit that has been on the page. Paths start at the page's folder."""

    name: str
    history: str | None = None


@dataclass(frozen=True)
class _Line:
    name: str
    state: str
    lines: list[str]
    link: str | None
    nights: dict[date, Entry]


def write_overview(page: Path, configs: Sequence[Path], broken: Mapping[Path, str]) -> None:
    """`configs` were just run, and the `broken` ones stored nothing. A file beside the page remembers the others."""
    folder, register, known = page.absolute().parent, page.with_name(f".{page.stem}.json"), dict[str, _Known]()
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(register.read_bytes(), type=dict[str, _Known])
    run = {Path(os.path.relpath(path, folder)).as_posix(): path for path in configs}
    for name, path in run.items():
        known.setdefault(name, _Known(path.stem))
        with suppress(PolarevalError):
            config = load_config(path)
            known[name] = _Known(config.name, Path(os.path.relpath(config.output, folder)).as_posix())
    # An audit is retired by removing its history.
    known = {
        name: one for name, one in known.items() if name in run or (one.history and (folder / one.history).is_dir())
    }
    lines = [_line(folder, one, run.get(name), broken) for name, one in known.items()]
    last = max((day for line in lines for day in line.nights), default=date.today())
    context = {
        "title": "Audits",
        "audits": sorted(lines, key=lambda line: (_ORDER.index(line.state), line.name)),
        "days": list(Days.ending(last, _NIGHTS)),
        "totals": {state: count for state in _ORDER if (count := sum(line.state == state for line in lines))},
        "tones": TONES | {"stopped": "warning"},
    }
    html = render.page("audit/overview.html.j2", context)
    write_whole({page: html.encode(), register: msgspec.json.encode(known)})


def _line(folder: Path, audit: _Known, config: Path | None, broken: Mapping[Path, str]) -> _Line:
    nights, latest = dict[date, Entry](), None
    with suppress(OSError, PolarevalError):
        history = History(folder / audit.history) if audit.history else None
        nights = {entry.day: entry for entry in history.nights} if history else {}
        latest = history.get(max(nights)) if history and nights else None
    lines = [f"{latest.date}: {latest.verdict}", *latest.errors[:2]] if latest else ["Nothing is stored."]
    standing = [*latest.failed, *latest.unjudged] if latest else []
    lines += [f"Failing since {check.since}: {check.reason}" for check in standing[:3]]
    state = "error" if latest is None else "fail" if standing and latest.status == "pending" else latest.status
    if config is None:
        state, lines = "stopped", ["It was not part of the last run.", *lines]
    elif config in broken:
        state, lines = "error", [broken[config], *lines]
    return _Line(audit.name, state, lines, quote(audit.history) if audit.history and nights else None, nights)
