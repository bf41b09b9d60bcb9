"""The settings that an audit picks for the data and the hardware."""

import contextlib
import math
from pathlib import Path
from statistics import median

from PIL import Image

from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import Choices
from datamodules.sources import arrays
from noisylab.config.loading import SHIPPED, Settings, nested, read_config
from noisylab.run.data import LARGEST_PADDED

FINE_TUNING = SHIPPED / "sieve.yaml"
BACKBONE = "resnet18.a1_in1k"
# On a CPU: the size worked at, for sets of up to so many images.
CPU_SIZES = ((5000, 224), (20_000, 160), (math.inf, 128))
SMALL_IMAGE_SIZE = 128
IMAGES_SEEN = 500_000  # in a fine-tuning run


def survey(path: Path, choices: Choices) -> tuple[int, int]:
    """How many images there are, and their usual shorter side."""
    if path.suffix.lower() == ".npz":
        shape = arrays.load(path).train.images.shape
        return shape[0], min(shape[1:3])
    listing, sides = list_images(path, choices), []
    for entry in listing.entries[:: len(listing.entries) // 100 + 1]:
        # An unreadable file is reported when the set is loaded.
        with contextlib.suppress(Exception), Image.open(listing.folder / entry.path) as image:
            sides.append(min(image.size))
    return len(listing.entries), int(median(sides or [224]))


def choose_settings(path: Path, on_gpu: bool, choices: Choices) -> Settings:
    count, side = survey(path, choices)
    size = 224 if on_gpu else next(size for most, size in CPU_SIZES if count <= most)
    is_array, small = path.suffix.lower() == ".npz", side <= LARGEST_PADDED
    chosen: Settings = {
        "name": "audit",
        "data.name": "arrays" if is_array else "folder",
        "data.root": str(path),
        "data.holdout": 0,  # Every label is to be judged.
        "data.validation": 0,
        "model.name": BACKBONE,
        "method.name": read_config(FINE_TUNING)["method"]["name"],
        "trainer.max_epochs": min(40, max(8, IMAGES_SEEN // max(1, count))),
        "wandb.mode": "disabled",
    }
    if not is_array:
        chosen["data.size"] = max(8, side) if small else size
    if small or (is_array and side > size):
        chosen["model.input_size"] = SMALL_IMAGE_SIZE if small else size
    return nested(chosen)
