"""Weak and strong views of cached features, which take the place of transforms of pixels."""

from typing import Any

from torch import Tensor

from augment.basic import Crop
from augment.callbacks import Augment
from augment.ops import Generator, send
from augment.parameters import used_in

DROPOUT = 0.2


def is_weak(transform: Any) -> bool:
    return isinstance(transform, Crop) or getattr(transform, "operation", None) == "flip"


class AugmentFeatures(Augment):
    """Stands in for `pixels`, the callback of one view, where batches hold features.

    A crop or a flip hardly moves a pretrained network's features, so a view of only these is weak,
    and leaves them as they are. A view with any other transform is strong, and gets dropout: a
    dropped feature takes its training `mean`, and the others move away from theirs by as much.
    """

    def __init__(self, pixels: Augment, mean: Tensor) -> None:
        strong = [step for step in pixels.transforms if not is_weak(step)]
        super().__init__(*strong, view=pixels.view)
        self.mean = mean

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self.mean = self.mean.to(module.device)

    def transform(self, images: Tensor, generator: Generator) -> Tensor:
        if not used_in(self.trainer.current_epoch, self.transforms):
            return images
        gain = (generator.random(tuple(images.shape)) >= DROPOUT) / (1 - DROPOUT)
        return self.mean + send(gain, images) * (images - self.mean)
