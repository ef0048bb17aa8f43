"""The folder of stored nights: a day appears whole or not at all, and one run writes at a time."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date
from pathlib import Path

import filelock
import polars as pl

from polareval.atomic import write_whole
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
    return checks_frame(History(Path(dir)).results)


class History:
    """The nights stored in a folder. Only the one that `History.locked` gives may be written to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # No portable call swaps two folders. While a rerun has the old day moved aside, that is the day.
        names = {path.name.removesuffix(".old").lstrip(".") for path in folder.glob(f".{_DAYS}.old")}
        names |= {path.name for path in folder.glob(_DAYS)}
        self._nights = {result.date: result for result in map(self._read, names) if result}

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
                _tidy(folder)
            except filelock.Timeout:
                raise PolarevalError(f'Another run has held "{folder}" for an hour. End it.') from None
            except OSError as error:
                raise PolarevalError(f'Cannot write to "{folder}": {error.strerror}.') from error
            history = cls(folder)
            if other := next((result.name for result in history.results if result.name != name), None):
                raise PolarevalError(
                    f'"{folder}" holds the history of the audit "{other}". '
                    f'Give "{name}" a folder of its own, with `dir` under [output].'
                )
            yield history

    @property
    def results(self) -> list[AuditResult]:
        return [self._nights[day] for day in sorted(self._nights)]

    def get(self, day: date) -> AuditResult | None:
        return self._nights.get(day)

    def before(self, day: date) -> AuditResult | None:
        return self.get(max((other for other in self._nights if other < day), default=date.min))

    def accepted(self, day: date) -> Days | None:
        """The window of the last night, up to this one, whose level the user accepted."""
        nights = [result for result in self.results if result.accepted and result.date <= day]
        return nights[-1].window if nights else None

    def keeps(self, result: AuditResult) -> bool:
        """Whether the day's stored result is worth more than this one, a rerun that went wrong."""
        stored = self.get(result.date)
        return stored is not None and _worth(stored) > _worth(result)

    def store(self, result: AuditResult, files: Mapping[str, bytes]) -> None:
        """Replace the day with the result and its files, unless a better result would be lost."""
        day, text = self.folder / str(result.date), result.to_json().encode()
        if self.keeps(result):
            write_whole({day / FAILED_RERUN: text})
            return
        new, old = (day.with_name(f".{day.name}.{ending}") for ending in ("new", "old"))
        try:
            write_whole({new / name: content for name, content in {**files, "result.json": text}.items()})
            _flush(new)
            if day.exists():
                day.rename(old)
            new.rename(day)
            _flush(self.folder)
        except (OSError, PolarevalError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            raise PolarevalError(f'Cannot store the result in "{day}": {cause}.') from error
        finally:
            _tidy(self.folder)
        result.folder = day
        self._nights[result.date] = result

    def _read(self, day: str) -> AuditResult | None:
        for name in (day, f".{day}.old", day):  # the third look is for a swap that ended after the first
            try:
                return AuditResult.read(self.folder / name / "result.json")
            except FileNotFoundError:
                continue
            except (OSError, ValueError, KeyError, TypeError):
                break
        log.warning('"%s" has no readable result.json, so it counts as missed.', self.folder / day)
        return None


def _worth(result: AuditResult) -> tuple[bool, bool]:
    return result.status != "error", any(check.status != "skipped" for check in result.judged)


def _tidy(folder: Path) -> None:
    """Finish or undo whatever a run left half done."""
    for old in folder.glob(f".{_DAYS}.old"):
        day = folder / old.name.removesuffix(".old").lstrip(".")
        if day.exists():
            for theirs in (path for path in old.iterdir() if not _OURS.fullmatch(path.name)):
                theirs.rename(day / theirs.name)  # a rerun replaces our files, not those put beside them
            shutil.rmtree(old, ignore_errors=True)
        else:
            old.rename(day)
    for new in folder.glob(f".{_DAYS}.new"):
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
