"""The Lightning callbacks that bring augmentation into training.

Both also work with any LightningModule whose DataLoader gives `[images, labels, ...]`.
"""

from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.functional import one_hot
from torchvision.transforms.v2.functional import to_dtype

from augment.mixing import Mixer
from augment.ops import Generator, Transform
from augment.parameters import used_in


class SeededCallback(Callback):
    """Draws from (seed, epoch, rank, purpose), so a resumed run repeats an unbroken one."""

    def __init__(self, seed: int, purpose: str) -> None:
        self.seed, self.purpose = seed, purpose

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        key = [self.seed, trainer.current_epoch, trainer.global_rank, *self.purpose.encode()]
        self.generator = np.random.default_rng(key)


class Augment(SeededCallback):
    """Applies `transforms`, in order and per image, to the training images.

    A noisy-label datamodule takes them over and applies them to whole blocks, as its `view`.
    Other loaders must give uint8 images, or floats in [0, 1] that are not yet normalised.
    """

    def __init__(self, *transforms: Transform, view: str = "train", seed: int = 0) -> None:
        super().__init__(seed, view)
        self.transforms, self.view = transforms, view
        self.handed_over = False

    def transform(self, images: Tensor, generator: Generator) -> Tensor:
        for transform in used_in(self.trainer.current_epoch, self.transforms):
            images = transform(images, generator)
        return images

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.trainer = trainer
        datamodule = getattr(trainer, "datamodule", None)
        if datamodule is not None and hasattr(datamodule, "add_transform"):
            datamodule.add_transform(self.view, self.transform)
            self.handed_over = True

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self.handed_over:
            return
        images = batch[0]
        # Checked once an epoch, since reading the answer waits for the device.
        if batch_idx == 0 and images.is_floating_point() and (images.min() < 0 or images.max() > 1):
            raise ValueError(
                "Augment needs uint8 images or floats in [0, 1]: normalise in the module instead."
            )
        pixels = self.transform(to_dtype(images, torch.uint8, scale=True), self.generator)
        batch[0] = to_dtype(pixels, images.dtype, scale=True)


class Mix(SeededCallback):
    """Draws a plan from one of `mixers`, each equally likely, for every training batch.

    A noisy-label batch carries the plan to its method, which mixes once its targets exist. Any
    other batch is mixed in place, and its labels become probabilities over `num_classes`.
    `fallback` is used in the epochs that none of `mixers` covers.
    """

    def __init__(
        self,
        *mixers: Mixer,
        num_classes: int | None = None,
        seed: int = 0,
        fallback: Mixer | None = None,
    ) -> None:
        super().__init__(seed, "mix")
        self.mixers, self.num_classes, self.fallback = mixers, num_classes, fallback

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        mixers = used_in(trainer.current_epoch, self.mixers)
        mixer = mixers[self.generator.integers(len(mixers))] if mixers else self.fallback
        if hasattr(batch, "rows_to_mix"):
            if mixer and batch.rows_to_mix:
                batch.mix = mixer.plan(batch.rows_to_mix, batch.views, self.generator)
            return
        if self.num_classes is None:
            raise ValueError("Mix needs num_classes to mix the labels of an ordinary DataLoader.")
        images, targets = batch[0], one_hot(batch[1], self.num_classes).float()
        if mixer is None:
            batch[1] = targets
            return
        mixed, batch[1] = mixer.plan(len(images), images, self.generator).apply(images, targets)
        batch[0] = (mixed if images.is_floating_point() else mixed.round()).to(images.dtype)
