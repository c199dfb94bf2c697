"""The datasets, nets and methods that a config can name. The packages that implement them add the entries."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from usb_acr.errors import UserError
from usb_acr.settings.fields import Section
from usb_acr.settings.schema import SHARED_SECTIONS, KeyInfo, Settings, index_keys

Validator = Callable[[Settings], Iterable[str]]  # yields a message for each validation error
NetBuilder = Callable[..., Any]  # as in USB: takes `num_classes`, and maybe `pretrained`, `pretrained_path`
Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # each channel's mean and standard deviation


class Registry[Entry]:
    """Entries by name. `METHODS`, `DATASETS` and `NETS` are its instances, and their entries have examples.

    Example:
        >>> METHODS.add("self_training", MethodEntry("no threshold", SelfTraining))
    """

    def __init__(self, kind: str, hint: str = "") -> None:
        self.kind, self.hint = kind, hint
        self.finders: list[Callable[[str], Entry | None]] = []  # for names that cannot be listed, like timm's
        self._entries: dict[str, Entry] = {}
        self._initializers: list[Callable[[], None]] = []

    def on_first_use(self, initializer: Callable[[], None]) -> None:
        """Decorates a function that adds entries after slow imports."""
        self._initializers.append(initializer)

    def add(self, name: str, entry: Entry) -> None:
        """Makes `name` select `entry` in configs and flags. It replaces an earlier entry of that name."""
        self.entries[name] = entry

    @property
    def entries(self) -> dict[str, Entry]:
        pending, self._initializers = self._initializers, []
        for initialize in pending:
            initialize()
        return self._entries

    def get(self, name: str) -> Entry | None:
        return next((entry for find in self.finders if (entry := find(name))), self.entries.get(name))

    def __getitem__(self, name: str) -> Entry:
        if (entry := self.get(name)) is None:
            raise UserError(f"There is no {self.kind} {name}. {suggest_name(name, self.entries)}{self.hint}")
        return entry


def suggest_name(name: str, known: Collection[str]) -> str:
    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.6 if len(known) < 20 else 0)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(sorted(known))}."


@dataclass(frozen=True)
class DatasetEntry:
    """A dataset. `usb_acr.data.readers.parts.benchmark` builds the entry of a fully labeled one."""

    class_count: int | None  # None for a custom dataset
    load: Callable[[Settings], Any] | None = None  # gives an `ArrayDataset`. None where only USB reads it
    load_eval_set: Callable[[Settings], Any] | None = None  # gives only the evaluation images and labels
    optional_settings: tuple[str, ...] = ()  # of horizontal_flip, ulb_profile, eval_split and labeled_share
    has_fixed_classes: bool = True  # otherwise `class_count` is only the default of `num_classes`
    normalization: Normalization = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
    validate: Validator = lambda _: ()
    build_callbacks: Callable[[], list[Any]] = list  # further callbacks of its runs
    render_report: Callable[[Any], str] | None = None  # the HTML page of one finished run's `RunRecord`


@dataclass(frozen=True)
class NetEntry:
    """A net.

    Args:
        builder: From the settings to a function that takes `num_classes`, `pretrained` and
            `pretrained_path`, and returns a `usb_acr.nets.base.Net` or a net with USB's interface.
        size: The default `img_size`.
        preprocessing: The channel means, standard deviations and Pillow interpolation. None: the dataset's.
        is_pretrained: Whether it has pretrained weights, which it then starts from by default.
        is_in_usb: Whether USB's `get_net_builder` gives the same net.
        can_be_recorded: Returns whether a CUDA graph can capture it: no Python state, no host synchronization.
        validate: Yields a message for each setting that it cannot work with.

    Example:
        >>> NETS.add("linear", NetEntry(lambda settings: partial(Linear, settings.views.img_size)))
    """

    builder: Callable[[Settings], NetBuilder]
    size: int = 32
    preprocessing: tuple[tuple[float, ...], tuple[float, ...], str] | None = None
    is_pretrained: bool = False
    is_in_usb: bool = False
    can_be_recorded: Callable[[], bool] = lambda: False
    validate: Validator = lambda _: ()


class PluginOption(NamedTuple):
    """A setting that a plugin's algorithm declares in USB's `get_argument`."""

    key: str
    parser: Callable[[str], Any]
    default: Any

    def parse(self, value: Any) -> Any:
        try:
            value = self.default if value is None else self.parser(value) if isinstance(value, str) else value
        except Exception as error:  # from the plugin's parser
            raise UserError(f"{self.key} cannot be {value!r}: {error}") from None
        if not isinstance(value, int | float | str | None):
            raise UserError(f"{self.key} is {value!r}, but a setting is a number or text. Declare it as str.")
        return value


@dataclass(frozen=True)
class MethodEntry:
    """A method.

    Args:
        note: What distinguishes it in a comparison with the same split, net, steps and schedule.
        build: From `(net, settings, dataset_info, device)` to a `usb_acr.training.method.Method`. None for
            a method that only a class in USB's registry can build.
        strong_views: The number of strong views of each unlabeled image in a batch.
        sections: Its sections of settings.
        options: The settings that a plugin's class declares in USB's `get_argument`.
        defaults: Its defaults for settings that already exist.
        bases: The values of `algorithm` that it works with.
        can_be_recorded: Whether a CUDA graph can capture its step: no Python state, no host synchronization.
        validate: Yields a message for each setting that it cannot work with.
        uses_label_propagation: Whether these settings select label propagation.

    Example:
        >>> METHODS.add("self_training", MethodEntry("no threshold", SelfTraining))
    """

    note: str
    build: Callable[[Any, Settings, Any, Any], Any] | None = None
    strong_views: int = 1
    sections: tuple[type[Section], ...] = ()
    options: Mapping[str, PluginOption] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    bases: tuple[str, ...] = ("fixmatch",)
    can_be_recorded: bool = False
    validate: Validator = lambda _: ()
    uses_label_propagation: Callable[[Settings], bool] = lambda _: False

    def is_capturable(self, base: str) -> bool:
        """The hooks of USB's other base algorithms synchronize with the host at every step."""
        return self.can_be_recorded and base == "fixmatch"


DATASETS = Registry[DatasetEntry]("dataset")
NETS = Registry[NetEntry]("image net", " For one of timm's, write timm/NAME. For a plugin's, give --plugin.")
METHODS = Registry[MethodEntry]("method", " For a plugin's, give --plugin.")


def get_method_sections() -> list[type[Section]]:
    """Those of every method, so that one config serves a whole comparison."""
    return list(dict.fromkeys(each for _, entry in sorted(METHODS.entries.items()) for each in entry.sections))


def get_all_keys() -> dict[str, KeyInfo]:
    return index_keys([*SHARED_SECTIONS.values(), *get_method_sections()])


def get_method_keys() -> list[str]:
    """The keys that a method's name in `compare` determines."""
    dependent = [key for key, info in get_all_keys().items() if info.traits.depends_on == "imb_algorithm"]
    return ["algorithm", "imb_algorithm", *dependent]


def parse_settings(values: Mapping[str, Any], provided: Iterable[str] = ()) -> Settings:
    """Looks up no name, so a stored run opens without the plugin, dataset or net that it names."""
    return Settings.from_dict(values, get_method_sections(), provided)
