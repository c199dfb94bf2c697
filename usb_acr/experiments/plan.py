"""From a command's configs, methods and axes to the validated settings of every run."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from usb_acr.errors import UserError
from usb_acr.settings.config_files import find_config, parse_none, read_config
from usb_acr.settings.registry import METHODS, get_all_keys, get_method_keys
from usb_acr.settings.resolve import resolve_settings
from usb_acr.settings.schema import Settings
from usb_acr.settings.sections import DEFAULT_VAL_FRACTION, LOGIT_ADJUSTMENT_SUFFIX

Overrides = Mapping[str, str | None]

MAX_RUNS = 10_000


def plan_runs(configs: Sequence[str], methods: str, overrides: Overrides) -> tuple[Path, list[Settings]]:
    """The comparison's directory and its runs. A value with commas is an axis, unless the setting is mutable."""
    if reserved := [key for key in (*get_method_keys(), "load_path") if key in overrides and key != "algorithm"]:
        raise UserError(f"compare sets {reserved[0]} for each run. Leave it out, and use --methods.")
    names = [str(name) for name in _split_values(methods)]
    mutable = {key for key, info in get_all_keys().items() if info.traits.mutable}
    axes = {key: [x] if key in mutable or x is None else _split_values(x) for key, x in overrides.items()}
    if (count := len(configs) * len(names) * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(f"This requests {count:,} runs, and the limit is {MAX_RUNS:,}. Shorten an axis.")
    first = _resolve_run(configs[0], names[0], names, {key: values[0] for key, values in axes.items()})
    root = Path(first.run.save_dir, overrides.get("save_name") or "compare")
    runs: dict[Path, Settings] = {}
    for config, values, method in product(configs, product(*axes.values()), names):
        point, resolve = dict(zip(axes, values, strict=True)), partial(_resolve_run, config, method, names)
        settings = resolve(point)
        # Named by how it differs from its config, so that a wider grid finds the runs of a narrower one.
        keys = [key for key in sorted(axes.keys() - mutable - {"seed"}) if _has_effect(key, point, settings, resolve)]
        levels = [f"{key}={_quote_value(settings.to_dict().get(key, point[key]))}" for key in keys]
        name = Path(find_config(config).stem, *levels, settings.method.label, f"seed{settings.run.seed}")
        settings = resolve({**point, "save_dir": str(root), "save_name": str(name)})
        if runs.setdefault(name, settings) != settings:
            raise UserError(f"Two different configs are named {name.parts[0]}. Rename one.")
    if unused := set(axes.get("algorithm", ())) - {run.method.algorithm for run in runs.values()}:
        raise UserError(f"None of these methods builds on {unused.pop()}. Leave it out, or use --methods.")
    _check_count_semantics(list(runs.values()), axes)
    return root, list(runs.values())


def get_method_overrides(method: str, base: str | None = None) -> dict[str, Any]:
    """What turns a config into a run of `method`. It builds on `base` if it can."""
    entry = METHODS[name := method.removesuffix(LOGIT_ADJUSTMENT_SUFFIX)]
    algorithm = base if base in entry.bases else entry.bases[0]
    return {
        **dict.fromkeys(get_method_keys()),
        "algorithm": algorithm,
        "imb_algorithm": None if name == algorithm else name,
        "logit_adjustment": name != method,
        **({} if entry.is_capturable(algorithm) else {"compile": False, "cuda_graph": False}),
    }


def _resolve_run(config: str, method: str, methods: list[str], point: Overrides) -> Settings:
    """It ignores the options that only other methods of the comparison declare."""
    options, *others = (METHODS[x.removesuffix(LOGIT_ADJUSTMENT_SUFFIX)].options.keys() for x in (method, *methods))
    requested = {**read_config(config).values, **point}
    overrides = {**point, **get_method_overrides(method, requested.get("algorithm"))}
    # Only label propagation can cross-validate, and all methods must be evaluated alike.
    overrides["val_share"] = requested.get("val_share") or DEFAULT_VAL_FRACTION
    overrides |= {"load_path": None, "multiprocessing_distributed": False}
    return resolve_settings(config, overrides, ignored=set().union(*others) - options)


def _has_effect(key: str, point: Overrides, settings: Settings, resolve: Callable[[Overrides], Settings]) -> bool:
    with suppress(UserError):
        return resolve({name: value for name, value in point.items() if name != key}) != settings
    return True


def _split_values(text: str) -> list[str | None]:
    if not (items := [item for item in text.split(",") if item.strip()]):
        raise UserError(f"{text!r} names nothing. Give values with commas between them.")
    return [parse_none(item) for item in items]


def _quote_value(value: object) -> str:
    return quote(str(value).removesuffix(".0") if isinstance(value, float) else str(value), safe="")


def _check_count_semantics(runs: list[Settings], axes: Mapping[str, object]) -> None:
    """At ratio 1, USB's counts are totals, so that point would have a fraction of the others' images."""
    without_profile = [run for run in runs if run.split.ulb_profile is None]
    for ratio, count, affected, hint in (
        ("lb_imb_ratio", "num_labels", runs, "Run that point separately, with the total as num_labels"),
        ("ulb_imb_ratio", "ulb_num_labels", without_profile, "For that point, use --ulb_profile uniform"),
    ):
        if ratio in axes and len({getattr(run.split, ratio) == 1 for run in affected}) > 1:
            raise UserError(f"At {ratio} 1, {count} is a total, and otherwise the largest count. {hint}.")
