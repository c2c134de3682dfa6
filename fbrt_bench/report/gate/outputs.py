"""Verdicts for continuous integration: Markdown for a pull request, and JUnit XML."""

import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

from fbrt_bench.report.formats import escape_markdown, markdown_body
from fbrt_bench.report.gate.verdict import Finding, Verdict

_UNREMARKABLE = ("ok", "reproduced")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def to_markdown(verdicts: Sequence[Verdict]) -> str:
    """Write the outcome, then the figures that need attention. Fold the other figures away."""
    paragraphs = []
    for verdict in verdicts:
        outcome = "Passed" if verdict.passed else "Failed"
        paragraphs += [f"### {outcome}: {escape_markdown(verdict.title)}"]
        paragraphs += [escape_markdown(verdict.summary)]
        notable = [finding for finding in verdict.findings if finding.state not in _UNREMARKABLE]
        if notable:
            paragraphs.append(_table(verdict, sorted(notable, key=lambda finding: finding.passed)))
        paragraphs += [f"> {escape_markdown(problem)}" for problem in _unattributed(verdict)]
        if rest := [finding for finding in verdict.findings if finding.state in _UNREMARKABLE]:
            opening = f"<details><summary>{len(rest)} {rest[0].state}</summary>"
            paragraphs += [opening, _table(verdict, rest), "</details>"]
    return "\n\n".join(paragraphs) + "\n"


def _table(verdict: Verdict, findings: list[Finding]) -> str:
    return markdown_body(replace(replace(verdict, findings=findings).to_table(), caption=""))


def _unattributed(verdict: Verdict) -> list[str]:
    """The problems that no finding gives as its reason."""
    reasons = {finding.judgement.reason for finding in verdict.findings}
    return [problem for problem in verdict.problems if problem not in reasons]


def to_junit(verdicts: Sequence[Verdict]) -> str:
    """Write a test case for each figure. A crashed job is an error, and a regression a failure."""
    root = ElementTree.Element("testsuites", name="fbrt-bench")
    for verdict in verdicts:
        suite = ElementTree.SubElement(root, "testsuite", name=verdict.title)
        for finding in verdict.findings:
            _add_case(suite, finding, verdict.against)
        for problem in _unattributed(verdict):
            case = ElementTree.SubElement(suite, "testcase", classname=verdict.title, name=problem)
            ElementTree.SubElement(case, "error", message=problem, type="failed")
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for tag, count in _COUNTS.items():
            element.set(count, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode()
    return _NOT_XML.sub("\ufffd", text) + "\n"


def _add_case(suite: ElementTree.Element, finding: Finding, against: str) -> None:
    name, heading, reference, value, *_ = finding.cells()
    case = ElementTree.SubElement(suite, "testcase", classname=name, name=finding.metric)
    message = f"{heading}: {value}, against {reference} ({against}). {finding.judgement.reason}"
    message = f"{finding.state}. {message.strip()}"
    if not finding.passed:
        tag = "error" if finding.state == "failed" else "failure"
        ElementTree.SubElement(case, tag, message=message, type=finding.state)
    elif finding.state == "not comparable":
        ElementTree.SubElement(case, "skipped", message=message)
    else:
        ElementTree.SubElement(case, "system-out").text = message
