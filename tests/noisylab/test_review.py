"""The review page, in a browser."""

import json
import re
from pathlib import Path

import pytest

pytest.importorskip("pandas")
pytest.importorskip("cv2")
pytest.importorskip("usearch")

import numpy as np
from helpers import LOCAL, issues_of, photo, photo_folder, rows_of, run, scene, scene_folder
from PIL import Image
from reviewing import decided, downloaded, paths, press

from datamodules.label_files import file as from_file
from datamodules.sources import arrays, folder
from noisylab.audit import audit

CLASS = "=SUM(1) <img src=x onerror=alert(1)> é"
FILE = '"<b>, & $(x).png'


def test_choices_reach_the_list_whatever_the_names(page, review):
    root = photo_folder("set", each=30, wrong=4)
    (root / "red/0-000.png").rename(root / "red" / FILE)
    (root / "red").rename(root / CLASS)
    review()
    page.select_option("#label", "0")
    shown = paths(page)[:4]
    assert f"{CLASS}/{FILE}" in shown
    press(page, "krdc")
    page.keyboard.type("blu\n")
    assert list(decided(page).values()) == ["kept", "now green", "dropped", "now blue"]
    data = folder.load(downloaded(page), side=8)
    labels = dict(zip(data.train.paths, np.array(data.classes)[data.train.labels], strict=True))
    assert [labels.get(str(root.resolve() / own)) for own in shown] == [
        CLASS,
        "green",
        None,
        "blue",
    ]
    assert len(labels) == 89


def test_choices_outlive_a_new_audit_and_belong_to_content(page, review):
    photo_folder("set", each=30, wrong=2)
    review()
    first, second, third = paths(page)[:3]
    press(page, "krd")
    photo("red", 50).save("set/red/added.png")
    Path("set", first).rename(renamed := Path("set", first).with_name("renamed.png"))
    Image.open(f"set/{third}").rotate(180).save(f"set/{third}")
    review()
    assert third in paths(page) and not {second, first} & set(paths(page))
    page.select_option("#state", "done")
    assert decided(page).keys() == {renamed.relative_to("set").as_posix(), second}


def test_a_full_storage_loses_nothing_silently(page, review):
    photo_folder("set", each=30, wrong=2)
    review()
    page.evaluate("""() => { for (let size = 2 ** 22, n = 0; size >= 1; ) {
        try { localStorage.setItem(n++, "x".repeat(size)); } catch { size /= 2; } } }""")
    press(page, "krd")
    choices = decided(page)
    assert len(choices) == 3 and "Save choices" in page.inner_text("#warning")
    leaving = "() => !dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert page.evaluate(leaving) and len(rows_of(downloaded(page))) == 89
    saved = downloaded(page, "#save")
    assert not page.evaluate(leaving)

    page.evaluate("localStorage.clear()")
    page.reload()
    page.select_option("#state", "")
    page.set_input_files("#file", "audit/audit.json")
    page.get_by_text("nothing was changed").wait_for()
    page.set_input_files("#file", saved)
    page.get_by_text("Loaded 3 choices").wait_for()
    assert decided(page) == choices


def test_undo_takes_back_the_last_action_by_key_and_by_mouse(page, review):
    photo_folder("set", each=30, wrong=2)
    review()
    shown = paths(page)
    press(page, ["k", "ArrowRight", "d", "ArrowLeft", "ArrowLeft", "ArrowLeft", "u"])
    assert decided(page) == {shown[0]: "kept"} and page.inner_text(".current .path") == shown[2]
    page.click("#accept-all")
    assert len(decided(page)) == len(shown) and decided(page)[shown[0]] == "kept"
    assert sum(own.startswith("now") for own in decided(page).values()) == 5
    assert page.inner_text("#progress") == f"{len(shown)} of {len(shown)} decided"
    page.click("#undo")
    assert decided(page) == {shown[0]: "kept"}
    page.click("#undo")
    assert decided(page) == {} and page.is_disabled("#undo")


def test_only_the_marked_photo_changes(page, review):
    photo_folder("set", each=30, wrong=2)
    review()
    shown = paths(page)
    page.locator("article").nth(3).get_by_text("Keep").dblclick()
    press(page, ["ArrowRight", "Enter", " ", "d"])
    assert decided(page) == {shown[3]: "kept", shown[4]: "dropped"}
    page.locator("#actions [value=keep]").dblclick()
    assert decided(page).keys() == set(shown[3:6])
    page.click("#actions [value=other]")
    page.keyboard.type("dark")
    press(page, ["Enter", "Escape"])
    page.click("#actions [value=other]")
    page.locator("#classes div button").get_by_text("red").dblclick()
    press(page, "d")
    assert decided(page).keys() == set(shown[3:8]) and decided(page)[shown[7]] == "dropped"


def test_a_near_miss_suggests_the_runner_up_and_shows_both_classes(page, review):
    photo_folder("set", each=30, wrong=1)
    review()
    page.select_option("#kind", "near_miss")
    given, other = (page.locator(f"article .{own}").all_inner_texts() for own in ("given", "other"))
    assert len(given) == 50 and all(map(str.__ne__, given, other))
    assert (
        page.locator("#typical-given img").count()
        == page.locator("#typical-other img").count()
        == 4
    )
    page.select_option("#kind", "")
    page.select_option("#confusion", label="red looks like green (1)")
    assert paths(page) == ["red/0-000.png"]
    press(page, "z")
    page.wait_for_function("document.querySelector('#zoom img').src.endsWith('red/0-000.png')")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_a_mistyped_class_is_shown_with_the_one_meant(page, review):
    photo_folder("set", each=20)
    Path("set/gren").mkdir()
    photo("green", 5).save("set/gren/1.png")
    review()
    assert "“gren” has only 1. Did you mean “green”?" in page.inner_text("#small")
    press(page, "a")
    assert decided(page) == {"gren/1.png": "now green"}


