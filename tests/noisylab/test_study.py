import json
from pathlib import Path

import pytest

pytest.importorskip("optuna")

import numpy as np
import optuna
import yaml
from helpers import finish, json_of, random_dataset, rows_of, start, wait_for
from sklearn.datasets import load_digits

from lightning_modules.registry import METHODS
from noisylab.config.loading import SHIPPED, load, parse_overrides
from noisylab.config.resolving import resolve
from noisylab.run.augmentation import augmentation_callbacks
from noisylab.study import published
from noisylab.study.cells import expand
from noisylab.study.playoff import leaders, play_off
from noisylab.study.search import run_search
from noisylab.study.trials import open_study


def write_study(**rows):
    base = {
        "extends": "demo.yaml",
        "trainer.max_epochs": 2,
        "wandb.mode": "disabled",
        "trainer.accelerator": "cpu",
    }
    study = {"base": base, "rows": rows, "columns": {"20%": {"noise.rate": 0.2}}}
    Path("mine.yaml").write_text(yaml.safe_dump(study, sort_keys=False))


def test_the_studies_are_exactly_the_published_cells():
    found = []
    for table, name in published.STUDIES.items():
        for cell in expand(Path(f"configs/studies/{name}.yaml"), {})[1]:
            config = cell.config
            augmentation_callbacks(config)
            noise = config.noise.kind.replace("none", "real"), str(config.noise.rate or "")
            found.append((table, config.data.name, *noise, config.method.name, cell.row))
    assert sorted(found) == sorted(tuple(row.values())[:6] for row in published.figures())
    data = "mnist", "cifar10", "cifar100", "clothing1m"
    assert len(found) == sum(len(published.published(name)) for name in data) == 370


def test_the_stored_recipes_are_those_of_the_studies():
    """If this fails, run `python -m noisylab.study.published`."""
    assert json_of(published.RECIPES) == published.resolved_recipes()


def test_table_two_leaves_out_what_the_study_did_not_use_on_mnist():
    def all_basic(name):
        cell = expand(Path(f"studies/{name}.yaml"), {}, ["all basic*"])[1][0]
        return set(cell.config.augment)

    unused = {"equalize", "posterize", "solarize", "contrast", "autocontrast", "brightness"}
    assert all_basic("table3") - all_basic("table2") == unused


