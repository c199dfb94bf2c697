"""What USB expects of a net."""

from typing import Any

from torch import Tensor, nn


class Net(nn.Module):
    """A subclass implements `features`, and sets `num_features` and a linear `classifier` on them.

    Example:
        >>> class Linear(Net):
        ...     def __init__(self, num_classes, **_):
        ...         super().__init__()
        ...         self.num_features, self.classifier = 3072, nn.Linear(3072, num_classes)
        ...
        ...     def features(self, images):
        ...         return images.flatten(1)
    """

    num_features: int
    classifier: nn.Linear

    def features(self, x: Tensor) -> Tensor:
        """From normalized images `x` [N, 3, H, W] to features [N, num_features]."""
        raise NotImplementedError

    def forward(self, x: Tensor, only_fc: bool = False, only_feat: bool = False) -> Any:
        """`logits` [N, C] and `feat`. With `only_feat`, the features; with `only_fc`, `x` is features."""
        if only_fc:
            return self.classifier(x)
        features = self.features(x)
        return features if only_feat else {"logits": self.classifier(features), "feat": features}

    def no_weight_decay(self) -> list[str]:
        """Parameters to exempt, besides the biases and norms that always are."""
        return []

    def group_matcher(self, coarse: bool = False, prefix: str = "") -> Any:
        """Groups the layers for `layer_decay`, by names that start with `prefix`. `coarse` is USB's, and unused."""
        return {"blocks": rf"^{prefix}blocks\.(\d+)"}
