"""The LightningDataModule for data whose training labels are partly wrong."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor

from datamodules.batch import Batch, Pass, TrainingData, as_indices, generator
from datamodules.dataset import Dataset, Split
from datamodules.errors import DataError, check_skipped
from datamodules.holdout import units_of
from datamodules.images import ImageFiles
from datamodules.loaders import ScoringLoader, Shard, TrainLoader, Transform, frame_for
from datamodules.stores import ResidentImages, Store, StreamedImages


class NoisyDataModule(LightningDataModule):
    """Serves `dataset`, whose training labels are the given, possibly wrong, ones.

    `batch_size` is global: processes share each batch. Stored images larger than `crop_size` are
    brought to it unless a transform has cropped them. `workers` decode streamed files.
    `input_size` is the side that the network rescales images to, which sizes the scoring batches.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 64,
        crop_size: int | None = None,
        seed: int = 0,
        workers: int = 0,
        max_skipped: float = 0.01,
        input_size: int | None = None,
    ) -> None:
        super().__init__()
        self.batch_size, self.seed = batch_size, seed
        self.frame = frame_for(crop_size, dataset.decoding)
        self.workers, self.max_skipped, self.input_size = workers, max_skipped, input_size
        self.num_classes = len(dataset.classes)
        self.splits = dataset.splits
        self.given_labels = dataset.train.labels
        self.transforms: dict[str, list[Transform]] = {}
        self.passes: Sequence[Pass] = [Pass()]
        self.unreadable: dict[str, dict[str, str]] = {name: {} for name in self.splits}
        self.stores: dict[str, Store] = {}
        self.batch_limit: float = 1.0
        self.training_data: TrainingData = TrainingView(self)

    def add_transform(self, view: str, transform: Transform) -> None:
        """Have `transform(images, generator)` applied to every block of the named view."""
        if transform not in self.transforms.setdefault(view, []):
            self.transforms[view].append(transform)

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
        # Lightning's own limit would cut the epoch short, and with it every pass but the first.
        if (limit := self.attached.limit_train_batches) != 1 or isinstance(limit, int):
            self.batch_limit, self.attached.limit_train_batches = limit, 1.0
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
            self.frame,
            self.shard,
            self.seed,
            epoch=lambda: self.attached.current_epoch,
            limit=self.batch_limit,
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
                    check_skipped(store.skipped, seen, self.max_skipped)

    def state_dict(self) -> dict[str, Any]:
        # Kept so that a resumed run sets its skipped images against as many read ones.
        streamed = {n: s for n, s in self.stores.items() if isinstance(s, StreamedImages)}
        requested = {name: store.requested * self.shard.world for name, store in streamed.items()}
        return {"unreadable": self.unreadable, "requested": requested}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, store in self.stores.items():
            if isinstance(store, StreamedImages):
                store.skipped.update(state_dict["unreadable"][name])
                store.requested = state_dict["requested"].get(name, 0) // self.shard.world


class TrainingView:
    """The datamodule as `TrainingData`, which leaves out the labels of validation and test."""

    def __init__(self, module: NoisyDataModule) -> None:
        self._module = module
        self.num_classes, self.batch_size = module.num_classes, module.batch_size
        self.given_labels = module.given_labels
        self.copies, self.groups = module.splits["train"].copies, units_of(module.splits["train"])

    @property
    def features(self) -> Tensor:
        store = self._module.stores["train"]
        assert isinstance(store, ResidentImages)
        return store.images.flatten(1)

    @property
    def labels(self) -> Tensor:
        return self._module.labels["train"]

    @property
    def passes(self) -> Sequence[Pass]:
        return self._module.passes

    def set_passes(self, passes: Sequence[Pass]) -> None:
        if not passes:
            raise DataError("An epoch needs at least one Pass, but `passes` returned none.")
        self._module.passes = [self._with_indices(plan) for plan in passes]

    def _with_indices(self, plan: Pass) -> Pass:
        fewest = self._module.shard.world
        for kind in ("labelled", "unlabelled"):
            if (selection := getattr(plan, kind)) is None:
                continue
            indices = as_indices(selection, len(self.given_labels), f"A Pass's `{kind}`")
            if len(indices) < fewest and (len(indices) or kind == "labelled"):
                raise DataError(
                    f"A Pass of network {plan.network} has {len(indices)} {kind} samples, and "
                    f"each of the {fewest} process(es) needs one. Have `passes` fall back on other "
                    "samples when its selection is this small."
                )
            plan = replace(plan, **{kind: indices})  # type: ignore[arg-type]
        return plan

    def size_of(self, split: str) -> int:
        if split not in (splits := self._module.splits):
            raise DataError(f"This run has no {split!r} split. It has {' and '.join(splits)}.")
        return len(splits[split])

    def has_view(self, name: str) -> bool:
        return name in self._module.transforms

    def balanced_sample(self, size: int | None, epoch: int, purpose: str) -> np.ndarray:
        if size is None:
            return np.arange(len(self.given_labels))
        order = generator(self._module.seed, epoch, purpose).permutation(len(self.given_labels))
        labels, quota = self.given_labels[order], math.ceil(size / self.num_classes)
        chosen = [np.flatnonzero(labels == label)[:quota] for label in range(self.num_classes)]
        return np.sort(order[np.sort(np.concatenate(chosen))[:size]])

    def scoring_batches(
        self, split: str, indices: np.ndarray | None = None, view: str | None = None
    ) -> Iterator[Batch]:
        module = self._module
        yield from ScoringLoader(
            module.stores[split],
            self.labels if split == "train" else torch.full_like(module.labels[split], -1),
            np.arange(self.size_of(split)) if indices is None else indices,
            module.frame,
            module.shard,
            module.transforms.get(view, ()) if view else (),
            module.seed,
            module.attached.current_epoch,
            module.input_size,
        )
        self.check_unreadable()

    def check_unreadable(self) -> None:
        self._module.check_unreadable()


def check_batch_size(batch_size: int, samples: int, processes: int) -> None:
    if batch_size % processes or batch_size < 2 * processes:
        raise DataError(
            f"The batch size {batch_size} is global, and {processes} process(es) cannot share it: "
            f"choose a multiple of {processes} that gives each at least two images."
        )
    if samples < 2 * processes:
        raise DataError(f"{samples} training image(s) are too few for {processes} process(es).")
