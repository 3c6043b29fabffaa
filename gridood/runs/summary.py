"""A result in a few lines, for a terminal or a notebook."""

from collections.abc import Mapping
from html import escape
from statistics import fmean
from typing import TYPE_CHECKING, Any

from gridood._runtime.text import printable
from gridood.errors import SpecError
from gridood.runs.spec import PLUGIN_DIGEST, UNRECORDED, Spec, spec_type_of, stored_spec

if TYPE_CHECKING:
    from gridood.runs.results import Result, Score

INSIDE = "in the training range"
# A run is under-trained if it keeps more than this share of the error of guessing.
_UNLEARNED = 0.2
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


def has_learned(metric: str, training_score: float, guess_error: float | None) -> bool:
    error = 1 - training_score if metric == "accuracy" else training_score
    return guess_error is None or error <= _UNLEARNED * guess_error


def is_outside(spec: Spec[Any], result: "Result", score: "Score") -> bool:
    """Whether this is the score of a test that lies outside the training range."""
    if score.split in ("train", "validation"):
        return False
    if file := result.details.get("test_files", {}).get(score.split.partition("/")[0]):
        return not (file.get("inside") or file["repeated"])
    return not spec.study.repeats_training(spec, score.split, score.k)


def blind_scores(result: "Result") -> Mapping[tuple[str, int | None], float]:
    return spec.study.blind_scores(result) if (spec := _spec_of(result)) else {}


def _spec_of(result: "Result") -> Spec[Any] | None:
    try:
        return stored_spec(result.config)
    except SpecError:  # The run needs a plugin.
        return None


def under_trained_at(result: "Result") -> float | None:
    """The run's worst training score, if it did not learn what some test asks for."""
    if not (result.scores and (spec := _spec_of(result))):
        return None
    metric = result.scores[0].metric
    scores = [spec.study.training_score(result, test) for test in result.by_split()]
    worst = min(scores) if metric == "accuracy" else max(scores)
    return None if has_learned(metric, worst, spec.study.guess_error(spec, metric)) else worst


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
    body = f"<p>{escape(title_of(result))}</p><table>{rows}</table>{notes}"
    # A notebook would take a pair of $ in a name for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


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
    notes = plain_notes(result)
    if (score := under_trained_at(result)) is not None:
        metric = result.scores[0].metric
        notes.append(
            f"under-trained: its {metric} is {format_score(metric, score)} where it was trained, "
            "so its tests say nothing about generalisation"
        )
    return [f"Note: {printable(' '.join(note.split()))}." for note in notes]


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
    """The headings first. Regions that lie in the training range have rows of their own."""
    grouped: dict[tuple[str, str], list[Score]] = {}
    spec, blind = _spec_of(result), blind_scores(result)
    for score in result.scores:
        # Where K is a size, the regions are not alike, and their mean would say little.
        name = f"{score.split} {score.k:,}" if score.k and "k_is" in result.details else score.split
        if spec and score.k and not is_outside(spec, result, score):
            name += f" ({INSIDE})"
        grouped.setdefault((name, score.metric), []).append(score)
    rows: list[tuple[str, ...]] = [(*_HEADINGS, "blind")] if grouped else []
    for (name, metric), scores in grouped.items():
        values = [score.value for score in scores]
        mean, lowest, highest = (format_score(metric, of(values)) for of in (fmean, min, max))
        cells = (str(len(values)), mean, lowest, highest) if len(values) > 1 else ("", mean, "", "")
        clues = [blind[at] for score in scores if (at := (score.split, score.k)) in blind]
        rows.append(
            (printable(name), metric, *cells, format_score(metric, fmean(clues)) if clues else "")
        )
    return rows if blind else [row[:-1] for row in rows]
