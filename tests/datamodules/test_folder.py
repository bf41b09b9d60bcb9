"""Files as people really have them."""

import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import pytest

pytest.importorskip("pandas")
pytest.importorskip("pillow_heif")

import numpy as np
import pandas as pd
import pillow_heif
import torch
from helpers import photo, photo_folder
from PIL import Image

from datamodules import decoding
from datamodules.decoding import Decoding, decode
from datamodules.errors import DataError
from datamodules.images import ImageFiles
from datamodules.loaders import frame_for
from datamodules.retargeting import band_edges
from datamodules.sources import arrays, folder

# The product can only read HEIC, so another library writes the files.
Image.register_save("HEIF", lambda image, file, _: pillow_heif.from_pillow(image).save(file))

GREY = np.add.outer(np.arange(24) * 6, np.arange(32) * 3).astype(np.uint8)


def load(root, **options):
    return folder.load(Path(root), side=16, **options)


def rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


SAVERS = {
    "grey.png": lambda image, path: image.save(path),
    "palette.gif": lambda image, path: image.convert("P").save(path),
    "rgba.png": lambda image, path: image.convert("RGBA").save(path),
    "cmyk.tif": lambda image, path: image.convert("CMYK").save(path),
    "deep.png": lambda image, path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path),
    "deep.tif": lambda image, path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path),
    "turned.png": rotated,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_kind_of_image_decodes_like_plain_rgb(name):
    SAVERS[name](Image.fromarray(GREY), name)
    assert np.array_equal(decode(Path(name), 24, 32), np.dstack([GREY] * 3))


def test_an_image_past_the_limit_is_refused_by_its_header(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100)
    photo("red", 0).save("big.png")
    Path("big.png").write_bytes(Path("big.png").read_bytes()[:100])
    with pytest.raises(ValueError, match="over 100 pixels"):
        decode(Path("big.png"), 8, 8)


def test_clutter_and_odd_names_change_nothing():
    clean = load(photo_folder("clean"))
    messy = photo_folder("messy")
    (messy / "red/0-009.png").rename(messy / "red/0-009, café au lait.PNG")
    for name in (".DS_Store", "red/._0-001.png", "red/Thumbs.db", "red/.ipynb_checkpoints/a.png"):
        (messy / name).parent.mkdir(exist_ok=True)
        (messy / name).write_bytes(b"junk")
    before = {path: path.read_bytes() for path in messy.rglob("*") if path.is_file()}
    assert load(messy).fingerprint() == clean.fingerprint()
    assert before == {path: path.read_bytes() for path in messy.rglob("*") if path.is_file()}


LISTS = {
    "plain.csv": "path,label\na/é 1.png,007\na/2.png,NA\n",
    "excel.csv": "\ufeffPath;LABEL;\r\n;;\r\na\\2.png;NA;\r\n\r\n a\\é 1.png ; 007;\r\n",
    "tabs.tsv": "label\tpath\tnote\n007\t./a/é 1.png\tx, y; z\nNA\ta/2.png\t\n",
    "titled.csv": 'My labels\n\n"path","label"\n"a/é 1.png","007"\na/2.png,NA\na/2.png,NA',
    "mac.csv": unicodedata.normalize("NFD", "path,label\ra/é 1.png,007\ra/2.png,NA\r"),
    "book.xlsx": None,
}


@pytest.fixture
def two_files():
    Path("a").mkdir()
    photo("red", 0).save("a/é 1.png")
    photo("blue", 0).save("a/2.png")


@pytest.mark.parametrize("name", LISTS)
def test_lists_as_spreadsheets_save_them(name, two_files):
    if name.endswith("xlsx"):
        pd.DataFrame({"Path": ["a/é 1.png", "a/2.png"], "Label": ["007", "NA"]}).to_excel(name)
    else:
        Path(name).write_bytes(LISTS[name].encode())
    data = load(name)
    assert data.classes == ["007", "NA"]
    assert (list(data.train.paths), data.train.labels.tolist()) == (
        ["a/2.png", "a/é 1.png"],
        [1, 0],
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a/é 1.png,cat,\na/2.png,Cat,", "line 3.*differ only in case"),
        ("a/2.png,cat,\n./a/2.png,dog,", "line 3.*'dog' here and 'cat' in list.csv, line 2"),
        ("a/2.png,cat,train\na/2.png,cat,test", "line 3.*in test here"),
        ("a/2.png,cat,\na/é 1.png,dog,test", "line 3.*has no training image"),
        ("a/2.png,cat,\na/gone.png,dog,", r"a/gone.png \(list.csv, line 3\): the file is missing"),
        ("a/2.png,cat,\na/é 1.png,cat,", "at least two classes"),
    ],
)
def test_ambiguity_names_file_and_line(rows, message, two_files):
    Path("list.csv").write_text(f"path,label,split\n{rows}")
    with pytest.raises(DataError, match=message):
        load("list.csv")


@pytest.mark.parametrize("name", ["0-001.png", "renamed.png"])
def test_a_copy_in_train_and_test_is_refused(name):
    photo_folder("set/train")
    photo_folder("set/Test", seed=1)
    assert len(load("set").test) == 30
    shutil.copy("set/train/red/0-001.png", f"set/Test/red/{name}")
    with pytest.raises(DataError, match=r"same file as train/red/0-001\.png"):
        load("set")


