"""Labels and splits from the folders that images lie in."""

from collections import Counter, defaultdict
from pathlib import Path

from datamodules.discovery.listing import Choices, Entry, Listing
from datamodules.discovery.names import SPLITS, VERSION_1_SPLITS, composed, split_named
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
        named = {own: split_named(own[level]) for own in counts if len(own) > level}
        inside = sum(counts[own] for own, split in named.items() if split)
        # A folder of trains beside cars and buses holds images and no classes.
        trains = [own for own, split in named.items() if split == "train"]
        with_classes = any(len(own) > level + 1 for own in trains) or all(named.values())
        if trains and with_classes and 3 * inside >= counts.total():
            return level
    return None


def places_of(counts: Counter[Folders], layout: str | None) -> Places:
    if layout == "classes":
        return {own: ("train", own) for own in counts}
    level, places = split_level(counts), Places()
    for own in counts:
        if level is None:
            depth = next((n for n, name in enumerate(own) if name.casefold() in SPLITS), None)
            if depth is None or layout != "splits":
                places[own] = "train", own
            else:
                places[own] = split_named(own[depth]), own[:depth] + own[depth + 1 :]
        elif split := len(own) > level and split_named(own[level]):
            below = own[level + 1 :]
            # Archives often repeat the split's folder inside itself.
            repeated = below[:1] == own[level : level + 1] and (len(below) > 1 or split != "train")
            places[own] = split, own[:level] + below[repeated:]
        else:
            places[own] = None, own[: len(own) * (len(own) > level + 1)]
    return places


def class_level(counts: Counter[Folders], places: Places, choices: Choices) -> int:
    """The depth of the class folders, in what is left once splits are taken out of the paths."""
    training = Counter[Folders]()
    for own, (split, folders) in places.items():
        training[folders] += counts[own] * (split == "train")
    training = +training
    # A stray image beside the wrapping folder must not hide the classes inside it.
    usual = [own for own in training if own] or [()]
    top = min(shared_depth(usual), max(0, max(map(len, usual)) - 1))
    if choices.class_level is not None:
        return top + choices.class_level - 1
    nested = {own: count for own, count in training.items() if len(own) > top + 1}
    outer, inner = (sorted({own[n] for own in nested}) for n in (top, top + 1))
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


def by_version_1(counts: Counter[Folders]) -> Places:
    if not any(len(own) > 1 and own[0].casefold() == "train" for own in counts):
        return {own: ("train", own) for own in counts}
    return {
        own: (VERSION_1_SPLITS.get(own[0].casefold()), own[1:]) if own else (None, ())
        for own in counts
    }


def from_folders(root: Path, images: list[str], choices: Choices) -> Listing:
    by_directory: dict[Folders, list[str]] = defaultdict(list)
    for path in images:
        by_directory[tuple(path.split("/")[:-1])].append(path)
    counts = Counter({own: len(paths) for own, paths in by_directory.items()})
    if choices.version == 1:
        places, level = by_version_1(counts), 0
    else:
        places = places_of(counts, choices.layout)
        level = class_level(counts, places, choices)

    listing, examples = Listing(root), dict[str, str]()
    for own, paths in by_directory.items():
        split, folders = places[own]
        if split is not None and len(folders) > level:
            label = composed(folders[level]).strip()
            listing.entries += [Entry(path, label, split, path) for path in paths]
            place = own.index(folders[level], level)
            examples.setdefault(split, "/".join([*own[:place], "CLASS", *own[place + 1 :], ""]))
        elif split == "train":
            listing.skipped |= dict.fromkeys(paths, "it is in no class folder")
        elif split is None and len(folders) > level:
            listing.skipped |= dict.fromkeys(paths, "it is outside train, val and test")
        else:
            listing.ignored |= dict.fromkeys(paths, "it has no label")
    listing.layout = "class folders, " + ", ".join(f"{v} as {k}" for k, v in examples.items())
    if choices.version > 1 and choices.layout in (None, "folders") and set(examples) == {"train"}:
        refuse_split_as_class(listing)
    return listing


def refuse_split_as_class(listing: Listing) -> None:
    labels = {entry.label for entry in listing.entries}
    if odd := sorted(name for name in labels if SPLITS.get(name.casefold()) in ("val", "test")):
        raise AmbiguousFolders(
            f"The folder {odd[0]} could be a class or a split. Choose with data.layout=classes, or "
            "with data.layout=splits, which trains on the other folders."
        )
