"""Tell people what changed: a new failure, an error or a recovery, through Apprise."""

import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from polareval.atomic import write_whole
from polareval.audit.secrets import secret
from polareval.errors import PolarevalError

log = logging.getLogger(__name__)

Alert = list[str]  # its kind, its day and its text
# By Apprise's names for them, the gravest first.
_KINDS = {"failure": "failed", "warning": "could not run", "info": "partly recovered", "success": "recovered"}
_MOST_LINES, _MOST_ALERTS, _TIMEOUT = 8, 10, 60
_MENTION = re.compile(r"@(?=everyone|here|channel|all\b)|<(?=[@!])")  # a segment's name must not call a whole chat


class Outbox:
    """Alerts wait in a file until one is delivered: a failure is new only once, so none may be lost."""

    def __init__(self, name: str, variable: str | None, folder: Path | None = None) -> None:
        self._name, self._variable = name, variable
        self._path = folder / "unsent-alerts.json" if folder and variable else None
        self._alerts: list[Alert] = []
        if self._path:
            with suppress(OSError, ValueError):
                self._alerts = json.loads(self._path.read_bytes())

    def add(self, alerts: Iterable[Alert]) -> None:
        self._alerts += [alert for alert in alerts if alert not in self._alerts]
        if self._path and self._alerts:
            with suppress(PolarevalError):  # a full disk is the very thing to be told about
                write_whole({self._path: json.dumps(_worth_sending(self._alerts), indent=2).encode()})

    def send(self) -> list[str]:
        """Send all that waits as one message, and return whatever went wrong."""
        if not self._variable:
            return []
        try:
            alerts = _worth_sending(self._alerts)
            ending = f"\n\nSee {self._path.with_name('index.html')}" if self._path else ""
            sent, problems = _deliver(self._name, secret(self._variable), alerts, ending)
        except PolarevalError as error:
            sent, problems = False, [str(error)]
        if sent and self._path:
            with suppress(OSError):
                self._path.unlink()
        opening = "An alert could not be sent." if self._alerts else "Alerts will not work."
        again = " The next run will try again." * bool(self._alerts and self._path and not sent)
        return [f"{opening} {problem}{again}" for problem in problems]


def _deliver(name: str, urls: str, alerts: list[Alert], ending: str) -> tuple[bool, list[str]]:
    try:
        import apprise
    except ImportError:
        raise PolarevalError("They need Apprise: pip install apprise") from None
    # Its log quotes addresses and servers' replies, so only the names of services are passed on.
    theirs = logging.getLogger("apprise")
    was_disabled, theirs.disabled = theirs.disabled, True
    try:
        services = apprise.Apprise()
        problems = [] if services.add(urls) else ["Apprise does not understand one of the addresses."]
        if not alerts or not services:
            return False, problems
        # By default Apprise sends a message whole, and a service refuses one that is too long, night after night.
        for service in services:
            if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
                service.overflow_mode = apprise.OverflowMode.SPLIT
        # A recovery leads only if nothing else happened on the last day.
        last_day = max(day for _, day, _ in alerts)
        kind = min((kind for kind, day, _ in alerts if day == last_day), key=list(_KINDS).index)
        body = "\n\n".join(text if day == last_day else f"{day}\n{text}" for _, day, text in alerts[::-1]) + ending
        outcome = services.notify(
            title=f"Audit {name} {_KINDS[kind]} on {last_day}",
            body=_MENTION.sub("\\g<0>\u200b", body),
            notify_type=kind,
            body_format=apprise.NotifyFormat.TEXT,
            timeout=_TIMEOUT,
        )
    finally:
        theirs.disabled = was_disabled
    return any(outcome), problems + [f"{one.name} did not take it." for one in outcome if not one]


def _worth_sending(alerts: list[Alert]) -> list[Alert]:
    """The latest alerts, where a long run of errors never crowds out a failure."""
    kept = [alert for alert in alerts[:-_MOST_ALERTS] if alert[0] == "failure"]
    return kept[:_MOST_ALERTS] + alerts[-_MOST_ALERTS:]
