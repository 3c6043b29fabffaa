"""The command that makes a run."""

import shlex
from typing import Any

from gridood._runtime.text import flag_of, format_value
from gridood.runs.settings import settings_of
from gridood.runs.spec import Spec


def command_of(spec: Spec[Any]) -> str:
    """The command that does this run alone."""
    stated = {name: spec.settings[name] for name in ("budget", *spec.label_parts)}
    # The other parts default to those that these bring, and the settings follow from them all.
    brought = spec.budget_values({"task": spec.task, **stated})
    usual = spec.default_settings() | {kind: brought[kind] for kind in spec.kinds()}
    owned = (settings_of(owner).values() for _, _, owner in spec.owners())
    paths = {setting.name for settings in owned for setting in settings if setting.takes_paths}
    words = ["gridood", "run", spec.task]
    for source in dict.fromkeys(filter(None, spec.sources.values())):
        words += ["--plugin", source]
    for name, value in spec.settings.items():
        if (name in stated or value != usual.get(name)) and name not in spec.derived:
            flag, text = flag_of(name), format_value(value)
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{flag[2:]}")
            elif name in paths:
                words += [f"{flag}={path}" for path in value]
            elif text.startswith(("-", "=")):  # zsh reads =name as a program's path.
                words.append(f"{flag}={text}")
            else:
                words += [flag, text]
    return shlex.join(words)
