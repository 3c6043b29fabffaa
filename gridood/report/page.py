"""The report as one HTML page that needs no other file. All text is escaped by the serialiser."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from gridood.report.curves import Curve, shared_regions
from gridood.report.text import printable, spelt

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


def render_page(
    sections: Sequence[Section], budget: str, notes: Sequence[str] = (), preface: str = ""
) -> str:
    page, title = Element("html", lang="en"), f"gridood: {budget} budget"
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    _add(head, "title", title)
    _add(head, "style", _STYLE)
    _add(body, "h1", title)
    for note in filter(None, (preface, *notes)):
        _add(body, "p", note)

    verdicts = (HELD, NOT_HELD, NOT_RUN) if any(section.verdicts for section in sections) else ()
    overview = _table(body, ["", "runs", *verdicts], [])
    for place, section in enumerate(sections):
        row = SubElement(overview, "tr")
        _add(SubElement(row, "td"), "a", section.title).set("href", f"#section-{place}")
        _add(row, "td", section.status)
        for status in verdicts:
            count = sum(verdict.status == status for verdict in section.verdicts)
            _add(row, "td", str(count or "")).set("class", status.replace(" ", "-"))
        _add_section(SubElement(body, "section", id=f"section-{place}"), section)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add_section(parent: Element, section: Section) -> None:
    _add(parent, "h2", section.title)
    _add(parent, "p", section.status)
    if section.image:
        source = f"data:image/png;base64,{base64.b64encode(section.image).decode()}"
        SubElement(parent, "img", src=source, alt=printable(section.title))
    if section.verdicts:
        rows = [(v.claim, v.test, v.ours, v.status, v.note) for v in section.verdicts]
        table = _table(parent, ["claim", "our test", "ours", "verdict", ""], rows)
        for row, verdict in zip(table[1:], section.verdicts, strict=True):
            row[3].set("class", verdict.status.replace(" ", "-"))
    if section.curves:
        _add_curves(parent, section.curves)
    for first_row, *other_rows in section.tables:
        _table(parent, first_row, other_rows)
    if runs := [(c.label, str(s), at) for c in section.curves for s, at in c.folders.items()]:
        details = SubElement(parent, "details")
        _add(details, "summary", "The runs' folders")
        _table(details, ["condition", "seed", "folder"], runs)


def _add_curves(parent: Element, curves: Sequence[Curve]) -> None:
    splits: dict[str, list[int]] = {"train": [], "validation": []}
    if curves[0].folders:
        # Conditions may be tested in different places, so each has the mean of its own regions.
        splits |= {split: [] for curve in curves if curve.runs for split in curve.regions}
        names = list(curves[0].settings)
        rows = ([*map(spelt, c.settings.values()), *_curve_cells(c, splits)] for c in curves)
        _table(parent, [*names, "seeds", "runs finished", *splits], rows)
    else:
        splits |= shared_regions(curves)
        rows = ([curve.label, *_curve_cells(curve, splits), curve.choice] for curve in curves)
        _table(parent, ["line", "seeds", "runs finished", *splits, "chosen"], rows)


def _curve_cells(curve: Curve, splits: Mapping[str, Sequence[int]]) -> list[str]:
    scores = ["diverged"] * len(splits)
    if curve.runs:
        style, tested = ".1%" if curve.is_fraction else ".4f", curve.runs[0].by_split()
        scores = [
            f"{curve.summary(split, *regions):{style}}" if split in tested else ""
            for split, regions in splits.items()
        ]
    seeds = ", ".join(
        [
            *(str(run.seed) for run in curve.runs),
            *(f"{run.seed} (diverged)" for run in curve.diverged),
        ]
    )
    return [seeds, f"{curve.finished} of {curve.planned}", *scores]


def _table(parent: Element, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    table = SubElement(parent, "table")
    for tag, cells in [("th", headings), *(("td", row) for row in rows)]:
        row = SubElement(table, "tr")
        for cell in cells:
            _add(row, tag, cell)
    return table


def _add(parent: Element, tag: str, text: str) -> Element:
    child = SubElement(parent, tag)
    child.text = printable(text)
    return child
