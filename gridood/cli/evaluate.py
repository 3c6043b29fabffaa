"""`gridood evaluate`."""

from gridood._runtime import ranks
from gridood._runtime.text import flag_of
from gridood.cli import parsing
from gridood.cli.run import print_result
from gridood.cli.spec_flags import (
    add_help_flag,
    parse_settings,
    parse_with_settings,
    show_test_help,
)
from gridood.runs import results
from gridood.runs.api import evaluate
from gridood.runs.loading import spec_of
from gridood.runs.spec import spec_type_of


def main(arguments: list[str]) -> None:
    parser = _parser()
    flags, texts = parse_with_settings(parser, arguments)
    if flags.help:
        show_test_help(parser, spec_type_of("analogy"))
    if flags.run is None:
        parser.error("Missing from gridood evaluate: RUN, the folder of a finished run")
    if ranks.launched() > 1:
        parser.error("evaluate uses one device: run it without torchrun")
    trained = spec_of(results.read_result(flags.run), flags.run / results.RESULT_FILE)
    if fixed := [flag_of(name) for name in texts if name not in trained.test_settings]:
        known = " ".join(map(flag_of, trained.test_settings)) or "none"
        parser.error(
            f"{' '.join(fixed)} cannot change after training; "
            f"the flags for testing {trained.task} are: {known}"
        )
    result = evaluate(
        flags.run,
        out=flags.out,
        device=flags.device,
        overwrite=flags.overwrite,
        progress=True,
        **parse_settings(texts, trained.settings),
    )
    print_result(result, flags.out)


def _parser() -> parsing.Parser:
    parser = parsing.Parser(
        "evaluate",
        "Test a saved model again, on other regions, foils or files, or with damaged cells. "
        "Nothing is trained.",
        add_help=False,
        usage="%(prog)s RUN [flags]",
    )
    parser.add_path("run", "A finished run's folder.", "RUN", nargs="?")
    add_help_flag(parser)
    parser.add_path(
        "--out",
        "A folder to save the model in, with its new scores. By default, nothing is written.",
    )
    parser.add_switch("--overwrite", "Replace any run in DIR.")
    parser.add_device()
    parser.add_plugin()
    return parser
