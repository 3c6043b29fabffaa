"""Every kind of item reaches the page, and users' words in it stay text."""

import pytest
import torch

from gridood.report.claims import HELD, Verdict
from gridood.report.drawing import new_figure
from gridood.report.page import render_page
from gridood.report.sections import Facts, Folded, Gallery, Picture, Section, Table, Tile

WORDS = '<x a="&">{{ 7 }}\n\udce9'
ESCAPED = "&lt;x a=&#34;&amp;&#34;&gt;{{ 7 }}\\n\\xe9"


def gallery(values):
    return Gallery(WORDS, [Tile(values, WORDS, [WORDS])], (WORDS, WORDS))


def page_of(*items, title=""):
    settings = Folded("", Table([]))
    return render_page("inspect.html", "", [Section(title, "", items)], settings=settings)


@pytest.mark.parametrize(
    ("item", "places"),
    [
        (WORDS, 1),
        (Table([[WORDS], [WORDS]]), 2),
        (Picture("", WORDS, WORDS, {"png": b""}), 2),
        (Verdict(WORDS, WORDS, HELD, WORDS, WORDS, WORDS), 5),
        (Folded(WORDS, Facts([(WORDS, WORDS)], [(WORDS, WORDS)])), 5),
        (gallery(torch.eye(2)), 6),
        (gallery(torch.arange(3.0)), 6),
    ],
    ids=["text", "table", "picture", "verdict", "facts", "maps", "curves"],
)
def test_words_are_escaped_once_wherever_they_stand(item, places):
    page = page_of(item)
    assert (page.count(ESCAPED), "<x" in page) == (places, False)


def test_a_figure_is_embedded_under_its_sections_title():
    page = page_of(new_figure(1, 1), title=WORDS)
    assert ('src="data:image/png;base64,iVBOR' in page, f'alt="{ESCAPED}"' in page) == (True, True)


def test_a_curve_has_a_gap_where_it_has_no_data():
    page = page_of(gallery(torch.tensor([0, 1, torch.nan, 0.5, 0.5])))
    assert 'd="M15.0 96.0h0L45.0 4.0M105.0 50.0h0L135.0 50.0"' in page
