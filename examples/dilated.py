"""An example of a custom model. Try `orchestrator describe examples/dilated.py:build`."""

from torch import nn


def build(width: int = 16, depth: int = 4, growth: int = 2, dropout: float = 0.0) -> nn.Module:
    """Return a stack of dilated convolutions that maps frames (N, 1, H, W) to logits of the same shape.

    Each argument is a config key, such as `model.width`.
    """
    layers: list[nn.Module] = [nn.Conv2d(1, width, 3, padding=1)]
    for index in range(depth):
        dilation = growth**index
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)]
    head = nn.Conv2d(width, 1, 1)
    nn.init.constant_(head.bias, -4.6)  # targets are rare, so start at a foreground probability of 1%
    return nn.Sequential(*layers, nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout2d(dropout), head)
