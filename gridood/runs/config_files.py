"""Settings from a file: TOML that a person wrote, or the result.json of a run."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridood.errors import RunError, SpecError
from gridood.runs import results
from gridood.runs.loading import spec_of
from gridood.runs.spec import Spec

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_config(
    path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The settings in a TOML file, a result.json, or the result.json of a run's folder.

    A result.json states every setting, which would leave another budget or part in `overrides`
    nothing to decide. So under those it gives only what its own budget and parts did not decide.
    """
    if not os.fspath(path).strip():
        raise SpecError("config", "the name of a file", path)
    file = Path(path).expanduser()
    if file.is_dir():
        file /= results.RESULT_FILE
    if not file.is_file():
        raise RunError(f"there is no config file {file}")
    if file.suffix.lower() == ".json":
        spec = spec_of(results.read_result_file(file), file)
        settings, choices = dict(spec.settings), ("budget", *spec.kinds())
        if any((overrides or {}).get(name, settings[name]) != settings[name] for name in choices):
            settings = _off_the_budget(spec)
        # The file of problems is read again, so that another may be given in its place.
        return {name: value for name, value in settings.items() if name not in spec.derived}
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RunError(f"{file} is not a TOML file in UTF-8: {error}") from error
    settings = {}
    for key, value in document.items():
        # Tables only arrange the file: the settings are flat, as the flags are.
        for flag, setting in value.items() if isinstance(value, dict) else [(key, value)]:
            if (name := flag.replace("-", "_")) in settings:
                raise RunError(f"{file} sets {name} twice")
            settings[name] = setting
    return settings


def _off_the_budget(spec: Spec[Any]) -> dict[str, Any]:
    """The fewest settings that give this spec."""
    usual = spec.default_settings(of_plugins=True)
    for kind in spec.kinds():
        others = {name: value for name, value in spec.settings.items() if name != kind}
        usual[kind] = spec.budget_values(others)[kind]
    return {n: v for n, v in spec.settings.items() if n in ("task", "budget") or v != usual.get(n)}
