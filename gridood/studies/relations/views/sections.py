"""What the page of `gridood inspect` shows of a learned code: its world, cells and errors."""

import math
from collections.abc import Iterator, Sequence

import torch
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from gridood.report.drawing import new_figure
from gridood.report.palette import ORANGE
from gridood.report.sections import Folded, Gallery, Section, Tile
from gridood.studies.relations.views.code import ViewCode
from gridood.studies.relations.views.world import BORDER, WINDOW

_WRONG = math.pi / 4  # in radians


def sections(
    code: ViewCode, source: str, corner: Sequence[float], region_side: float
) -> Iterator[Section]:
    """`corner` and `region_side` place the training region."""
    yield _world(code, source, corner, region_side)
    yield _cells(code)
    yield _errors(code)


def _world(code: ViewCode, source: str, corner: Sequence[float], region_side: float) -> Section:
    world, figure = code.world, new_figure(6.4, 4.4)
    panels = figure.subplot_mosaic("WWW0;WWW1;WWW2")
    low, high = -0.5 - BORDER / 2, world.side - 0.5 + BORDER / 2
    panels["W"].imshow(world.picture.cpu().numpy(), extent=(low, high, low, high))
    for (x, y), side, colour in (((0, 0), world.side, "white"), (corner, region_side, ORANGE)):
        square = Rectangle((x - 0.5, y - 0.5), side, side, fill=False, ec=colour, lw=2)
        panels["W"].add_patch(square).set_path_effects(
            [withStroke(linewidth=4, foreground="black")]
        )
    panels["W"].set(xlabel="x", ylabel="y")
    for row, place in enumerate((world.side - 1, world.side // 2, 0)):
        view = world.see(torch.tensor([place, place], device=world.picture.device))
        panels[str(row)].imshow(view.clamp(0, 1).cpu().numpy())
        panels[str(row)].set_title(f"view at ({place}, {place})", fontsize="small")
        panels[str(row)].set_axis_off()
    caption = (
        f"The world is the central square of {source}. A place is the centre of a window of "
        f"{WINDOW} × {WINDOW} pixels. The white square holds every place, and the orange one is "
        "the region in which the reasoner was trained. Three views are shown, with their noise."
    )
    return Section("The world", caption, [figure])


def _cells(code: ViewCode) -> Section:
    rates = code.cells(code.phasors_at(code.world.places(), look=0)).permute(2, 3, 1, 0).cpu()
    ends, limits, count = ("rate 0", "1"), (0, 1), rates.shape[1]
    firsts, folded = [], []
    for band, (maps, period) in enumerate(zip(rates, code.encoder.periods, strict=True)):
        firsts.append(Tile(maps[0], f"band {band}", [f"period {period:.3g}"]))
        tiles = [Tile(own, f"cell {band * count + place}") for place, own in enumerate(maps)]
        gallery = Gallery(f"Band {band}, with period {period:.3g}", tiles, ends, limits)
        folded.append(Folded(f"All {count} cells of band {band}", gallery))
    caption = (
        "Each map is one cell's rate over the whole world, as the encoder reads it from a single "
        "noisy view of each place. A band is one of the encoder's modules. Its cells share two "
        "learned phases, and peak at different values of them."
    )
    gallery = Gallery("The first cell of each band", firsts, ends, limits)
    return Section("The learned cells", caption, [gallery, *folded])


def _errors(code: ViewCode) -> Section:
    errors, tiles = code.phase_errors().abs().amax(-1).permute(2, 1, 0).cpu(), []
    for band, (own, period) in enumerate(zip(errors, code.encoder.periods, strict=True)):
        median, wrong = own.median() * period / math.tau, (own > _WRONG).double().mean()
        notes = [f"period {period:.3g}", f"median {median:.2f} pixels", f"{wrong:.1%} over 45°"]
        tiles.append(Tile(own, f"band {band}", notes))
    caption = (
        "Each map shows how far the worse of a module's two phases lies from that of a perfect "
        "wave. True coordinates are used for this, and never for learning. Patches mark parts of "
        "the photograph that are too plain. A module that is wrong everywhere needs more "
        "--walk-visits."
    )
    gallery = Gallery("The error by place", tiles, ("0°", "45° or more"), (0, _WRONG), "YlOrRd")
    return Section("Where the phases are wrong", caption, [gallery])
