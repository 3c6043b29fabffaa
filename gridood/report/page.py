"""Sections as one HTML page that needs no other file. The markup is in templates/."""

import base64
import io
import math
from collections.abc import Iterable

import jinja2
import matplotlib
import matplotlib.image
import torch
from matplotlib.colors import Colormap, to_hex
from matplotlib.figure import Figure
from torch import Tensor

from gridood._runtime.text import printable
from gridood.report.canvas import png
from gridood.report.claims import Verdict
from gridood.report.palette import NO_DATA
from gridood.report.sections import Facts, Folded, Gallery, Picture, Section, Table, Tile


def render_page(template: str, title: str, sections: Iterable[Section], **values: object) -> str:
    """`values` are whatever else that template shows. All text is escaped here."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gridood.report"),
        autoescape=True,
        # Markup that a macro returns is a subclass of str, and keeps its line ends.
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["instance"] = isinstance
    for kind in (Facts, Figure, Folded, Gallery, Picture, Table, Verdict):
        environment.globals[kind.__name__] = kind
    environment.filters.update(
        png=png,
        png_url=_png_url,
        map_png=_map_png,
        curve_path=_curve_path,
        colour_stops=_colour_stops,
    )
    return environment.get_template(template).render(title=title, sections=list(sections), **values)


def _png_url(image: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"


def _colours(gallery: Gallery) -> Colormap:
    return matplotlib.colormaps[gallery.colours].with_extremes(bad=NO_DATA)


def _colour_stops(gallery: Gallery) -> str:
    return ", ".join(to_hex(_colours(gallery)(step / 8)) for step in range(9))


def _map_png(tile: Tile, gallery: Gallery) -> bytes:
    image, shares = io.BytesIO(), _shares(tile, gallery.limits).flip(0).numpy()
    matplotlib.image.imsave(image, _colours(gallery)(shares, bytes=True), format="png")
    return image.getvalue()


def _curve_path(tile: Tile, gallery: Gallery) -> str:
    """An SVG path through the bins' centres, with a gap where there is no data."""
    shares, steps, joined = _shares(tile, gallery.limits).tolist(), [], False
    for place, share in enumerate(shares):
        if known := not math.isnan(share):
            point = f"{150 * (place + 0.5) / len(shares):.1f} {96 - 92 * share:.1f}"
            steps.append(f"L{point}" if joined else f"M{point}h0")
        joined = known
    return "".join(steps)


def _shares(tile: Tile, limits: tuple[float, float] | None) -> Tensor:
    """The tile's values from 0 to 1, or NaN."""
    values = tile.values.detach().cpu().double()
    known = values[values.isfinite()]
    low, high = limits or (map(float, known.aminmax()) if len(known) else (0, 1))
    return ((values - low) / ((high - low) or 1)).clamp(0, 1).where(values.isfinite(), torch.nan)
