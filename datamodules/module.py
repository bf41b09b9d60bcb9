"""The LightningDataModule for data whose training labels are partly wrong."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import LightningDataModule, Trainer

from datamodules.batch import Pass, generator
from datamodules.dataset import Dataset, Split
from datamodules.errors import DataError
from datamodules.images import ImageFiles
from datamodules.loaders import ScoringLoader, Shard, TrainLoader, Transform
from datamodules.stores import ResidentImages, Store, StreamedImages, check_losses


class NoisyDataModule(LightningDataModule):
    """Serves `dataset`, whose training labels are the given, possibly wrong, ones.

    `batch_size` is global: processes share each batch. Stored images larger than `window` are
    centre-cropped to it unless a transform has cropped them. `workers` decode streamed files.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 64,
        window: int | None = None,
        seed: int = 0,
        workers: int = 0,
        max_skipped: float = 0.01,
    ) -> None:
        super().__init__()
        self.batch_size, self.window, self.seed = batch_size, window, seed
        self.workers, self.max_skipped = workers, max_skipped
        self.num_classes = len(dataset.classes)
        self.splits = dataset.splits
        self.given_labels = dataset.train.labels
        self.transforms: dict[str, list[Transform]] = {}
        self.passes: Sequence[Pass] = [Pass()]
        self.unreadable: dict[str, dict[str, str]] = {name: {} for name in self.splits}
        self.stores: dict[str, Store] = {}

    def add_transform(self, view: str, transform: Transform) -> None:
        """Have `transform(images, generator)` applied to every block of the named view."""
        if transform not in self.transforms.setdefault(view, []):
            self.transforms[view].append(transform)

    def set_split(self, passes: Sequence[Pass]) -> None:
        """Say which samples each network trains on from the next epoch."""
        self.passes = passes

    def balanced_sample(self, size: int | None, epoch: int, purpose: str) -> np.ndarray:
        """Up to `size` training indices, an equal number at most from each given label."""
        if size is None:
            return np.arange(len(self.given_labels))
        order = generator(self.seed, epoch, purpose).permutation(len(self.given_labels))
        labels, quota = self.given_labels[order], math.ceil(size / self.num_classes)
        chosen = [np.flatnonzero(labels == label)[:quota] for label in range(self.num_classes)]
        return np.sort(order[np.sort(np.concatenate(chosen))[:size]])

    @property
    def attached(self) -> Trainer:
        assert self.trainer is not None
        return self.trainer

    @property
    def shard(self) -> Shard:
        return Shard(self.attached.global_rank, self.attached.world_size)

    def setup(self, stage: str) -> None:
        check_batch_size(self.batch_size, len(self.given_labels), self.shard.world)
        # A split's size, and so the number of batches, changes from epoch to epoch.
        self.attached.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        device = self.attached.strategy.root_device
        self.stores = {name: self.store(name, split, device) for name, split in self.splits.items()}
        self.labels = {
            name: torch.from_numpy(split.labels).to(device) for name, split in self.splits.items()
        }

    def teardown(self, stage: str) -> None:
        for store in self.stores.values():
            if isinstance(store, StreamedImages):
                store.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def store(self, name: str, split: Split, device: torch.device) -> Store:
        if isinstance(split.images, ImageFiles):
            return StreamedImages(split.images, device, self.workers, self.unreadable[name])
        return ResidentImages(split.images, device)

    def train_dataloader(self) -> TrainLoader:
        return TrainLoader(
            self.stores["train"],
            self.labels["train"],
            self.passes,
            self.transforms,
            self.batch_size,
            self.window,
            self.shard,
            self.seed,
            epoch=lambda: self.attached.current_epoch,
        )

    def scoring_loader(
        self, split: str, indices: np.ndarray | None = None, view: str | None = None
    ) -> ScoringLoader:
        """The images of a split, or of some of its rows; unaugmented unless a `view` is named."""
        return ScoringLoader(
            self.stores[split],
            self.labels[split],
            np.arange(len(self.splits[split])) if indices is None else indices,
            self.window,
            self.shard,
            self.transforms.get(view, ()) if view else (),
            self.seed,
            self.attached.current_epoch,
        )

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch  # It is there already, and Lightning's default would copy the dataclass.

    def check_unreadable(self) -> None:
        """Pool what the processes could not read, and stop if it is too much. Call on all ranks."""
        for store in self.stores.values():
            if isinstance(store, StreamedImages):
                found: list[Any] = [(store.skipped, store.requested)] * self.shard.world
                if self.shard.world > 1:
                    dist.all_gather_object(found, found[0])
                for skipped, _ in found:
                    store.skipped.update(skipped)
                seen = min(len(store.files), sum(requested for _, requested in found))
                if seen:
                    check_losses(store.skipped, seen, self.max_skipped)

    def state_dict(self) -> dict[str, Any]:
        # Counted as read by rank zero, so that a resumed run judges its losses against as many.
        streamed = {n: s for n, s in self.stores.items() if isinstance(s, StreamedImages)}
        requested = {name: store.requested * self.shard.world for name, store in streamed.items()}
        return {"unreadable": self.unreadable, "requested": requested}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, store in self.stores.items():
            if isinstance(store, StreamedImages):
                store.skipped.update(state_dict["unreadable"][name])
                store.requested = state_dict["requested"].get(name, 0) // self.shard.world


def check_batch_size(batch_size: int, samples: int, processes: int) -> None:
    if batch_size % processes or batch_size < 2 * processes:
        raise DataError(
            f"The batch size {batch_size} is global, and {processes} process(es) cannot share it: "
            f"choose a multiple of {processes} that gives each at least two images."
        )
    if samples < 2 * processes:
        raise DataError(f"{samples} training image(s) are too few for {processes} process(es).")