@pytest.mark.parametrize("path", sorted((SHIPPED / "studies").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_built_in_study_resolves(path):
    for cell in expand(path, {}, seeds=[0])[1]:
        assert len(augmentation_callbacks(cell.config)) >= bool(cell.config.augment)


def test_the_baselines_share_network_augmentation_and_length():
    configs = [cell.config for cell in expand(Path("studies/baselines.yaml"), {}, seeds=[0])[1]]
    assert {config.method.name for config in configs} == set(METHODS) - {
        "probe"
    }  # It is pretrained.
    shared = {(c.model.name, *c.augment[:2], c.trainer.max_epochs) for c in configs}
    assert shared == {("preact_resnet18", "crop", "flip", 200)}


def test_filters_seeds_and_overrides(cli):
    filters = "--row", "*+ autoaug", "--column", "CIFAR-100 asym*", "--seed", 1, "--seed", 2
    status, output = cli(
        "grid", "configs/studies/table3.yaml", *filters, "method.lambda_u=9", "--dry-run"
    )
    assert status == 0 and output.count("to run") == 8 and not Path("runs").exists()
    folder, cells = expand(
        Path("studies/table4.yaml"), parse_overrides(["method.lambda_u=9"]), seeds=[3]
    )
    assert [getattr(cell.config.method, "lambda_u", None) for cell in cells] == [
        None,
        None,
        9,
        9,
        9,
        9,
    ]
    assert {(cell.config.seed, cell.config.noise.seed) for cell in cells} == {(3, 3)}
    assert folder != Path("runs/table4")
    assert "Did you mean Cutout?" in cli("grid", "studies/table2.yaml", "--row", "Cutuot")[1]


def test_a_grid_survives_a_failed_cell_and_finishes_the_rest_later(cli):
    write_study(broken={"data.mean": [0, 0]}, plain={}, robust={"method.name": "dividemix"})
    status, output = cli("grid", "mine.yaml", "--per-device", 1)
    assert (
        status == 1
        and "1 of 3 runs failed" in output
        and "broken | 20% | seed 0: data.mean" in output
    )
    assert "one for each channel" in Path(output.rpartition("log: ")[2].strip()).read_text()
    finished = {path: path.stat().st_mtime_ns for path in Path("runs/mine").rglob("result.json")}
    broken, *others = rows_of("runs/mine/report/report.csv")
    assert len(finished) == len(others) == 2
    assert broken["state"] == "failed" and "one for each channel" in broken["notes"]
    assert "left on one device" in cli("grid", "mine.yaml", "--dry-run")[1]

    write_study(broken={"augment": ["crop"]}, plain={}, robust={"method.name": "dividemix"})
    status, output = cli("grid", "mine.yaml", "--cluster", "local")
    assert status == 0 and "3 done" in output and "failed:" not in output
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_a_stopped_grid_saves_its_running_cell_and_reports_the_rest_as_missing(cli):
    write_study(first={"trainer.max_epochs": 999}, second={})
    program = "from noisylab.cli import main; main()"
    process = start("-c", program, "grid", "mine.yaml", "--per-device", 1)
    wait_for(lambda: any(Path("runs").rglob("metrics.csv")))
    process.terminate()
    output = finish(process, 143)
    assert "Traceback" not in output and len(list(Path("runs").rglob("last.ckpt"))) == 1
    assert cli("report", "runs", "--no-figures")[0] == 0
    assert [row["state"] for row in rows_of("runs/report/report.csv")] == ["unfinished", "not run"]


def test_search_is_blind_to_true_and_test_labels():
    digits, draws = load_digits(), np.random.default_rng(0)
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    given = np.where(draws.random(1500) < 0.3, draws.integers(0, 10, 1500), labels[:1500])
    Path("given.json").write_text(json.dumps(given.tolist()))
    rankings = []
    for name, truth in (("honest", labels), ("scrambled", draws.permutation(labels))):
        np.savez(
            name,
            train_images=images[:1500],
            train_labels=truth[:1500],
            test_images=images[1500:],
            test_labels=truth[1500:],
        )
        own = [
            "data.name=arrays",
            f"data.root={name}.npz",
            "noise.kind=file",
            "noise.path=given.json",
        ]
        settings = load(
            None,
            [
                *own,
                "model.name=small_cnn",
                "trainer.max_epochs=30",
                "trainer.accelerator=cpu",
                f"output_dir={name}",
            ],
        )
        rankings.append(run_search(settings, [[], ["crop"]]))
    assert rankings[0] == rankings[1]
    assert resolve(load("honest/best.yaml")).augment == ["crop"]
    assert rankings[0][1][2] > 0 and rankings[0][1][3] > 0


def test_tied_leaders_train_again_until_they_part():
    def score(name, fold, part, held):
        trained.append((name, fold))
        assert len(part) == 3 * len(held) and not set(part.ids) & set(held.ids)
        return 100.0 * (np.arange(len(held)) >= {"best": 0, "near": 3, "far": 30}[name])

    trained = []
    final = play_off(["far", "near", "best"], random_dataset(400).train, 0, score)
    assert trained == [
        ("far", 0),
        *(
            (name, fold)
            for fold, names in enumerate([("near", "best"), ("best", "near")])
            for name in names
        ),
    ]
    assert leaders(final) == ["best"]
    assert play_off(["alone"], random_dataset().train, 0, score) == {}


def test_search_resumes_and_keeps_to_its_budget(cli):
    command = (
        "search",
        "-c",
        "demo.yaml",
        "trainer.max_epochs=4",
        "output_dir=found",
        "--candidate",
        "[crop]",
    )
    assert "No candidate finished" in cli(*command, "--minutes", 0)[1]
    assert "1 of 1 candidates" in cli(*command)[1]
    assert "1 of 2 candidates" in cli(*command, "--candidate", "[mixup]")[1]
    assert len(rows_of("found/ranking.csv")) == 2
    assert "play-off" not in cli(*command, "--candidate", "[mixup]")[1].partition("augment")[0]
    assert "other settings" in cli(*command, "seed=1")[1]


@pytest.mark.parametrize(
    ("curve", "stopped"),
    [([10, 20, 30, 40, 45], False), ([50, 60, 40, 45, 65], False), ([50, 60, 55, 50, 45], True)],
)
def test_a_slow_starter_is_not_pruned_but_a_memoriser_is(curve, stopped):
    study = open_study(Path())
    for _ in range(3):
        study.add_trial(
            optuna.trial.create_trial(value=70, intermediate_values=dict.fromkeys(range(5), 70))
        )
    trial, verdicts = study.ask(), []
    for step, value in enumerate(curve):
        trial.report(value, step)
        verdicts.append(trial.should_prune())
    assert any(verdicts) == stopped
