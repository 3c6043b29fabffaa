"""A run's sections as HTML. All text is escaped by the serialiser."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import matplotlib
import matplotlib.image
import torch
from matplotlib.colors import to_hex
from torch import Tensor

from gridood._runtime.text import format_value, printable
from gridood.report.page_style import STYLE
from gridood.report.presenter import presenter_of
from gridood.report.style import ACCENT, png
from gridood.report.sections import Section, Gallery, Table, Tile
from gridood.runs.loading import OpenedRun

_NO_DATA = "#e3e5e8"
_STYLE = """
h1 { font-size: 1.5em } h3 { font-size: 1em; margin: 1.4em 0 .3em }
nav a { margin-right: 1em; display: inline-block }
.tiles { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5em, 1fr)); gap: .8em }
figure { margin: 0 } figcaption { font-size: .8em } figcaption span { display: block }
figcaption b { color: #1c2128; font-weight: 600 }
figure img, figure svg { display: block; box-sizing: border-box; width: 100%; min-width: 0;
  aspect-ratio: 1; border: 1px solid #ccc; image-rendering: pixelated }
figure svg { aspect-ratio: 3 / 2 }
.scale { font-size: .85em; color: #555; margin: 0 0 .6em }
.scale i { display: inline-block; width: 7em; height: .8em; margin: 0 .5em; border: 1px solid #ccc }
"""
_PIXELS_PER_INCH = 96
# A wider plot scrolls on a narrow screen, since it would shrink past reading.
_SHRINKS_TO = 0.55


def render(run: OpenedRun, sections: Iterable[Section]) -> str:
    page, title = Element("html", lang="en"), presenter_of(run.result).title()
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    _add(head, "title", f"gridood: {title}")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "style").text = STYLE + _STYLE
    _add(body, "h1", title)
    contents = SubElement(body, "nav")
    for place, exhibit in enumerate((_scores(run), *sections)):
        _add(contents, "a", exhibit.title).set("href", f"#section-{place}")
        _add_exhibit(SubElement(body, "section", id=f"section-{place}"), exhibit)
    details = SubElement(body, "details", style="margin-top: 2em")
    _add(details, "summary", "The run's settings")
    settings = ((name, format_value(value)) for name, value in run.spec.settings.items())
    _add_table(details, [("setting", "value"), *settings])
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _scores(run: OpenedRun) -> Section:
    if not run.result.scores:
        return Section("Scores", f"There are none: {run.why_no_model}.")
    columns = [
        column for column in zip(*presenter_of(run.result).rows(), strict=True) if any(column[1:])
    ]
    table = Table(list(zip(*columns, strict=True)))
    return Section(
        "Scores", "The run's stored scores.", [table, *presenter_of(run.result).note_lines()]
    )


def _add_exhibit(parent: Element, exhibit: Section) -> None:
    _add(parent, "h2", exhibit.title)
    _add(parent, "p", exhibit.caption)
    for item in exhibit.items:
        if isinstance(item, str):
            _add(parent, "p", item)
        elif isinstance(item, Table):
            _add_table(parent, item.rows)
        elif isinstance(item, Gallery):
            _add_gallery(parent, item)
        else:
            width = item.get_figwidth() * _PIXELS_PER_INCH
            sizes = f"width: {width:.0f}px; min-width: {width * _SHRINKS_TO:.0f}px"
            _add_image(
                SubElement(parent, "div", {"class": "picture"}), png(item), exhibit.title, sizes
            )


def _add_gallery(parent: Element, gallery: Gallery) -> None:
    _add(parent, "h3", gallery.heading)
    colours = matplotlib.colormaps[gallery.colours].with_extremes(bad=_NO_DATA)
    low, high = gallery.ends
    curves = all(tile.values.dim() == 1 for tile in gallery.tiles)
    scale = _add(parent, "p", f"Each curve's box runs from {low} up to {high}." if curves else low)
    scale.set("class", "scale")
    if not curves:
        stops = ", ".join(to_hex(colours(step / 8)) for step in range(9))
        bar = SubElement(scale, "i", style=f"background: linear-gradient(to right, {stops})")
        bar.tail = printable(high)
    grid = SubElement(parent, "div", {"class": "tiles"})
    for tile in gallery.tiles:
        figure, shares = SubElement(grid, "figure"), _shares(tile, gallery.limits)
        if shares.dim() == 1:
            _add_curve(figure, shares, tile.label)
        else:
            image = io.BytesIO()
            matplotlib.image.imsave(
                image, colours(shares.flip(0).numpy(), bytes=True), format="png"
            )
            _add_image(figure, image.getvalue(), tile.label)
        caption = SubElement(figure, "figcaption")
        _add(caption, "b", tile.label)
        for note in tile.notes:
            _add(caption, "span", note)


def _shares(tile: Tile, limits: tuple[float, float] | None) -> Tensor:
    """The tile's values from 0 to 1, or NaN."""
    values = tile.values.detach().cpu().double()
    known = values[values.isfinite()]
    low, high = limits or (map(float, known.aminmax()) if len(known) else (0, 1))
    return ((values - low) / ((high - low) or 1)).clamp(0, 1).where(values.isfinite(), torch.nan)


def _add_curve(parent: Element, shares: Tensor, label: str) -> None:
    """A line through the bins' centres, with a gap where there is no data."""
    steps, joined = [], False
    for place, share in enumerate(shares.tolist()):
        if known := not math.isnan(share):
            point = f"{150 * (place + 0.5) / len(shares):.1f} {96 - 92 * share:.1f}"
            steps.append(f"L{point}" if joined else f"M{point}h0")
        joined = known
    box = {"viewBox": "0 0 150 100", "role": "img", "aria-label": printable(label)}
    pen = {"fill": "none", "stroke": ACCENT, "stroke-width": "2", "stroke-linecap": "round"}
    SubElement(SubElement(parent, "svg", box), "path", pen, d="".join(steps))


def _add_image(parent: Element, image: bytes, label: str, style: str = "") -> None:
    source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    SubElement(parent, "img", {"style": style} if style else {}, src=source, alt=printable(label))


def _add_table(parent: Element, rows: Sequence[Sequence[str]]) -> None:
    table = SubElement(parent, "table")
    for place, cells in enumerate(rows):
        row = SubElement(table, "tr")
        for cell in cells:
            _add(row, "td" if place else "th", cell)


def _add(parent: Element, tag: str, text: str) -> Element:
    child = SubElement(parent, tag)
    child.text = printable(text)
    return child
