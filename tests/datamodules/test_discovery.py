"""The layouts and lists of public data sets, each with what must be read from it."""

import csv
import json
from pathlib import Path

import pytest

pytest.importorskip("pandas")

import numpy as np
import pandas as pd
from helpers import photo

from datamodules import label_files
from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import Choices
from datamodules.errors import DataError
from datamodules.sources import folder


def make(*paths):
    for number, path in enumerate(paths):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        photo("red", number, (4, 4)).save(path, "PNG")


def read(root=".", **choices):
    """Each used file's label and split. Every other file must have been given a reason."""
    listing = list_images(Path(root), Choices(**choices))
    used = {entry.path: (entry.label, entry.split) for entry in listing.entries}
    if Path(root).is_dir():
        named = "\n".join([*used, *listing.skipped, *listing.ignored, listing.layout])
        assert all(path.name in named for path in Path(root).rglob("*") if path.is_file())
    return used


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{label}/1.png",
        "archive/data/{split}/{label}/1.png",
        "seg_{split}/seg_{split}/{label}/1.png",
        "{split}_images/{label}/images/1.png",
        "{label}/{split}/1.png",
    ],
)
@pytest.mark.parametrize(
    "names", ["train val test", "Training Validation Testing", "TRAIN dev testset"]
)
def test_split_folders(pattern, names):
    expected = {
        pattern.format(split=name, label=label): (label, split)
        for name, split in zip(names.split(), ("train", "val", "test"), strict=True)
        for label in ("cat", "dog")
    }
    make(*expected)
    assert read() == expected


def test_a_class_may_be_called_train():
    make("train/1.png", "bus/1.png", "test_tube/1.png")
    assert {label for label, _ in read().values()} == {"train", "bus", "test_tube"}


def test_a_loose_test_folder_is_named_and_left_out():
    make("train/cat/1.png", "train/dog/1.png", *(f"test/{n}.png" for n in range(9)))
    data = folder.load(Path(), side=8)
    assert (len(data.train), data.test, data.skipped) == (2, None, {})
    assert list(data.ignored.values()).count("it has no label") == 9


def test_two_readings_of_folders_stop_and_name_the_key():
    make("a/wild/daisy/1.png", "a/wild/poppy/1.png", "a/garden/rose/1.png")
    with pytest.raises(DataError, match=r"2 outer .*garden, wild.* 3 inner .*data\.class_level=2"):
        read("a")
    assert {label for label, _ in read("a", class_level=2).values()} == {"daisy", "poppy", "rose"}
    assert {label for label, _ in read("a", class_level=1).values()} == {"wild", "garden"}
    make("b/cat/1.png", "b/dog/1.png", "b/test/cat/1.png")
    with pytest.raises(DataError, match=r"test could be a class or a split.*data\.layout"):
        read("b")
    assert read("b", layout="splits")["test/cat/1.png"] == ("cat", "test")
    assert read("b", layout="classes")["test/cat/1.png"] == ("test", "train")


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_hugging_face_metadata(kind):
    for split in ("train", "test"):
        make(f"{split}/a.png", f"{split}/b.png")
        rows = pd.DataFrame({"file_name": ["a.png", "b.png"], "label": [0, 1], "caption": "x"})
        text = (
            rows.to_csv(index=False)
            if kind == "csv"
            else rows.to_json(orient="records", lines=True)
        )
        Path(split, f"metadata.{kind}").write_text(text)
    assert read() == {f"{s}/{n}.png": (c, s) for s in ("train", "test") for n, c in ("a0", "b1")}


def test_a_kaggle_competition():
    make("train_images/1.png", "train_images/2.png", "test_images/1.png")
    Path("train.csv").write_text("id_code,diagnosis\n1,mild\n2,none")
    Path("test.csv").write_text("id_code\n1")
    Path("sample_submission.csv").write_text("id_code,diagnosis\n1,none")
    expected = {"train_images/1.png": ("mild", "train"), "train_images/2.png": ("none", "train")}
    assert read() == read("train.csv") == expected


def test_folders_that_are_batches_and_not_classes():
    make("part1/a.png", "part1/b.png", "part2/c.png")
    Path("labels.csv").write_text("image_id,dx\na,x\nb,y\nc,x")
    with pytest.raises(DataError, match=r"give different labels.*data\.layout=list"):
        read()
    assert [label for label, _ in read(layout="list").values()] == ["x", "y", "x"]


