"""Deep images, of 16 bits or more, whose values have no fixed range: one scale for a whole dataset."""

from collections.abc import Iterable

import numpy as np

from usb_acr.io.view_spec import Levels

SENTINELS = -32768, -9999, 32767, 65535  # values that stand for missing data or for saturation
NOT_ALPHA = "its last band looks like data, such as infrared, and not like transparency; save it as RGB"

ValueRange = tuple[str, list[float]]  # the number type; the minimum, 1st and 99th percentiles, and maximum


def measure_range(image: np.ndarray) -> ValueRange:
    _check_finite(image)
    values = image[..., :3] if image.ndim == 3 else image
    measured = values[~np.isin(values, SENTINELS)]
    percentiles = np.percentile(measured, [1, 99]) if measured.size else [np.nan, np.nan]
    return _get_number_type(image), [values.min(), *percentiles, values.max()]


def compute_levels(ranges: Iterable[ValueRange]) -> Levels:
    """One black and one white level for each number type: the extremes, unless those are outliers.

    The scale covers every image's percentiles, unless a few images would then flatten the typical one.
    """
    ranges, levels = list(ranges), {}
    for number_type in {name for name, _ in ranges}:
        minima, lows, highs, maxima = np.array([x for name, x in ranges if name == number_type], float).T
        black, white = minima.min(), maxima.max()
        if len(lows := lows[~np.isnan(lows)]):
            highs = highs[~np.isnan(highs)]
            low, high = lows.min(), highs.max()
            if 0 < 32 * np.median(highs - lows) < high - low:
                low, high = np.percentile(lows, 10, method="higher"), np.percentile(highs, 90, method="lower")
            if margin := (high - low) / 2:
                black, white = max(black, low - margin), min(white, high + margin)
        levels[number_type] = float(black), float(white if white > black else black + 1)
    return levels


def apply_levels(image: np.ndarray, levels: Levels | None) -> np.ndarray:
    """To uint8. Without levels, white is 1 in floats and 65,535 in integers."""
    number_type = _get_number_type(image)
    if not levels or number_type not in levels:
        full_scale = 1 if number_type == "float" else 65535
        if levels is not None and 0 < image.max() < full_scale / 16:
            raise ValueError(
                f"its values end at {image.max():g} of {full_scale}, and the run had no such images to take "
                "a scale from; save it with 8 bits"
            )
        return scale_to_uint8(image, full_scale)
    _check_finite(image)
    black, white = levels[number_type]
    scaled = ((image - np.float32(black)) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
    if image.shape[2:] == (4,):
        if image[..., 3].min() < image[..., 3].max() < 65535:
            raise ValueError(NOT_ALPHA)
        scaled[..., 3] = image[..., 3] >> 8
    return scaled


def scale_to_uint8(image: np.ndarray, white: int) -> np.ndarray:
    if not 0 <= image.min() <= image.max() <= white:
        raise ValueError(f"its values run from {image.min():g} to {image.max():g}; scale them to 0 to {white}")
    return (image * (255 / white)).round().astype(np.uint8)


def _get_number_type(image: np.ndarray) -> str:
    return "float" if image.dtype.kind == "f" else "integer"


def _check_finite(image: np.ndarray) -> None:
    if not np.isfinite(image).all():
        raise ValueError("some of its values are NaN or infinite; fill them in")
