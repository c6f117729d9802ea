"""A comparison as JUnit XML."""

from typing import BinaryIO
from xml.etree import ElementTree

from dpcli.comparison.outcome import Comparison


def write_junit(comparison: Comparison, stream: BinaryIO) -> None:
    """One test case a check."""

    def text(given: str) -> str:
        return "".join(c if c.isprintable() else "?" for c in given)  # XML cannot hold control characters.

    counts = {"tests": str(len(comparison.checks)), "failures": str(len(comparison.failures)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="dp compare")
    seconds = {entry.label: entry.summary["seconds"]["solve"] for entry in comparison.entries}
    for check in comparison.checks:
        time = f"{seconds[check.label] if check.kind == 'status' else 0:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname=text(check.label), name=check.kind, time=time)
        if not check.passed:
            failure = ElementTree.SubElement(case, "failure", message=text(check.message), type=check.kind)
            failure.text = text(f"{check.label}: {check.message}")  # Some CI servers show only this.
    ElementTree.SubElement(suite, "system-err").text = "\n".join(map(text, comparison.warnings))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(stream, encoding="utf-8", xml_declaration=True)
