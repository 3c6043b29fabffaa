"""A run as data: the parts that it names, and the settings that they use.

A setting goes one way: from its field's default, through the budget and the given value, to a part.
"""

import contextlib
import difflib
import functools
import hashlib
import json
import typing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from gridood.errors import SpecError, UnusedSettingWarning
from gridood.runs import registry
from gridood.runs.registry import load_plugins, source_of
from gridood.runs.settings import Seed, Setting, Settings, settings_of

BUDGETS, DEFAULT_BUDGET = registry.BUDGETS, "quick"
SEED = Setting("seed", 0, Seed)
# Among the settings of a run with outside parts, and its value if the run was stored without it.
PLUGIN_DIGEST, UNRECORDED = "plugin_digest", "unrecorded"
# Where the budget and the parts are as in the first mapping, the second's values apply.
Preset = tuple[Mapping[str, str], Mapping[str, Any]]

_Parts = TypeVar("_Parts")
_Spec = TypeVar("_Spec", bound="Spec[Any]")


class Spec(Generic[_Parts]):
    """Everything that decides a run's result. Make one with `gridood.spec`.

    Each setting is an attribute, such as `spec.steps` or `spec.method`. Two specs are equal when
    they describe the same run, however their settings were spelt. With parts of your own, the
    digest of their code is one more setting, `plugin_digest`.

    Attributes:
        parts: the parts and the other groups of settings, as objects.
        settings: the names of the parts, and each setting that the run uses.
        given: the settings that you gave, without those that the budget filled in.
        unused: those of them that have no effect.
        file_contents: what the parts have read, under keys of their own. `replace` passes it on.
    """

    # Each study's subclass states these.
    # A dataclass. A field whose type is a Part is chosen by name, in the order of the fields.
    layout: ClassVar[type]
    # By kind: the part of a run that names none, unless a preset chooses another.
    default_parts: ClassVar[Mapping[str, str]]
    # What a stored config means by a key that it lacks. These values never change.
    format_1: ClassVar[Mapping[str, Any]]
    presets: ClassVar[Sequence[Preset]]
    # The kinds of part that a run is known by. The last matters most.
    label_parts: ClassVar[tuple[str, ...]]
    # The settings that can change without training again.
    test_settings: ClassVar[tuple[str, ...]] = ()

    parts: _Parts
    settings: Mapping[str, Any]
    given: Mapping[str, Any]
    unused: tuple[str, ...]
    file_contents: dict[Any, Any]

    def __init__(self, **given: Any) -> None:
        check_budget(given.get("budget", DEFAULT_BUDGET))
        self._resolve(given)
        self._record(self.present_digest())

    @classmethod
    def stored(cls: type[_Spec], config: Mapping[str, Any]) -> _Spec:
        """The spec of a stored config. The budgets play no part, as they may have changed since."""
        spec = object.__new__(cls)
        spec._build({**cls.format_1, **config}, config)
        vars(spec).update(given=dict(spec.settings), unused=())
        spec._record(config.get(PLUGIN_DIGEST))
        return spec if PLUGIN_DIGEST in config else spec.without_digest()

    @classmethod
    @functools.cache
    def declared_defaults(cls) -> Mapping[str, Any]:
        """The default of every setting that gridood's own parts and groups have in this study."""
        basics = {"budget": DEFAULT_BUDGET, "seed": SEED.default, **cls.default_parts}
        return basics | _defaults_of(_own_groups(cls))

    @classmethod
    def budget_values(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """What the settings are before any is given, for this budget and these parts.

        Later sources win: the declared defaults, the presets, a default that a plugin has changed,
        and the `budgets` of the parts.
        """
        chosen = {name: given[name] for name in ("budget", *cls.kinds()) if name in given}
        declared = cls.declared_defaults()
        values = {**declared, **chosen}
        for when, changes in cls.presets:
            if all(values[name] == value for name, value in when.items()):
                values |= {**changes, **chosen}
        by_parts: dict[str, Any] = {}
        for kind in cls.kinds():
            by_parts |= registry.find(kind, values[kind]).budgets.get(str(values["budget"]), {})
            values |= {**by_parts, **chosen}
        owners = cls._owners_in(values).values()
        own = _defaults_of(owner for owner in owners if not registry.is_plugin(owner))
        for name, default in _defaults_of(filter(registry.is_plugin, owners)).items():
            # A default of False is not one of 0, since a setting takes only its own type.
            if name in declared and name not in own and repr(default) != repr(declared[name]):
                values[name] = default
        return values | by_parts | chosen

    @classmethod
    def groups(cls) -> dict[str, type[Settings]]:
        """The fields of `layout`: a base class for each kind of part, and the other groups."""
        return _fields_of(cls.layout)

    @classmethod
    def kinds(cls) -> list[str]:
        return [name for name, group in cls.groups().items() if issubclass(group, registry.Part)]

    @classmethod
    def owners(cls) -> Iterator[tuple[str, str, type[Settings]]]:
        """Each group that a run of this study could have: its kind, name if a part, and class."""
        for kind, group in cls.groups().items():
            parts = registry.parts_of(kind) if kind in cls.kinds() else {"": group}
            yield from (
                (kind, name, part) for name, part in parts.items() if issubclass(part, group)
            )

    @classmethod
    def _owners_in(cls, values: Mapping[str, Any]) -> dict[str, type[Any]]:
        """For each field of `layout`, the class that a run with these values has."""
        parts = {kind: registry.find(kind, values[kind]) for kind in cls.kinds()}
        return cls.groups() | parts

    def _resolve(self, given: Mapping[str, Any]) -> None:
        defaults = self.budget_values(given)
        self._build({**defaults, **given}, given)
        # The `budgets` of a part may name any setting, and so may misspell one.
        for name in defaults.keys() - self.declared_defaults().keys() - self.settings.keys():
            self._check_setting_of_any_part(name, defaults[name])

    def _build(self, values: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Make the parts from these values, and keep only the settings that they use."""
        given = {name: value for name, value in given.items() if name != PLUGIN_DIGEST}
        groups, settings = self._make_groups(values)
        # To say which of their settings are in use, the groups read all of each other's.
        vars(self).update(
            parts=self.layout(**groups), settings=settings, given=given, file_contents={}
        )
        for name in given:
            if name not in settings:
                self._check_setting_of_any_part(name, values[name])

        in_use = {name: settings[name] for name in ("task", "budget", "seed", *self.kinds())}
        for group in groups.values():
            idle = set(group.unused())
            for name, setting in settings_of(type(group)).items():
                if name not in idle:
                    in_use[name] = setting.encode(getattr(group, name))
        vars(self).update(settings=in_use, unused=tuple(n for n in given if n not in in_use))
        # A group must not act on a value that the run does not record.
        for group in groups.values():
            for name, setting in settings_of(type(group)).items():
                if name not in in_use:
                    object.__setattr__(group, name, setting.default)

    def _make_groups(self, values: Mapping[str, Any]) -> tuple[dict[str, Settings], dict[str, Any]]:
        """An object for each field of `layout`, and the checked values that they were given."""
        # A stored run's budget is only a label, and release 0.1.0 took any.
        if not isinstance(values["budget"], str):
            raise SpecError("budget", " or ".join(BUDGETS), values["budget"])
        settings = {name: values[name] for name in (*self.kinds(), "budget")}
        settings["seed"] = SEED.decode(values["seed"])
        groups: dict[str, Settings] = {}
        for kind, owner in self._owners_in(values).items():
            if not issubclass(owner, self.groups()[kind]):
                raise SpecError(kind, f"a {kind} of the same study", values[kind])
            own = {n: s.decode(values.get(n, s.default)) for n, s in settings_of(owner).items()}
            for name in own.keys() & settings.keys() - values.keys():
                if own[name] != settings[name]:
                    expected = f"a value, as {kind} {values[kind]} shares it with another default"
                    raise SpecError(name, expected, f"{settings[name]} and {own[name]}")
            groups[kind] = owner(**own)
            object.__setattr__(groups[kind], "spec", self)
            settings |= own
        return groups, settings

    def _check_setting_of_any_part(self, name: str, value: Any) -> None:
        """Parts may give one name different types and ranges. Any of them will do."""
        # A stored config has the settings of gridood's parts, even of one that has been replaced.
        owners = [*_own_groups(type(self)), *(owner for *_, owner in self.owners())]
        declared = [settings_of(owner) for owner in owners]
        candidates = [settings[name] for settings in declared if name in settings]
        if not candidates:
            known = {n for settings in (*declared, self.settings) for n in settings}
            near = difflib.get_close_matches(name, known, 1)
            hint = f" (did you mean {near[0]}?)" if near else ""
            raise SpecError("config", f"only settings that task {self.task} has{hint}", name)
        for setting in candidates[:-1]:
            with contextlib.suppress(SpecError):
                setting.decode(value)
                return
        candidates[-1].decode(value)

    def check(self) -> None:
        """Raise SpecError unless the parts go together and the run can be built."""
        for group in vars(self.parts).values():
            group.check()

    def require(self, kind: str, trait: Callable[[Any], object], because_of: str) -> None:
        """Refuse the run unless its part of this kind has a trait, and name the parts that do."""
        if not trait(getattr(self.parts, kind)):
            names = " or ".join(n for n, part in registry.parts_of(kind).items() if trait(part))
            expected = f"{names} with {because_of} {getattr(self, because_of)}"
            raise SpecError(kind, expected, self.settings[kind])

    def require_value(self, name: str, value: object, because_of: str) -> None:
        if getattr(self, name) != value:
            expected = f"{value or 'none'} with {because_of} {getattr(self, because_of)}"
            raise SpecError(name, expected, getattr(self, name))

    def warn_of_unused(self, stacklevel: int = 2) -> None:
        """Name each unused setting, once for each spec."""
        if vars(self).get("_has_warned"):
            return
        vars(self)["_has_warned"] = True
        parts = ", ".join(f"{kind} {self.settings[kind]}" for kind in self.kinds()[1:])
        for name in self.unused:
            message = f"{name} has no effect in this run ({parts}), and is left out"
            warnings.warn(message, UnusedSettingWarning, stacklevel=stacklevel + 1)

    def replace(self: _Spec, **changes: Any) -> _Spec:
        """Return a copy with these settings changed. A new part or budget brings its defaults."""
        used = {name: value for name, value in self.given.items() if name not in self.unused}
        check_budget(changes.get("budget", DEFAULT_BUDGET))
        spec = object.__new__(type(self))
        spec._resolve({**used, **changes})
        vars(spec)["unused"] = tuple(name for name in spec.unused if name in changes)
        spec.file_contents.update(self.file_contents)
        is_same_code = spec.plugin_parts == self.plugin_parts
        spec._record(self.settings.get(PLUGIN_DIGEST) if is_same_code else spec.present_digest())
        return spec

    def present_digest(self) -> str | None:
        """That of the outside parts' code as it is now, if the run has any such parts."""
        parts = tuple(self.plugin_parts.values())
        return registry.code_digest(parts) if parts else None

    def with_digest(self: _Spec, digest: str | None) -> _Spec:
        """The same settings, as a run of the code that has this digest."""
        if digest == self.settings.get(PLUGIN_DIGEST):
            return self
        spec = object.__new__(type(self))
        vars(spec).update((n, value) for n, value in vars(self).items() if n != "identity")
        spec._record(digest)
        return spec

    def without_digest(self: _Spec) -> _Spec:
        """This run as it was stored before runs recorded their plugins' code."""
        named = {(kind, self.settings[kind]) for kind in self.plugin_parts}
        # Under one of gridood's own names, a config without a digest means gridood's own part.
        has_new_names = named and named.isdisjoint(registry.OWN_PARTS)
        return self.with_digest(UNRECORDED) if has_new_names else self

    def _record(self, digest: str | None) -> None:
        others = {name: value for name, value in self.settings.items() if name != PLUGIN_DIGEST}
        vars(self)["settings"] = {**others, PLUGIN_DIGEST: digest} if digest else others

    def with_files(self: _Spec) -> _Spec:
        """The checked spec with the settings that its parts' own files decide."""
        groups = vars(self.parts).values()
        if not (decided := {n: v for group in groups for n, v in group.read_files().items()}):
            return self
        spec = self.replace(**decided)
        spec.check()
        return spec

    def recover_files(self, state: Mapping[str, Any]) -> None:
        """Let the parts take their files' contents from a trained model's state dict."""
        for group in vars(self.parts).values():
            group.recover_files(state)

    @property
    def cautions(self) -> list[str]:
        return [caution for group in vars(self.parts).values() for caution in group.cautions()]

    @property
    def config(self) -> dict[str, Any]:
        """The flat form that is stored. It has every key of format 1, at its default if unused."""
        return {**self.format_1, **self.settings}

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """The parsed settings in use that are not at their defaults.

        So a setting that is added later changes no earlier run's identity.
        """
        values, defaults = dict(self.settings), {**self.format_1, PLUGIN_DIGEST: UNRECORDED}
        for group in vars(self.parts).values():
            for name, setting in settings_of(type(group)).items():
                defaults.setdefault(name, setting.encode(setting.default))
            for name, form in group.parsed().items():
                if name in values:
                    values[name] = defaults[name] if form is None else form
        return {
            name: value
            for name, value in sorted(values.items())
            if name == "task" or value != defaults[name]
        }

    def default_settings(self, of_plugins: bool = False) -> dict[str, Any]:
        """What the settings would be with only this budget and these parts given.

        An outside part's own settings are left out unless asked for, as their defaults may change.
        """
        declared = _defaults_of(self.plugin_parts.values()) if of_plugins else {}
        return declared | self.budget_values(self.settings)

    @property
    def derived(self) -> set[str]:
        """The settings that were filled in from the run's files, such as their digests."""
        groups = vars(self.parts).values()
        return {PLUGIN_DIGEST, *(name for group in groups for name in group.derived())}

    @property
    def plugin_parts(self) -> dict[str, type]:
        """The class of each part from outside gridood, by kind."""
        classes = {kind: type(getattr(self.parts, kind)) for kind in self.kinds()}
        return {kind: part for kind, part in classes.items() if registry.is_plugin(part)}

    @property
    def sources(self) -> dict[str, str]:
        """For each part from outside gridood, by kind: the file or module that defines it."""
        return {kind: source_of(part) for kind, part in self.plugin_parts.items()}

    @property
    def plugin_names(self) -> str:
        """For a message, as in "method noise and code turned"."""
        named = (f"{kind} {self.settings[kind]}" for kind in self.plugin_parts)
        return " and ".join(named) or "a part that a plugin replaced"

    def __getattr__(self, name: str) -> Any:
        """A setting that the run does not use reads as its default."""
        if name in (settings := vars(self).get("settings", {})):
            return settings[name]
        if name in (defaults := self.declared_defaults()):
            return defaults[name]
        raise AttributeError(f"this spec has no setting {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a spec cannot be changed: use spec.replace({name}=...)")

    def __eq__(self, other: object) -> bool:
        return self.identity == other.identity if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash(json.dumps(self.identity, sort_keys=True))

    def __repr__(self) -> str:
        shown, usual = (*self.kinds()[1:], "budget"), self.default_settings()
        words = [f"{n}={v!r}" for n, v in self.settings.items() if n in shown or v != usual.get(n)]
        return f"gridood.spec({self.task!r}, {', '.join(words)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker must register the outside parts before it can rebuild the spec.
        return _unpickled, (type(self), dict(self.settings), self.given, self.sources)


def check_budget(budget: object) -> None:
    if budget not in BUDGETS:
        raise SpecError("budget", " or ".join(BUDGETS), budget)


def _unpickled(
    kind: type[_Spec], settings: dict[str, Any], given: dict[str, Any], sources: dict[str, str]
) -> _Spec:
    for part, source in sources.items():
        known = registry.parts_of(part).get(settings[part])
        # A plugin may have taken the name of one of gridood's own parts.
        if source and not (known and registry.is_plugin(known)):
            load_plugins(source)
    spec = kind.stored(settings)
    vars(spec)["given"] = {name: value for name, value in given.items() if name in settings}
    return spec


def _defaults_of(groups: Iterable[type]) -> dict[str, Any]:
    settings = (setting for group in groups for setting in settings_of(group).values())
    return {setting.name: setting.encode(setting.default) for setting in settings}


def _own_groups(spec_type: type[Spec[Any]]) -> list[type]:
    """Every group of settings that gridood itself brings to a study."""
    bases = spec_type.groups()
    parts = [p for p in registry.OWN_PARTS.values() if issubclass(p, tuple(bases.values()))]
    return [*bases.values(), *parts]


@functools.cache
def _fields_of(layout: type) -> dict[str, type[Settings]]:
    return typing.get_type_hints(layout)


@registry.declare_kind("task")
class AnyTask(registry.Part):
    """A task of any study. It decides which other parts a run has."""


def spec_type_of(task: object) -> type[Spec[Any]]:
    """The spec of the study whose tasks have this one's base class."""
    part = registry.find("task", task)
    return next(kind for kind in Spec.__subclasses__() if issubclass(part, kind.groups()["task"]))


def stored_spec(config: Mapping[str, Any]) -> Spec[Any]:
    """The spec of a stored config. Raises SpecError if it cannot be built here."""
    return spec_type_of(config.get("task", "analogy")).stored(config)


def resolve(given: Mapping[str, Any]) -> Spec[Any]:
    """The checked spec that these settings give, over the defaults of their budget and parts."""
    spec = spec_type_of(given.get("task"))(**given)
    spec.check()
    return spec


def digest(settings: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
