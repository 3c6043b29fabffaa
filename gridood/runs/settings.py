"""Typed settings, and the groups that own them."""

import dataclasses
import functools
import os
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from gridood.errors import SpecError

if typing.TYPE_CHECKING:
    from gridood.runs.spec import Spec

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
# torch's CPU generator ignores higher bits.
Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
# In a setting's `Annotated`: a run that is out of memory names it as one to lower.
TAKES_MEMORY = Field(json_schema_extra={"takes_memory": True})
# Likewise: the run fills it in, and it has no flag.
HIDDEN = Field(json_schema_extra={"hidden": True})


def _as_paths(value: object) -> object:
    """One path stands for a list of one, and an empty name for none."""
    paths = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(paths, Iterable) or isinstance(paths, Mapping):
        return value
    return [os.fspath(p) if isinstance(p, os.PathLike) else p for p in paths if p != ""]


# Its flag takes a word for each file, since a path may hold a comma.
Paths = Annotated[
    tuple[str, ...], BeforeValidator(_as_paths), Field(json_schema_extra={"paths": True})
]

_TYPE_NAMES = {"integer": "int", "number": "float", "boolean": "bool", "string": "str"}
_BOUND_WORDS = {
    "minimum": "from {}",
    "exclusiveMinimum": "above {} and up",
    "maximum": "to {}",
    "exclusiveMaximum": "to below {}",
}


def _with_commas(value: object) -> object:
    """These settings are stored as text, but a number or a list may be given."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, int | float) else value


CommaList = Annotated[str, BeforeValidator(_with_commas)]


class Settings:
    """A frozen dataclass whose fields are settings. Each is a flag, and its docstring is its help.

    Groups that declare the same name share one value. A field's default is also what a stored run
    without that setting means.
    """

    # Its settings that name a file whose contents are stored among the model's weights.
    stored_files: ClassVar[tuple[str, ...]] = ()

    if typing.TYPE_CHECKING:
        # The run that this group belongs to. The spec sets it.
        @property
        def spec(self) -> Spec[Any]: ...

    def check(self) -> None:
        """Raise SpecError if these settings do not suit each other, or the rest of the run."""

    def unused(self) -> Iterable[str]:
        """Name this group's settings that have no effect in this run, so that users are warned."""
        return ()

    @classmethod
    def ruled_out_by(cls, task: type[Any]) -> Iterable[str]:
        """Name the settings that no run of this task can use, so that its help leaves them out."""
        return ()

    def left_alone(self, *names: str) -> list[str]:
        """Return those of these settings that the user did not give, and that are at their default.

        Return them from `unused` to keep them out of a run's record.
        """
        own = settings_of(type(self))
        unasked = (name for name in names if name not in self.spec.given)
        return [name for name in unasked if getattr(self, name) == own[name].default]

    def memory_settings(self) -> Iterable[str]:
        """Name the settings to lower if memory runs out."""
        return [n for n, s in settings_of(type(self)).items() if s.schema.get("takes_memory")]

    def derived(self) -> Iterable[str]:
        """Name the settings whose values came from the run's files, such as their digests."""
        return hidden_settings(type(self))

    def parsed(self) -> Mapping[str, Any]:
        """Give one standard form for each setting that can be spelt in several ways.

        Two runs are the same if these forms are equal. A form of None makes a setting irrelevant.
        """
        return {}

    def read_files(self) -> Mapping[str, Any]:
        """Read this group's files before a run. Returns the settings that they decide."""
        return {}

    def recover_files(self, state: Mapping[str, Any]) -> None:
        """Take the contents of `stored_files` from a trained model's state dict."""

    def cautions(self) -> Iterable[str]:
        """Return warnings to show before the run starts. The result repeats them."""
        return ()


@dataclass(frozen=True)
class Setting:
    """One field of a group: its type, its range, and how a value is read."""

    name: str
    default: Any
    annotation: Any

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=ConfigDict(allow_inf_nan=False))

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    @property
    def type_name(self) -> str:
        kind = self.schema.get("type", "value")
        return _TYPE_NAMES.get(kind, kind)

    @property
    def allowed(self) -> str:
        """The range or the choices in words, or nothing if the type says it all."""
        if "enum" in self.schema:
            return " or ".join(map(str, self.schema["enum"]))
        bounds = [
            w.format(self.schema[key]) for key, w in _BOUND_WORDS.items() if key in self.schema
        ]
        return " ".join(["a value", *bounds]) if bounds else ""

    def decode(self, value: Any) -> Any:
        """A value from Python, JSON or TOML, checked. Raises SpecError."""
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.type_name == "int" and isinstance(value, float) and value.is_integer():
            value = int(value)
        return self._validated(value, strict=self.type_name in _TYPE_NAMES.values())

    @property
    def takes_paths(self) -> bool:
        return bool(self.schema.get("paths"))

    def parse(self, text: str | list[str]) -> Any:
        """A value as it is typed after a flag, checked. Raises SpecError."""
        if self.takes_paths or not isinstance(text, str):
            return self.decode(text)
        if self.type_name == "int":
            return self.decode(whole_number(self.name, text))
        return self._validated(text.split(",") if self.type_name == "array" else text, strict=False)

    def encode(self, value: Any) -> Any:
        """The value as JSON holds it."""
        if isinstance(value, tuple) and all(type(item) is str for item in value):
            return list(value)  # pydantic refuses a file's name that is not UTF-8.
        plain = isinstance(value, str | int | float)
        return value if plain else self._adapter.dump_python(value, mode="json")

    def _validated(self, value: Any, strict: bool) -> Any:
        try:
            return self._adapter.validate_python(value, strict=strict)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"].endswith(("_type", "_parsing")):
                expected = self.type_name
            else:
                reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input should be ")
                expected = self.allowed or reason
            raise SpecError(self.name, expected, value) from None


def settings_of(group: type) -> dict[str, Setting]:
    return _declared(group)


def hidden_settings(group: type) -> list[str]:
    """Those that a run fills in, and that have no flag."""
    return [name for name, setting in settings_of(group).items() if setting.schema.get("hidden")]


@functools.cache
def _declared(group: Any) -> dict[str, Setting]:
    hints = typing.get_type_hints(group, include_extras=True)
    found = {}
    for field in dataclasses.fields(group):
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if default is dataclasses.MISSING:
            raise TypeError(f"{group.__name__}.{field.name} is a setting, so it needs a default")
        found[field.name] = Setting(field.name, default, hints[field.name])
    return found


def whole_number(name: str, text: str) -> int:
    try:
        number = Decimal(text)
        if abs(number) < 2**63 and number % 1 == 0:
            return int(number)
    except ArithmeticError:
        pass
    raise SpecError(name, "a whole number, such as 1000 or 1e9", text)
