"""A figure as PNG, SVG and PDF. Text stays text, and the same figure gives the same bytes."""

import io
from dataclasses import replace

import matplotlib
from matplotlib.figure import Figure

from gridood.report.files import SOFTWARE
from gridood.report.page import Entry
from gridood.report.style import png

_METADATA = {
    "svg": {"Creator": SOFTWARE, "Date": None},
    "pdf": {"Creator": SOFTWARE, "CreationDate": None},
}


def with_picture(section: Entry, figure: Figure) -> Entry:
    """The section with this figure in every format."""
    image = png(figure)
    figure.set_layout_engine(None)  # Laying out is most of the cost, and once is enough.
    return replace(section, image=image, vectors=_vector_files(figure))


@matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": SOFTWARE, "pdf.fonttype": 42})
def _vector_files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for suffix, metadata in _METADATA.items():
        contents = io.BytesIO()
        figure.savefig(contents, format=suffix, metadata=metadata)
        files[suffix] = contents.getvalue()
    return files
