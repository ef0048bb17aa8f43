"""The folder of stored nights: a day appears whole or not at all, and one run writes at a time."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path

import filelock
import msgspec
import polars as pl
from msgspec.structs import replace

from polareval.atomic import write_whole
from polareval.audit.history import catalogue
from polareval.audit.history.catalogue import Entry
from polareval.audit.result import AuditResult, checks_frame
from polareval.audit.window import Days
from polareval.errors import PolarevalError

log = logging.getLogger(__name__)

FAILED_RERUN = "failed-rerun.json"
PATIENCE = 3600  # seconds to wait for another run; one that hangs must not silence every later night
_OURS = re.compile(r"(result|failed-rerun)\.json|metrics\.parquet|report\.(html|pdf)|\.polareval-.*")
_DAYS = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def audit_history(dir: str | os.PathLike[str]) -> pl.DataFrame:
    """Every stored night's checks as one frame, oldest first."""
    if not Path(dir).is_dir():
        raise PolarevalError(f'There is no folder "{dir}". Give the `dir` under [output] in the config.')
    history = History(Path(dir))
    return checks_frame(filter(None, (history.get(entry.day) for entry in history.nights)))


class History:
    """The nights stored in a folder. Only the one that `History.locked` gives may be written to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: list[str] = []  # a sentence for each result that cannot be read
        self._results: dict[date, AuditResult] = {}
        self.entries = catalogue.read(folder)
        found = set()
        # No portable call swaps two folders. While a rerun has the old day moved aside, that is the day.
        for name in os.listdir(folder):  # noqa: PTH208
            if match := re.fullmatch(rf"\.?({_DAYS})(\.old)?", name):
                with suppress(ValueError):
                    found.add(date.fromisoformat(match[1]))
        earliest, standing = min(found, default=date.max), ""
        known, self.entries = self.entries, {}
        for day in sorted(found | {day for day in known if day > earliest}):  # old nights may be cleared away
            entry = self.entries[day] = known.get(day) or Entry(day, "lost")
            if day not in found:
                entry.status, entry.size = "lost", 0
            elif entry.status == "lost" or entry.size != self._size(day):
                self._read(day)
            entry = self.entries[day]
            entry.inherited = standing if entry.inherited is None else entry.inherited  # format 1 does not say
            standing = entry.standing if entry.status != "lost" or day in known else standing

    @classmethod
    @contextmanager
    def locked(cls, folder: Path, name: str) -> Iterator["History"]:
        """Wait for other runs, clear up after any that was killed, and hold the folder."""
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(folder / ".lock")
                try:
                    stack.enter_context(lock.acquire(blocking=False))
                except filelock.Timeout:
                    log.info("Waiting for another run of this audit to end")
                    stack.enter_context(lock.acquire(timeout=PATIENCE))
                _tidy(folder, _DAYS)
            except filelock.Timeout:
                raise PolarevalError(f'Another run has held "{folder}" for an hour. End it.') from None
            except OSError as error:
                raise PolarevalError(f'Cannot write to "{folder}": {error.strerror}.') from error
            history = cls(folder)
            if other := next((entry.name for entry in history.nights if entry.name != name), None):
                raise PolarevalError(
                    f'"{folder}" holds the history of the audit "{other}". '
                    f'Give "{name}" a folder of its own, with `dir` under [output].'
                )
            yield history

    @property
    def nights(self) -> list[Entry]:
        """Those that have a result, oldest first."""
        return [entry for entry in self.entries.values() if entry.status != "lost"]

    def get(self, day: date) -> AuditResult | None:
        if day not in self._results and day in self.entries and self.entries[day].status != "lost":
            self._read(day)
        return self._results.get(day)

    def before(self, day: date) -> AuditResult | None:
        return next(filter(None, (self.get(other) for other in reversed(self.entries) if other < day)), None)

    def accepted(self, day: date) -> Days | None:
        """The window of the last night, up to this one, whose level the user accepted."""
        return next((one.accepted for one in reversed(self.entries.values()) if one.accepted and one.day <= day), None)

    def keeps(self, result: AuditResult) -> bool:
        """Whether the day's stored result is worth more than this one, a rerun that went wrong."""
        stored = self.get(result.date)
        if stored is None:
            return False
        if stored.waiting:  # it has no verdict to lose, but a failure may have begun on it
            return bool(result.errors) and not (result.judged or result.watched)
        if stored.status != "error":
            return result.status == "error" or result.waiting
        had, has = (any(check.decided for check in one.judged) for one in (stored, result))
        return bool(result.errors) and had and not has

    def store(self, result: AuditResult, files: Mapping[str, bytes]) -> None:
        """Replace the day with the result and its files, unless a better result would be lost."""
        day, text = self.folder / str(result.date), result.to_json().encode()
        if self.keeps(result):
            write_whole({day / FAILED_RERUN: text})
            self.entries[result.date].failed_rerun = True
            return
        new, old = (day.with_name(f".{day.name}.{ending}") for ending in ("new", "old"))
        try:
            write_whole({new / name: content for name, content in {**files, "result.json": text}.items()})
            _flush(new)
            if (day / "result.json").exists() and self.get(result.date) is None:
                (day / "result.json").replace(day / "damaged-result.json")
            if day.exists():
                day.rename(old)
            new.rename(day)
            _flush(self.folder)
        except (OSError, PolarevalError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            raise PolarevalError(f'Cannot store the result in "{day}": {cause}.') from error
        finally:
            if old.exists() or new.exists():
                _tidy(self.folder, day.name)
        self._enter(result, len(text))

    def amend(self, result: AuditResult) -> None:
        """Replace a stored day's result.json, and leave its reports."""
        text, failed_rerun = result.to_json().encode(), self.entries[result.date].failed_rerun
        write_whole({self.folder / str(result.date) / "result.json": text})
        self._enter(result, len(text))
        self.entries[result.date].failed_rerun = failed_rerun

    def write_catalogue(self) -> None:
        write_whole({self.folder / catalogue.NAME: catalogue.content(list(self.entries.values()))})

    def _enter(self, result: AuditResult, size: int) -> None:
        result.folder, self._results[result.date] = self.folder / str(result.date), result
        in_order = result.date in self.entries or result.date > next(reversed(self.entries), date.min)
        self.entries[result.date] = Entry.of(result, size)
        if not in_order:
            self.entries = dict(sorted(self.entries.items()))

    def _size(self, day: date) -> int | None:
        with suppress(OSError):
            return os.stat(f"{self.folder}/{day}/result.json").st_size  # noqa: PTH116
        return None

    def _read(self, day: date) -> None:
        old, cause = self.entries[day], "there is no such file"
        for name in (str(day), f".{day}.old", str(day)):  # the third look is for a swap that ended after the first
            path = self.folder / name / "result.json"
            try:
                result, size = AuditResult.read(path), path.stat().st_size
            except FileNotFoundError:
                continue
            except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
                cause = str(error)
                break
            self._results[day], entry = result, Entry.of(result, size)
            inherited = old.inherited if entry.inherited is None else entry.inherited
            self.entries[day] = replace(entry, inherited=inherited, failed_rerun=path.with_name(FAILED_RERUN).exists())
            return
        old.status = "lost"
        self.damaged.append(f'"{path}" cannot be read ({cause}): with no readable result.json, {day} counts as missed.')
        log.warning("%s", self.damaged[-1])


def _tidy(folder: Path, days: str) -> None:
    """Finish or undo whatever a run left half done."""
    for old in folder.glob(f".{days}.old"):
        day = folder / old.name.removesuffix(".old").lstrip(".")
        if day.exists():
            for theirs in (path for path in old.iterdir() if not _OURS.fullmatch(path.name)):
                theirs.rename(day / theirs.name)  # a rerun replaces our files, not those put beside them
            shutil.rmtree(old, ignore_errors=True)
        else:
            old.rename(day)
    for new in folder.glob(f".{days}.new"):
        shutil.rmtree(new, ignore_errors=True)
    for draft in folder.glob(".polareval-*.part"):
        draft.unlink()


def _flush(folder: Path) -> None:
    """Make the folder's entries survive a power cut. Windows cannot open a folder to do so."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
