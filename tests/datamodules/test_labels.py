"""Labels that are missing, several, elsewhere, or inside a container."""

import io
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

pytest.importorskip("pandas")

import numpy as np
from helpers import COLOURS, photo, photo_folder, run

from datamodules.decoding import Decoding, decode
from datamodules.discovery.layout import list_images
from datamodules.discovery.listing import Choices
from datamodules.errors import DataError
from datamodules.sources import folder
from noisylab.config.loading import load
from noisylab.config.resolving import resolve
from noisylab.migrations.version2_readers import other_readings


def listed(header, rows, encoding="utf-8", **choices):
    """Each row is an image's number and its other cells."""
    for number, *_ in rows:
        photo("red", number, (4, 4)).save(f"{number}.png")
    lines = [header, *(";".join([f"{number}.png", *map(str, cells)]) for number, *cells in rows)]
    Path("list.csv").write_text("\n".join(lines), encoding)
    return list_images(Path("list.csv"), Choices(**choices))


def labels_of(labels, **options):
    listing = listed("path;label", list(enumerate(labels)), **options)
    by_path = {entry.path: entry.label for entry in listing.entries + listing.unlabelled}
    return [by_path[f"{number}.png"] for number in range(len(labels))]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("0 1 -1 2", "0 1 _ 2"),
        ("0.0 1.0 -1.0 _", "0 1 _ _"),
        ("cat -1 dog _", "cat _ dog _"),
        ("1 -1 _ 1", "1 -1 _ 1"),
    ],
)
def test_blank_and_minus_one_are_no_label(written, read):
    assert labels_of([cell.strip("_") for cell in written.split()]) == [
        cell.strip("_") for cell in read.split()
    ]


def test_training_leaves_out_any_number_of_unlabelled_rows():
    labels_of(["a", "b"] * 2 + [-1] * 20)
    data = folder.load(Path("list.csv"), side=8)
    assert (data.classes, len(data.train), len(data.ignored)) == (["a", "b"], 4, 20)
    assert labels_of([-1, 0, 1], minus_one="class") == ["-1", "0", "1"]


@pytest.mark.parametrize("column", ["group", "Patient ID", "annotator"])
def test_what_is_no_label_is_not_trained_on(column):
    rows = [(0, "a"), (1, "b")]
    with pytest.raises(DataError, match="has no labels"):
        listed(f"path;{column}", rows)
    assert len(listed(f"path;{column}", rows, label_column=column).entries) == 2


@pytest.mark.parametrize(
    "labels",
    [
        ["daisy", "roses", "daisy roses"],
        ["sea lion", "gull", "gull, sea lion"],
        ["a|b", "b|a", "c"],
        ["clear wood", "clear wood water", "haze wood", "haze wood water", "clear water"],
    ],
)
def test_several_tags_stop_with_their_cause(labels):
    with pytest.raises(DataError, match="multi-label"):
        labels_of(labels)
    assert labels_of(labels, several_tags="class") == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["hot dog", "dog", "not hot dog"],
        ["red apple", "green apple", "red pear", "green pear", "red plum", "green plum"],
        ["tumour", "no tumour"],
        ["baseball", "bat", "baseball bat", *(f"thing{number}" for number in range(50))],
    ],
)
def test_names_of_several_words_are_no_tags(labels):
    assert labels_of(labels) == labels


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("shift_jis", "バラ ひまわり"), ("cp1251", "роза ромашка"), ("gb18030", "玫瑰 向日葵")],
)
def test_another_script_is_refused_until_its_encoding_is_named(encoding, labels):
    with pytest.raises(DataError, match=r"data\.encoding"):
        labels_of(labels.split() * 5, encoding=encoding)
    listing = list_images(Path("list.csv"), Choices(encoding=encoding))
    assert {entry.label for entry in listing.entries} == set(labels.split())


def test_rows_of_annotators_are_votes():
    rows = [(0, "a", "dog"), (0, "b", "cat"), (0, "c", "cat"), (1, "b", "dog"), (1, "c", "dog")]
    rows += [(2, "a", "cat"), (2, "b", "dog"), (3, "a", "cat"), (3, "b", "")]
    listing = listed("path;WorkerId;label", rows)
    assert [entry.label for entry in listing.entries] == ["cat", "dog", "dog", "cat"]
    assert listing.entries[2].votes == (("a", "cat"), ("b", "dog")) and not listing.unlabelled
    with pytest.raises(DataError, match="ambiguous"):
        listed("path;note;label", rows)


