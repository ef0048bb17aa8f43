"""Turn Vega-Lite into SVG. This module imports nothing slow, so that a command can start it first."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_WORKER = """
import json, signal, sys, vl_convert
signal.signal(signal.SIGINT, signal.SIG_IGN)
xy = {side: {"field": side, "type": "quantitative"} for side in "xy"}
vl_convert.vegalite_to_svg({"data": {"values": [{"x": 0, "y": 0}]}, "mark": "line", "encoding": xy})
for line in sys.stdin:
    print(json.dumps(vl_convert.vegalite_to_svg(line, allowed_base_urls=[])), flush=True)
"""
_worker: ContextVar[subprocess.Popen[str] | None] = ContextVar("worker", default=None)


def svg(spec: dict[str, Any]) -> str:
    worker = _worker.get()
    if worker and worker.stdin and worker.stdout:
        print(json.dumps(spec), file=worker.stdin, flush=True)
        return str(json.loads(worker.stdout.readline()))
    import vl_convert

    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


@contextmanager
def head_start() -> Iterator[None]:
    """Within this, charts are drawn by another process, which starts while the caller reads and measures rows.

    Starting the JavaScript engine is a quarter of a report's time, and it holds the GIL, so a thread would not do.
    """
    command = [sys.executable, "-P", "-c", _WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        token = _worker.set(worker)
        try:
            yield
        finally:
            _worker.reset(token)
            worker.kill()
