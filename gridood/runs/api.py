"""`gridood.spec`, `gridood.run` and `gridood.evaluate`, and the config files that they take."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gridood._runtime.devices import rank_device
from gridood._runtime.files import folder_from
from gridood._runtime.progress import Progress, reporting
from gridood._runtime.torch_modes import torch_defaults
from gridood.errors import RunError, SpecError
from gridood.runs.loading import edited_since, load, spec_of, trained_model, with_stored_files
from gridood.runs.registry import Plugins
from gridood.runs.results import RESULT_FILE, Result, read_result_file
from gridood.runs.runner import retest, start_run
from gridood.runs.spec import Spec, resolve
from gridood.runs.study import Callback, study_of

_Path = str | os.PathLike[str]
if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def spec(task: str | None = None, *, config: _Path | None = None, **settings: Any) -> Spec[Any]:
    """Describe a run, to pass to `gridood.run` or `gridood.sweep`.

    The settings are checked, and the rest get the defaults that `gridood run` would give them.
    A setting that the chosen parts do not use is left out, with an `UnusedSettingWarning`.

    Args:
        task: analogy, arithmetic, rotation, raven, binding, or a task that you registered.
        config: a TOML file, or an earlier run's folder or result.json, to read settings from.
        settings: any setting that `gridood run TASK --help` lists, such as `hidden_size=64`. These
            override `config`. `budget` and the parts, such as `reasoner`, decide the defaults of
            the others.

    Returns:
        A `Spec`, which has each setting as an attribute.

    Raises:
        SpecError: a setting is unknown or out of range, or the parts do not go together.
    """
    given = settings if task is None else {**settings, "task": task}
    resolved = resolve(given if config is None else read_config(config, given) | given)
    resolved.warn_of_unused()
    return resolved


@torch_defaults()
def run(
    config: Spec[Any] | Mapping[str, Any],
    out: _Path | None = None,
    device: str | torch.device = "auto",
    callback: Callback | None = None,
    *,
    overwrite: bool = False,
    checkpoint_seconds: float | None = None,
    tensorboard: bool = False,
    progress: bool | Progress = True,
) -> tuple[Any, Result]:
    """Train a model, and test it outside its training region.

    During the run and its callback, torch's default dtype is float32, whatever you have set.

    Args:
        config: what `gridood.spec` returns, or a mapping of its arguments.
        out: a folder to save the run in. If it holds this run already, the run is resumed, or
            loaded if it has finished. Without `out`, nothing is written.
        device: cpu, cuda or cuda:N. The default, auto, uses a GPU if there is one.
        callback: a function that is called after each validation, as
            `callback(step, numbers, model)`. `numbers["loss"]` is the mean training loss since the
            last call, and `numbers["validation"]` is the validation score.
        overwrite: train even if `out` holds a run, and replace that run at the end.
        checkpoint_seconds: the time between checkpoints in `out`. By default it is chosen so that
            saving takes 1% of the run's time.
        tensorboard: log the curves and the final scores for TensorBoard, in `out`.
        progress: whether to show progress, or a function to report it to.

    Returns:
        The trained model in eval mode, and its `Result`.

    Raises:
        RunError: `out` holds another run or cannot be written, or training diverged.
    """
    if isinstance(config, Mapping):
        config = spec(**with_stored_files(config, None if out is None else folder_from(out)))
    if not isinstance(config, Spec):
        raise TypeError(f"config: expected what gridood.spec returns, got {config!r}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback: expected a function (step, numbers, model), got {callback!r}")
    if out is None and (overwrite or tensorboard or checkpoint_seconds is not None):
        raise SpecError("out", "a folder, with overwrite, checkpoint_seconds or tensorboard", out)
    folder, place = None if out is None else folder_from(out), rank_device(device)
    config.check()
    config.warn_of_unused(stacklevel=3)  # those that `replace` brought
    # In a notebook, a value that a part reads may have changed since the spec was made.
    config = config.with_digest(config.present_digest())
    with reporting(progress) as report:
        outcome = start_run(
            config,
            folder,
            place,
            report,
            overwrite=overwrite,
            checkpoint_seconds=checkpoint_seconds,
            tensorboard=tensorboard,
            callback=callback,
            hint="choose another folder, or pass overwrite=True to replace it",
        )
    outcome.result.refuse_if_diverged()
    model = outcome.model
    if model is None:
        assert folder is not None
        model = load(folder, place)
    vars(model)["result"] = outcome.result
    return model.eval(), outcome.result


@torch_defaults()
def evaluate(
    model_or_folder: nn.Module | _Path,
    *,
    out: _Path | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    plugins: Plugins = (),
    progress: bool | Progress = False,
    **test_settings: Any,
) -> Result:
    """Test a trained model again, on other regions, foils or files, or with damaged cells.

    Nothing is trained. A setting that you leave out keeps the value that it had in the run.

    Args:
        model_or_folder: a model from `gridood.run` or `gridood.load`, or a run's folder.
        out: a folder to save the model in, with the new result.
        device: where to test a model that is loaded from a folder. By default a GPU is used if
            there is one. A model that you pass in is tested on the device that it is on.
        overwrite: replace a run that `out` holds.
        plugins: Python files or modules that register your own parts, if the run has any.
        progress: whether to show progress, or a function to report it to.
        test_settings: any setting that `gridood evaluate --help` lists, such as `shift=1e9`,
            `test_noise=0.1` or `test_data=["far.csv"]`.

    Returns:
        A `Result` with the new scores.

    Raises:
        SpecError: a setting is out of range, or cannot change after training.
        RunError: the run cannot be loaded, or `out` holds another run.
    """
    folder = None if out is None else folder_from(out)
    if isinstance(model_or_folder, nn.Module):
        model = trained_model(model_or_folder, device)
    else:
        model = load(folder_from(model_or_folder, "run"), device or "auto", plugins=plugins)
    trained = spec_of(model.result, "this model")
    trained.recover_files(model.state_dict())
    tested = with_test_settings(trained, test_settings)
    tested.warn_of_unused(stacklevel=3)  # Past this function and its decorator.
    tested, inputs = study_of(tested).read_test_inputs(tested, test_settings, folder is not None)
    if edited_since(trained):
        # The scores are those of neither version's run.
        tested = tested.with_digest(f"{trained.plugin_digest} then {trained.present_digest()}")
    with reporting(progress) as report:
        return retest(tested, inputs, model, folder, report, overwrite=overwrite)


def with_test_settings(trained: Spec[Any], test_settings: Mapping[str, Any]) -> Spec[Any]:
    """The checked spec of a trained model's new tests."""
    for name in test_settings:
        if name not in trained.test_settings:
            known = ", ".join(trained.test_settings) or f"task {trained.task} has none"
            raise SpecError("config", f"only settings of the tests ({known})", name)
    # Files that are named anew are read as they are now.
    stale = {f"{name}_sha256" for name in test_settings} & trained.settings.keys()
    tested = trained.replace(**test_settings, **dict.fromkeys(stale, ()))
    tested.check()
    return tested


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
        file /= RESULT_FILE
    if not file.is_file():
        raise RunError(f"there is no config file {file}")
    if file.suffix.lower() == ".json":
        spec = spec_of(read_result_file(file), file)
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
