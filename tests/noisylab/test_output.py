"""No command replaces a file that noisylab did not write, or one that has been edited since."""

import shutil
from pathlib import Path

import pytest
from helpers import QUICK, photo_folder, run

AUDIT = "model.name=test_resnet", "trainer.accelerator=cpu", "output_dir=audit"
DIGITS = "--config", "demo.yaml", "data.subset=50"


def test_an_output_of_another_kind_is_refused(cli):
    photo_folder("set")
    Path("labels.csv").write_text("path,label\n")
    run("trainer.max_epochs=1")
    for command in (("predict", "run", "set"), ("preview", *DIGITS)):
        for name in ("labels.csv", "set/red/0-000.png"):
            before = Path(name).read_bytes()
            assert cli(*command, "--output", name)[0] == 1
            assert Path(name).read_bytes() == before


@pytest.mark.parametrize("suffix", ["png", "jpg", "pdf", "svg"])
def test_a_preview_replaces_an_earlier_one(suffix, cli):
    for seed in (0, 1):
        assert cli("preview", *DIGITS, f"seed={seed}", "--output", f"out/p.{suffix}")[0] == 0
    assert [path.name for path in Path("out").iterdir()] == [f"p.{suffix}"]


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (("audit", "set", *AUDIT), "audit/issues.csv"),
        (("predict", "run", "set", "--output", "said.csv"), "said.csv"),
        (("report", "run", "--no-figures"), "run/report/report.md"),
        (("search", *QUICK, "output_dir=found", "--candidate", "[crop]"), "found/best.yaml"),
    ],
)
def test_an_edited_output_is_kept_and_an_untouched_one_is_not(command, file, cli):
    photo_folder("set")
    run("trainer.max_epochs=1")
    file, backups = Path(file), lambda: sorted(Path().rglob("*.backup*"))
    assert cli(*command)[0] == 0
    edits = []
    for number in range(2):
        edits.append(file.read_bytes() + b"my note %d\n" % number)
        file.write_bytes(edits[-1])
        assert "is kept as" in cli(*command)[1]
    photo_folder("set2", seed=1)
    shutil.copytree("set2", "set", dirs_exist_ok=True)
    run("trainer.max_epochs=2")
    assert cli(*command)[0] == 0
    assert [path.read_bytes() for path in backups()] == edits


def test_a_run_says_what_it_understood_and_finds_its_data_from_anywhere(cli, monkeypatch):
    photo_folder("project/set/Training")
    photo_folder("project/set/Testing", seed=1)
    monkeypatch.chdir("project")
    own = "data.name=folder", "data.root=set", "data.size=16", "model.name=small_cnn"
    output = cli("train", *QUICK, *own, "method.name=sieve")[1]
    assert "Read as class folders, Testing/CLASS/ as test, Training/CLASS/ as train." in output
    assert "blue (10), green (10), red (10)" in output
    monkeypatch.chdir("..")
    assert cli("audit", "project/run")[0] == 0
    Path("project").rename("moved")
    assert cli("audit", "moved/run")[0] == 0
