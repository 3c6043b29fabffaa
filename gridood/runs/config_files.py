"""Settings from a file: TOML that a person wrote, or the result.json of a run."""

import os
import sys
from pathlib import Path
from typing import Any

from gridood.errors import RunError
from gridood.runs import results
from gridood.runs.loading import spec_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML file, a result.json, or the result.json of a run's folder."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= results.RESULT_FILE
    if not file.is_file():
        raise RunError(f"there is no config file {file}")
    if file.suffix.lower() == ".json":
        settings = dict(spec_of(results.read_result_file(file), file).settings)
        # The file of problems is read again, so that another may be given in its place.
        return {name: value for name, value in settings.items() if not name.endswith("_sha256")}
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
