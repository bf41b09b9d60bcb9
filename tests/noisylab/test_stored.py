"""What commit 8b0ec64 stored is found, resumed and read as that commit would have."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, json_of, rows_of

from lightning_modules.registry import NETWORKS

RUNS = ("standard", "dividemix", "sieve", "photos", "finished_photos", "short_cifar", "named")


@pytest.fixture(autouse=True)
def index(scratch, monkeypatch):
    monkeypatch.setitem(NETWORKS, "tiny", "tiny:create")
    shutil.unpack_archive(ROOT / "tests/stored/version1.zip")
    folders = sorted(Path("runs").iterdir())
    yield json_of("expected/index.json")
    assert sorted(Path("runs").iterdir()) == folders, "A command missed its stored folder."


def assert_same_table(actual, expected):
    """Processors round differently. Columns that were added since are left aside."""
    for new, old in zip(rows_of(actual), rows_of(expected), strict=True):
        for name, value in old.items():
            assert new[name] == value or float(new[name]) == pytest.approx(float(value), abs=2e-4)


@pytest.mark.parametrize("name", RUNS)
def test_the_same_command_finishes_a_stored_run(name, index, cli):
    command, folder = index["runs"][name].values()
    finished = Path(folder, "result.json").exists()
    status, output = cli("train", *command.split())
    assert status == 0 and ("already finished" if finished else "Resuming after 2") in output
    assert_same_table(f"{folder}/metrics.csv", f"expected/{name}/metrics.csv")
    assert cli("predict", folder, "photos/10", "--output", "predictions.csv")[0] == 0
    assert_same_table("predictions.csv", f"expected/{name}/predictions.csv")
    assert "already finished" in cli("train", "--config", f"{folder}/config.yaml")[1]


def test_a_stored_run_can_be_made_longer_and_audited(index, cli):
    command, folder = index["runs"]["finished_photos"].values()
    assert cli("audit", folder)[0] == 0
    assert len(rows_of(f"{folder}/audit/issues.csv")) == 60
    longer = f"output_dir={folder}", "trainer.max_epochs=5"
    assert "Resuming after 4" in cli("train", *command.split(), *longer)[1]


def test_stored_runs_are_reported(cli):
    assert cli("report", "runs", "--output", "report", "--no-figures")[0] == 0
    figures = [
        sorted((row["best"], row["last"], row["seeds"]) for row in rows_of(f"{folder}/report.csv"))
        for folder in ("report", "expected/report")
    ]
    assert figures[0] == figures[1] and len(figures[0]) == 6
    assert "li2020dividemix" in Path("report/references.bib").read_text()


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
    doubted = [{row["path"] for row in own if row["flagged"] == "True"} for own in (new, old)]
    assert doubted[0] <= doubted[1]


def test_a_stored_search_goes_on(index, cli):
    assert "1 of 2 candidates" in cli(*index["search"].split(), "--candidate", "[]")[1]
