"""A day is stored whole or not at all, whatever happens to the run."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polareval as pe
from polareval.audit.history import store as history
from tests.audit import format_1

STORED = Path(__file__).parent / "history_v1"

# Stores a rerun of day 5 in one child after another, each killed one file operation later than the last.
KILLER = """
import os, shutil, signal, sys
from pathlib import Path
from polareval.audit.history.store import History

def store(folder, step):
    with History.locked(folder, "churn") as history:
        result = history.get(history.nights[0].day)
        result.notes = ["second"]
        steps = iter(range(step, -1, -1))
        def count(event, _):
            if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir") and not next(steps):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        history.store(result, {"metrics.parquet": b"second", "report.html": b"second"})
        os._exit(0)

original = Path(sys.argv[1])
for step in range(100):
    folder = shutil.copytree(original, original.with_name(f"killed-{step}"))
    if not (child := os.fork()):
        store(folder, step)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        break
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_kill_9_at_any_step_leaves_the_old_day_or_the_new(audit, nights):
    audit.write(nights()).run(5)
    first = contents(audit.output / "2026-03-05")
    subprocess.run([sys.executable, "-c", KILLER, audit.output], check=True)
    seen = []
    for folder in audit.folder.glob("killed-*"):
        assert pe.audit_history(folder)["status"].to_list() == ["pass"]  # even before any clearing up
        with history.History.locked(folder, "churn"):
            pass
        found = contents(folder / "2026-03-05")
        second = json.loads(found["result.json"])["notes"] == ["second"]
        assert found == first or (second and found["report.html"] == found["metrics.parquet"] == b"second")
        assert {path.name for path in folder.iterdir()} <= {"2026-03-05", "index.html", "nights.json", ".lock"}
        seen.append(second)
    assert seen.count(False) > 5 and seen.count(True) > 1


