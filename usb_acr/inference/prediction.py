"""A model's prediction for one image."""

from typing import Any, NamedTuple


class _Fields(NamedTuple):
    path: str | None
    label: str
    confidence: float
    runner_up: str
    runner_up_confidence: float


class Prediction(_Fields):
    """One image's prediction. It unpacks into its first five attributes.

    Attributes:
        path: The image's file, or None if it did not come from one.
        label: The most probable class.
        confidence: Its probability, from 0 to 1.
        runner_up: The second most probable class.
        runner_up_confidence: Its probability.
        unknown: Whether the image is out of distribution, so that `label` is only the nearest class.

    Example:
        >>> path, label, confidence, runner_up, runner_up_confidence = model.predict("photo.jpg")[0]
    """

    unknown = False

    def __new__(cls, *fields: Any, unknown: bool = False, **named: Any) -> "Prediction":
        prediction = super().__new__(cls, *fields, **named)
        prediction.unknown = unknown
        return prediction

    def _replace(self, /, **changes: Any) -> "Prediction":
        return Prediction(**{**self._asdict(), "unknown": self.unknown, **changes})

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, unknown={self.unknown})"