def test_the_list_keeps_columns_leaves_out_leaks_and_records_the_review(page, review, cli):
    scene_folder("set", each=15, wrong=1)
    scene("red", [0, 0, 5]).reduce(2).save("set/leak.jpg")
    lines = [
        f"{f},{f.parent.name},train,=by {n},x"
        for n, f in enumerate(sorted(Path("set").glob("*/*")))
    ]
    lines += ["set/leak.jpg,red,test,,y"]
    Path("list.csv").write_text("\n".join(["image,class,split,note,label", *lines]))
    review("list.csv", "data.label_column=class")
    page.select_option("#kind", "leak")
    assert page.locator("#copies img").count() == 2
    page.select_option("#kind", "wrong_label")
    kept, changed, left = paths(page)
    press(page, "kr")
    corrected = downloaded(page)
    rows = {row["image"]: row for row in rows_of(corrected)}
    assert (
        " ".join(rows[kept])
        == "path label split image class note label (original) original_label reviewed"
    )
    assert rows[changed]["label"] == rows[changed]["class"] != Path(changed).parent.name
    assert rows[kept]["note"].startswith("'=by") and rows[kept]["label (original)"] == "x"
    assert len(rows) == 45 and "set/red/0-005.png" not in rows

    assert cli("folders", corrected)[0] == 0 and "exists" in cli("folders", corrected)[1]
    assert len(list(Path("set-corrected").glob("*/*/*"))) == 45
    for again in (corrected, "set-corrected"):
        audit(again, overrides=LOCAL)
        assert [path.split("/")[-2:] for path in issues_of("wrong_label")] == [left.split("/")[-2:]]


def test_identical_files_are_decided_one_by_one(page, review):
    photo_folder("set", each=20)
    Path("set/red/twin.png").write_bytes(Path("set/red/0-000.png").read_bytes())
    review()
    page.select_option("#kind", "copy")
    page.click("#accept-all")
    assert decided(page) == {"red/0-000.png": "kept; 1 of 2 left out"}
    page.locator("#copies [value=only]").last.click()
    kept = {Path(row["path"]).name for row in rows_of(downloaded(page)) if row["label"] == "red"}
    assert "twin.png" in kept and "0-000.png" not in kept


def test_choices_of_a_version_1_page_are_taken_over(page, review):
    photo_folder("set", each=30, wrong=1)
    review()
    key = re.search("noisylab-review-[0-9a-f]{8}", Path("audit/review.html").read_text())[0]
    page.evaluate(
        "([key, value]) => localStorage.setItem(key, value)", [key, json.dumps({0: 2, 30: -1})]
    )
    page.reload()
    page.select_option("#state", "done")
    assert decided(page) == {"blue/0-000.png": "now red", "green/0-000.png": "dropped"}


def test_every_suspect_is_reached(page, review):
    labels = np.arange(11_000) % 4
    images = np.random.default_rng(0).integers(0, 40, (11_000, 8, 8), np.uint8)
    np.savez(
        "set.npz",
        train_images=images + 60 * labels[:, None, None].astype(np.uint8),
        train_labels=labels,
    )
    review("set.npz", "model.name=mlp", "noise.rate=0.65", "trainer.max_epochs=3")
    page.select_option("#kind", "wrong_label")
    assert (count := len(issues_of("wrong_label"))) > 5000
    page.evaluate("() => { while (!next.disabled) next.click(); }")
    assert page.inner_text("#page") == "page {0} of {0}".format(-(-count // 60))
    assert len(paths(page)) == (count - 1) % 60 + 1


def test_reviewing_arrays_gives_a_label_file(page, review):
    images = folder.load(photo_folder("set", each=30, wrong=2), side=16).train
    np.savez("set.npz", train_images=images.images, train_labels=images.labels)
    review("set.npz", "model.input_size=32")
    press(page, "dkrrrrr")  # An array's rows cannot be dropped.
    corrected = from_file(arrays.load(Path("set.npz")), None, file := downloaded(page))
    changed = set(np.flatnonzero(corrected != images.labels).tolist())
    assert len(changed) == 5 and changed < {0, 1, 30, 31, 60, 61}
    review("set.npz", "model.input_size=32", "noise.kind=file", f"noise.path={file}")
    assert issues_of("wrong_label") == []


def test_rows_that_a_run_held_out_are_reviewed_as_training_rows(cli, page):
    train = folder.load(photo_folder("set", each=60, wrong=6), side=16).train
    parts = {"train": train, "val": train.take(np.arange(10, 180, 20))}
    keys = "images", "labels"
    np.savez("set.npz", **{f"{n}_{k}": getattr(p, k) for n, p in parts.items() for k in keys})
    own = "data.name=arrays", "data.root=set.npz", "data.holdout=0.3", "model.name=small_cnn"
    run(*own, "method.name=sieve", "trainer.max_epochs=20", "augment=[crop]")
    assert cli("audit", "run")[0] == 0
    page.goto(Path("run/audit/review.html").resolve().as_uri())
    exported = from_file(arrays.load(Path("set.npz")), None, downloaded(page))
    assert np.array_equal(exported, train.labels)
    assert [row["split"] for row in rows_of("run/audit/issues.csv")].count("train") == 180
