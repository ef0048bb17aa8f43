"""Synthetic nights, an audit to run on them, and a webhook that listens for its alerts."""

import json
import sys
import threading
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import polareval as pe
from polareval.cli import main

START = datetime(2026, 3, 1, tzinfo=UTC)
CHANGE = '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02'


def make_nights(days=10, rows=600, broken=(), where=None, start=START, seed=0):
    """Days 1, 2, ... of March 2026. On `broken` days `gbm` is noise, in the region `where` or in all."""
    random = np.random.default_rng(seed)
    day = np.repeat(np.arange(days), rows)
    label = random.random(len(day)) < 0.4
    region = random.choice(["east", "west"], len(day))
    blind = np.isin(day + 1, list(broken)) & ((region == where) | (where is None))
    gbm, logit = (
        1 / (1 + np.exp(-random.normal(size=len(day)) - 1.6 * (label - 0.5) * works)) for works in (~blind, 1)
    )
    seconds = day * 86400 + random.integers(0, 86400, len(day))
    frame = pl.DataFrame({"at": seconds, "region": region, "y": label.astype(int), "gbm": gbm, "logit": logit})
    return frame.with_columns(at=start + pl.duration(seconds="at"))


class Audit:
    """A folder with a config and its data. Days are given by their number in March 2026."""

    def __init__(self, folder):
        self.folder, self.config, self.output = folder, folder / "audit.toml", folder / "audits"

    def write(self, frame=None, rules=CHANGE, *, data="", window='reference = "4d"', more="", **keys):
        self.folder.mkdir(parents=True, exist_ok=True)
        if frame is not None:
            frame.write_parquet(self.folder / "rows.parquet")
        keys = {"source": "rows.parquet", "label": "y", "score": "gbm", "time": "at"} | keys
        formats = keys.pop("formats", [])
        roles = "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None)
        self.config.write_text(
            f'name = "churn"\n[data]\n{roles}\n{data}\n[window]\n{window}\n{rules}\n'
            f"[output]\nformats = {formats}\n{more}\n"
        )
        return self

    @staticmethod
    def day(number):
        return date(2026, 3, 1) + timedelta(number - 1)

    def run(self, day, since=None, **options):
        return pe.run_audit(self.config, self.day(day), since=since and self.day(since), **options)

    def statuses(self, *days):
        return [self.run(day).status for day in days]

    def stored(self, day):
        return json.loads((self.output / str(self.day(day)) / "result.json").read_text())

    def command(self, day):
        return [sys.executable, "-m", "polareval", "audit", str(self.config), "--date", str(self.day(day))]


@pytest.fixture(scope="session")
def nights():
    return make_nights


@pytest.fixture
def audit(tmp_path):
    return Audit(tmp_path)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["polareval", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(exit_code=ended.value.code or 0, stdout=stdout, stderr=stderr)

    return run


@pytest.fixture
def webhook(monkeypatch):
    """A server on loopback whose address, with a secret in it, is in the variable ALERTS."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.messages.append(message)
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Receiver)
    server.messages, server.status, server.config = [], 200, '[notify]\nurls_env = "ALERTS"'
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("ALERTS", f"json://127.0.0.1:{server.server_port}/hooks/T0kenS3cret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()
