"""Night after night: lasting breaks, missed nights, late labels and acceptance."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import polareval as pe

DAY = pl.col("at").dt.day()
BY_REGION = '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\nby = "region"'


def verdicts(audit):
    nights = pe.audit_history(audit.output).group_by(pl.col("date").dt.day()).first()
    return dict(nights.select("date", "audit_status").iter_rows())


def test_a_lasting_break_never_becomes_its_own_reference(audit, nights):
    frame = nights(20, broken=range(6, 21)).with_columns(gbm=pl.col("gbm") ** pl.when(DAY > 5).then(3).otherwise(1))
    audit.write(frame, '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\n[[rules]]\nmetric = "score_psi"\nmax = 0.2')
    first = audit.run(6).checks
    frame.filter(DAY > 6).write_parquet(audit.folder / "rows.parquet")  # the source forgets the healthy days
    last = audit.run(20, since=7).checks
    assert last.select("status", "since", "reference").rows() == first.select("status", "since", "reference").rows()
    assert set(verdicts(audit).values()) == {"fail"}


def test_a_failing_check_does_not_recover_for_want_of_rows(audit, nights):
    frame = nights(rows=1200, broken=[6, 7, 8], where="west")
    west, row = pl.col("region") == "west", pl.row_index()
    frame = frame.filter(~(west & (DAY == 7) & (row % 20 > 0)), ~(west & (DAY == 8) & (row % 8 > 0)))
    audit.write(frame, BY_REGION.replace("0.02", "0.25") + "\nmin_rows = 50")
    assert audit.statuses(6, 7, 8, 9) == ["fail", "fail", "fail", "pass"]
    assert audit.stored(7)["checks"][1]["reason"].endswith("It has not been seen to recover.")
    assert audit.stored(8)["checks"][1]["p_adjusted"] > 0.01  # by itself, that night proves nothing


def test_a_check_that_is_half_mended_but_still_plainly_worse_has_not_recovered(audit):
    # Against 90% on 4,000 rows, 85.9% on 1,000 is past the allowed 88% by 1.8 standard errors.
    right = {1: 900, 2: 900, 3: 900, 4: 900, 5: 700, 6: 859, 7: 875}
    rows = [
        {"at": audit.day(day), "y": i % 2, "gbm": float(i % 2 == (i < hits))}
        for day, hits in right.items()
        for i in range(1000)
    ]
    audit.write(pl.DataFrame(rows), '[[rules]]\nmetric = "accuracy"\nmax_drop = 0.02')
    assert audit.statuses(5, 6, 7) == ["fail", "fail", "pass"]
    assert audit.stored(6)["checks"][0]["p_adjusted"] > 0.01


def test_a_relapse_is_not_judged_against_the_broken_days(audit, nights):
    audit.write(nights(18, broken=[6, 7, 8, 9, 11]))
    audit.run(18, since=6)
    assert [day for day, status in sorted(verdicts(audit).items()) if status == "fail"] == [6, 7, 8, 9, 11]
    assert audit.stored(11)["checks"][0]["since"] == "2026-03-11"
    assert audit.stored(11)["checks"][0]["reference_days"]["last"] == "2026-03-05"
    assert audit.stored(18)["checks"][0]["reference_days"]["last"] == "2026-03-17"


def test_accepting_makes_the_new_level_normal_and_a_further_fall_still_fails(audit, nights):
    frame = nights(12, rows=2000, broken=range(6, 13), where="west")
    frame = frame.with_columns(gbm=pl.when(DAY == 12).then(1 - pl.col("gbm")).otherwise("gbm"))
    assert audit.write(frame).statuses(6) == ["fail"]
    accepted = audit.run(6, accept=True)
    assert (accepted.status, accepted.accepted) == ("pass", True)
    assert audit.statuses(6, 7, 8, 12) == ["pass", "pass", "pass", "fail"]
    assert audit.stored(8)["window"]["reference"] == {"first": "2026-03-06", "last": "2026-03-07"}


def test_accepting_an_earlier_day_reaches_the_nights_after_it(audit, nights):
    audit.write(nights(broken=range(6, 11))).run(8, since=6)
    audit.run(7, accept=True)
    assert audit.run(9).status == "pass"


def test_accepting_lets_a_segment_go_but_not_a_limit(audit, nights):
    frame = nights(broken=range(6, 11)).filter((DAY < 6) | (pl.col("region") == "east"))
    audit.write(frame, BY_REGION + '\n[[rules]]\nmetric = "roc_auc"\nmin = 0.7')
    assert {check.kind for check in audit.run(6).failed} == {"presence", "change", "limit"}
    for result in (audit.run(7, accept=True), audit.run(8)):
        assert [(check.kind, check.since) for check in result.failed] == [("limit", date(2026, 3, 6))]


def test_accepting_lets_go_of_a_failed_limit_whose_segment_has_shrunk(audit, nights):
    frame = nights(broken=[6], where="west").filter(
        (DAY < 7) | (pl.col("region") == "east") | (pl.row_index() % 9 == 0)
    )
    audit.write(frame, BY_REGION.replace("max_drop = 0.02", "min = 0.7"))
    assert [*audit.statuses(6, 7), audit.run(7, accept=True).status, *audit.statuses(8)] == [
        "fail",
        "fail",
        "pass",
        "pass",
    ]


def test_a_night_that_cannot_run_accepts_nothing(audit, nights):
    audit.write(nights(broken=range(6, 11)).filter(DAY != 7)).run(6)
    assert [audit.run(7, accept=True).status, audit.run(8).status] == ["error", "fail"]


def test_a_fixed_reference_stays_until_its_dates_are_changed(audit, nights):
    audit.write(nights(broken=range(5, 11)), window="reference = [2026-03-01, 2026-03-03]")
    assert [audit.run(9).status, audit.run(10, accept=True).status] == ["fail", "fail"]
    assert audit.write(window="reference = [2026-03-05, 2026-03-07]").run(10).status == "pass"


def test_removing_a_rule_lets_its_failure_go_and_says_so(audit, nights, webhook):
    audit.write(nights(broken=[6, 7]), more=webhook.config).run(6)
    result = audit.write(None, '[[rules]]\nmetric = "roc_auc"\nmin = 0.1', more=webhook.config).run(7)
    assert (result.status, result.recovered) == ("pass", [])
    assert "is let go: the config no longer makes this check" in webhook.messages[1]["message"]
    assert audit.stored(7)["released"][0]["since"] == "2026-03-06"


def test_since_fills_what_is_missing_and_leaves_the_rest(audit, nights, cli):
    audit.write(nights()).run(6)
    stored = (audit.output / "2026-03-06").stat().st_ino
    done = cli("audit", audit.config, "--since", "2026-03-05", "--date", "2026-03-08")
    assert [line.split()[1] for line in done.stdout.splitlines()[:-1]] == [
        "2026-03-05",
        "2026-03-07",
        "2026-03-08",
    ]
    assert (done.exit_code, (audit.output / "2026-03-06").stat().st_ino) == (0, stored)
    assert cli("audit", audit.config, "--since", "2026-03-09", "--date", "2026-03-08").exit_code == 2


def test_filling_a_gap_that_hid_a_break_corrects_the_nights_after_it(audit, nights, webhook):
    audit.write(nights(14, broken=range(6, 15)), more=webhook.config)
    assert audit.statuses(5, 12, 13) == ["pass", "pass", "pass"]
    assert (
        "Nothing is stored for 2026-03-06 to 2026-03-11. Fill that in with --since 2026-03-06."
        in audit.stored(12)["notes"]
    )
    audit.run(14, since=6)
    assert verdicts(audit) == {5: "pass"} | dict.fromkeys(range(6, 15), "fail")
    (message,) = webhook.messages
    assert message["message"].count("New failure") == 1


def test_catching_up_finds_a_break_from_the_missed_nights(audit, nights):
    audit.write(nights(14, broken=range(6, 15))).run(5, catch_up=True)
    assert verdicts(audit) == {5: "pass"}
    assert audit.run(14, catch_up=True).checks["since"].to_list() == [date(2026, 3, 6)]


def test_catching_up_judges_a_day_once_its_labels_have_come(audit, nights, cli, webhook):
    frame = nights(broken=[6]).filter(DAY != 5)
    audit.write(frame.with_columns(y=pl.when(DAY != 6).then("y")), more=webhook.config).run(7, since=5)
    assert verdicts(audit) == {5: "error", 6: "pending", 7: "pass"}
    audit.write(frame, more=webhook.config)
    codes = [cli("audit", audit.config, "--date", f"2026-03-0{day}", "--catch-up").exit_code for day in (8, 9)]
    assert codes == [1, 0]  # the 5th stays empty, and is not held against every later night
    assert verdicts(audit) == {5: "error", 6: "fail", 7: "pass", 8: "pass", 9: "pass"}
    assert len(webhook.messages) == 2 and "New failure" in webhook.messages[1]["message"]
    assert "Recovered" in webhook.messages[1]["message"]


def test_the_default_day_is_yesterday_less_the_label_delay(audit, nights):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    audit.write(nights(start=today - timedelta(10)), window='label_delay = "2d"\nlength = "3d"')
    result = pe.run_audit(audit.config)
    assert (result.date, result.rows["total"]) == ((today - timedelta(3)).date(), 3 * 600)


@pytest.mark.parametrize("step", ["auditor.judge", "outputs.pages.files"])
def test_a_fault_of_ours_is_never_taken_for_a_verdict(audit, nights, cli, monkeypatch, step):
    monkeypatch.setattr(f"polareval.audit.{step}", lambda *_, **__: 1 / 0)
    done = cli("audit", audit.write(nights(broken=[6])).config, "--date", "2026-03-06")
    assert "ZeroDivisionError" in done.stderr
    assert (done.exit_code, audit.stored(6)["status"]) == ((2, "error") if step == "auditor.judge" else (1, "fail"))


def test_the_grid_gives_the_same_verdict(audit, nights):
    rules = BY_REGION + '\n[[rules]]\nmetric = "score_psi"\nmax = 0.2'
    exact = audit.write(nights(broken=[6], where="west"), rules).run(6).checks
    approximate = audit.write(None, rules, approximate=True).run(6).checks
    assert approximate["status"].to_list() == exact["status"].to_list() == ["pass", "fail", "pass"]
    assert approximate["value"].to_list() == pytest.approx(exact["value"].to_list(), abs=3e-3)
