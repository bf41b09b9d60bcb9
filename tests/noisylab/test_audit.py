from pathlib import Path

import pytest

pytest.importorskip("pandas")

import numpy as np
import pandas as pd
from helpers import (
    COLOURS,
    LOCAL,
    issues_of,
    json_of,
    photo,
    photo_folder,
    rows_of,
    run,
    scene,
    scene_folder,
)
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from noisylab.audit import audit
from noisylab.models import load_model
from noisylab.run.features import extraction


def flagged(audit="audit"):
    return sorted(row["path"] for row in rows_of(f"{audit}/issues.csv") if row["flagged"] == "True")


def planted(prefix="", seed=0, wrong=3):
    return [
        f"{prefix}{name}/{seed}-{index:03}.png"
        for name in ("blue", "green", "red")
        for index in range(wrong)
    ]


def test_audit_finds_planted_errors_in_every_split_and_gives_a_model(cli):
    photo_folder("set/train", each=30, wrong=3)
    photo_folder("set/test", seed=1, wrong=1)
    status, output = cli("audit", "set", *LOCAL)
    assert status == 0 and "Flagged 12 of 120" in output
    assert flagged() == planted("test/", 1, 1) + planted("train/") == issues_of("wrong_label")
    rows = rows_of("audit/issues.csv")
    assert " ".join(rows[0]) == (
        "path given_label suggested_label clean_probability flagged split issue copy_group "
        "wrong_label_score conflict_score leak_score copy_score off_topic_score low_quality_score"
    )
    probabilities = [float(row["clean_probability"]) for row in rows]
    assert probabilities == sorted(probabilities) and len(probabilities) == 120
    summary = json_of("audit/audit.json")
    assert summary["estimated_noise_rate"] == pytest.approx(0.1, abs=0.02)
    assert summary["training_noise_interval"][0] < 0.1 < summary["training_noise_interval"][1]
    assert (summary["held_out_train_acc"], summary["test_acc"]) == (90, 90)
    assert [line["held_out_acc"] for line in summary["classes"]] == [90] * 3
    assert {"given": "red", "suggested": "green", "images": 4} in summary["confusions"]

    assert cli("predict", "audit", "set/test/red", "--output", "said.csv")[0] == 0
    assert [row["label"] for row in rows_of("said.csv")] == ["green"] + ["red"] * 9


def test_features_are_computed_only_for_new_content(cli, monkeypatch):
    def counting(network, images, device, side, rows):
        computed.append(len(rows))
        return outputs_for(network, images, device, side, rows)

    computed, outputs_for = [], extraction.outputs_for
    monkeypatch.setattr(extraction, "outputs_for", counting)
    photo_folder("set")
    fixed = *LOCAL, "data.mean=[0.4,0.4,0.4]", "data.std=[0.3,0.3,0.3]"  # as a pretrained network's
    assert cli("audit", "set", *fixed)[0] == 0
    Path("set/red/0-000.png").rename("set/blue/moved.png")
    photo("red", 7).save("set/red/new.png")
    photo("red", 8).save("set/red/0-001.png")
    assert cli("audit", "set", *fixed)[0] == 0
    assert computed == [30, 2] and flagged() == ["blue/moved.png"]


@pytest.mark.parametrize("source", ["finetune", "sieve", "standard", "probe"])
def test_audit_of_a_run_and_with_fine_tuning(source, cli):
    photo_folder("set", each=60, wrong=6)
    own = ["model.name=small_cnn", "trainer.max_epochs=10"] + ["augment=[crop]"] * (
        source != "probe"
    )
    if source == "finetune":
        assert cli("audit", "set", "--method", "finetune", *LOCAL, *own)[0] == 0
        assert load_model("audit").predict(photo("green", 99)).label == "green"
        (trained,) = Path("audit").glob("finetune-*")
        # It starts where the probe ended, on labels that are already corrected.
        assert float(rows_of(trained / "metrics.csv")[0]["loss"]) < np.log(3)
    else:
        run("data.name=folder", "data.root=set", "data.size=16", f"method.name={source}", *own)
        judge = LOCAL[:2] if source == "standard" else ()
        assert cli("audit", "run", *judge, "output_dir=audit")[0] == 0
    assert flagged() == planted(wrong=6)
    assert json_of("audit/audit.json")["judge"] == ("sieve" if source == "sieve" else "probe")


def test_audit_overwrites_nothing_else_and_spares_tiny_classes(cli):
    photo_folder("set", each=20)
    Path("set/rare").mkdir()
    photo("red", 9).save("set/rare/only.png")
    run()
    assert "files of something else" in cli("audit", "set", *LOCAL, "output_dir=run")[1]
    output = cli("audit", "set", *LOCAL)[1]
    assert "1 label(s) were not judged" in output and "classes are too small" in output
    assert flagged() == []


def test_copies_do_not_vouch_for_each_other(cli):
    root = scene_folder("set", each=14, wrong=2)
    for file in sorted(root.glob("*/0-00[01].png")):
        image = Image.open(file)
        image.save(file.with_suffix(".same.png"))
        ImageOps.mirror(image).save(file.with_suffix(".mirrored.png"))
        image.crop((8, 4, 150, 112)).save(file.with_suffix(".cropped.jpg"), quality=90)
    assert cli("audit", "set", *LOCAL)[0] == 0
    copies = sorted(path.relative_to(root).as_posix() for path in root.glob("*/0-00[01].*"))
    assert flagged() == copies == issues_of("copy")
    groups = {
        (row["path"].partition(".")[0], row["copy_group"]) for row in rows_of("audit/issues.csv")
    }
    assert len(groups) == 42 and len({group for _, group in groups}) == 1 + 6


