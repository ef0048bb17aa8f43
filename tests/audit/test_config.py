"""A config is refused, with the place and the fix, rather than half understood."""

from datetime import date

import pytest

from polareval import PolarevalError
from polareval.audit.config import load_config
from polareval.audit.window import Days

GOOD = """\
[data]
source = "rows.parquet"
label = "y"
score = ["champion", "challenger"]
time = "at"

[window]
timezone = "Europe/Berlin"

[[rules]]
metric = "roc_auc"
min = 0.7

[[rules]]
metric = "recall"
max_drop = 0.02
"""


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("max_drop", "max_dorp", 'line 16, rule 2: There is no key "max_dorp". Did you mean "max_drop"?'),
        ('"recall"', '"recal"', 'line 15, rule 2: There is no metric "recal". Did you mean "recall"?'),
        ('"recall"', '"psi"', 'Did you mean "score_psi"?'),
        ("label", "lable", 'line 3, [data]: There is no key "lable". Did you mean "label"?'),
        ("[window]", "[windows]", 'line 7: There is no key "windows". Did you mean "window"?'),
        ("[[rules]]", "[[rule]]", 'Did you mean "rules"?'),
        ("timezone", "formats", "It belongs under [output]."),
        ("Europe/Berlin", "Europe/Berln", 'Did you mean "Europe/Berlin"?'),
        ("min = 0.7", 'min = "0.7"', "line 12, rule 1: min must be a number."),
        ("min = 0.7", "min = nan", "min must be a number."),
        ("min = 0.7", "min = 0,7", "is not valid TOML"),
        ("min = 0.7", "", "line 10, rule 1: This rule would check nothing."),
        ("min = 0.7", "min = 0.7\nmax = 0.6", "min is above max."),
        ("0.02", "-0.02", "without a minus sign"),
        ("0.02", '0.02\nbaseline = "champ"', 'Did you mean "champion"?'),
        ('"recall"', '"fp"', "grows with the number of rows"),
        ('time = "at"', "", "needs a `time` column"),
        ('label = "y"', "", "roc_auc needs a `label` column"),
        ('source = "rows.parquet"', 'url_env = "DB"', "Name the database's table"),
        ('timezone = "Europe/Berlin"', 'length = "12h"', "is not a number of days or weeks"),
        ('timezone = "Europe/Berlin"', 'reference = "0d"', "more than nothing"),
        ('timezone = "Europe/Berlin"', "reference = [2026-01-01]", "two dates"),
        ("min = 0.7", 'min = 0.7\nseverity = "warning"', 'line 13, rule 1: severity must be "fail" or "warn".'),
        ("[window]", '[output]\ndir = "s3://bucket/audits"\n[window]', "line 8, [output]: dir must be a folder on"),
        ("[window]", '[labels]\nsource = "y.csv"\n[window]', "[labels] needs `label` and `id`"),
        ("[window]", '[[waivers]]\nreason = "x"\n[window]', "line 7, waiver 1: until is missing."),
        ("[window]", '[[waivers]]\nreason = " "\nuntil = 2026-05-01\n[window]', "reason must be text that says why"),
        ("[window]", '[[waivers]]\nreason = "x"\nuntil = 2026-05-01\nmodel = "champ"\n[window]', '"champion"?'),
        ("[data]", "alpha = 5\n[data]", "line 1: alpha must be between 0 and 0.5"),
        ("[data]", "output = 5\n[data]", "output must be a table"),
        (GOOD[GOOD.index("[[rules]]") :], "", "at least one rule"),
    ],
)
def test_a_fault_is_named_with_its_place(audit, right, wrong, message):
    audit.config.write_text(GOOD.replace(right, wrong))
    with pytest.raises(PolarevalError) as raised:
        load_config(audit.config)
    assert message in str(raised.value)


@pytest.mark.parametrize("key", ["source", "url_env", "url"])
def test_a_url_pasted_into_the_config_is_refused_and_not_repeated(audit, key):
    line = f'{key} = "postgresql://me:hunter2@127.0.0.1/db"\ntable = "t"'
    audit.config.write_text(GOOD.replace('source = "rows.parquet"', line))
    with pytest.raises(PolarevalError, match="url_env") as raised:
        load_config(audit.config)
    assert "hunter2" not in str(raised.value)


def test_a_file_from_notepad_reads_the_same(audit):
    audit.config.write_text(GOOD)
    plain = load_config(audit.config)
    audit.config.write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(audit.config).stated == plain.stated


@pytest.mark.parametrize("dates", ["[2026-01-01, 2026-01-28]", '["2026-01-01", "2026-01-28"]'])
def test_the_reference_may_be_two_dates(audit, dates):
    audit.config.write_text(GOOD.replace("[window]", f"[window]\nreference = {dates}"))
    window = load_config(audit.config).window
    assert window.reference_days(date(2026, 9, 9)) == Days(date(2026, 1, 1), date(2026, 1, 28))


def test_the_window_ends_with_the_day_and_the_reference_just_before_it(audit):
    audit.config.write_text(GOOD.replace("[window]", '[window]\nlength = "1w"\nlabel_delay = "3d"'))
    window = load_config(audit.config).window
    assert window.days(date(2026, 3, 7)) == Days(date(2026, 3, 1), date(2026, 3, 7))
    assert window.reference_days(date(2026, 3, 7)) == Days(date(2026, 2, 1), date(2026, 2, 28))
    assert (window.today() - window.default_day()).days == 4
