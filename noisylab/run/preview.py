"""A picture of what a config does to images and to labels."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure, SubFigure
from torch import Tensor

from augment.mixing import Mixer
from augment.parameters import used_in
from datamodules.batch import generator
from datamodules.images import pixels_of
from datamodules.loaders import Frame, frame_for
from datamodules.noise import transition_counts
from lightning_modules.options import Entry
from noisylab.config.loading import Settings
from noisylab.config.schema import Config, parts
from noisylab.data.preparation import Prepared
from noisylab.data.source import crop_size_of
from noisylab.errors import UserError
from noisylab.output.files import atomic, refuse_foreign
from noisylab.run.augmentation import create_augmentation, method_views
from noisylab.run.resolution import load_run

log = logging.getLogger(__name__)
SAMPLES = 10
# Each format holds this mark, by which an earlier preview is told from a picture of the user's.
MARK = "noisylab preview"
FORMATS: dict[str, Any] = {
    ".png": {"metadata": {"Software": MARK}},
    ".jpg": {"pil_kwargs": {"comment": MARK}},
    ".pdf": {"metadata": {"Creator": MARK, "CreationDate": None}},
    ".svg": {"metadata": {"Creator": MARK, "Date": None}},
}


def augmented(config: Config, entries: list[Entry], images: Tensor, frame: Frame) -> Tensor:
    draws = generator(config.seed, 0, f"preview {entries}")
    steps = [create_augmentation(config, entry) for entry in entries]
    for step in steps:
        if not isinstance(step, Mixer):
            images = step(images, draws)
    images = frame(images)
    if not (mixers := [step for step in steps if isinstance(step, Mixer)]):
        return images
    # Training draws one plan for a whole batch; here each image shows a batch of its own.
    plans = [mixers[draws.integers(len(mixers))].plan(len(images), images, draws) for _ in images]
    unused = torch.zeros(len(images), 1)
    return torch.stack([plan.apply(images, unused)[0][i] for i, plan in enumerate(plans)]).byte()


def stages(config: Config, title: str, entries: list[Entry]) -> list[tuple[str, list[Entry]]]:
    """A title and the entries in use, for each range of epochs in which those stay the same."""
    steps = [create_augmentation(config, entry) for entry in entries]
    changes = {epoch or 0 for step in steps for epoch in (step.from_epoch, step.until_epoch)}
    return [
        (
            title + f"\nfrom epoch {epoch}" * (changes != {0}),
            [entry for entry, step in zip(entries, steps, strict=True) if used_in(epoch, [step])],
        )
        for epoch in sorted(changes | {0})
    ]


def draw_samples(figure: SubFigure, rows: list[tuple[str, Tensor]], labels: list[str]) -> None:
    grid = figure.subplots(len(rows), len(labels), squeeze=False)
    for line, (title, images) in zip(grid, rows, strict=True):
        for axes, image in zip(line, images, strict=True):
            axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), interpolation="nearest")
            axes.set(xticks=[], yticks=[])
        line[0].set_ylabel(title, rotation=0, ha="right", va="center")
    for axes, label in zip(grid[0], labels, strict=True):
        axes.set_title(label[:14], fontsize=8, parse_math=False)


def draw_noise(figure: SubFigure, config: Config, data: Prepared) -> None:
    axes, classes = figure.subplots(), data.dataset.classes
    if data.true_labels is None:
        axes.set_axis_off()
        axes.text(
            0.5,
            0.5,
            "The true labels are unknown.\nnoisylab audit estimates the noise.",
            ha="center",
        )
        return
    counts = transition_counts(data.true_labels, data.dataset.train.labels, len(classes))
    shown = axes.imshow(
        counts / counts.sum(1, keepdims=True).clip(1), cmap="magma_r", vmin=0, vmax=1
    )
    title = f"{config.noise.kind}\n{data.realised_noise_rate:.1%} of labels wrong"
    axes.set(xlabel="Given label", ylabel="True class", title=title)
    if len(classes) <= 20:
        axes.set_xticks(range(len(classes)), classes, rotation=90, parse_math=False)
        axes.set_yticks(range(len(classes)), classes, parse_math=False)
    figure.colorbar(shown, ax=axes, shrink=0.6)


def write_preview(settings: Settings, output: Path) -> None:
    if output.suffix.lower() not in FORMATS:
        raise UserError(f"The picture's name must end in one of {', '.join(FORMATS)}.")
    refuse_foreign(output, "a preview", lambda old: MARK.encode() in old)
    config, data = load_run(settings)
    train = data.dataset.train
    chosen = generator(config.seed, 0, "preview").permutation(len(train))[:SAMPLES]
    images = torch.from_numpy(np.array(pixels_of(train.images, chosen))).permute(0, 3, 1, 2)
    lists = [("original", []), *((parts(entry)[0], [entry]) for entry in config.augment)]
    if len(config.augment) > 1:
        lists += stages(config, "all together", config.augment)
    for view, entries in method_views(config).items():
        lists += stages(config, f"{view} view", entries)

    figure = Figure((15, max(4.5, len(lists) + 0.4)), layout="constrained")
    places = figure.add_gridspec(1, 2, width_ratios=(2.2, 1))
    left, right = figure.add_subfigure(places[0]), figure.add_subfigure(places[1])
    frame = frame_for(crop_size_of(config), data.dataset.decoding)
    rows = [(title, augmented(config, entries, images, frame)) for title, entries in lists]
    draw_samples(left, rows, [data.dataset.classes[label] for label in train.labels[chosen]])
    draw_noise(right, config, data)
    with atomic(output) as file:
        figure.savefig(
            file, format=output.suffix[1:].lower(), dpi=100, **FORMATS[output.suffix.lower()]
        )
    log.info("Wrote %s. Images are titled with their given labels.", output)
