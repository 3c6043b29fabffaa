"""Results for people to read."""

from rich import box
from rich.console import Console
from rich.table import Table

from gridood._runtime.text import printable
from gridood.cli.output import is_first_rank
from gridood.runs.results import Result, Score
from gridood.runs.summary import band_labels, blind_scores, format_score, notes_of, shared_bands


def print_result(result: Result) -> None:
    if is_first_rank():
        (_print_errors if "errors" in result.details else _print_regions)(result)
        for note in notes_of(result):
            print(note)


def _print_errors(result: Result) -> None:
    splits, errors = result.by_split(), result.details["errors"]
    table = Table("", box=box.SIMPLE_HEAD)
    for split in splits:
        table.add_column(split, justify="right")
    for label, scores in zip(
        ("error", "winner-take-k accuracy"), zip(*splits.values(), strict=True), strict=True
    ):
        table.add_row(label, *map(_format, scores))
    for part in dict.fromkeys(part for found in errors.values() for part in found):
        shares = (errors[split].get(part) for split in splits)
        table.add_row(f"error, {part}", *("" if at is None else f"{at:.2%}" for at in shares))
    swapped = result.details["trained_swapped"]
    table.add_row("displays trained swapped", *(f"{swapped[split]:.2%}" for split in splits))
    Console(markup=False, emoji=False).print(table)


def _print_regions(result: Result) -> None:
    labels, named = band_labels(result), "band_names" in result.details
    if result.band_scores:
        scored = zip(labels, result.band_scores, strict=True)
        print("\nBand scores:", "  ".join(f"{name}: " * named + f"{s:.1f}" for name, s in scored))
    if shared := shared_bands(result):
        print(f"Bands used: {shared[0]} to {shared[-1]}, which tie. One reasoner serves them all.")
    else:
        print("Bands used:", (", " if named else " ").join(labels[band] for band in result.bands))

    splits = result.by_split()
    regions = {name: {s.k: s for s in scores} for name, scores in splits.items() if scores[0].k}
    files, size = result.details.get("test_files", {}), result.details.get("k_is")
    for score in result.scores:
        whole, _, measure = score.split.rpartition("/")
        if file := files.get(score.split):
            name, count = printable(score.split), file["problems"]
            print(f"Test file {name} (n = {count:,}), {score.metric}: {_format(score)}")
        elif whole in files and score.k is None:
            print(f"  {measure} {score.metric}: {_format(score)}")
        elif score.split not in regions:
            print(f"{score.split.capitalize()} {score.metric}: {_format(score)}")

    # With several foil policies, each kind of test needs a table of its own to fit a terminal.
    blind = blind_scores(result)
    tables: dict[str, dict[str, dict[int | None, Score]]] = {}
    for name, column in regions.items():
        kind, _, foils = name.partition("/")
        several = sum(other.partition("/")[0] == kind for other in regions) > 1
        title, heading = (f"{kind}, by foils", foils or "uniform") if several else ("", name)
        if foils in result.details.get("chances", ()) or (size and not foils):
            # These are further measures of the same problems, and not other foils.
            title, heading = "", f"{foils} {next(iter(column.values())).metric}".lstrip()
        tables.setdefault(title, {})[heading] = column
        if clues := {
            k: Score(name, k, "accuracy", blind[name, k]) for k in column if (name, k) in blind
        }:
            tables[title][f"{foils}\nblind" if several else f"{kind}\nblind"] = clues
    for title, columns in tables.items():
        table = Table(title=title or None, box=box.SIMPLE_HEAD)
        for heading in (size or "region K", *columns):
            table.add_column(heading, justify="right")
        for k in dict.fromkeys(k for column in columns.values() for k in column):
            cells = (_format(c[k]) if k in c else "" for c in columns.values())
            table.add_row(f"{k:,}" if size else str(k), *cells)
        Console(markup=False, emoji=False).print(table)
    if blind:
        print("Blind: the accuracy of a simple rule that sees only the choices. Compare with that.")


def _format(score: Score) -> str:
    return format_score(score.metric, score.value)