@pytest.mark.parametrize("flat", ["train", "val"])
def test_each_split_may_have_its_own_layout(flat):
    for seed, split in enumerate(("train", "val")):
        photo_folder(f"set/{split}", each=3, seed=seed)
    rows = ["id,class"]
    for file in sorted(Path("set", flat).glob("*/*")):
        moved = file.rename(f"set/{flat}/{file.parent.name}{file.name}")
        rows.append(f"{moved.stem},{file.parent.name}")
    Path(f"set/{flat}.csv").write_text("\n".join(rows))
    data = folder.load(Path("set"), side=8)
    assert (len(data.train), len(data.val), data.skipped, data.ignored) == (9, 9, {}, {})
    assert all(
        data.classes[n] in path for n, path in zip(data.val.labels, data.val.paths, strict=True)
    )


@pytest.mark.parametrize("root", ["set.tar.gz", "holder"])
def test_an_archive_is_to_be_unpacked(root):
    shutil.make_archive("set", "gztar", photo_folder("set", each=1))
    shutil.make_archive("holder/set", "zip", "set")
    with pytest.raises(DataError, match="Unpack it"):
        list_images(Path(root))


def write_parquet(path, count, seed):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    names, rows = list(COLOURS), []
    for number in range(count):
        photo(names[number % 3], [seed, number]).save(file := io.BytesIO(), "PNG")
        image = {"bytes": file.getvalue(), "path": None if number % 2 else "../x.png"}
        rows.append({"image": image, "label": number % 3 if number else -1})
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, metadata=notes), path)


def test_parquet_is_trained_on_and_outlives_the_cache(cli):
    write_parquet("set/data/train-00000-of-00001.parquet", 31, 0)
    write_parquet("set/data/test-00000-of-00001.parquet", 7, 1)
    photo("red", 0).save("set/logo.png")
    data = "data.name=folder", "data.root=set", "data.size=8", "noise.rate=0", "data.validation=0"
    result = run(*data, "method.name=probe", "model.name=small_cnn")
    assert (result["train_samples"], result["test_samples"], result["last_acc"]) == (30, 6, 100)
    shutil.rmtree(".cache")
    assert run(*data, "method.name=probe", "model.name=small_cnn") == result
    assert cli("audit", "run")[0] == 0
    status, output = cli("evaluate", "run", "set/data/test-00000-of-00001.parquet")
    assert status == 0 and "Accuracy 100.00" in output


def test_a_damaged_parquet_file_is_named():
    pytest.importorskip("pyarrow")
    Path("set.parquet").write_bytes(b"junk")
    with pytest.raises(DataError, match=r"set\.parquet cannot be read"):
        list_images(Path("set.parquet"))


def write_dicom(path, pixels, kind="MONOCHROME2", bits=12, **tags):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(pixels, kind, bits)
    scan.update(tags)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return Path(path)


RAMP = np.arange(64, dtype=np.uint16).reshape(8, 8) * 4


def test_dicom_files_share_one_scale():
    write_dicom("set/a/1.dcm", RAMP * 16)
    write_dicom("set/b/IM0001", RAMP * 4)
    images = folder.load(Path("set"), side=8).train.images[..., 0]
    assert np.array_equal(images, [RAMP, RAMP // 4])


def test_dicom_is_shown_as_a_viewer_would():
    def grey(path):
        return decode(path, 8, 8, Decoding("stretch", 12))[..., 0].astype(int)

    assert np.array_equal(grey(write_dicom("1.dcm", RAMP * 16, "MONOCHROME1")), 255 - RAMP)
    window = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 128, "WindowWidth": 256}
    assert np.array_equal(grey(write_dicom("2.dcm", RAMP + 1000, **window)), RAMP)
    with pytest.raises(ValueError, match="2 frames"):
        grey(write_dicom("3.dcm", np.stack([RAMP, RAMP])))


@pytest.mark.parametrize(
    ("header", "labels", "encoding", "classes"),
    [
        ("path;label", "0,1,-1", "utf-8", "-1,0,1"),
        ("path;label", "a,b,a b", "utf-8", "a,a b,b"),
        ("path;group", "x,y", "utf-8", "x,y"),
        ("path;label", "роза,мак", "cp1251", "ìàê,ðîçà"),
    ],
)
def test_a_run_of_version_2_still_finds_its_classes(header, labels, encoding, classes):
    with suppress(DataError):
        listed(header, list(enumerate(labels.split(",") * 5)), encoding)
    config = resolve(load(None, ["data.name=folder", "data.root=list.csv", "data.size=8"]))
    assert classes.split(",") in [reading.classes for reading in other_readings(config)]
