"""A run's data as its stored manifest has it, and whether the user's files have changed since."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from datamodules.content import file_contents
from datamodules.dataset import Dataset, fingerprint
from datamodules.discovery.parquet import is_unpacked, parquet_files, unpacked
from datamodules.manifest import (
    DataChanged,
    Manifest,
    check_files,
    from_files,
    from_source,
    manifest_of,
)
from datamodules.tables import TABLE_SUFFIXES
from noisylab.config.data_presets import preset_of
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.data.source import load_source, root_of, stored_side


def has_files(config: Config) -> bool:
    return preset_of(config.data.name).has_layout


def image_folder(config: Config, manifest: Manifest) -> Path:
    root = root_of(config)
    if manifest.get("from_parquet"):
        return unpacked(root).parent
    return root if root.is_dir() else root.parent


def manifest_for(config: Config, data: Prepared) -> Manifest:
    manifest = manifest_of(data.dataset, has_files(config))
    true_labels = None if data.true_labels is None else data.true_labels.tolist()
    manifest |= {"true_labels": true_labels, "held_out": data.held_out, **data.fingerprints}
    manifest["from_parquet"] = has_files(config) and is_unpacked(
        data.dataset.folder, root_of(config)
    )
    return manifest | {"inputs": input_stamps(config, manifest)}


def restore(config: Config, manifest: Manifest) -> Prepared:
    """Raises `DataChanged` if the images are no longer those of the manifest."""
    held_out = tuple(manifest["held_out"])
    if has_files(config):
        folder, side = image_folder(config, manifest), stored_side(config) or 0
        check_files(manifest, folder)
        dataset = from_files(manifest, folder, side, config.data.resident_gib)
    elif (source := load_source(config)).fingerprint() == manifest["data_fingerprint"]:
        dataset = from_source(manifest, source, held_out)
    else:
        raise DataChanged(f"{config.data.name} in {config.data.root} holds other samples.")
    true_labels = None if manifest["true_labels"] is None else np.array(manifest["true_labels"])
    fingerprints = {key: manifest[key] for key in ("data_fingerprint", "labels_fingerprint")}
    return Prepared(dataset, true_labels, held_out, fingerprints)


def input_stamps(config: Config, manifest: Manifest) -> dict[str, str]:
    """Hashes of the raw inputs that the manifest was made from, with no interpretation of them.

    While these stay the same, so does the data, however a later release would read it.
    """
    stamps = {}
    if config.noise.path and (label_file := Path(config.noise.path).expanduser()).is_file():
        stamps["labels"] = fingerprint(label_file.read_bytes())
    if not has_files(config):
        return stamps
    root, folder = root_of(config), image_folder(config, manifest)
    if manifest.get("from_parquet"):
        digests = file_contents(Path(), list(map(str, parquet_files(root))))
        return stamps | {"files": fingerprint("".join(digests).encode())}
    if root.is_dir():
        files = files_below(root)
        tables = [root / name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    else:
        paths = (path for samples in manifest["splits"].values() for path in samples["paths"])
        directories = sorted({path.rpartition("/")[0] for path in paths})
        files = {
            f"{directory}/{name}": size
            for directory in directories
            for name, size in files_below(folder / directory, recursive=False).items()
        }
        tables = [root] * root.is_file()
    contents = (table.read_bytes() for table in tables)
    return stamps | {"files": fingerprint(ascii(files).encode(), *contents)}


def files_below(folder: Path, recursive: bool = True) -> dict[str, int]:
    """The size of each file that is not hidden, by its path from `folder`."""
    sizes, seen = {}, set()
    for directory, children, names in os.walk(folder, followlinks=True):
        # A link can lead back to a folder above it.
        enters = recursive and (real := os.path.realpath(directory)) not in seen
        children[:] = sorted(child for child in children if enters and not child.startswith("."))
        if enters:
            seen.add(real)
        prefix = Path(directory).relative_to(folder).as_posix()
        for name in sorted(name for name in names if not name.startswith(".")):
            with suppress(OSError):  # A dead link is no input.
                sizes[f"{prefix}/{name}"] = os.stat(f"{directory}/{name}").st_size  # noqa: PTH116
    return sizes


def only_adds_images(source: Dataset, manifest: Manifest) -> bool:
    """Whether `source`, read afresh, gives each image of the manifest its old label and split."""
    now = {
        path: (name, source.classes[label])
        for name, split in source.splits.items()
        for path, label in zip(split.paths or (), split.labels.tolist(), strict=True)
    }
    for name, samples in manifest["splits"].items():
        home, labels = "train" if name in manifest["held_out"] else name, samples["labels"]
        # Under added noise, the source's labels were kept only for the images that are trained on.
        if home == "train" and manifest["true_labels"] is not None:
            labels = manifest["true_labels"] if name == "train" else [None] * len(labels)
        for path, label in zip(samples["paths"], labels, strict=True):
            split, current = now.get(path, (None, None))
            if split != home or (label is not None and current != manifest["classes"][label]):
                return False
    return True
