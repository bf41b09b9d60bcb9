import json
import struct
from pathlib import Path

import pytest

pytest.importorskip("wandb")

import wandb
from helpers import QUICK, json_of, photo_folder, rows_of, run
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk import wandb_setup
from wandb.sdk.lib.wbauth import write_netrc_auth

from noisylab.config.resolving import resolve
from noisylab.run.wandb_session import mode_of
from noisylab.study.dashboard import layout, settings_under

BLOCK = 32768


def records_of(file):
    """W&B's log is LevelDB's: a header, then blocks of checksummed pieces."""
    content, position, pending = file.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if BLOCK - position % BLOCK < 7:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(folder):
    return [list(records_of(file)) for file in sorted(Path(folder).glob("wandb/offline-*/*.wandb"))]


def opening(records):
    return next(record.run for record in records if record.HasField("run"))


def test_an_offline_run_reads_back(caplog):
    caplog.set_level("INFO")
    result = run("wandb.mode=auto", "method.name=dividemix")
    assert "wandb sync" in caplog.text
    (records,) = offline_runs("run")
    assert values(opening(records).config.update)["method"]["warmup_epochs"] == 1
    history = [values(record.history.item) for record in records if record.HasField("history")]
    assert [row["test_acc"] for row in history] == [
        float(row["test_acc"]) for row in rows_of("run/metrics.csv")
    ]
    assert [row["epoch"] for row in history] == [0, 1, 2, 3]
    wanted = {
        "labelled_a",
        "gmm_clean_mean_b",
        "losses_a.values",
        "selection_precision",
        "selection_auroc",
    }
    assert wanted <= history[-1].keys()
    summary = values(item for record in records for item in record.summary.update)
    assert all(summary[key] == result[key] for key in ("best_acc", "last_acc", "last10_acc"))


def test_a_grid_names_its_runs_apart_and_logs_its_table(cli):
    Path("mine.yaml").write_text(
        "base: demo.yaml\nrows: {a: , b: {augment: [crop]}}\ncolumns: {low: {noise.rate: 0.2}}"
    )
    assert cli("grid", "mine.yaml", *QUICK, "wandb.mode=offline", "--per-device", 1)[0] == 0
    logs = [offline_runs(folder)[0] for folder in sorted(Path("run").glob("*/*/seed0"))]
    assert [opening(log).display_name for log in logs] == ["a | low | seed 0", "b | low | seed 0"]
    history = [values(record.history.item) for record in logs[0] if record.HasField("history")]
    assert history[-1]["digits_symmetric_20/test_acc"] == history[-1]["test_acc"]
    (table,) = map(json_of, Path("run/wandb").glob("offline-*/files/media/table/*.json"))
    assert [row[table["columns"].index("row")] for row in table["data"]] == ["a", "b"]

    sections = layout("me", "noisylab", settings_under(Path("run"))).sections
    shown = {key for p in sections[0].panels for key in getattr(p, "y", None) or p.metrics}
    assert [section.name for section in sections] == ["digits symmetric 20"]
    assert len(shown & history[-1].keys()) == 6 and all("_20/" in key for key in shown)
    assert "cifar100 asymmetric 40" in cli("dashboard", "--entity", "me", "--dry-run")[1]
    assert "needs a W&B login" in cli("dashboard", "--entity", "me")[1]


def test_seeds_share_a_group_and_a_resumed_run_keeps_its_id():
    run("wandb.mode=offline")
    run("wandb.mode=offline", "seed=1", "noise.seed=1", "output_dir=seed")
    run("wandb.mode=offline", "noise.rate=0.2", "output_dir=rate")
    run("wandb.mode=offline", "trainer.max_epochs=5")
    (first, resumed), (seed,), (rate,) = (
        map(opening, offline_runs(name)) for name in ("run", "seed", "rate")
    )
    assert first.run_id == resumed.run_id != seed.run_id
    assert first.run_group == seed.run_group != rate.run_group


@pytest.mark.parametrize("share", [False, True])
def test_paths_and_images_are_sent_only_when_asked(share):
    root = photo_folder("patients").resolve()
    settings = "data.name=folder", f"data.root={root}", "model.name=small_cnn", "data.size=16"
    run(*settings, "method.name=sieve", "wandb.mode=offline", f"wandb.share_data={share}")
    (folder,) = Path("run/wandb").glob("offline-*")
    sent = [
        path for path in (*folder.glob("*.wandb"), *folder.glob("files/**/*")) if path.is_file()
    ]
    assert any(b"patients" in path.read_bytes() for path in sent) == share
    assert any(path.suffix == ".png" for path in sent) == share


KEY = "0" * 40
OWN_HOST = "[default]\nbase_url = http://127.0.0.1:9\n"


@pytest.mark.parametrize(
    ("host", "settings_file", "expected"),
    [
        (None, "", "offline"),
        (wandb.Settings().base_url, "", "online"),
        ("http://127.0.0.1:9", OWN_HOST, "online"),  # wandb login --host
        (wandb.Settings().base_url, OWN_HOST, "offline"),
        (wandb.Settings().base_url, "[default]\nmode = offline\n", "offline"),  # wandb offline
        (wandb.Settings().base_url, "[default]\nmode = disabled\n", "disabled"),
    ],
)
def test_the_mode_follows_wandb_itself(host, settings_file, expected, monkeypatch):
    """This only reads what `wandb login` and `wandb offline` write: no run is started."""
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(wandb_setup, "_singleton", None)
    Path(".cache").mkdir()
    Path(".cache/settings").write_text(settings_file)
    if host:
        write_netrc_auth(host=host, api_key=KEY)
    assert mode_of(resolve({})) == expected


def test_finishing_has_a_time_out(monkeypatch):
    seen = []
    monkeypatch.setattr(wandb, "init", lambda **options: seen.append(options["settings"]))
    run("wandb.mode=offline", "trainer.max_epochs=1")
    assert seen[0].finish_timeout > 0


@pytest.mark.parametrize(("owner", "name"), [(wandb, "init"), (wandb.Run, "log")])
def test_a_failure_in_wandb_does_not_stop_training(owner, name, monkeypatch, caplog):
    monkeypatch.setattr(owner, name, lambda *_, **__: 1 / 0)
    assert run("wandb.mode=offline")["epochs"] == 4
    assert caplog.text.count("W&B failed (division by zero)") == 1
