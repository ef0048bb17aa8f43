"""People hear of a new failure, an error and a recovery, once, and of nothing else."""

import logging

import polars as pl
import pytest

import polareval as pe


def heard(webhook):
    return [(message["type"], message["title"]) for message in webhook.messages]


def test_a_break_alerts_when_it_starts_and_when_it_ends(audit, nights, webhook):
    audit.write(nights(broken=[6, 7]), more=webhook.config)
    assert audit.statuses(5, 6, 6, 7, 8, 8, 9) == ["pass", "fail", "fail", "fail", "pass", "pass", "pass"]
    assert heard(webhook) == [
        ("failure", "Audit churn failed on 2026-03-06"),
        ("success", "Audit churn recovered on 2026-03-08"),
    ]
    assert audit.stored(6)["checks"][0]["reason"] in webhook.messages[0]["message"]


def test_an_error_between_two_failures_is_neither_a_recovery_nor_a_new_failure(audit, nights, webhook):
    audit.write(nights(broken=[6, 7, 8]).filter(pl.col("at").dt.day() != 7), more=webhook.config)
    assert audit.statuses(6, 7, 8) == ["fail", "error", "fail"]
    assert [kind for kind, _ in heard(webhook)] == ["failure", "warning"]
    assert audit.stored(8)["checks"][0]["since"] == "2026-03-06"


def test_running_again_after_an_error_is_a_recovery(audit, nights, webhook):
    audit.write(nights().filter(pl.col("at").dt.day() != 7), more=webhook.config)
    assert audit.statuses(7, 8) == ["error", "pass"]
    assert [kind for kind, _ in heard(webhook)] == ["warning", "success"]


def test_a_second_failure_is_news_while_the_first_goes_on(audit, nights, webhook):
    frame = pl.concat(
        nights(rows=1200, broken=days, where=region).filter(region=region)
        for region, days in {"east": [6, 7], "west": [7]}.items()
    )
    audit.write(frame, '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\nby = "region"', more=webhook.config)
    audit.statuses(6, 7)
    first, second = (message["message"] for message in webhook.messages)
    assert "east" in first and "west" in second and "east" not in second


def test_filling_many_days_sends_one_message(audit, nights, webhook):
    audit.write(nights(broken=[6, 7]), more=webhook.config).run(9, since=5)
    (message,) = webhook.messages
    assert "New failure" in message["message"] and "Recovered" in message["message"]


def test_rerunning_an_old_good_day_announces_no_recovery(audit, nights, webhook):
    audit.write(nights(broken=[6, 7]), more=webhook.config).statuses(6, 7, 5, 6)
    assert len(webhook.messages) == 1


def test_an_alert_that_is_refused_leaves_the_verdict_and_goes_out_next_night(audit, nights, webhook, caplog):
    caplog.set_level(logging.INFO)
    audit.write(nights(broken=[6, 7]), more=webhook.config)
    webhook.status = 500
    assert audit.run(6).status == audit.stored(6)["status"] == "fail"
    assert "An alert could not be sent" in caplog.text
    written = b"".join(path.read_bytes() for path in audit.output.rglob("*.*") if path.is_file())
    assert "T0kenS3cret" not in caplog.text and b"T0kenS3cret" not in written
    webhook.status = 200
    audit.statuses(7, 7)
    assert heard(webhook) == [("failure", "Audit churn failed on 2026-03-06")]


@pytest.mark.parametrize(("urls", "why"), [("", "ALERTS is not set"), ("nope://T0kenS3cret", "not understand")])
def test_alerts_that_cannot_work_are_reported_before_they_are_needed(audit, nights, monkeypatch, caplog, urls, why):
    monkeypatch.setenv("ALERTS", urls)
    assert audit.write(nights(), more='[notify]\nurls_env = "ALERTS"').run(5).status == "pass"
    assert why in caplog.text and "T0kenS3cret" not in caplog.text


def test_a_slip_in_the_config_is_an_alert_too(audit, nights, webhook):
    audit.write(nights(), '[[rules]]\nmetric = "roc_auk"\nmin = 0.5', more=webhook.config)
    with pytest.raises(pe.PolarevalError):
        audit.run(5)
    assert 'Did you mean "roc_auc"?' in webhook.messages[0]["message"]
