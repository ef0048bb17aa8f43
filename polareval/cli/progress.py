"""Show warnings, and on long work the current step, on standard error."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 2.0  # seconds before any progress shows, so that quick runs stay silent
_REMINDER = 15.0


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.step, self.started, self.done = "", time.monotonic(), threading.Event()
        self.live, self.showing = sys.stderr.isatty(), False

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.step = record.getMessage()
        else:
            self.clear()
            print(f"Warning: {record.getMessage()}", file=sys.stderr)

    def run(self) -> None:
        """A terminal gets one line that renews itself; a log gets a line for each step that lasts."""
        shown, shown_at = "", 0.0
        while not self.done.wait(0.5):
            step, seconds = self.step, time.monotonic() - self.started
            if not step or seconds < _PATIENCE:
                continue
            if self.live:
                print(f"\r\x1b[K{step[:64]} ({seconds:.0f} s)", end="", file=sys.stderr, flush=True)
                self.showing = True
            elif step != shown or seconds - shown_at > _REMINDER:
                print(f"{step} ({seconds:.0f} s)", file=sys.stderr)
                shown, shown_at = step, seconds

    def clear(self) -> None:
        if self.showing:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self.showing = False


@contextmanager
def progress() -> Iterator[None]:
    handler, log = _Progress(), logging.getLogger("polareval")
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    thread = threading.Thread(target=handler.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        handler.done.set()
        thread.join()
        handler.clear()
        log.removeHandler(handler)
        log.setLevel(level)


def finished() -> None:
    """Take the progress line away, before results are printed."""
    for handler in logging.getLogger("polareval").handlers:
        if isinstance(handler, _Progress):
            handler.step = ""
            handler.clear()
