"""What a run says about its data before it starts."""

import logging
from collections import Counter

import numpy as np

from noisylab.config.data_presets import preset_of
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared

log = logging.getLogger(__name__)
MOST_NAMED = 30  # classes or skipped images in the log


def describe(config: Config, data: Prepared) -> None:
    dataset, noise = data.dataset, config.noise
    words = {
        "train": "training",
        "val": "noisy validation" if "val" in data.held_out else "validation",
        "test": "held-out" if "test" in data.held_out else "test",
    }
    sizes = ", ".join(f"{len(split):,} {words[name]}" for name, split in dataset.splits.items())
    sizes += f", {len(dataset.unlabelled):,} unlabelled" if dataset.unlabelled else ""
    log.info(f"Data: {dataset.origin}; {len(dataset.classes)} classes; {sizes} images.")
    if dataset.layout:
        log.info("Read as %s.", dataset.layout)
    if preset_of(config.data.name).summary is None:
        counts = np.bincount(data.given_labels[1], minlength=len(dataset.classes)).tolist()
        named = [f"{name} ({count:,})" for name, count in zip(dataset.classes, counts, strict=True)]
        more = f", and {len(named) - MOST_NAMED:,} more" * (len(named) > MOST_NAMED)
        log.info("Classes, with their training labels: %s%s.", ", ".join(named[:MOST_NAMED]), more)
    if data.realised_noise_rate is not None:
        nominal = "" if noise.rate is None else f", nominal rate {noise.rate:.1%}"
        log.info(
            f"Noise: {noise.kind}{nominal}; {data.realised_noise_rate:.2%} of labels are wrong."
        )
    if "test" in data.held_out and dataset.test:
        log.info("There is no test set: accuracy is against the noisy labels of a held-out part.")
    for name in ("val", "test"):
        if name not in data.held_out and (count := dataset.edited_labels(dataset.splits.get(name))):
            log.warning(
                f"{count:,} {words[name]} label(s) were edited in a review, so accuracy on them "
                "cannot be compared with accuracy on the original labels."
            )
    for where, reason in list(dataset.skipped.items())[:MOST_NAMED]:
        log.warning("Skipping %s: %s", where, reason)
    for reason, count in Counter(dataset.ignored.values()).items():
        example = next(path for path, why in dataset.ignored.items() if why == reason)
        log.info("Leaving out %s%s: %s.", example, f" and {count - 1:,} more" * (count > 1), reason)
