"""Which days an audit looks at, and the instants at which they begin and end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Days:
    """A run of calendar days, both ends included."""

    first: date
    last: date

    @classmethod
    def ending(cls, last: date, length: int) -> "Days":
        return cls(last - (length - 1) * DAY, last)

    def __iter__(self) -> Iterator[date]:
        return (self.first + step * DAY for step in range(len(self)))

    def __len__(self) -> int:
        return max(0, (self.last - self.first).days + 1)

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"

    def instants(self, timezone: str) -> tuple[datetime, datetime]:
        """The first instant inside and the first one after, in UTC. A day may last 23 or 25 hours."""
        start, end = (
            datetime.combine(day, time(), ZoneInfo(timezone)).astimezone(UTC) for day in (self.first, self.last + DAY)
        )
        return start, end


@dataclass(frozen=True)
class Window:
    """The `[window]` table of a config, with lengths in days."""

    length: int = 1
    label_delay: int = 0
    timezone: str = "UTC"
    stored_timezone: str = "UTC"
    reference: int | Days = 28
    min_rows: int = 100
    label_patience: int = 7  # days without new labels, before that is an error

    def today(self) -> date:
        return datetime.now(ZoneInfo(self.timezone)).date()

    def default_day(self) -> date:
        """The last whole day whose labels should have come."""
        return self.today() - (1 + self.label_delay) * DAY

    def days(self, day: date) -> Days:
        return Days.ending(day, self.length)

    def reference_days(self, day: date, accepted: Days | None = None) -> Days:
        """What the window is compared with: nothing from before a level that the user accepted."""
        if isinstance(self.reference, Days):
            return self.reference
        rolling = Days.ending(self.days(day).first - DAY, self.reference)
        if accepted is None:
            return rolling
        return Days(max(rolling.first, accepted.first), max(rolling.last, accepted.last))


@dataclass(frozen=True)
class Cut:
    """The rows whose `time` falls on some days. With no days, that is all rows."""

    time: str = ""
    spans: Sequence[Days] = ()
    window: Window = Window()

    @property
    def widened(self) -> list[Days]:
        """Every date that these days' instants can bear, in whatever zone they were written down."""
        ends = (days.instants(self.window.timezone) for days in self.spans)
        return [Days((start - DAY / 2).date(), (end + timedelta(hours=14)).date()) for start, end in ends]

    def bounds(self, *, dates: bool, zoned: bool) -> list[tuple[date, date]]:
        """Where each span starts and ends, in a column's own terms: a filter on a bare column is pushed down."""
        if dates:
            return [(days.first, days.last + DAY) for days in self.spans]
        stored = ZoneInfo(self.window.stored_timezone)

        def written(instant: datetime) -> datetime:
            return instant if zoned else instant.astimezone(stored).replace(tzinfo=None)

        ends = (days.instants(self.window.timezone) for days in self.spans)
        return [(written(start), written(end)) for start, end in ends]
