"""From what a list calls a file to the file on disk."""

import os
import re
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from datamodules.discovery.files import IMAGE_SUFFIXES, files_under
from datamodules.discovery.names import normalize_nfc, split_named
from datamodules.errors import DataError

# Label Studio serves local files by a query, and puts a random prefix before an upload's name.
LABEL_STUDIO = re.compile(r".*/data/local-files/\?d=(.*)|.*/data/upload/\d+/(?:[0-9a-f]{8}-)?(.*)")
ELSEWHERE = re.compile(r"/|[A-Za-z][A-Za-z0-9+]*:/")  # an absolute path of any system, or a URL
UNTIDY = re.compile(r"\\|//|(^|/)\.(/|$)|/$")


def key_of(name: str) -> str:
    """A file's name without an image's extension, as any file system would match it."""
    name = normalize_nfc(name).casefold()
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


class Finder:
    """Paths start from `folder`, or from `image_folder` inside it. It gives them from `folder`."""

    def __init__(self, folder: Path, image_folder: str | None = None) -> None:
        self.folder = folder
        self.prefix = "" if image_folder is None else f"{Path(image_folder).as_posix()}/"
        if not (folder / self.prefix).is_dir():
            raise DataError(f"data.image_folder: {folder / self.prefix} is not a folder.")
        # One listing for each directory is far cheaper than a system call for each file.
        self.names_in = cache(self.list_names)
        self.keys_in = cache(self.list_keys)

    def list_names(self, directory: str) -> frozenset[str]:
        path = self.folder / directory
        return frozenset(os.listdir(path) if path.is_dir() else ())  # noqa: PTH208

    def list_keys(self, directory: str) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for name in sorted(self.names_in(directory)):
            keys[key_of(name)].append(name)
        return keys

    def spellings(self, name: str, among: list[str]) -> list[str]:
        """Those of `among` that `name` stands for: in another Unicode form or case, or bare."""
        name = normalize_nfc(name)
        same = [spelling for spelling in among if normalize_nfc(spelling) == name]
        if same:
            return same
        bare = not name.lower().endswith(IMAGE_SUFFIXES)
        return [
            spelling
            for spelling in among
            if bare or normalize_nfc(spelling).casefold() == name.casefold()
        ]

    def direct(self, path: str) -> list[str]:
        directory, _, name = path.rpartition("/")
        directory = "/" if path.startswith("/") and not directory else directory
        if name in self.names_in(directory):
            return [path]
        if directory.strip("/") and not self.names_in(directory):
            directory = next(iter(self.direct(directory)), directory)
        found = self.spellings(name, self.keys_in(directory).get(key_of(name), []))
        return [Path(directory, spelling).as_posix() for spelling in found]

    @cached_property
    def everywhere(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for path in files_under(self.folder / self.prefix).images:
            keys[key_of(path.rpartition("/")[2])].append(self.prefix + path)
        return keys

    def search(self, path: str) -> list[str]:
        """The files of that name anywhere below, whose folders agree best with those in `path`."""
        *folders, name = normalize_nfc(path).casefold().split("/")

        def shared(candidate: str) -> int:
            pairs = zip(
                folders[::-1], normalize_nfc(candidate).casefold().split("/")[-2::-1], strict=False
            )
            return next((n for n, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))

        named = self.everywhere.get(key_of(name), [])
        names = self.spellings(path.rpartition("/")[2], [file.rpartition("/")[2] for file in named])
        depths = {file: shared(file) for file in named if file.rpartition("/")[2] in names}
        # A relative path must be matched whole: cat/1.jpg is not dog/1.jpg.
        least = 0 if ELSEWHERE.match(path) else len(folders)
        best = max(depths.values(), default=0)
        return [file for file, depth in depths.items() if depth == best >= least]

    def find(self, cells: list[str], splits: list[str]) -> list[list[str]]:
        """For each cell, the files that it may mean. `splits` tell apart files of one name."""
        paths = [Path(c.replace("\\", "/")).as_posix() if UNTIDY.search(c) else c for c in cells]
        found = [
            self.direct(p if p.startswith("/") else self.prefix + p) if p else [] for p in paths
        ]
        # If most paths lead to a file, the others are missing, and are not sought by name.
        if 2 * sum(map(bool, found)) >= len(found):
            return found
        for row, path in enumerate(paths):
            if not found[row] and path:
                found[row] = self.search(path)
            if not found[row] and (served := LABEL_STUDIO.fullmatch(path)):
                found[row] = self.search("/" + unquote(served[1] or served[2]))
            if len(found[row]) > 1:
                in_split = [
                    p for p in found[row] if splits[row] in map(split_named, p.split("/")[:-1])
                ]
                found[row] = in_split or found[row]
        return found
