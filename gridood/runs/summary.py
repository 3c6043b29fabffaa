"""A result in a few lines, for a terminal or a notebook."""

from html import escape
from statistics import fmean
from typing import TYPE_CHECKING

from gridood.errors import SpecError
from gridood.runs.spec import PLUGIN_DIGEST, UNRECORDED, spec_type_of

if TYPE_CHECKING:
    from gridood.runs.results import Result

_HEADINGS = ("split", "metric", "regions", "mean", "lowest", "highest")
_NAMED = ("rule", "method", "reasoner", "code", "readout", "budget")


def format_score(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric in ("accuracy", "error") else f"{value:.4g}"


def band_labels(result: "Result") -> list[str]:
    """Each band's name, if the code's bands have names, and otherwise its number."""
    count = max([len(result.band_scores), *(band + 1 for band in result.bands)])
    return result.details.get("band_names") or [str(band) for band in range(count)]


def shared_bands(result: "Result") -> list[int]:
    """The bands that one reasoner serves in turn, if there are several."""
    if not result.band_scores:
        return []
    try:
        return spec_type_of(result.config.get("task")).study.shared_bands(result)
    except SpecError:  # The run needs a plugin.
        return []


def as_text(result: "Result") -> str:
    rows = rows_of(result)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        "  ".join(
            cell.ljust(width) if place < 2 else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
    return "\n".join([title_of(result), *aligned, *notes_of(result)])


def as_html(result: "Result") -> str:
    rows = "".join(
        f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
        for place, row in enumerate(rows_of(result))
        for tag in ["td" if place else "th"]
    )
    notes = "".join(f"<p>{escape(note)}</p>" for note in notes_of(result))
    return f"<p>{escape(title_of(result))}</p><table>{rows}</table>{notes}"


def plain_notes(result: "Result") -> list[str]:
    """What must be known to read the scores rightly."""
    try:
        notes = spec_type_of(result.config.get("task")).study.notes(result)
    except SpecError:  # The run needs a plugin.
        notes = list(result.details.get("notes", ()))
    versions = result.config.get(PLUGIN_DIGEST, UNRECORDED)
    if result.plugins and versions == UNRECORDED:
        notes.append(
            "this run was stored by an earlier gridood, which recorded nothing of a plugin's code. "
            "If you have edited that since, train again, with --overwrite or in a new folder"
        )
    if " then " in versions:
        notes.append("the weights were trained before the plugin was edited, and tested after")
    return notes


def notes_of(result: "Result") -> list[str]:
    """The notes, as lines that any stream can take."""
    notes = (note.encode(errors="backslashreplace").decode() for note in plain_notes(result))
    return [f"Note: {' '.join(note.split())}." for note in notes]


def title_of(result: "Result") -> str:
    words = [f"{name} {result.config[name]}" for name in _NAMED if name in result.config]
    words.append(f"seed {result.seed}")
    if shared := shared_bands(result):
        words.append(f"one reasoner serves bands {shared[0]} to {shared[-1]}")
    elif result.band_scores:
        words.append(f"chose band {' and '.join(band_labels(result)[b] for b in result.bands)}")
    if result.diverged_step is not None:
        words.append(f"diverged by step {result.diverged_step}")
    return f"{result.config.get('task')}: {', '.join(words)}"


def rows_of(result: "Result") -> list[tuple[str, ...]]:
    grouped: dict[tuple[str, str], list[float]] = {}
    for score in result.scores:
        # Where K is a size, the regions are not alike, and their mean would say little.
        size = f" {score.k:,}" if score.k and "k_is" in result.details else ""
        grouped.setdefault((score.split + size, score.metric), []).append(score.value)
    rows: list[tuple[str, ...]] = [_HEADINGS] if grouped else []
    for (split, metric), values in grouped.items():
        mean, *ends = (format_score(metric, of(values)) for of in (fmean, min, max))
        several = len(values) > 1
        rows.append((split, metric, str(len(values)) * several, mean, *(e * several for e in ends)))
    return rows