def test_unreadable_images_are_named_and_limited():
    root = photo_folder("set", each=40)
    (root / "red/0-000.png").write_bytes(b"not an image")
    data = load(root)
    assert (len(data.train), list(data.skipped)) == (119, ["red/0-000.png"])
    with pytest.raises(DataError, match="1 of 120"):
        load(root, max_skipped=0)
    for number in range(1, 6):
        (root / f"red/0-00{number}.png").write_bytes(b"")
    with pytest.raises(DataError, match="6 of 120"):
        load(root)


def test_the_cache_is_used_until_a_file_changes(monkeypatch):
    root = photo_folder("set")
    first = load(root)
    with monkeypatch.context() as patch:
        patch.setattr(ImageFiles, "read", None)
        assert load(root).fingerprint() == first.fingerprint()
    photo("green", 5).save(root / "blue/0-000.png")
    assert load(root).train.images[0, ..., 1].mean() > 150


def test_a_large_set_streams():
    assert isinstance(load(photo_folder("set"), resident_gib=0).train.images, ImageFiles)


def test_arrays_with_medmnist_keys():
    parts = {"train_images": np.zeros((4, 9, 7), np.uint8), "train_labels": [[2], [10], [2], [10]]}
    np.savez("a.npz", **parts)
    data = arrays.load(Path("a.npz"))
    assert (data.classes, data.train.labels.tolist()) == (["2", "10"], [0, 1, 0, 1])
    np.savez("a.npz", **parts, test_images=parts["train_images"], test_labels=[2, 2, 3, 2])
    with pytest.raises(DataError, match=r"test_labels\[2\] is 3"):
        arrays.load(Path("a.npz"))


def test_every_image_is_read_whatever_its_name_and_every_other_file_is_named():
    root = photo_folder("set", each=3)
    photo("red", 7).save(root / "red/bare", "JPEG")
    photo("red", 8).save(root / "red/phone.HEIC", "HEIF")
    (root / "red/gone.jpg").symlink_to("moved.jpg")
    (root / "red/cut.jpg").write_bytes((root / "red/bare").read_bytes()[:-200])
    (root / "red/notes").write_text("not an image")
    data = load(root)
    assert {"red/bare", "red/phone.HEIC"} <= set(data.train.paths) and len(data.train) == 11
    assert (sorted(data.skipped), list(data.ignored)) == (
        ["red/cut.jpg", "red/gone.jpg"],
        ["red/notes"],
    )


def test_the_whole_picture_is_seen():
    root, wide = photo_folder("set", each=1), np.zeros((40, 160), np.uint8)
    wide[:, :4] = 255
    Image.fromarray(wide).save(root / "blue/0-000.png")
    for fit, seen in (("squeeze", True), ("stretch", True), ("crop", False)):
        data = folder.load(root, side=80, fit=fit)
        images = torch.from_numpy(data.train.images).permute(0, 3, 1, 2)
        assert (frame_for(70, data.decoding)(images)[0].max() > 200) == seen


@pytest.mark.parametrize("turn", range(4))
def test_a_subject_beside_a_plain_wall_keeps_most_of_the_square(turn):
    picture = np.zeros((64, 192, 3), np.uint8)
    picture[:, :64] = (
        np.random.default_rng(0).integers(100, 256, (16, 16, 3)).repeat(4, 0).repeat(4, 1)
    )
    Image.fromarray(np.rot90(picture, turn)).save("wall.png")
    squeezed = np.rot90(decode(Path("wall.png"), 50, 50, Decoding("squeeze")), -turn)
    assert squeezed[:, :42].min() > 50 and not squeezed[:, -1].any()


@pytest.mark.parametrize("seed", range(20))
def test_squeezing_keeps_every_part_in_order(seed):
    draws = np.random.default_rng(seed)
    detail = draws.random(32) ** draws.integers(1, 30) * (seed > 0)
    squeeze = draws.uniform(1.1, 50)
    edges = band_edges(detail, squeeze, 64)
    assert (edges[0], edges[-1]) == (0, pytest.approx(1))
    assert np.diff(edges).min() >= 1 / squeeze / 64 - 1e-6  # Nothing is magnified.


def write_48_bit_png(path, values):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.dstack([values] * 3))
    header = struct.pack(">2I5B", *values.shape[::-1], 16, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_images_share_one_scale(bits):
    for name in ("deep/a", "deep/b", "plain/a", "plain/b"):
        Path(name).mkdir(parents=True)
    for name, values in {"a/1.png": GREY, "a/2.tif": GREY // 4, "b/3.png": GREY // 2}.items():
        Image.fromarray(values).save(f"plain/{name}")
        deep = values.astype(np.uint16) << (bits - 8)
        write_48_bit_png(f"deep/{name}", deep) if name[0] == "b" else Image.fromarray(deep).save(
            f"deep/{name}"
        )
    assert np.array_equal(load("deep").train.images, load("plain").train.images)


def test_a_cache_that_cannot_be_written_stops_nothing(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("NOISYLAB_CACHE", "file/cache")
    assert len(load(photo_folder("set")).train) == 30
