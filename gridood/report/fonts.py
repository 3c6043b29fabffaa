"""Letters that the plots' own font lacks, such as those of Chinese or Japanese."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from gridood._runtime.text import printable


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