def test_a_disk_that_fills_up_keeps_the_old_day_and_still_alerts(audit, nights, webhook):
    audit.write(nights(), more=webhook.config).run(5)
    before = contents(audit.output / "2026-03-05")

    def no_room():  # a write past this size fails part of the way through, as on a full disk
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))

    command = [sys.executable, "-B", *audit.command(5)[1:]]
    done = subprocess.run(command, preexec_fn=no_room, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert contents(audit.output / "2026-03-05") == before
    assert {path.name for path in audit.output.iterdir()} <= {"2026-03-05", "index.html", "nights.json", ".lock"}
    assert "Cannot store the result" in webhook.messages[0]["message"]


def test_runs_at_once_take_turns_and_alert_once(audit, nights, webhook):
    audit.write(nights(broken=[6]), more=webhook.config)
    with history.History.locked(audit.output, "churn"):
        runs = [subprocess.Popen(audit.command(day), stderr=subprocess.PIPE, text=True) for day in (6, 6)]
        assert all("Waiting for another run" in run.stderr.readline() for run in runs)
    assert [run.communicate() and run.returncode for run in runs] == [1, 1]
    assert pe.audit_history(audit.output)["status"].to_list() == ["fail"]
    assert len(webhook.messages) == 1


def test_a_run_that_hangs_does_not_silence_the_next(audit, nights, webhook, monkeypatch):
    audit.write(nights(), more=webhook.config)
    monkeypatch.setattr(history, "PATIENCE", 0.01)
    holder = f"import filelock; l = filelock.FileLock({str(audit.output / '.lock')!r}); l.acquire(); input('held')"
    with subprocess.Popen([sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.read(4)
        assert audit.run(5).status == "error"
        other.communicate(b"\n")
    assert "Another run has held" in webhook.messages[0]["message"]


def test_a_rerun_replaces_all_of_our_files_and_nobody_elses(audit, nights):
    assert audit.write(nights(broken=[5]), formats=["html"]).run(5).status == "fail"
    (audit.output / "2026-03-05" / "notes.txt").write_text("Asked the data team.")
    assert audit.write(nights()).run(5).status == "pass"
    assert sorted(contents(audit.output / "2026-03-05")) == ["metrics.parquet", "notes.txt", "result.json"]
    assert pe.audit_history(audit.output)["status"].to_list() == ["pass"]


def test_a_rerun_that_cannot_run_keeps_the_good_result_and_says_why(audit, nights):
    audit.write(nights()).run(5)
    good = contents(audit.output / "2026-03-05")
    assert audit.write(nights().drop("gbm")).run(5).status == "error"
    found = contents(audit.output / "2026-03-05")
    assert 'no column "gbm"' in json.loads(found.pop("failed-rerun.json"))["errors"][0]
    assert found == good


def test_two_audits_cannot_share_a_folder(audit, nights):
    audit.write(nights()).run(5)
    audit.config.write_text(audit.config.read_text().replace("churn", "fraud"))
    assert "a folder of its own" in audit.run(5).errors[0]
    assert audit.stored(5)["name"] == "churn"


def test_a_damaged_day_counts_as_missed_and_can_be_filled(audit, nights, caplog):
    audit.write(nights()).run(6, since=5)
    (audit.output / "2026-03-05" / "result.json").write_text("{")
    assert pe.audit_history(audit.output).height == 1
    assert "no readable result.json" in caplog.text
    audit.run(6, since=5)
    assert audit.stored(5)["status"] == "pass"


def test_a_newer_format_is_refused_and_not_overwritten(audit, nights):
    audit.write(nights()).run(5)
    (audit.output / "2026-03-05" / "result.json").write_text('{"format_version": 3}')
    assert "Upgrade polareval" in audit.run(5).errors[0]
    assert audit.stored(5) == {"format_version": 3}


def test_a_missing_folder_is_not_an_empty_history(tmp_path):
    with pytest.raises(pe.PolarevalError, match="There is no folder"):
        pe.audit_history(tmp_path / "audist")


def test_history_in_format_1_opens_and_carries_on(audit, nights):
    """The fixture is never rebuilt: it stands for what users have on disk."""
    shutil.copytree(STORED, audit.output)
    checks = pe.audit_history(audit.output)
    assert checks.group_by("date", maintain_order=True).first()["audit_status"].to_list() == [
        "pass",
        "fail",
        "error",
    ]
    assert pl.read_parquet(audit.output / "2026-03-05" / "metrics.parquet")["metric"].is_in(["roc_auc"]).any()
    rules = '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\n[[rules]]\nmetric = "score_psi"\nmax = 0.2'
    broken = nights(12, broken=range(6, 13)).with_columns(pl.col("gbm") ** 3)
    result = audit.write(broken, rules, formats=["html"]).run(12)
    assert result.checks.select("status", "since").rows() == [("fail", date(2026, 3, 6))] * 2
    assert not [note for note in result.notes if "report" in note]


def test_every_kind_of_failure_in_format_1_opens_whole_stands_and_recovers(audit):
    shutil.copytree(STORED.with_name("history_v1_full"), audit.output)
    as_read = pl.read_parquet(audit.output / "as_read.parquet")
    assert_frame_equal(pe.audit_history(audit.output).select(as_read.columns), as_read)
    audit.config.write_text(format_1.CONFIG)
    stored = {path: path.read_bytes() for path in audit.output.glob("*/*")}
    result = audit.run(20, data=format_1.rows())  # whose own reference is broken throughout
    assert {check.kind for check in result.failed} == {"limit", "change", "baseline", "drift", "presence"}
    assert {check.since for check in result.failed} == {date(2026, 3, 9)}
    assert {check.kind for check in audit.run(21, data=format_1.rows(mended=21)).recovered} == {
        check.kind for check in result.failed
    }
    assert stored == {path: path.read_bytes() for path in stored}
    assert "2026-03-09/failed-rerun.json" in (audit.output / "index.html").read_text()
