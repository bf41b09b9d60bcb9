"""What earlier releases stored is found, resumed and read as they themselves would have."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, photo, rows_of

from lightning_modules.registry import NETWORKS
from noisylab.models import load_model

RUNS = {
    1: ("standard", "dividemix", "sieve", "photos", "finished_photos", "short_cifar", "named"),
    2: (
        *("squeezed", "listed", "finished_photos", "other_rate", "finished_probe"),
        *("as_version1", "version1_list", "version1_labels", "coteaching", "plugin"),
    ),
}
both_versions = pytest.mark.parametrize("version", [1, 2])
version_1, version_2 = (pytest.mark.parametrize("version", [number]) for number in (1, 2))


@pytest.fixture(autouse=True)
def index(version, scratch, monkeypatch):
    monkeypatch.setitem(NETWORKS, "tiny", "tiny:create")
    shutil.unpack_archive(ROOT / f"tests/stored/version{version}.zip")
    if version == 2:
        # An audit's folder is named by the whole path of its photos, which is another here.
        (audit,) = Path("runs").glob("audit-*")
        identity = [str(Path("photos").resolve()), {"data.size": 8, "model.name": "tiny"}, False]
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:10]
        audit.rename(audit.with_name(f"audit-photos-{name}"))
    folders = sorted(Path("runs").iterdir())
    # As the changelog says, the key `version` is left out.
    yield json.loads(Path("expected/index.json").read_text().replace(" version=1", ""))
    assert sorted(Path("runs").iterdir()) == folders, "A command missed its stored folder."


def figures_of(report):
    return sorted(
        (row["best"], row["last"], row["seeds"]) for row in rows_of(f"{report}/report.csv")
    )


def assert_same_table(actual, expected, **changed):
    """Processors round differently. Columns that were added since are left aside."""
    for new, old in zip(rows_of(actual), rows_of(expected), strict=True):
        for name, value in (old | changed).items():
            assert new[name] == value or float(new[name]) == pytest.approx(float(value), abs=2e-4)


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in RUNS for name in RUNS[v]])
def test_the_same_command_finishes_a_stored_run(name, index, cli):
    command, folder = index["runs"][name].values()
    finished = Path(folder, "result.json").exists()
    shutil.copy(f"{folder}/config.yaml", "old.yaml")
    status, output = cli("train", *command.split())
    assert status == 0 and ("already finished" if finished else "Resuming after 2") in output
    assert_same_table(f"{folder}/metrics.csv", f"expected/{name}/metrics.csv")
    assert cli("predict", folder, "photos/10", "--output", "predictions.csv")[0] == 0
    # A network that is trained as a whole is now saved without a verdict on what is off topic.
    changed = {} if finished else {"off_topic": ""}
    assert_same_table("predictions.csv", f"expected/{name}/predictions.csv", **changed)
    assert "already finished" in cli("train", *command.split())[1]
    # The paths in the old file are those of the machine that wrote it.
    paths = [word for word in command.split() if word.startswith(("data.root", "noise.path"))]
    paths = paths or ["data.root=data"]
    for config in ("old.yaml", f"{folder}/config.yaml"):
        assert "already finished" in cli("train", "--config", config, *paths)[1]


@version_2
def test_an_unfinished_probe_fits_its_head_again(index, cli):
    command, folder = index["runs"]["probe"].values()
    status, output = cli("train", *command.split())
    assert status == 0 and "starts again" in output
    new, old = (rows_of(f"{root}/metrics.csv") for root in (folder, "expected/probe"))
    assert len(new) == len(old) and float(new[-1]["test_acc"]) >= float(old[-1]["test_acc"])
    assert load_model(folder).decoding.fit == "squeeze"
    assert "already finished" in cli("train", *command.split())[1]


@version_1
def test_a_stored_run_can_be_made_longer_and_audited(index, cli):
    command, folder = index["runs"]["finished_photos"].values()
    assert cli("audit", folder)[0] == 0
    assert len(rows_of(f"{folder}/audit/issues.csv")) == 60
    longer = f"output_dir={folder}", "trainer.max_epochs=5"
    assert "Resuming after 4" in cli("train", *command.split(), *longer)[1]


@both_versions
def test_stored_runs_are_reported(version, index, cli):
    if version == 2:  # Its expected report was made before the grid.
        shutil.move("runs/study", "study")
    assert cli("report", "runs", "--output", "report", "--no-figures")[0] == 0
    figures = figures_of("report"), figures_of("expected/report")
    assert figures[0] == figures[1] and len(figures[0]) == 6 + (version == 2)
    if version == 2:
        shutil.move("study", "runs/study")
    assert "li2020dividemix" in Path("report/references.bib").read_text()


@version_1
def test_a_stored_audit_predicts_and_can_be_made_again(index, cli):
    (folder,) = Path("runs").glob("audit-*")
    assert cli("predict", folder, "photos/10", "--output", "predictions.csv")[0] == 0
    assert_same_table("predictions.csv", "expected/audit/predictions.csv")
    old = rows_of(folder / "issues.csv")
    assert cli(*index["audit"].split(), f"output_dir={folder}")[0] == 0
    assert rows_of(folder / "issues.backup1.csv") == old
    new = rows_of(folder / "issues.csv")
    assert sorted(row["path"] for row in new) == sorted(row["path"] for row in old)
    # None of these labels is wrong, so no more of them may be flagged than before.
    doubted = [{row["path"] for row in rows if row["flagged"] == "True"} for rows in (new, old)]
    assert doubted[0] <= doubted[1]


@both_versions
def test_a_stored_search_goes_on(index, cli):
    assert "1 of 2 candidates" in cli(*index["search"].split(), "--candidate", "[]")[1]
    assert "0 of 2 candidates" in cli(*index["search"].split(), "--candidate", "[]")[1]


@both_versions
def test_a_stored_run_is_not_taken_for_another_experiment(index, cli):
    command, folder = index["runs"]["finished_photos"].values()
    named = *command.split(), f"output_dir={folder}"
    assert "optimizer.momentum: 0.9 there" in cli("train", *named, "optimizer.momentum=0.5")[1]
    fewer = (word for word in named if not word.startswith("data.batch_size"))
    assert "data.batch_size: 16 there" in cli("train", *fewer)[1]
    photo("red", 0).save("photos/10/new.png")
    assert "The data changed" in cli("train", *named)[1]


@version_2
def test_a_run_that_was_made_longer_keeps_its_schedule(index, cli):
    output = cli("train", *index["lengthened"].split(), "trainer.max_epochs=20")[1]
    assert "Resuming after 5" in output and "warmup_epochs=1 " in output


@version_2
def test_a_run_whose_config_discarded_its_methods_augmentation_goes_on(index, cli):
    command, folder = index["runs"]["demo"].values()
    assert "Augment: ['mixup']" in cli("train", *command.split())[1]
    assert_same_table(f"{folder}/metrics.csv", "expected/demo/metrics.csv")


@version_2
def test_a_stored_grid_is_finished_and_its_seeds_are_averaged(cli):
    assert "4 runs in runs/study, 2 of them done" in cli("grid", "study.yaml", "--dry-run")[1]
    from noisylab.run.training import train
    from noisylab.study.cells import expand

    for cell in expand(Path("study.yaml"), {})[1]:  # In this process, which knows the network.
        train(cell.settings)
    assert "4 of them done" in cli("grid", "study.yaml")[1]
    assert cli("report", "runs/study", "--output", "report", "--no-figures")[0] == 0
    assert figures_of("report") == figures_of("expected/grid")


@version_2
def test_a_stored_audit_is_found_again_and_its_review_loads(index, cli, page):
    (folder,) = Path("runs").glob("audit-*")
    assert cli("predict", folder, "photos/10", "--output", "predictions.csv")[0] == 0
    assert_same_table("predictions.csv", "expected/audit/predictions.csv")
    old = rows_of(folder / "issues.csv")
    assert cli(*index["audit"].split())[0] == 0
    # The estimator is another, so the old findings are kept beside the new ones.
    assert rows_of(folder / "issues.backup1.csv") == old
    new = rows_of(folder / "issues.csv")
    assert sorted(row["path"] for row in new) == sorted(row["path"] for row in old)

    page.goto((folder / "review.html").resolve().as_uri())
    page.set_input_files("#file", "choices.json")
    page.get_by_text("Loaded 3 choices").wait_for()
    with page.expect_download() as download:
        page.click("#export")
    exported, expected = (
        [row | {"path": row["path"].split("/photos/")[-1]} for row in rows_of(file)]
        for file in (download.value.path(), "expected/corrected.csv")
    )
    assert [{name: row[name] for name in expected[0]} for row in exported] == expected


@version_2
@pytest.mark.parametrize("name", ["squeezed", "listed", "as_version1", "probe"])
def test_a_stored_run_is_audited_once_it_has_finished(name, index, cli):
    command, folder = index["runs"][name].values()
    assert cli("train", *command.split())[0] == 0 and cli("audit", folder)[0] == 0
    assert len(rows_of(f"{folder}/audit/issues.csv")) == 90 + (name != "listed")
