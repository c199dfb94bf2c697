"""A run's complete settings, and their conversion from and to flat config keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from pydantic.fields import FieldInfo

from usb_acr.settings import sections
from usb_acr.settings.fields import Section, Traits


class KeyInfo(NamedTuple):
    """The field that a config key sets."""

    section: type[Section]
    name: str
    field: FieldInfo

    @property
    def traits(self) -> Traits:
        extra: Any = self.field.json_schema_extra
        return extra["traits"] if extra else Traits()


def index_keys(section_types: Iterable[type[Section]]) -> dict[str, KeyInfo]:
    return {
        info.alias or name: KeyInfo(section_type, name, info)
        for section_type in section_types
        for name, info in section_type.model_fields.items()
    }


@dataclass(frozen=True)
class Settings:
    """The resolved settings of a run, as methods, datasets and nets receive them.

    Example:
        >>> settings.views.img_size, settings.section(MixupSettings).alpha
    """

    method: sections.MethodSettings
    data: sections.DataSettings
    split: sections.SplitSettings
    views: sections.ViewSettings
    net: sections.NetSettings
    optim: sections.OptimSettings
    run: sections.RunSettings
    hardware: sections.HardwareSettings
    method_settings: Mapping[type[Section], Section]  # the sections that methods declare
    plugin_options: Mapping[str, Any]  # what a plugin's algorithm declares in USB's `get_argument`
    provided_keys: frozenset[str] = field(compare=False)  # those that did not take their defaults

    @classmethod
    def from_dict(
        cls, values: Mapping[str, Any], method_sections: Iterable[type[Section]], provided: Iterable[str] = ()
    ) -> Self:
        """A missing key takes its default, or is derived."""
        section_types = [*SHARED_SECTIONS.values(), *method_sections]
        keys = index_keys(section_types)
        parsed = {each: each.model_validate(values) for each in section_types}
        run = SimpleNamespace(**{key: getattr(parsed[info.section], info.name) for key, info in keys.items()})
        for key, info in keys.items():
            if info.traits.rule and getattr(run, key) in (None, "auto"):
                setattr(run, key, info.traits.rule(run))
        final: dict[Any, Any] = {each: each.model_validate(vars(run)) for each in section_types}
        shared = {name: final.pop(each) for name, each in SHARED_SECTIONS.items()}
        options = {key: value for key, value in values.items() if key not in keys}
        return cls(**shared, method_settings=final, plugin_options=options, provided_keys=frozenset(provided))

    def to_dict(self) -> dict[str, Any]:
        """The flat form of configs, USB's `args` and stored runs."""
        values = {key: getattr(self.section(info.section), info.name) for key, info in self.keys.items()}
        return {**values, **self.plugin_options}

    def replace(self, **values: Any) -> Self:
        """Takes config keys. Nothing is derived again."""
        return self.from_dict(self.to_dict() | values, self.method_settings, self.provided_keys)

    def section[S: Section](self, section_type: type[S]) -> S:
        """The values of a `section_type` that a `MethodEntry` lists in its `sections`."""
        candidates = *(getattr(self, name) for name in SHARED_SECTIONS), *self.method_settings.values()
        return next(each for each in candidates if isinstance(each, section_type))

    @property
    def keys(self) -> dict[str, KeyInfo]:
        return index_keys([*SHARED_SECTIONS.values(), *self.method_settings])

    def get_immutable_values(self) -> dict[str, Any]:
        """The settings that determine what is learned, and so cannot change within a run."""
        mutable = {key for key, info in self.keys.items() if info.traits.mutable}
        return {key: value for key, value in self.to_dict().items() if key not in mutable}

    def describe_changes(self, stored: Mapping[str, Any]) -> list[str]:
        """The immutable settings that differ from a stored run's, without those derived from others."""
        old = self.from_dict(stored, self.method_settings).get_immutable_values()
        new = self.get_immutable_values()
        changed = [key for key in new if old.get(key, new[key]) != new[key]]
        causes = [key for key in changed if key in self.provided_keys] or changed
        return [f"{key} was {old[key]} and is now {new[key]}" for key in causes]


SHARED_SECTIONS: dict[str, Any] = {x.name: x.type for x in fields(Settings) if isinstance(x.type, type(Section))}
