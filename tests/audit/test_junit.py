"""`--junit` writes a file that agrees with the exit code, whatever happened."""

from xml.etree import ElementTree

import polars as pl

RULES = '[[rules]]\nmetric = "roc_auc"\nmin = 0.7\nby = "region"'


def run(cli, audit, day):
    path = audit.folder / "ci" / "junit.xml"
    code = cli("audit", audit.config, "--date", audit.day(day), "--junit", path).exit_code
    suites = ElementTree.parse(path).getroot()
    return code, suites, [int(suites.get(count)) for count in ("failures", "errors")]


def test_each_check_is_a_case_whose_name_stays_from_night_to_night(cli, audit, nights):
    frame = nights(broken=[6], where="west").with_columns(pl.col("region").replace("west", "<Łódź>&\x1b"))
    audit.write(frame, RULES)
    (passed, before, none), (failed, after, one) = run(cli, audit, 5), run(cli, audit, 6)
    assert (passed, none, failed, one) == (0, [0, 0], 1, [1, 0])
    names = [[case.get("name") for case in suites.iter("testcase")] for suites in (before, after)]
    assert names[0] == names[1] and len(set(names[0])) == int(after.get("tests")) == 3
    case = after.find(".//testcase[failure]")
    assert "<Łódź>&" in case.get("name") and "0.7" in case.find("failure").get("message")


def test_a_night_that_cannot_run_is_an_error(cli, audit, nights):
    code, suites, counts = run(cli, audit.write(nights(), RULES), 30)
    assert (code, counts) == (2, [0, 1]) and "no rows" in suites.find(".//error").text


def test_a_faulty_config_is_an_error(cli, audit, nights):
    code, suites, counts = run(cli, audit.write(nights(), RULES.replace("auc", "auk")), 5)
    assert (code, counts) == (2, [0, 1]) and 'Did you mean "roc_auc"?' in suites.find(".//error").text
