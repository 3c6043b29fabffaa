"""Files and modules that register parts. Only the user names them: a stored run never does."""

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from gridood.errors import RunError, SpecError, one_line

Plugins = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load_plugins(plugins: Plugins) -> None:
    """Import each Python file or module. A file is run again if it has been edited since."""
    for plugin in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        path = Path(plugin)
        is_module = path.suffix != ".py" and str(plugin).replace(".", "_").isidentifier()
        if not is_module and not (path.suffix == ".py" and path.is_file()):
            raise SpecError("plugin", "a Python file that exists, or a module", str(plugin))
        try:
            if is_module:
                importlib.import_module(str(plugin))
            else:
                _import_file(path.resolve())
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" at line {f.lineno}" for f in frames if Path(f.filename) == path.resolve()]
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise RunError(f"plugin {plugin} failed{''.join(lines[-1:])}: {cause}") from error


def source_of(part: type) -> str:
    """What `load_plugins` needs to register this part in another process, if anything does."""
    module = sys.modules.get(part.__module__)
    if getattr(module, "__package__", None):
        return part.__module__
    return getattr(module, "__file__", None) or ""


def _import_file(path: Path) -> None:
    # Named after its place, so that a plugin called random.py shadows nothing.
    name = f"_gridood_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    source = path.read_bytes()
    if getattr(sys.modules.get(name), "__source__", None) == source:
        return
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    # As for a script, the files beside it can be imported.
    sys.path.append(str(path.parent))
    vars(module)["__source__"] = source
    try:
        # Python's cache of bytecode misses an edit that keeps the file's size and second.
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
