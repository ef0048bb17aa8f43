"""What a run has to tell people: a new failure with its likeliest cause, an error, a recovery, a failure let go."""

from collections.abc import Iterable

from polareval.audit.history.store import History
from polareval.audit.outputs.alerts import Alert
from polareval.audit.result import AuditResult, Check, Key

_MOST_LINES = 8


class News:
    """Follows a run, which may judge old days again, and tells only what people have not heard."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._latest = history.get(history.nights[-1].day) if history.nights else None
        self._told = _failing(self._latest)
        self._back: dict[Key, tuple[AuditResult, Check]] = {}

    def of(self, result: AuditResult) -> list[Alert]:
        """For a result that is about to be stored. Recoveries wait for `at_the_end`, as a later day may undo them."""
        day, stored, alerts = str(result.date), self._history.get(result.date), []
        overtaken = self._latest is not None and self._latest.date > result.date
        if result.errors and not (stored and stored.errors and (overtaken or stored.errors == result.errors)):
            alerts.append(["warning", day, _lines("Error", result.errors)])
        if self._history.keeps(result):
            return alerts
        heard = self._told | _failing(stored) | _failing(self._history.before(result.date))
        if new := [check for check in result.failed if check.key not in heard]:
            text = _lines("New failure", (check.reason for check in new))
            if result.diagnosis and result.diagnosis.cause and result.diagnosis.check.since == result.date:
                text = f"{text}\nLikeliest cause: {result.diagnosis.cause} {result.diagnosis.advice}"
            alerts.append(["failure", day, text])
            self._told |= {check.key for check in new}
        released = {check.key: check.reason for check in result.released if check.key in self._told}
        if released and not result.accepted:  # whoever accepts knows it
            alerts.append(["info", day, _lines("Let go", released.values())])
        self._told -= released.keys()
        for check in result.judged:
            if check.status == "pass" and check.key in self._told:
                self._back.setdefault(check.key, (result, check))
            elif check.status == "fail" and check.key in self._back and check.since != result.date:
                del self._back[check.key]
        return alerts

    def at_the_end(self) -> list[Alert]:
        latest = self._history.get(self._history.nights[-1].day) if self._history.nights else None
        if latest is None:
            return []
        standing = {held.check.key for held in latest.held if held.failing}
        back = [pair for key, pair in self._back.items() if key not in standing]
        whole = latest.status in ("pass", "pending") and not latest.unjudged
        if back:
            text = f"{_lines('Recovered', (check.reason for _, check in back))}\n{latest.verdict}"
            return [["success" if whole else "info", str(max(result.date for result, _ in back)), text]]
        if whole and self._latest and self._latest.status == "error":
            return [["success", str(latest.date), f"Recovered: the audit runs again. {latest.verdict}"]]
        return []


def _failing(result: AuditResult | None) -> set[Key]:
    """Not those that only warn or are waived, of which nobody was told."""
    return {held.check.key for held in result.held if held.failing and held.check.status == "fail"} if result else set()


def _lines(heading: str, sentences: Iterable[str]) -> str:
    lines = [f"{heading}: {sentence}" for sentence in sentences]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES:,} more, in the report."]
    return "\n".join(lines)