HEADER = "annotation_id,annotator,choice,created_at,id,image,lead_time"
LISTS = {
    "usual headers": "File Name;Class\nimg/a.png;é\nimg/b.png;ü",
    "bare ids": "id,breed\na,é\nb,ü",
    "one-hot": "image,é,ü,age\na,1.0,0.0,31\nb,0.0,1.0,45",
    "ids and names": "filename,class_id,class_name\nimg/a.png,0,é\nimg/b.png,1,ü",
    "only other column": "path,Blume\nIMG\\A.PNG,é\nimg/b.png,ü",
    "another machine": "path,label\nC:\\data\\img\\a.png,é\n/home/img/b.png,ü",
    "label studio": f"{HEADER}\n1,1,é,x,1,/data/upload/3/0a1b2c3d-a.png,2\n"
    "2,1,ü,x,2,/data/local-files/?d=img%2Fb.png,3",
    "ditto marks": 'path\tlabel\tnote\nimg/a.png\té\t"\nimg/b.png\tü\t6"',
    "one ditto mark": 'path,label,note\nimg/a.png,é,"\nimg/b.png,ü,',
    "a note of two lines": 'path,label,note\nimg/a.png,é,"one\ntwo"\nimg/b.png,ü,',
    "excel's hint": "sep=;\npath;label\nimg/a.png;é\nimg/b.png;ü",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", LISTS)
def test_lists(name, encoding):
    make("img/a.png", "img/b.png")
    Path("labels.csv").write_text(LISTS[name], encoding, newline="\r\n")
    assert (
        read("labels.csv") == read() == {"img/a.png": ("é", "train"), "img/b.png": ("ü", "train")}
    )


@pytest.mark.parametrize(
    ("text", "message", "choice"),
    [
        (
            "file,class,species\na.png,x,p\nb.png,x,q",
            "'class' or in 'species'.*data.label_column",
            {"label_column": "species"},
        ),
        (
            "image,photo,label\na.png,b.png,p\nb.png,a.png,q",
            "'image' and 'photo'.*data.path_column",
            {"path_column": "image"},
        ),
        (
            "Bild,Art\na.png,p\nb.png,q",
            "needs a header row.*data.path_column",
            {"path_column": "bild"},
        ),
        (
            "id,label\nc,p\nd,q",
            "could be x/c.png or y/c.png.*data.image_folder",
            {"image_folder": "x"},
        ),
        ("path,p,q\na.png,1,1\nb.png,0,1", "line 2: both p and q", None),
        ("path,label\na.png,01\nb.png,1", "'1' and '01'.*same number", None),
    ],
)
def test_two_readings_of_a_list_stop_and_name_the_key(text, message, choice):
    make("a.png", "b.png", "x/c.png", "x/d.png", "y/c.png")
    Path("list.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read("list.csv")
    assert choice is None or [label for label, _ in read("list.csv", **choice).values()] == [
        "p",
        "q",
    ]


def test_a_missing_file_is_not_replaced_by_a_namesake():
    make("cat/1.png", "cat/2.png", "dog/1.png", "backup/dog/2.png")
    Path("l.csv").write_text(
        "path,label\n" + "\n".join(f"{c}/{n}.png,{c}" for c in ("cat", "dog") for n in "12")
    )
    assert list(list_images(Path("l.csv")).skipped) == ["dog/2.png (l.csv, line 5)"]


def test_sheets():
    def save(*names):
        with pd.ExcelWriter("book.xlsx") as book:
            pd.DataFrame({"Notes": ["May"]}).to_excel(book, sheet_name="notes", index=False)
            for name, file in zip(names, "ab", strict=False):
                pd.DataFrame({"path": [f"{file}.png"], "label": [1]}).to_excel(
                    book, sheet_name=name
                )

    make("a.png", "b.png")
    save("labels")
    assert read("book.xlsx") == {"a.png": ("1", "train")}
    save("Train", "Test")
    assert read("book.xlsx") == {"a.png": ("1", "train"), "b.png": ("1", "test")}
    save("May", "June")
    with pytest.raises(DataError, match=r"sheet May and .*sheet June.*data\.sheet"):
        read("book.xlsx")
    assert list(read("book.xlsx", sheet="June")) == ["b.png"]


def test_whole_numbers_have_one_spelling():
    make("a.png", "b.png", "c.png")
    Path("l.csv").write_text("path,label\na.png,10\nb.png,10.0\nc.png,2.0")
    assert folder.load(Path("l.csv"), side=8).classes == ["2", "10"]


@pytest.mark.parametrize("seed", range(30))
def test_any_text_that_a_spreadsheet_quotes_reads_back(seed):
    draws, alphabet = np.random.default_rng(seed), list("ab é,;\t|\"'")
    rows = [
        (
            f"{n}.png",
            "x" + "".join(draws.choice(alphabet, 4)) + "x",
            "".join(draws.choice(alphabet, 5)),
        )
        for n in range(4)
    ]
    make(*(row[0] for row in rows))
    with Path("l.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=",;\t"[seed % 3]).writerows([("path", "label", "note"), *rows])
    assert read("l.csv") == {path: (label, "train") for path, label, _ in rows}


def noisy(names, labels, file="noise.json", **options):
    """How many labels a noise file changes, on folders of these names with three images each."""
    make(*(f"set/{name}/{n}.png" for name in names for n in range(3)))
    rows = "index,label\n" + "\n".join(f"{n},{label}" for n, label in enumerate(labels))
    Path(file).write_text(json.dumps(labels) if file.endswith("json") else rows)
    data = folder.load(Path("set"), side=8)
    return int((label_files.file(data, None, Path(file), **options) != data.train.labels).sum())


@pytest.mark.parametrize("file", ["noise.json", "noise.csv"])
def test_noise_files_agree_with_numbered_classes_or_stop(file):
    names = sorted(map(str, range(11)))
    assert noisy(names, [int(name) for name in names for _ in range(3)], file) == 0
    in_order = [number for number in range(11) for _ in range(3)]
    with pytest.raises(DataError, match=r"(?s)18% of the labels.*100% are .*text order"):
        noisy(names, in_order, file)
    assert noisy(names, in_order, file, numbering="text_order") == 0


@pytest.mark.parametrize("first", [0, 1])
def test_classes_that_count_from_one(first):
    assert noisy("12345678", [n + first for n in range(8) for _ in range(3)], "noise.csv") == 0
