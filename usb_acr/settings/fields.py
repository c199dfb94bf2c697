"""The value types of settings, and how settings and their sections are declared."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _parse_number(value: Any) -> Any:
    """Accepts an integer written as `1e5`, and rejects a boolean."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    if isinstance(value, str) and re.fullmatch(r"\d+ ?- ?\d+", value):
        raise ValueError("it should be one number; compare takes several, with commas between them")
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value) else value


def _check_ratio(value: float) -> float:
    if abs(value) < 1:
        raise ValueError("a ratio is 1 or more; for a reversed tail write it negative, as in -100")
    return value


def _expand_path(value: Any) -> Any:
    return str(Path(value).expanduser()) if isinstance(value, str | Path) and value != "" else value


NonNegativeInt = Annotated[int, BeforeValidator(_parse_number), Field(ge=0)]
Count = Annotated[NonNegativeInt, Field(ge=1)]
Weight = Annotated[float, BeforeValidator(_parse_number), Field(ge=0)]
Positive = Annotated[Weight, Field(gt=0)]
Probability = Annotated[Weight, Field(le=1)]
Fraction = Annotated[Positive, Field(le=1)]
BelowOne = Annotated[Weight, Field(lt=1)]
Ratio = Annotated[float, AfterValidator(_check_ratio)]
PathString = Annotated[str, BeforeValidator(_expand_path), Field(min_length=1)]


class Section(BaseModel):
    """The base class of a group of related settings. A field's alias, or else its name, is its config key.

    Example:
        >>> class MixupSettings(Section):
        ...     model_config = prefixed("mixup_")
        ...     alpha: Weight = setting(1.0, "The concentration of the Beta distribution.")
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def prefixed(prefix: str) -> ConfigDict:
    """The `model_config` of a `Section` whose keys are `prefix` followed by the fields' names.

    Example:
        >>> model_config = prefixed("mixup_")
    """
    return ConfigDict(alias_generator=lambda name: prefix + name)


class Traits(NamedTuple):
    mutable: bool = False  # it says where or how a run executes, so it may change on resumption
    is_derived: bool = False
    rule: Callable[[Any], Any] | None = None  # computes the default, or `auto`, from the other keys
    min_steps: Callable[[float], float] | None = None  # the shortest run in which a value is meaningful
    depends_on: str | None = None  # the key of a setting without which the value is meaningless


def setting(default: Any, description: str = "", *, key: str | None = None, **traits: Any) -> Any:
    """Declares a field of a `Section`.

    Args:
        default: The value where no config or flag sets one.
        description: The text in `--help` and in the settings reference.
        key: The config key, if it differs from the field's name.
        **traits: Fields of `Traits`, such as `mutable=True`.

    Example:
        >>> alpha: Weight = setting(1.0, "The concentration of the Beta distribution.")
    """
    extra: dict[str, Any] = {"traits": Traits(**traits)}
    return Field(default, description=description, alias=key, json_schema_extra=extra)


def derived(rule: Callable[[Any], Any] | None, description: str, **traits: Any) -> Any:
    """A setting whose default is computed when a run starts: by `rule`, or from the dataset or the net."""
    return setting(None, description, is_derived=True, rule=rule, **traits)


def get_settling_steps(momentum: float) -> float:
    """Five time constants of a running mean."""
    return 5 / (1 - momentum)


def scale_steps(run: Any, divisor: int, maximum: int, minimum: int = 1) -> int:
    """`num_train_iter // divisor`, clamped."""
    return max(minimum, min(run.num_train_iter // divisor, maximum))
