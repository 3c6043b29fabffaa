"""Blank figures, their fonts, and their files. The same figure gives the same bytes."""

import contextlib
import functools
import io
import math

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from gridood._runtime.text import printable
from gridood.report.sections import Picture

_SOFTWARE = "gridood"
_METADATA = {
    "svg": {"Creator": _SOFTWARE, "Date": None},
    "pdf": {"Creator": _SOFTWARE, "CreationDate": None},
}
# A decorator for plots that show users' words, in which a pair of $ must not start a formula.
literal_text = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})


def new_figure(width: float, height: float) -> Figure:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def panel_grid(
    count: int, columns: int, *, panel_width: float, row_height: float, margin: float
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels that share their y axis. `margin` is its height beyond theirs."""
    rows = math.ceil(count / columns)
    figure = new_figure(max(7, panel_width * columns), row_height * rows + margin)
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def legible(text: str) -> str:
    """A letter that no installed font has becomes an escape, as boxes would all look alike."""
    letters = printable(text)
    return "".join(c if c.isascii() or _family_with(c) else ascii(c)[1:-1] for c in letters)


def with_fonts(figure: Figure) -> Figure:
    """Give each text the installed fonts that its letters need."""
    for text in figure.findobj(Text):
        needed = [_family_with(letter) for letter in text.get_text() if not letter.isascii()]
        if further := [family for family in needed if family not in ("", _usual().family_name)]:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *further])))
    return figure


def _usual() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))


@functools.cache
def _family_with(letter: str) -> str:
    if _usual().get_char_index(ord(letter)):
        return _usual().family_name
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # The font of last resort has a box for every letter.
        if font.style == "normal" and "lastresort" not in font.name.lower().replace(" ", ""):
            with contextlib.suppress(OSError, RuntimeError):  # matplotlib's list may be stale.
                if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
    return ""


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with_fonts(figure).savefig(image, format="png", metadata={"Software": _SOFTWARE})
    return image.getvalue()


def picture_of(figure: Figure, name: str, title: str, caption: str) -> Picture:
    """As PNG, and as SVG and PDF in which text stays text."""
    image = png(figure)
    figure.set_layout_engine(None)  # Laying out is most of the cost, and once is enough.
    return Picture(name, title, caption, {"png": image, **_vector_files(figure)})


@matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": _SOFTWARE, "pdf.fonttype": 42})
def _vector_files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for suffix, metadata in _METADATA.items():
        contents = io.BytesIO()
        figure.savefig(contents, format=suffix, metadata=metadata)
        files[suffix] = contents.getvalue()
    return files
