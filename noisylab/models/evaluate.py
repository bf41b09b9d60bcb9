"""A saved model's metrics on any labelled data."""

import logging
from pathlib import Path

import numpy as np
import torch
from rich.table import Table
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from datamodules.dataset import Split
from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import LAYOUT_KEYS, Choices
from datamodules.errors import check_skipped, first_few
from datamodules.images import ImageFiles, PackedPaths
from datamodules.registry import SOURCES
from datamodules.sources import arrays
from noisylab import plugins
from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings, flattened
from noisylab.config.resolving import validated
from noisylab.config.schema import Data
from noisylab.errors import UserError, did_you_mean
from noisylab.models.gpus import best_device
from noisylab.models.metrics import Metrics
from noisylab.models.outputs import outputs_for
from noisylab.models.trained import TrainedModel, load_model
from noisylab.output.console import show_table
from noisylab.output.files import write_json
from noisylab.output.formats import FORMAT_VERSION, IDENTITY

log = logging.getLogger(__name__)
SHOWN = 20  # classes on the terminal, the worst first
KEYS = ("root", "max_skipped", *LAYOUT_KEYS)


def labelled_files(
    path: Path, data: Data, model: TrainedModel
) -> tuple[list[str], dict[str, Split], dict[str, str]]:
    listing = list_images(
        path, Choices(**data.model_dump(include=set(LAYOUT_KEYS))), to_train=False
    )
    log.info("Read as %s.", listing.layout)
    classes, splits = sorted({entry.label for entry in listing.entries}), {}
    numbers = {name: number for number, name in enumerate(classes)}
    for name in {entry.split for entry in listing.entries}:
        entries = [entry for entry in listing.entries if entry.split == name]
        files = ImageFiles(
            listing.folder, PackedPaths(e.path for e in entries), model.size, model.decoding
        )
        splits[name] = Split.of(files, np.array([numbers[entry.label] for entry in entries]))
    return classes, splits, listing.skipped


def labelled(
    source: str, data: Data, model: TrainedModel
) -> tuple[list[str], dict[str, Split], dict[str, str]]:
    """The classes and the splits of a path or a built-in data set, and the images skipped."""
    path = Path(source).expanduser()
    if path.suffix.lower() == ".npz":
        dataset = arrays.load(path)
    elif source in SOURCES and (preset := preset_of(source)).summary and not path.exists():
        side = {"side": model.size[0]} if preset.from_files else {}
        dataset = plugins.load(source, SOURCES)(Path(data.root).expanduser(), **side)
    else:
        return labelled_files(path, data, model)
    return dataset.classes, dataset.splits, dict(dataset.skipped)


def evaluate(
    run: Path, source: str, settings: Settings, split: str | None = None, trust_code: bool = False
) -> Metrics:
    """On `split`; by default the test split, or all images if there is none."""
    data = validated(settings).data
    for key in flattened(settings).keys() - {f"data.{key}" for key in KEYS}:
        raise UserError(f"{key} has no effect on an evaluation; leave it out.")
    device = best_device()
    model = load_model(run, trust_code).to(device)
    classes, splits, skipped = labelled(source, data, model)
    split = split or ("test" if "test" in splits else "all")
    if split != "all" and split not in splits:
        raise UserError(f"{source} has no {split} split; it has {', '.join(splits)}.")
    parts = list(splits.values()) if split == "all" else [splits[split]]
    used = [classes[label] for label in np.unique(np.concatenate([part.labels for part in parts]))]
    if unknown := [name for name in used if name not in model.classes]:
        hints = [f"{name!r}. {did_you_mean(name, model.classes)}" for name in unknown[:11]]
        raise UserError(f"{source} has classes that the model does not know:{first_few(hints)}")
    numbers = torch.tensor([model.classes.index(name) if name in used else -1 for name in classes])

    def logits_of(images: Tensor) -> Tensor:
        # Arrays may have another size, and grey ones may meet a model of colour images.
        images = resize(images, list(model.size))
        return model(model.fitted(images.expand(-1, max(images.shape[1], model.channels), -1, -1)))

    logits, labels = [], []
    for part in parts:
        outputs, failures = outputs_for(logits_of, part.images, device, model.model.input_size)
        skipped |= {part.paths[row]: why for row, why in failures.items() if part.paths}
        read = np.delete(np.arange(len(part)), list(failures))
        logits.append(outputs[read])
        labels.append(numbers[part.labels[read]])
    check_skipped(skipped, len(skipped) + sum(map(len, labels)), data.max_skipped)
    for where, reason in skipped.items():
        log.warning("Skipping %s: %s", where, reason)
    if not sum(map(len, labels)):
        raise UserError(f"{source} has no readable labelled image.")
    log.info("Evaluating on %s.", "all images" if split == "all" else f"the {split} split")
    return Metrics.of(torch.cat(logits), torch.cat(labels), model.classes)


def check_output(folder: Path | None) -> None:
    if folder is not None and (folder.is_file() or (folder / IDENTITY).exists()):
        raise UserError(f"{folder} is a file or holds a run's own metrics; name another folder.")


def show(metrics: Metrics, folder: Path | None) -> None:
    table = Table("Class", "Images", "Accuracy")
    for name, images, accuracy in sorted(
        (r for r in metrics.by_class() if r[1]), key=lambda r: r[2] or 0
    )[:SHOWN]:
        table.add_row(name, str(images), f"{accuracy:.2f}")
    show_table(table)
    figures = {key: getattr(metrics, key) for key in ("accuracy", "calibration_error", "images")}
    log.info("Accuracy %.2f  calibration error %.2f  (%% of %d images)", *figures.values())
    if folder is not None:
        metrics.write(folder)
        write_json(folder / "evaluation.json", {"format_version": FORMAT_VERSION} | figures)