def test_leaks_and_conflicts_are_reported_where_training_would_stop(cli):
    root = scene_folder("set/train")
    scene_folder("set/test", each=2, seed=1, wrong=1)
    Path("set/test/red/same.png").write_bytes((root / "red/0-000.png").read_bytes())
    Image.open(root / "red/0-001.png").reduce(2).save("set/test/red/small.jpg")
    Image.open(root / "red/0-002.png").save(root / "blue/also.png")
    status, output = cli("audit", "set", *LOCAL)
    assert status == 0 and "flatters accuracy" in output
    assert issues_of("leak") == ["test/red/same.png", "test/red/small.jpg"]
    assert issues_of("conflict") == ["train/blue/also.png", "train/red/0-002.png"]
    summary = json_of("audit/audit.json")
    assert (summary["test_acc"], summary["test_acc_without_leaks"]) == (62.5, 50)
    assert "both trained and evaluated on" in cli("train", "data.name=folder", "data.root=set")[1]


def test_a_split_from_another_camera_gets_no_advice(cli):
    scene_folder("set/train", each=30)
    scene_folder("set/val", each=15, seed=2, wrong=1)
    for file in scene_folder("set/test", each=15, seed=1).glob("*/*"):
        faded = ImageEnhance.Color(Image.open(file)).enhance(0.2)
        faded.filter(ImageFilter.GaussianBlur(4)).save(file)
    output = " ".join(cli("audit", "set", *LOCAL)[1].split())
    assert "The test images are unlike the training images" in output
    assert json_of("audit/audit.json")["shifted_splits"] == ["test"]
    with_issues = [row["path"] for row in rows_of("audit/issues.csv") if row["issue"]]
    assert sorted(with_issues) == planted("val/", 2, 1)


@pytest.mark.parametrize("frames", [16, 40])
def test_a_burst_of_any_length_is_one_group(frames, cli):
    scene_folder("set/train")
    scene_folder("set/test", each=2, seed=1)
    pixels, draws = np.asarray(scene("red", 77)), np.random.default_rng(0)
    for number in range(frames):
        frame = (pixels + draws.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(frame).save(f"set/{'train' if number % 4 else 'test'}/red/f{number}.png")
    assert cli("audit", "set", *LOCAL)[0] == 0
    summary = json_of("audit/audit.json")
    assert (summary["copy_groups"], summary["issues"]["copy"]) == (1, frames)
    assert summary["issues"]["leak"] == frames // 4


def test_fine_tuning_that_does_harm_leaves_the_probe(cli):
    photo_folder("set", each=30, wrong=2)
    harmful = "optimizer.lr=30", "trainer.max_epochs=1", "model.name=small_cnn"
    assert cli("audit", "set", "--method", "finetune", *LOCAL, *harmful)[0] == 0
    tuning = json_of("audit/audit.json")["finetuning"]
    assert not tuning["kept"] and tuning["finetuned_acc"] < tuning["probe_acc"]
    model = load_model("audit")
    assert [model.predict(photo(colour, 99)).label for colour in COLOURS] == list(COLOURS)


def test_one_path_with_two_labels_is_a_conflict(cli):
    lines = [f"{file},{file.parent.name}" for file in sorted(photo_folder("set").glob("*/*"))]
    Path("list.csv").write_text("\n".join(["path,label", *lines, "set/red/0-000.png,blue"]))
    assert cli("audit", "list.csv", *LOCAL)[0] == 0
    assert issues_of("conflict") == ["set/red/0-000.png"] * 2


def test_a_turned_twin_is_no_conflict_where_orientation_is_the_class(cli):
    for name in ("left", "right"):
        Path("set", name).mkdir(parents=True)
    for number in range(12):
        scene("red", number).save(f"set/left/{number}.png")
        ImageOps.mirror(scene("red", number)).save(f"set/right/{number}.png")
    scene("red", 0).save("set/right/unturned.jpg")
    assert cli("audit", "set", *LOCAL)[0] == 0
    assert issues_of("conflict") == ["left/0.png", "right/unturned.jpg"] == issues_of("copy")


def test_strays_and_poor_images_are_marked(cli):
    scene_folder("set", each=20)
    Image.new("RGB", (90, 90), "white").save("set/red/blank.png")
    ImageEnhance.Brightness(scene("red", 1)).enhance(0.1).save("set/red/dark.png")
    scene("red", 2).filter(ImageFilter.GaussianBlur(4)).save("set/red/blurry.png")
    assert cli("audit", "set", *LOCAL)[0] == 0
    assert issues_of("low_quality") == ["red/blank.png", "red/blurry.png", "red/dark.png"]


def test_a_path_gives_the_table_of_the_command():
    table = audit(photo_folder("set", each=20, wrong=1), overrides=LOCAL)
    written = pd.read_csv("audit/issues.csv")
    assert table["path"].tolist() == written["path"].tolist() and list(table) == list(written)
    assert sorted(table.query("flagged")["path"]) == planted(wrong=1)
