"""`gridood inspect`."""

from gridood._runtime import ranks
from gridood.cli import parsing
from gridood.cli.output import say
from gridood.studies.inspection import PAGE_FILE, PROBLEMS, inspect


def main(arguments: list[str]) -> None:
    parser = parsing.Parser(
        "inspect",
        "Write an HTML page that shows a run's bands, gates, cells, hidden units and errors.",
    )
    parser.add_path("run", "A finished run's folder.", "RUN")
    parser.add_path(
        "--out", f"Where to write the page. By default it is {PAGE_FILE} in RUN.", "FILE"
    )
    text = f"Draw the maps from at most this many problems per split. By default {PROBLEMS:,}."
    parser.add_count("--problems", text, PROBLEMS)
    parser.add_device()
    parser.add_plugin()
    flags = parser.parse(arguments)
    if ranks.launched() > 1:
        parser.error("inspect uses one device: run it without torchrun")
    page = inspect(
        flags.run,
        flags.out,
        problems=flags.problems,
        device=flags.device,
        plugins=flags.plugin,
        progress=True,
    )
    say(f"Wrote {page}")
