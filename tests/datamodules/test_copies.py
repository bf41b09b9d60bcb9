"""Groups of copies, and the hold-out that keeps them whole."""

from pathlib import Path

import pytest

pytest.importorskip("cv2")
pytest.importorskip("usearch")

import numpy as np
from helpers import rows_of, run, scene, scene_folder
from PIL import Image

from benchmarks.planted import EDITS, scans
from datamodules.copies import groups
from datamodules.sources import digits, folder
from noisylab.errors import UserError

TRAIN = "data.name=folder", "data.size=16", "model.name=small_cnn", "trainer.max_epochs=1"


def groups_in(dataset):
    return groups.Pictures(dataset, [dataset.train]).copies().groups


def test_every_edit_is_found_and_nothing_else():
    root, draws = scene_folder("set", each=14), np.random.default_rng(0)
    for number, edit in enumerate(EDITS.values()):
        for file in root.glob(f"*/0-{number:03}.png"):
            edit(Image.open(file), draws).save(file.with_suffix(".copy.jpg"), quality=90)
    # The same shapes in another colour are another picture.
    scene("green", [0, 0, 13]).save(root / "green/recoloured.png")
    data = folder.load(root, side=8)
    pictures = [path.partition(".")[0] for path in data.train.paths]
    pairs = set(zip(pictures, groups_in(data), strict=True))
    assert len(pairs) == len(set(pictures)) == len({group for _, group in pairs})


def test_look_alikes_are_not_grouped():
    for data in (digits.load(Path()), folder.load(scans(Path("scans"), 80, seed=0), side=8)):
        found = groups_in(data)
        assert (np.bincount(found)[found] > 1).mean() < 0.005


def held(name):
    return {Path(row["path"]).name: row["split"] for row in rows_of(f"{name}/holdout.csv")}


def write_list(name, label_of, group_of=lambda file: ""):
    files = sorted(Path("set").glob("*/*"))
    lines = [f"{file},{label_of(file)},{group_of(file)}" for file in files]
    Path(name).write_text("\n".join(["path,label,group", *lines]))


def test_the_hold_out_follows_content_and_keeps_copies_together(monkeypatch):
    for number, file in enumerate(sorted(scene_folder("set").glob("*/*"))):
        Image.open(file).crop((5, 5, 150, 115)).save(file.with_name(f"{number}.cropped.jpg"))
        file.rename(file.with_name(f"{number}.png"))
    run(*TRAIN, "data.root=set", "data.holdout=0.2")
    splits = held("run")
    assert sorted(splits.values()) == ["test"] * 12 + ["val"] * 6
    assert len({(name.partition(".")[0], split) for name, split in splits.items()}) == 9

    write_list("fixed.csv", lambda file: "abc"[int(file.name.partition(".")[0]) % 3])
    run(*TRAIN, "data.root=fixed.csv", "data.holdout=0.2", "output_dir=fixed")
    assert held("fixed") == splits

    # A run keeps what it stored, whatever would be chosen now.
    monkeypatch.setattr("noisylab.data.holdout.held_out", None)
    assert (
        run(*TRAIN, "data.root=set", "data.holdout=0.2", "trainer.max_epochs=2")["test_samples"]
        == 12
    )


def test_a_lists_groups_stay_on_one_side():
    scene_folder("set")
    write_list("list.csv", lambda file: file.parent.name, lambda file: f"patient {file.stem}")
    run(*TRAIN, "data.root=list.csv")
    rows = rows_of("run/holdout.csv")
    assert len(rows) == 6 and len({(Path(row["path"]).name, row["split"]) for row in rows}) == 2

    write_list("list.csv", lambda file: file.parent.name, lambda file: file.parent.name)
    with pytest.raises(UserError, match="No images can be held out"):
        run(*TRAIN, "data.root=list.csv", "output_dir=by_class")
