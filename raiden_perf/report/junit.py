"""A build check as JUnit XML: a test for each series, and one for the run itself."""

from xml.etree import ElementTree

from raiden_perf.model.units import format_value
from raiden_perf.model.words import printable
from raiden_perf.report.comparison import BuildComparison, speed_cells, up_to
from raiden_perf.store.activity import ComparedSeries

#: The element that marks a test, and the attribute of its suite that counts those.
_COUNTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def as_junit(comparison: BuildComparison) -> str:
    root = ElementTree.Element("testsuites", name=comparison.run_id)
    own = _add(root, "testsuite", name="raiden-perf")
    run = _add(own, "testcase", classname="raiden-perf", name="every case was measured")
    if comparison.has_failed:
        _add(run, "error", message=comparison.cause)
    for title, rows in comparison.by_pool().items():
        suite = _add(root, "testsuite", name=title)
        for row in rows:
            _add_series(suite, comparison, row)
    for group in (root, *root):
        group.set("tests", str(len(group.findall(".//testcase"))))
        for tag, attribute in _COUNTS.items():
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _add_series(
    suite: ElementTree.Element, comparison: BuildComparison, row: ComparedSeries
) -> None:
    test = _add(suite, "testcase", classname=f"{row.pool}.{row.benchmark}", name=row.series)
    ratio, interval, rounds = speed_cells(row)
    old, new = (format_value(value, row.unit) for value in (row.against_value, row.value))
    figures = f"{old} -> {new}: {ratio} the speed ({interval}), in {rounds} rounds"
    if row.outcome == "slower":
        _add(test, "failure", message=f"slower: {figures}")
    elif comparison.leaves_loss_open(row):
        mark = "failure" if comparison.require_conclusive else "skipped"
        _add(test, mark, message=f"{up_to(row)} is not excluded: {figures}")
    _add(test, "system-out").text = printable(f"{row.outcome}: {figures}")


def _add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    """XML has no way to write a control character."""
    return ElementTree.SubElement(parent, tag, {k: printable(v) for k, v in attributes.items()})
