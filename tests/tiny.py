"""A network of a few hundred weights, which keeps stored runs small."""

from torch import nn


class Tiny(nn.Sequential):
    def get_classifier(self):
        return self[-1]


def create(channels, classes):
    """Its last convolution has dead taps."""
    return Tiny(
        *(nn.Conv2d(channels, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(2), nn.Conv2d(4, 12, 3, 2, 1), nn.ReLU(), nn.Flatten()),
        nn.Linear(12, classes),
    )
