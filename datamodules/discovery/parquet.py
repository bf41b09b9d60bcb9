"""Hugging Face's image sets in Parquet, unpacked into the cache as files with a list.

Everything else then works on files: streaming, the search for copies, and a review's export.
"""

import csv
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from datamodules.cache_folder import cache_folder
from datamodules.discovery.files import IMAGE_SUFFIXES, is_clutter
from datamodules.discovery.names import split_named
from datamodules.errors import DataError
from datamodules.tables import as_text, plain_name

LIST = "labels.csv"


def parquet_among(paths: Iterable[Path]) -> list[Path]:
    return [p for p in paths if p.suffix.lower() == ".parquet" and not is_clutter(p.name)]


def parquet_files(root: Path) -> list[Path]:
    return sorted(parquet_among(root.rglob("*") if root.is_dir() else [root]))


def split_of(file: Path, root: Path) -> str:
    """The hub names files as `data/test-00000-of-00002.parquet`, or as `test/0000.parquet`."""
    names = file.relative_to(root).parts[::-1] if root.is_dir() else ()
    return next(filter(None, map(split_named, names)), "train")


def rows_of(file: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each row's image and its other plain values, with class numbers turned into names."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise DataError(f"Reading {file} needs pyarrow: install noisylab[parquet].") from None
    try:
        table = pq.ParquetFile(file)
        schema = table.schema_arrow
        images = [f.name for f in schema if pa.types.is_struct(f.type) and "bytes" in f.type.names]
        if len(images) != 1:
            raise DataError(f"{file} needs one column of images; it has {len(images)}.")
        notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = notes.get("info", {}).get("features", {})
        names = {k: v["names"] for k, v in features.items() if isinstance(v, dict) and "names" in v}
        for batch in table.iter_batches(64):
            for row in batch.to_pylist():
                image = row.pop(images[0]) or {}
                for key in names.keys() & row.keys():
                    row[key] = None if row[key] is None or row[key] < 0 else names[key][row[key]]
                yield image, {k: v for k, v in row.items() if not isinstance(v, bytes | dict)}
    except pa.ArrowException as error:
        raise DataError(f"{file} cannot be read as Parquet: {error}") from error


def unpack(files: list[Path], root: Path, folder: Path) -> None:
    rows = []
    for number, file in enumerate(files):
        split = split_of(file, root)
        (folder / f"{split}-{number}").mkdir()
        for index, (image, cells) in enumerate(rows_of(file)):
            if not image.get("bytes"):
                raise DataError(f"{file}, row {index}: it names an image, but does not hold it.")
            # The name in the file may be missing, repeated or unsafe, so only its suffix is used.
            suffix = Path(image.get("path") or "").suffix.lower()
            path = f"{split}-{number}/{index:06}{suffix if suffix in IMAGE_SUFFIXES else ''}"
            (folder / path).write_bytes(image["bytes"])
            cells = {
                f"{k} (original)" if plain_name(k) == "path" else k: v for k, v in cells.items()
            }
            rows.append({"path": path, "split": split} | cells)
    header = list(dict.fromkeys(["path", "split", *(key for row in rows for key in row)]))
    with (folder / LIST).open("w", encoding="utf-8", newline="") as output:
        writer = csv.writer(output)
        writer.writerow(map(as_text, header))
        for row in rows:
            writer.writerow("" if row.get(k) is None else as_text(str(row[k])) for k in header)


def unpacked(root: Path) -> Path:
    """The list of the images in the Parquet file `root`, or in those under that folder."""
    files = parquet_files(root)
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    folder = (
        cache_folder()
        / "parquet"
        / sha256(ascii([root.is_dir(), stamps]).encode()).hexdigest()[:16]
    )
    if not (folder / LIST).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        # It is built aside and then renamed, so that a stopped job never passes for the whole set.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
            (partial := Path(scratch, "set")).mkdir()
            unpack(files, root, partial)
            with suppress(OSError):  # Another process was quicker.
                partial.rename(folder)
    return folder / LIST


def is_unpacked(folder: Path | None, root: Path) -> bool:
    """Whether the images of `root` were read from a `folder` that `unpacked` made."""
    return folder is not None and folder not in (root, root.parent)
