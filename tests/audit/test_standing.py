"""A failure ends only by recovery, acceptance or a recorded change of config."""

import json
import os
import random
import shutil
import subprocess

import polars as pl
import pytest

import polareval as pe
from polareval.audit.history.store import History
from polareval.audit.result import AuditResult
from tests.audit.streams import DAY, changed, days_with, rule, stream

CHANGE = rule(max_drop=0.05)
WEST = pl.col("region") == "west"


def broken_from(day, days=20):
    return stream(days, [0.9] * (day - 1) + [0.5] * (days - day + 1), rows=400)


class Machine:
    """An audit that is put through nights, reruns, gaps, edits and errors, beside what is true of its data."""

    def __init__(self, audit, seed):
        self.audit, self.random, self.today = audit, random.Random(seed), 6
        self.healthy, self.broken = stream(60, 0.9, rows=400, seed=seed), {6}
        self.run(self.today)

    def run(self, day, rules=CHANGE, frame=lambda rows: rows, **options):
        rows = changed(self.healthy, DAY.is_in(self.broken), gbm=1 - pl.col("gbm")).filter(self.today >= DAY)
        self.audit.write(None, rules).run(day, data=frame(rows), **options)

    def advance(self, days=1):
        for _ in range(days):
            self.today += 1
            if (self.today - 1 in self.broken) != (self.random.random() < 0.25):
                self.broken.add(self.today)

    def step_night(self):
        self.advance()
        self.run(self.today, catch_up=self.random.random() < 0.3)

    def step_gap(self):
        self.advance(self.random.randint(2, 5))
        self.run(self.today)

    def step_error(self):
        self.advance()
        faults = [lambda rows: rows.drop("gbm"), lambda rows: rows.filter(self.today > DAY)]
        self.run(self.today, frame=self.random.choice(faults))

    def step_late_labels(self):
        self.advance()
        self.run(self.today, frame=lambda rows: changed(rows, self.today == DAY, y=None))

    def step_edit(self):
        self.advance()
        self.run(self.today, self.random.choice([rule(min=0.01), rule(max_drop=0.05, min_rows=9999)]))

    def step_rerun(self):
        day = self.random.randint(min(7, self.today), self.today)
        self.broken ^= {day}
        frames = [lambda rows: rows, lambda rows: rows.filter(day >= DAY), lambda rows: rows.drop("gbm")]
        self.run(day, frame=self.random.choice(frames))

    def step_accept(self):
        self.run(self.today, accept=self.random.random() < 0.5)

    def check(self):
        history, standing = History(self.audit.output), False
        for result in (history.get(entry.day) for entry in history.nights):
            failing = any(held.failing and held.check.kind == "change" for held in result.held)
            passed = [check for check in result.judged if (check.kind, check.status) == ("change", "pass")]
            if standing and not failing:
                recovered = [check for check in passed if check.value > 0.7]
                assert recovered or result.released or result.accepted, f"a failure vanished on {result.date}"
            standing = failing


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_events_loses_a_failure(audit, seed):
    machine = Machine(audit, seed)
    steps = [getattr(machine, name) for name in dir(machine) if name.startswith("step_")]
    assert days_with(audit, "fail") == [6]
    while machine.today < 45:
        machine.random.choice(steps)()
        machine.check()


def test_a_typo_in_a_models_name_lets_nothing_go(audit):
    frame = broken_from(6).with_columns(name=pl.lit("champion"))
    audit.write(frame, rule(max_drop=0.05, model="champion"), model="name").run(12, since=6)
    assert audit.write(None, rule(max_drop=0.05, model="champoin"), model="name").run(13).status == "error"
    result = audit.write(None, rule(max_drop=0.05, model="champion"), model="name").run(14)
    assert result.failed[0].since == audit.day(6)


@pytest.mark.parametrize("slip", [{"score": "copy"}, {"rules": rule(max_drop=0.05, by="region")}])
def test_a_failure_that_the_config_drops_is_named_and_stands_again_when_it_is_put_back(audit, slip):
    audit.write(broken_from(6).with_columns(copy="gbm"), CHANGE).run(12, since=6)
    result = audit.write(**{"rules": CHANGE} | slip).run(13)
    assert "ROC AUC of gbm had been failing since 2026-03-06, and is let go" in result.released[0].reason
    assert audit.write(None, CHANGE).run(14).failed[0].since == audit.day(6)


def test_a_rerun_under_another_config_says_what_it_let_go(audit):
    audit.write(broken_from(6), CHANGE).run(6)
    assert audit.write(None, rule(min=0.1)).run(6).released[0].since == audit.day(6)


def test_a_failure_that_began_on_a_waiting_night_survives_a_rerun_that_cannot_run(audit):
    frame = changed(stream(8), DAY > 5, y=None, gbm=pl.col("gbm") / 9)
    audit.write(frame, CHANGE + rule("score_psi", max=0.2)).run(6)
    assert audit.run(6, data=frame.drop("gbm")).status == "error"
    assert audit.run(8, data=frame.filter(DAY > 6)).failed[0].since == audit.day(6)


