"""The report as one HTML page that needs no other file. All text is escaped by the serialiser."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from gridood.report.curves import Curve, shared_regions

HELD, NOT_HELD, NOT_RUN = "held", "not held", "not run"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
img { max-width: 100% } h2 { margin: 2em 0 0 }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }
th, td { text-align: left; padding: .25em .8em .25em 0; border-bottom: 1px solid #ddd }
.held, .not-held, .not-run { font-weight: 600; white-space: nowrap }
.held { color: #1a7f37 } .not-held { color: #c62828 } .not-run { color: #6b7280 }
"""


@dataclass(frozen=True)
class Verdict:
    claim: str
    test: str
    status: str
    ours: str = ""
    note: str = ""


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    status: str
    image: bytes | None  # a PNG, if anything has been run
    curves: Sequence[Curve] = ()
    verdicts: Sequence[Verdict] = ()
    tables: Sequence[Sequence[Sequence[str]]] = ()  # each as rows, the headings first


def render_page(sections: Sequence[Section], budget: str, notes: Sequence[str] = ()) -> str:
    page, title = Element("html", lang="en"), f"gridood: {budget} budget"
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    _add(head, "title", title)
    _add(head, "style", _STYLE)
    _add(body, "h1", title)
    _add(
        body,
        "p",
        "The claims are those of Mondal, Frankland, Webb and Cohen (eLife 89911) and, for "
        "binding, of O'Reilly and Busby (NIPS 2001), in our words. Those marked as our targets "
        "go past the papers. "
        "A claim is judged only when all the runs it rests on are finished, and the verdict is "
        "about this budget. Only the paper budget has the published settings.",
    )
    for note in notes:
        _add(body, "p", note)

    overview = _table(body, ["", "runs", HELD, NOT_HELD, NOT_RUN], [])
    for place, section in enumerate(sections):
        row = SubElement(overview, "tr")
        _add(SubElement(row, "td"), "a", section.title).set("href", f"#section-{place}")
        _add(row, "td", section.status)
        for status in (HELD, NOT_HELD, NOT_RUN):
            count = sum(verdict.status == status for verdict in section.verdicts)
            _add(row, "td", str(count or "")).set("class", status.replace(" ", "-"))
        _add_section(SubElement(body, "section", id=f"section-{place}"), section)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add_section(parent: Element, section: Section) -> None:
    _add(parent, "h2", section.title)
    _add(parent, "p", section.status)
    if section.image:
        source = f"data:image/png;base64,{base64.b64encode(section.image).decode()}"
        SubElement(parent, "img", src=source, alt=section.title)
    if section.verdicts:
        rows = [(v.claim, v.test, v.ours, v.status, v.note) for v in section.verdicts]
        table = _table(parent, ["claim", "our test", "ours", "verdict", ""], rows)
        for row, verdict in zip(table[1:], section.verdicts, strict=True):
            row[3].set("class", verdict.status.replace(" ", "-"))
    if section.curves:
        splits = {"train": [], "validation": [], **shared_regions(section.curves)}
        headings = ["line", "seeds", "runs finished", *splits, "chosen"]
        _table(parent, headings, (_curve_row(curve, splits) for curve in section.curves))
    for first_row, *other_rows in section.tables:
        _table(parent, first_row, other_rows)


def _curve_row(curve: Curve, splits: Mapping[str, Sequence[int]]) -> list[str]:
    scores = ["diverged"] * len(splits)
    if curve.runs:
        style = ".4f" if curve.metric == "mse" else ".1%"
        scores = [f"{curve.summary(split, *regions):{style}}" for split, regions in splits.items()]
    seeds = ", ".join(
        [
            *(str(run.seed) for run in curve.runs),
            *(f"{run.seed} (diverged)" for run in curve.diverged),
        ]
    )
    return [curve.label, seeds, f"{curve.finished} of {curve.planned}", *scores, curve.choice]


def _table(parent: Element, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    table = SubElement(parent, "table")
    for tag, cells in [("th", headings), *(("td", row) for row in rows)]:
        row = SubElement(table, "tr")
        for cell in cells:
            _add(row, tag, cell)
    return table


def _add(parent: Element, tag: str, text: str) -> Element:
    child = SubElement(parent, tag)
    child.text = text
    return child
