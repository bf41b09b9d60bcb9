"""Following the review page's advice loses no good data, and the page says what the export does."""

import json
import re
import shutil
from pathlib import Path

import pytest

pytest.importorskip("pandas")
pytest.importorskip("cv2")
pytest.importorskip("usearch")

import numpy as np
from helpers import (
    COLOURS,
    LOCAL,
    issues_of,
    json_of,
    photo_folder,
    rows_of,
    run,
    scene_folder,
    wait_for,
)
from PIL import Image, ImageFilter, ImageOps
from reviewing import decided, downloaded, paths, press

SPOILERS = {
    "dark": lambda image: image.point(lambda value: value // 5),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "small": lambda image: image.reduce(2),
    "mirrored": ImageOps.mirror,
    "same": lambda image: image,
}


def copy_of(original, target, how="same"):
    SPOILERS[how](Image.open(original)).save(target)
    return Path(target)


def exported(page, root="set"):
    """Each listed image's label, by its path from `root`."""
    rows = rows_of(downloaded(page))
    return {str(Path(row["path"]).relative_to(Path(root).resolve())): row["label"] for row in rows}


def labels_in(root):
    return {str(file.relative_to(root)): file.parent.name for file in Path(root).rglob("*.png")}


def test_the_best_copy_stays_with_the_right_label(page, review):
    root = scene_folder("set", each=15, wrong=1)
    expected = labels_in(root)
    for number, how in enumerate(SPOILERS, 1):
        copy_of(root / f"red/0-{number:03}.png", root / f"red/0-{number:03}-{how}.png", how)
    copy_of(root / "red/0-000.png", root / "red/0-000-small.png", "small")
    review()
    page.select_option("#kind", "copy")
    assert len(paths(page)) == 6
    page.get_by_text("red/0-003.png").first.click()
    assert all(size in page.inner_text("#copies") for size in ("160 × 120", "80 × 60"))
    assert page.inner_text("#accept-all").endswith("1 relabelled, 6 dropped")
    page.click("#accept-all")
    assert page.inner_text("#export").endswith("1 relabelled, 6 dropped")
    assert exported(page) == expected | {"red/0-000.png": "green"}


@pytest.mark.parametrize("how", ["same", "small"])
def test_a_spare_copy_stays_once_it_is_the_last(how, page, review):
    root = scene_folder("set")
    copy_of(root / "red/0-000.png", root / "red/spare-copy.png", how)
    review()
    page.select_option("#kind", "copy")
    press(page, "a")
    assert "red/spare-copy.png" not in exported(page)
    (root / "red/0-000.png").unlink()
    review()
    page.select_option("#state", "done")
    assert decided(page) == {"red/spare-copy.png": "kept, as the last copy"}
    assert exported(page) == labels_in(root)


def test_a_choice_from_another_audit_has_a_card(page, review):
    photo_folder("set", each=30, wrong=1)
    review()
    dropped = paths(page)[0]
    press(page, "d")
    # Where most of its neighbours look the same, the image is no suspect.
    photo_folder("other", each=30, seed=1, wrong=30)
    shutil.copy(f"set/{dropped}", f"other/{dropped}")
    review("other")
    page.select_option("#state", "done")
    assert decided(page) == {dropped: "dropped"}
    press(page, "n")
    assert decided(page) == {} and dropped in exported(page, "other")


def test_one_file_in_two_classes_survives_a_second_audit(page, review):
    root = scene_folder("set")
    copy_of(root / "red/0-000.png", root / "blue/also-here.png")
    review()
    page.select_option("#kind", "conflict")
    press(page, "a")
    first = exported(page)
    assert first["red/0-000.png"] == "red" and "blue/also-here.png" not in first
    review(downloaded(page).rename("first.csv"))
    assert exported(page) == first


def test_evaluation_labels_change_one_by_one_and_a_run_says_so(page, review, cli, caplog):
    photo_folder("set/train", each=30, wrong=2)
    photo_folder("set/test", seed=1, wrong=2)
    review()
    page.select_option("#kind", "wrong_label")
    assert "leaves 6 to you" in page.inner_text("#apart")
    page.click("#accept-all")
    assert {path.partition("/")[0] for path in decided(page)} == {"train"}
    page.get_by_text("test/red/1-000").first.click()
    press(page, "a")
    corrected = downloaded(page)
    assert cli("folders", corrected, "folders")[0] == 0
    for number, root in enumerate((corrected, "folders")):
        caplog.clear()
        data = "data.name=folder", f"data.root={root}", "data.size=8", "noise.rate=0"
        result = run(*data, "model.name=small_cnn", "trainer.max_epochs=1", f"output_dir={number}")
        assert result["edited_test_labels"] == 1 and "1 test label(s) were edited" in caplog.text


def test_off_topic_images_are_decided_apart(page, review):
    photo_folder("set", each=30, wrong=1)
    review()
    page.evaluate("cards[0].kinds = ['off_topic']; cards[0].advice = null; filter()")
    page.evaluate("offer('#kind', ['off_topic'], String)")
    stray = paths(page)[0]
    page.click("#accept-all")
    assert stray not in decided(page)
    page.select_option("#kind", "off_topic")
    page.click("#accept-all")
    assert decided(page) == {stray: "dropped"}


def test_a_colleagues_choices_replace_none(page, review):
    photo_folder("set", each=30, wrong=2)
    review()
    shown = paths(page)
    press(page, "dddk")
    theirs = downloaded(page, "#save")
    press(page, "uuuukkd")
    page.set_input_files("#file", theirs)
    page.get_by_text("On the 2 cards shown").wait_for()
    assert decided(page) == dict.fromkeys(shown[:2], "yours: kept. Loaded: dropped")
    assert exported(page).keys() >= set(shown[:2])
    press(page, "mt")
    page.select_option("#state", "done")
    assert list(decided(page).values()) == ["kept", "dropped", "dropped", "kept"]


def test_typing_in_a_filter_changes_no_photo(page, review):
    photo_folder("set", each=30, wrong=2)
    review()
    page.focus("#label")
    page.keyboard.type("red dark")
    assert page.inner_text("#progress").startswith("0 of") and page.input_value("#label") == "2"


def test_the_card_of_a_leak_says_what_is_left_out(page, review):
    scene_folder("set/train")
    scene_folder("set/test", each=2, seed=1)
    copy_of("set/train/red/0-000.png", "set/test/red/leak.png", "small")
    review()
    page.select_option("#kind", "leak")
    assert "1 of 2 left out" in page.inner_text("article .choice")
    press(page, "k")
    assert decided(page) == {"test/red/leak.png": "kept; 1 of 2 left out"}
    assert labels_in("set").keys() - exported(page).keys() == {"train/red/0-000.png"}


def test_buttons_stay_in_place_and_dialogs_close_by_mouse(page, review):
    root = scene_folder("set", wrong=1)
    copy_of(root / "red/0-003.png", root / "red/twin.png")
    (root / "red").rename(root / (name := "a class with a very long name " * 4).strip())
    review()
    boxes = []
    for _ in range(6):
        boxes.append(page.locator("#actions [value=drop]").bounding_box())
        press(page, ["ArrowRight"])
    assert all(box == boxes[0] for box in boxes)
    label = page.locator("article .given", has_text=name.strip()).first.locator("..")
    assert label.evaluate("node => node.scrollWidth <= node.clientWidth")
    for key in "cz":
        for close in (lambda: page.click("[open] .dismiss"), lambda: page.mouse.click(2, 2)):
            press(page, key)
            assert page.locator("dialog[open]").count() == 1
            close()
            assert page.locator("dialog[open]").count() == 0


def test_class_folders_keep_groups(cli):
    files = sorted(photo_folder("set", each=24).glob("*/*"))
    rows = [f"{file},{file.parent.name},p{number // 6}" for number, file in enumerate(files)]
    Path("list.csv").write_text("\n".join(["path,label,group", *rows]))
    assert cli("folders", "list.csv", "folders")[0] == 0
    run("data.name=folder", "data.root=folders", "data.size=8", "model.name=small_cnn")
    patient = {str(file.relative_to("set")): number // 6 for number, file in enumerate(files)}
    held_out = [patient[row["path"]] for row in rows_of("run/holdout.csv")]
    assert held_out and set(np.bincount(held_out)) == {0, 6}


def test_unlabelled_rows_get_advice_and_stay_in_the_list(page, review):
    files = sorted(photo_folder("set", each=20).glob("*/*"))
    rows = [f"{file},{file.parent.name if n % 10 else ''}" for n, file in enumerate(files)]
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    review("list.csv")
    page.select_option("#kind", "unlabelled")
    first = paths(page)[0]
    press(page, "a")
    labels = exported(page)
    assert labels[first.removeprefix("set/")] == Path(first).parent.name
    assert list(labels.values()).count("") == 5


def test_a_folder_without_labels_is_reviewed_for_copies(page, review):
    Path("flat").mkdir()
    for number, file in enumerate(sorted(scene_folder("set", each=4).glob("*/*"))):
        file.rename(f"flat/{number}.png")
    copy_of("flat/3.png", "flat/small.png", "small")
    Image.new("RGB", (90, 90), "white").save("flat/blank.png")
    Path("flat/broken.png").write_bytes(b"junk")
    review("flat")
    assert issues_of("copy") == ["3.png", "small.png"] and issues_of("low_quality") == ["blank.png"]
    assert json_of("audit/audit.json")["skipped"] == 1
    page.click("#accept-all")
    assert exported(page, "flat") == {f"{number}.png": "" for number in range(12)}


def random_set(draws):
    """Returns the groups of copies, which cross classes and splits."""
    scene_folder("set/train", each=12, wrong=1)
    scene_folder("set/test", each=3, seed=1, wrong=1)
    groups = []
    for original in draws.choice(sorted(Path("set").glob("*/*/*")), 10, replace=False):
        groups.append([original])
        for how in draws.choice(list(SPOILERS), draws.integers(1, 4)):
            split = draws.choice(["train", "train", "train", "test"])
            label = original.parent.name if draws.random() < 0.7 else draws.choice(list(COLOURS))
            target = f"set/{split}/{label}/copy-{len(groups)}-{len(groups[-1])}.png"
            groups[-1].append(copy_of(original, target, how))
    return [{str(path.relative_to("set")) for path in group} for group in groups]


def act_at_random(page, draws):
    for action in draws.choice([*"aakrdnuc", "ArrowRight", "ArrowLeft", "toggle", "only"], 40):
        if action in ("toggle", "only"):
            if count := (buttons := page.locator(f"#copies:visible [value={action}]")).count():
                buttons.nth(draws.integers(count)).click()
        else:
            press(page, [action])
            if action == "c":
                page.keyboard.type(f"{draws.choice(list(COLOURS))}\n")


def as_the_cards_say(page):
    """The labels that a reader of every card would expect in the export."""
    page.select_option("#state", "")
    texts = page.evaluate("""() => shown.map((_, position) => {
        moveTo(position);
        const all = (selector) => [...document.querySelectorAll(selector)].map(n => n.textContent);
        return [...all(".current .path"), ...all(".current .choice"), all("#copies figcaption")];
    })""")
    fates = {}
    for path, words, captions in texts:
        pairs = (re.fullmatch(r"(.*?): .*\. (.*)", caption).groups() for caption in captions)
        fates |= dict(pairs) or {path: words}
    labels = labels_in("set")
    labels |= {path: fate[4:] for path, fate in fates.items() if fate.startswith("now ")}
    gone = {path for path, fate in fates.items() if fate.startswith(("dropped", "left out"))}
    return {path: label for path, label in labels.items() if path not in gone}


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_choices(seed, page, review):
    groups = random_set(draws := np.random.default_rng(seed))
    review()
    page.click("#accept-all")
    labels = exported(page)
    assert all(group & labels.keys() for group in groups)
    assert all(labels_in("set")[p] == label for p, label in labels.items() if p.startswith("test"))

    press(page, "u")
    act_at_random(page, draws)
    assert exported(page) == as_the_cards_say(page)

    for round_ in range(2):
        before, file = exported(page), downloaded(page).rename(f"{round_}.csv")
        review(file)
        assert exported(page) == before
        act_at_random(page, draws)


def test_storage_in_firefox(firefox):
    from noisylab.audit import audit

    def open_page():
        audit("set", overrides=LOCAL)
        firefox.navigate(Path("audit/review.html").resolve().as_uri())

    def script(text):
        return firefox.execute_script(text, sandbox=None)

    def text_of(selector):
        return firefox.find_element("css selector", selector).text

    photo_folder("set", each=30, wrong=2)
    open_page()
    firefox.find_element("css selector", "body").send_keys("krd")
    Path("set/red/0-020.png").unlink()
    open_page()
    assert text_of("#export").endswith("1 relabelled, 1 dropped")

    script("""for (let size = 2 ** 22, n = 0; size >= 1; ) {
        try { localStorage.setItem(n++, "x".repeat(size)); } catch { size /= 2; } }""")
    firefox.find_element("css selector", "body").send_keys("dd")
    assert "Save choices" in text_of("#warning")
    saved = script(
        "let kept; window.download = (_, text) => kept = text; saveChoices(); return kept"
    )
    assert len(json.loads(saved)["choices"]) == 5
    Path("choices.json").write_text(saved)
    script("localStorage.clear()")
    open_page()
    assert text_of("#progress").startswith("0 of")
    script("document.querySelector('#file').hidden = false")
    firefox.find_element("css selector", "#file").send_keys(str(Path("choices.json").resolve()))
    wait_for(lambda: "Loaded 5" in text_of("#notice"))
    assert text_of("#export").endswith("1 relabelled, 3 dropped")
