"""Writes sections as one HTML page that needs no other file. The markup is in templates/.

A page, or a file that goes with it, replaces only what the same command left unedited.
"""

import base64
import hashlib
import io
import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import filelock
import jinja2
import matplotlib
import matplotlib.image
import torch
from matplotlib.colors import Colormap, to_hex
from matplotlib.figure import Figure
from torch import Tensor

from gridood._runtime.files import write_files
from gridood._runtime.text import printable
from gridood.errors import RunError
from gridood.report.claims import Verdict
from gridood.report.drawing import png
from gridood.report.palette import NO_DATA
from gridood.report.sections import Facts, Folded, Gallery, Picture, Section, Table, Tile

PAGE_FILE, TABLE_FILE = "report.html", "results.csv"
# Beside the files: for each of their names, who wrote it last, and the checksum that it had.
_RECORDS, _RECORD_FILE = ".gridood", "written.json"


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


def write_beside_others(folder: Path, files: Mapping[str, bytes], writer: str) -> dict[str, str]:
    """Returns the name that each file got: its own, unless that would lose another file."""
    try:
        (records := folder / _RECORDS).mkdir(exist_ok=True)
        with filelock.FileLock(records / ".lock"):
            written = _read_record(records / _RECORD_FILE)
            names = {
                usual: _free_name(folder, usual, contents, written, writer)
                for usual, contents in files.items()
            }
            write_files(folder, {names[usual]: files[usual] for usual in files})
            written |= {names[usual]: _entry(writer, files[usual]) for usual in files}
            record = json.dumps(written, indent=1, sort_keys=True)
            write_files(records, {_RECORD_FILE: f"{record}\n".encode()})
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}") from error
    return names


def _free_name(
    folder: Path, usual: str, contents: bytes, written: Mapping[str, str], writer: str
) -> str:
    def is_free(path: Path) -> bool:
        if not (path.is_file() and os.access(path, os.R_OK)) or path.is_symlink():
            return not os.path.lexists(path)
        present = path.read_bytes()
        return present == contents or written.get(path.name) == _entry(writer, present)

    stem, suffix = os.path.splitext(usual)
    numbered = (f"{stem}-gridood-{number}{suffix}" for number in itertools.count(2))
    names = itertools.chain([usual, f"{stem}-gridood{suffix}"], numbered)
    return next(name for name in names if is_free(folder / name))


def _entry(writer: str, contents: bytes) -> str:
    return f"{writer}: {hashlib.sha256(contents).hexdigest()}"


def _read_record(path: Path) -> dict[str, str]:
    """Without a record, every file counts as the user's."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}
