"""Labels and splits from the folders that images lie in."""

from collections import Counter, defaultdict
from pathlib import Path

from datamodules.discovery.listing import NO_LABEL, Choices, Entry, Listing
from datamodules.discovery.names import SPLITS, normalize_nfc, split_named
from datamodules.errors import DataError

Folders = tuple[str, ...]  # those above an image
# For each directory: its split, or None outside all of them, and the folders that could be a class.
Places = dict[Folders, tuple[str | None, Folders]]


class AmbiguousFolders(DataError):
    """The folders can be read in two ways, and a label list beside them may settle it."""


def shared_depth(directories: list[Folders]) -> int:
    """How many folders wrap everything, as an unpacked archive's own does."""
    levels = zip(*directories, strict=False)
    return next(
        (n for n, names in enumerate(levels) if len(set(names)) > 1), min(map(len, directories))
    )


def split_level(counts: Counter[Folders]) -> int | None:
    """The depth at which most images lie in folders named as splits, `train` among them."""
    for level in range(max(map(len, counts))):
        named = {
            directory: split_named(directory[level])
            for directory in counts
            if len(directory) > level
        }
        inside = sum(counts[directory] for directory, split in named.items() if split)
        # `train` may be a class of vehicles. It is a split only if it holds class folders, or if
        # its neighbours are splits too.
        trains = [directory for directory, split in named.items() if split == "train"]
        with_classes = any(len(directory) > level + 1 for directory in trains) or all(
            named.values()
        )
        if trains and with_classes and 3 * inside >= counts.total():
            return level
    return None


def places_of(counts: Counter[Folders], layout: str | None) -> Places:
    if layout == "classes":
        return {directory: ("train", directory) for directory in counts}
    level, places = split_level(counts), Places()
    for directory in counts:
        if level is None:
            depth = next((n for n, name in enumerate(directory) if name.casefold() in SPLITS), None)
            if depth is None or layout != "splits":
                places[directory] = "train", directory
            else:
                places[directory] = (
                    split_named(directory[depth]),
                    directory[:depth] + directory[depth + 1 :],
                )
        elif split := len(directory) > level and split_named(directory[level]):
            below = directory[level + 1 :]
            # Archives often repeat the split's folder inside itself.
            repeated = below[:1] == directory[level : level + 1] and (
                len(below) > 1 or split != "train"
            )
            places[directory] = split, directory[:level] + below[repeated:]
        else:
            places[directory] = None, directory[: len(directory) * (len(directory) > level + 1)]
    return places


def class_level(counts: Counter[Folders], places: Places, choices: Choices) -> int:
    """The depth of the class folders, in what is left once splits are taken out of the paths."""
    training = Counter[Folders]()
    for directory, (split, folders) in places.items():
        training[folders] += counts[directory] * (split == "train")
    training = +training
    # A stray image beside the wrapping folder must not hide the classes inside it.
    usual = [directory for directory in training if directory] or [()]
    top = min(shared_depth(usual), max(0, max(map(len, usual)) - 1))
    if choices.class_level is not None:
        return top + choices.class_level - 1
    nested = {directory: count for directory, count in training.items() if len(directory) > top + 1}
    outer, inner = (sorted({directory[n] for directory in nested}) for n in (top, top + 1))
    if (
        2 * sum(nested.values()) >= training.total()
        and len(inner) > 1
        and choices.layout != "classes"
    ):
        raise AmbiguousFolders(
            f"The classes could be the {len(outer)} outer folders ({', '.join(outer[:4])}) or the "
            f"{len(inner)} inner ones ({', '.join(inner[:4])}). Choose with data.class_level=1 or "
            "data.class_level=2."
        )
    return top


def from_folders(root: Path, images: list[str], choices: Choices) -> Listing:
    by_directory: dict[Folders, list[str]] = defaultdict(list)
    for path in images:
        by_directory[tuple(path.split("/")[:-1])].append(path)
    counts = Counter({directory: len(paths) for directory, paths in by_directory.items()})
    places = places_of(counts, choices.layout)
    level = class_level(counts, places, choices)

    listing, examples = Listing(root), dict[str, str]()
    for directory, paths in by_directory.items():
        split, folders = places[directory]
        if split is not None and len(folders) > level:
            label = normalize_nfc(folders[level]).strip()
            listing.entries += [Entry(path, label, split, path) for path in paths]
            place = directory.index(folders[level], level)
            examples.setdefault(
                split, "/".join([*directory[:place], "CLASS", *directory[place + 1 :], ""])
            )
        elif split == "train":
            listing.skipped |= dict.fromkeys(paths, "it is in no class folder")
        elif split is None and len(folders) > level:
            listing.skipped |= dict.fromkeys(paths, "it is outside train, val and test")
        else:
            listing.ignored |= dict.fromkeys(paths, NO_LABEL)
    listing.layout = "class folders, " + ", ".join(f"{v} as {k}" for k, v in examples.items())
    if choices.layout in (None, "folders") and set(examples) == {"train"}:
        refuse_split_as_class(listing)
    return listing


def refuse_split_as_class(listing: Listing) -> None:
    labels = {entry.label for entry in listing.entries}
    if odd := sorted(name for name in labels if SPLITS.get(name.casefold()) in ("val", "test")):
        raise AmbiguousFolders(
            f"The folder {odd[0]} could be a class or a split. Choose with data.layout=classes, or "
            "with data.layout=splits, which trains on the other folders."
        )
