"""Clothing1M (Xiao et al., 2015): a million noisy training photos, clean validation and test."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from datamodules.dataset import Dataset, Split
from datamodules.decoding import Decoding
from datamodules.errors import DataError, check_skipped
from datamodules.images import ImageFiles, PackedPaths
from datamodules.text import read_text

WHERE = "Its authors give access on request: https://github.com/Cysu/noisy_label"
LISTS = {
    "train": ("noisy_train_key_list.txt", "noisy_label_kv.txt"),
    "val": ("clean_val_key_list.txt", "clean_label_kv.txt"),
    "test": ("clean_test_key_list.txt", "clean_label_kv.txt"),
}
CLASSES, PREFIX = "category_names_eng.txt", "images/"


def load(root: Path, side: int = 256, max_skipped: float = 0.01, fit: str = "crop") -> Dataset:
    folder = root / "clothing1m" if (root / "clothing1m").is_dir() else root
    texts = folder / "annotations" if (folder / "annotations" / CLASSES).exists() else folder
    needed = {CLASSES, *(name for pair in LISTS.values() for name in pair)}
    if missing := sorted(name for name in needed if not (texts / name).is_file()):
        raise DataError(
            f"Clothing1M is incomplete: {texts} lacks {', '.join(missing)}. {WHERE}\n"
            "For a copy sorted into class folders, use data.name=folder."
        )
    classes = lines(texts / CLASSES)
    numbers = {str(number): number for number in range(len(classes))}

    @cache
    def files_in(directory: str) -> frozenset[str]:
        # One listing per directory is far cheaper than a million stat calls.
        path = folder / directory
        return frozenset(os.listdir(path) if path.is_dir() else ())  # noqa: PTH208

    # Copies differ in whether their lists, and their folders, begin with images/.
    prefix = PREFIX if (folder / PREFIX).is_dir() else ""
    splits = {}
    skipped: dict[str, str] = {}
    for name, (key_list, label_list) in LISTS.items():
        pairs = (line.rsplit(None, 1) for line in lines(texts / label_list))
        label_of = {pair[0].removeprefix(PREFIX): numbers.get(pair[-1]) for pair in pairs}
        keys, kept, labels, lost = lines(texts / key_list), [], [], {}
        for listed in keys:
            key = prefix + (bare := listed.removeprefix(PREFIX))
            directory, _, file = key.rpartition("/")
            if (label := label_of.get(bare)) is None:
                lost[key] = f"no valid label in {label_list}"
            elif file not in files_in(directory):
                lost[key] = "the file is missing"
            else:
                kept.append(key)
                labels.append(label)
        check_skipped(lost, len(keys), max_skipped)
        if not kept:
            raise DataError(f"{texts / key_list} lists no usable image.")
        splits[name] = Split.of(
            ImageFiles(folder, PackedPaths(kept), (side, side), Decoding(fit)), np.array(labels)
        )
        skipped |= lost
    train, val, test = splits.values()
    return Dataset(
        classes,
        train,
        test,
        val,
        origin="Clothing1M",
        folder=folder,
        decoding=Decoding(fit),
        skipped=skipped,
    )


def lines(path: Path) -> list[str]:
    return [text for line in read_text(path).split("\n") if (text := line.strip())]
