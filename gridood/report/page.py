"""The report as one HTML page that needs no other file. All text is escaped by the serialiser."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, tostring

from gridood._runtime.text import printable
from gridood.report.commands import command_of
from gridood.report.criteria import RULE
from gridood.report.curves import UNDER_TRAINED as UNDER_TRAINED
from gridood.report.curves import Curve
from gridood.report.page_style import STYLE
from gridood.report.provenance import provenance_rows
from gridood.report.score_table import BLIND, score_rows

HELD, NOT_HELD, NOT_RUN = "held", "not held", "not run"


@dataclass(frozen=True)
class Verdict:
    claim: str
    test: str
    status: str
    ours: str = ""
    note: str = ""
    source: str = ""

    @property
    def evidence(self) -> str:
        """Our number, how it was tested and any note, in sentences."""
        ours = f"Ours is {self.ours}." if self.ours else ""
        return " ".join(filter(None, (ours, f"To hold, {self.test}.", self.note)))


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    status: str
    image: bytes | None  # a PNG, if anything has been run
    curves: Sequence[Curve] = ()
    verdicts: Sequence[Verdict] = ()
    tables: Sequence[Sequence[Sequence[str]]] = ()  # each as rows, the headings first
    caption: str = ""
    command: str = ""  # that makes the figure
    vectors: Mapping[str, bytes] = field(default_factory=dict)  # the picture again, by suffix
    notes: Sequence[str] = ()  # what must be known to read its scores
    more_pictures: Sequence["Entry"] = ()  # of the same runs; each has a name and a caption

    @property
    def pictures(self) -> list["Entry"]:
        return [section for section in (self, *self.more_pictures) if section.image]


def render_page(
    sections: Sequence[Entry], budget: str, notes: Sequence[str] = (), preface: str = ""
) -> str:
    page, title = Element("html", lang="en"), f"gridood: {budget} budget"
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    _add(head, "title", title)
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "style").text = STYLE  # `_add` would escape its line ends
    _add(body, "h1", title)
    for note in filter(None, (preface, *notes)):
        _add(body, "p", note)

    judged = any(section.verdicts for section in sections)
    if judged:
        _add(body, "h2", "How claims are judged")
        parts = SubElement(body, "ul")
        for part in RULE:
            _add(parts, "li", part)
    verdicts = (HELD, NOT_HELD, UNDER_TRAINED, NOT_RUN) if judged else ()
    overview = _table(body, ["", "runs", *verdicts], [])
    overview.set("class", "overview")
    for place, section in enumerate(sections):
        row = SubElement(overview, "tr")
        _add(SubElement(row, "td"), "a", section.title).set("href", f"#section-{place}")
        _add(row, "td", section.status)
        for status in verdicts:
            count = sum(verdict.status == status for verdict in section.verdicts)
            _add(row, "td", str(count or ""), status.replace(" ", "-"))
        _add_section(SubElement(body, "section", id=f"section-{place}"), section)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add_section(parent: Element, section: Entry) -> None:
    _add(parent, "h2", section.title)
    _add(parent, "p", section.status, "status")
    for picture in section.pictures:
        figure = SubElement(parent, "figure")
        source = f"data:image/png;base64,{base64.b64encode(picture.image or b'').decode()}"
        frame = SubElement(figure, "div", {"class": "picture"})
        SubElement(frame, "img", src=source, alt=printable(picture.title))
        if picture.caption:
            _add(figure, "figcaption", picture.caption)
    if section.verdicts:
        _add_claims(SubElement(parent, "ul", {"class": "claims"}), section.verdicts)
    tables = [score_rows(section.curves)] if section.curves else []
    for first_row, *other_rows in (*tables, *section.tables):
        _table(parent, first_row, other_rows)
    if any(heading.endswith(BLIND) for table in tables for heading in table[0]):
        _add(parent, "p", "Blind is the accuracy of a simple rule that sees only the choices.")
    for note in section.notes:
        _add(parent, "p", f"{note}.")
    _add_origins(parent, section)


def _add_claims(claims: Element, verdicts: Sequence[Verdict]) -> None:
    for verdict in verdicts:
        item = SubElement(claims, "li")
        _add(item, "span", verdict.status, verdict.status.replace(" ", "-"))
        _add(item, "span", f"{verdict.claim}." + (verdict.source and f" ({verdict.source})"))
        _add(item, "span", verdict.evidence, "evidence")


def _add_origins(parent: Element, section: Entry) -> None:
    facts = SubElement(parent, "dl")
    if section.command:
        _add(facts, "dt", "Command")
        _add(SubElement(facts, "dd"), "code", section.command)
    for name, fact in provenance_rows(section.curves):
        _add(facts, "dt", name)
        _add(facts, "dd", fact)
    if section.curves:
        details = SubElement(parent, "details")
        _add(details, "summary", "The command for each line's first seed")
        commands = SubElement(details, "dl")
        for curve in section.curves:
            _add(commands, "dt", curve.name)
            _add(SubElement(commands, "dd"), "code", command_of(curve.spec))
    if runs := [(c.label, str(s), at) for c in section.curves for s, at in c.folders.items()]:
        details = SubElement(parent, "details")
        _add(details, "summary", "The runs' folders")
        _table(details, ["condition", "seed", "folder"], runs)


def _table(parent: Element, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    table = SubElement(parent, "table")
    for tag, cells in [("th", headings), *(("td", row) for row in rows)]:
        row = SubElement(table, "tr")
        for cell in cells:
            _add(row, tag, cell)
    return table


def _add(parent: Element, tag: str, text: str, kind: str = "") -> Element:
    child = SubElement(parent, tag, {"class": kind} if kind else {})
    child.text = printable(text)
    return child
