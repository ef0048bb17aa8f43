"""Results as JUnit XML, which CI services show as tests: a suite for each night, and a case for each check."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from polareval.audit.result import AuditResult, Check
from polareval.findings.formats import printable

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def xml(results: Sequence[AuditResult], broken: Mapping[str, str]) -> bytes:
    """`broken` has, by name, why each config that gave no result did not."""
    suites = Element("testsuites", name="polareval")
    for result in results:
        suite = SubElement(suites, "testsuite", name=printable(f"{result.name} {result.date}"))
        # Every night has this case, so that one with no checks is neither an empty suite nor a green one.
        outcome = {"error": "error", "pending": "skipped"}.get(result.status)
        _case(suite, result.name, "The audit ran", outcome, " ".join(result.errors) or result.verdict)
        for check in result.judged:
            _check(suite, result.name, check)
    for name, cause in broken.items():
        _case(SubElement(suites, "testsuite", name=printable(name)), name, "The audit ran", "error", cause)
    for group in (suites, *suites):
        group.set("tests", str(len(group.findall(".//testcase"))))
        group.attrib |= {count: str(len(group.findall(f".//{tag}"))) for count, tag in _COUNTS.items()}
    indent(suites)
    return bytes(tostring(suites, encoding="utf-8", xml_declaration=True))


def _check(suite: Element, audit: str, check: Check) -> None:
    """Its name has no figure in it, so that a CI service can follow it from run to run."""
    name = f"{check.subject} ({f'rule {check.rule}, ' if check.rule else ''}{check.kind})"
    if check.status in ("pass", "fail"):
        _case(suite, audit, name, "failure" if check.status == "fail" else None, check.reason)
    else:  # a warning, a waiver or a wait must not stop a build, and is no pass either
        _case(suite, audit, name, "skipped", f"{check.status}: {check.reason}")


def _case(suite: Element, audit: str, name: str, outcome: str | None, text: str) -> None:
    case = SubElement(suite, "testcase", classname=printable(audit), name=printable(name), time="0")
    said = SubElement(case, outcome, message=printable(text)) if outcome else SubElement(case, "system-out")
    said.text = printable(text)