def test_a_limit_that_is_lowered_is_no_recovery(audit):
    audit.write(broken_from(6), rule(min=0.7)).run(6)
    result = audit.write(None, rule(min=0.3)).run(7)
    assert (result.status, result.recovered) == ("pass", []) and "its rule was edited" in result.released[0].reason


@pytest.mark.parametrize("source_ends", [20, 6])
def test_a_rerun_that_now_fails_reaches_the_nights_after_it(audit, source_ends):
    frame = broken_from(6)
    audit.write(changed(frame, DAY.is_between(2, 5), gbm=pl.col("gbm").shuffle(0)), CHANGE).run(12, since=6)
    assert days_with(audit, "fail") == []
    assert audit.run(6, data=frame.filter(source_ends >= DAY)).status == "fail"
    assert audit.run(13, data=frame).failed[0].since == audit.day(6)
    assert days_with(audit, "fail") == (list(range(6, 14)) if source_ends == 20 else [6, 13])


def test_a_rerun_that_now_passes_clears_the_nights_after_it(audit):
    audit.write(broken_from(6), CHANGE).run(9, since=6)
    audit.write(stream(20, 0.9, rows=400), CHANGE).run(6)
    assert days_with(audit, "pass") == [6, 7, 8, 9]


@pytest.mark.parametrize("way_out", [{"since": 6}, {"accept": True}])
def test_a_lost_history_is_an_error_until_it_is_rebuilt_or_let_go(audit, webhook, way_out):
    audit.write(broken_from(6), CHANGE, more=webhook.config).run(12, since=6)
    shutil.rmtree(audit.output)
    assert [audit.run(day, catch_up=True).status for day in (13, 14)] == ["error", "error"]
    assert "rebuild it with --since 2026-03-06" in webhook.messages[-1]["message"]
    assert audit.run(15, **way_out).status == ("fail" if "since" in way_out else "pass")


@pytest.mark.parametrize("catalogue", [True, False])
def test_a_damaged_result_is_named_and_its_failure_found_again(audit, catalogue):
    audit.write(broken_from(6), CHANGE).run(6, since=5)
    path = audit.output / "2026-03-06" / "result.json"
    path.write_text(json.dumps(audit.stored(6) | {"window": "x"}))
    if not catalogue:
        (audit.output / "nights.json").unlink()
    result = audit.run(14)
    assert result.failed[0].since == audit.day(6) and f'"{path}" cannot be read' in result.notes[-1]
    assert json.loads(path.with_name("damaged-result.json").read_text())["window"] == "x"


def test_old_nights_may_be_cleared_away(audit):
    audit.write(broken_from(6), CHANGE).run(12, since=5)
    for day in range(5, 11):
        shutil.rmtree(audit.output / str(audit.day(day)))
    result = audit.run(13)
    assert (result.failed[0].since, result.others, days_with(audit, "fail")) == (audit.day(6), [], [11, 12, 13])


def test_a_night_opens_few_results_however_many_are_stored(audit, monkeypatch):
    audit.write(stream(60, rows=200), CHANGE).run(59, since=5)
    opened, read = [], AuditResult.read
    monkeypatch.setattr(AuditResult, "read", lambda path: opened.append(path) or read(path))
    assert audit.run(60).status == "pass" and len(opened) == 1


def test_a_warning_is_shown_but_neither_fails_nor_alerts(audit, cli, webhook):
    audit.write(broken_from(6), rule(min=0.8, severity="warn") + rule(min=0.3), more=webhook.config)
    done = cli("audit", audit.config, "--date", "2026-03-06")
    assert (done.exit_code, webhook.messages) == (0, [])
    assert "1 check passed, and 1 warned.\n  warning: ROC AUC of gbm is" in done.stdout


@pytest.mark.parametrize("segment", ['"region = west"', '{ region = "west" }', '"west"'])
def test_a_waiver_sets_one_failure_aside_until_its_last_day(audit, webhook, segment):
    frame = changed(stream(14, 0.9, rows=800), (WEST & (DAY > 5)) | (DAY == 8), gbm=1 - pl.col("gbm"))
    waiver = f'[[waivers]]\nsegment = {segment}\nuntil = 2026-03-12\nreason = "retraining"\n'
    audit.write(frame, rule(max_drop=0.05, by="region"), more=waiver + webhook.config).statuses(*range(6, 14))
    assert days_with(audit, "fail") == [8, 13]
    waived = pe.audit_history(audit.output).filter(status="waived")
    assert waived.height == 7 and waived["reason"][0].endswith("Waived until 2026-03-12: retraining")
    assert audit.stored(13)["checks"][1]["since"] == "2026-03-06"
    assert ["west" in message["message"] for message in webhook.messages] == [False, False, True]


def test_a_name_that_the_terminal_cannot_show_costs_no_verdict(audit):
    frame = broken_from(6).with_columns(pl.col("region").replace("west", "Łódź"))
    audit.write(frame, rule(min=0.7, by="region"))
    done = subprocess.run(audit.command(6), capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 1 and "\\u0141ód\\u017a" in done.stdout.decode("cp1252")
