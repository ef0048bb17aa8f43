"""Several configs in one command, and their one page."""

import shutil

from tests.audit.streams import rule, stream
from tests.audit.test_report import in_order, text_of


def configs(audit, **floors):
    audit.write(stream(8, rows=300))
    text = audit.write(None, rule(min=0.123)).config.read_text()
    for name, floor in floors.items():
        own = text.replace("churn", name).replace("0.123", floor).replace("[output]", f'[output]\ndir = "{name}"')
        (audit.folder / f"{name}.toml").write_text(own)
    return [audit.folder / f"{name}.toml" for name in floors]


def test_a_broken_audit_stops_no_other_and_the_worst_code_wins(audit, cli):
    broken, failing, passing = configs(audit, broken="oops", failing="0.99", passing="0.5")
    done = cli("audit", broken, failing, passing, "--date", "2026-03-06", "--junit", audit.folder / "junit.xml")
    assert done.exit_code == 2 and "not valid TOML" in done.stderr
    assert in_order(done.stdout.replace("\n", " "), "failing 2026-03-06 FAIL", "passing 2026-03-06 PASS")
    assert in_order(text_of(audit.folder / "audits.html"), "error broken", "fail failing", "minimum", "pass passing")
    assert (audit.folder / "junit.xml").read_text().count("<testsuite ") == 3
    assert cli("audit", failing, passing, "--date", "2026-03-07").exit_code == 1


def test_an_audit_that_no_longer_runs_stays_on_the_page_until_its_history_goes(audit, cli):
    first, second = configs(audit, first="0.5", second="0.5")
    page = audit.folder / "site" / "all.html"
    cli("audit", first, second, "--date", "2026-03-06", "--overview", page)
    cli("audit", first, "--date", "2026-03-07", "--overview", page)
    assert in_order(text_of(page), "stopped second", "2026-03-06: 1 check passed", "pass first")
    assert 'href="../first/2026-03-07/result.json"' in page.read_text()
    shutil.rmtree(audit.folder / "second")
    cli("audit", first, "--date", "2026-03-08", "--overview", page)
    assert "second" not in text_of(page)
