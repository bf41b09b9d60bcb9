"""However a run gets to its end, it gets to the same one."""

import os
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    VARIED,
    assert_same_run,
    finish,
    json_of,
    photo_folder,
    rows_of,
    run,
    start,
    state_of,
    wait_for,
)
from pytorch_lightning import Callback

from noisylab.errors import UserError
from noisylab.run import devices
from noisylab.run.folder import locked


class Crash(Callback):
    def __init__(self, epoch, error=ZeroDivisionError):
        self.epoch, self.error = epoch, error

    def on_train_batch_end(self, trainer, method, outputs, batch, index):
        if (trainer.current_epoch, index) == (self.epoch, 1):
            raise self.error


def epochs_saved(folder="run"):
    return torch.load(Path(folder, "checkpoints/last.ckpt"), weights_only=True)["finished_epochs"]


@pytest.mark.parametrize("method", VARIED)
def test_a_run_broken_in_every_epoch_equals_an_unbroken_one(method):
    """That covers warm-up, its boundary and the drop in the learning rate."""
    settings = [
        f"method.name={method}",
        "augment=[crop,autoaugment,cutmix]",
        "trainer.max_epochs=6",
    ]
    settings += [] if method == "standard" else ["method.warmup_epochs=2"]
    settings += ["method.loss_history=3"] * (method == "dividemix")
    run(*settings, "output_dir=unbroken")
    for epoch in range(6):
        with pytest.raises(ZeroDivisionError):
            run(*settings, callbacks=[Crash(epoch)])
        assert epoch == 0 or epochs_saved() == epoch
    run(*settings)
    assert_same_run("run", "unbroken")


def test_resume_keeps_the_weights_chosen_on_validation():
    for seed, split in enumerate(("train", "val", "test")):
        photo_folder(f"set/{split}", seed=seed, wrong=3)
    settings = (
        "data.name=folder",
        "data.root=set",
        "data.size=32",
        "data.batch_size=8",
        "model.name=test_efficientnet",
    )
    run(*settings, "output_dir=unbroken")
    with pytest.raises(ZeroDivisionError):
        run(*settings, callbacks=[Crash(3)])
    run(*settings)
    assert_same_run("run", "unbroken")


def test_a_crash_after_the_last_checkpoint_only_repeats_the_ending():
    run("method.name=dividemix", "output_dir=unbroken")
    run("method.name=dividemix")
    for name in ("result.json", "metrics.csv", "samples.csv"):
        Path("run", name).unlink()
    run("method.name=dividemix")
    assert_same_run("run", "unbroken")
    assert rows_of("run/samples.csv") == rows_of("unbroken/samples.csv")


def test_a_finished_run_is_left_alone():
    result = run()
    stamps = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    assert run(callbacks=[Crash(0)]) == result
    assert stamps == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}


def test_a_changed_config_is_refused_by_key():
    run()
    with pytest.raises(UserError, match=r"(?s)seed: 0 there, 1 here.*optimizer\.lr: 0\.02 there"):
        run("seed=1", "optimizer.lr=0.1")
    with pytest.raises(UserError, match=r"trainer\.max_epochs: 4 there, 3 here"):
        run("trainer.max_epochs=3")


def test_changed_data_is_refused():
    settings = (
        "data.name=folder",
        f"data.root={photo_folder('set')}",
        "model.name=small_cnn",
        "data.size=16",
    )
    run(*settings, "data.mean=[0,0,0]", "data.std=[1,1,1]")
    Path("set/red/0-000.png").rename("set/blue/moved.png")
    with pytest.raises(UserError, match="The data changed"):
        run(*settings, "data.mean=[0,0,0]", "data.std=[1,1,1]")


def test_more_epochs_continue_on_the_same_schedule(caplog):
    caplog.set_level("INFO")
    run("method.name=dividemix")
    run("method.name=dividemix", "trainer.max_epochs=6", "checkpoint_seconds=5")
    assert "still drops at epoch 2" in caplog.text
    run(
        "method.name=dividemix", "trainer.max_epochs=6", "optimizer.drop_epoch=2", "output_dir=long"
    )
    assert_same_run("run", "long")


def test_no_folder_is_overwritten_or_shared():
    assert run("output_dir=null")["output_dir"] != run("output_dir=null", "seed=1")["output_dir"]
    with locked(Path("run")), pytest.raises(UserError, match="Another process"):
        run()
    Path("run/metrics.csv").write_text("mine")
    with pytest.raises(UserError, match="files of something else"):
        run()
    assert Path("run/metrics.csv").read_text() == "mine"


def test_damaged_and_newer_files_are_named():
    run()
    Path("run/checkpoints/last.ckpt").write_bytes(b"junk")
    with pytest.raises(UserError, match=r"last\.ckpt is damaged"):
        run("trainer.max_epochs=5")
    Path("run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="upgrade noisylab"):
        run()


def test_divergence_keeps_the_last_good_checkpoint():
    class Poison(Callback):
        def on_train_epoch_start(self, trainer, method):
            if trainer.current_epoch == 2:
                next(method.parameters()).data.fill_(torch.inf)

    with pytest.raises(UserError, match="loss stopped being finite in epoch 2"):
        run(callbacks=[Poison()])
    assert epochs_saved() == 2
    assert all(tensor.isfinite().all() for tensor in state_of("run").values())


def test_running_out_of_gpu_memory_is_explained():
    with pytest.raises(UserError, match=r"ran out of memory.*checkpoint is kept"):
        run(callbacks=[Crash(2, torch.OutOfMemoryError)])
    assert epochs_saved() == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_loses_no_checkpoint():
    class FillDisk(Callback):
        def on_train_epoch_start(self, trainer, method):
            if trainer.current_epoch == 2:
                Path("run/checkpoints/.last.ckpt.partial").symlink_to("/dev/full")

    with pytest.raises(UserError, match="No space left on device"):
        run("checkpoint_seconds=0", callbacks=[FillDisk()])
    assert epochs_saved() >= 2
    run()
    run("output_dir=unbroken")
    assert_same_run("run", "unbroken")


def test_signals_stop_a_real_process_and_lose_nothing():
    settings = *QUICK, "method.name=dividemix", "trainer.max_epochs=40"

    def done():
        return len(rows_of("run/metrics.csv")) if Path("run/metrics.csv").exists() else 0

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        killed, target = number == signal.SIGKILL, done() + 3
        process = start("-m", "train", *settings, f"checkpoint_seconds={0 if killed else 999}")
        wait_for(lambda: done() >= target)  # noqa: B023
        os.kill(process.pid, number)
        output = finish(process, -number if killed else 128 + number)
        assert killed or (f"Stopped by {number.name}" in output and "Traceback" not in output)
        assert epochs_saved() >= done()
    run(*settings)
    run(*settings, "output_dir=unbroken")
    assert_same_run("run", "unbroken")
    assert len(json_of("run/result.json")["epoch_seconds"]) == 40


def test_a_spreadsheet_that_holds_metrics_open_ends_no_run(monkeypatch, caplog):
    """As on Windows, where an open file cannot be replaced."""
    usual = Path.replace

    def refusing(source, target):
        if target.name == "metrics.csv" and target.exists():
            raise PermissionError(13, "Access is denied")
        return usual(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refusing)
        patch.setattr("time.sleep", lambda _: None)
        assert run()["epochs"] == 4
    assert caplog.text.count("close it in any program") == 1
    assert Path("run/checkpoints/model.pt").exists()
    run()
    run("output_dir=unbroken")
    assert_same_run("run", "unbroken")


def test_a_handler_of_the_host_program_stays():
    """submitit lets SIGTERM pass, and queues the job again on the signal that follows."""

    class Preempt(Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGTERM)

    passed = []
    previous = signal.signal(signal.SIGTERM, lambda *_: passed.append(True))
    try:
        assert run("trainer.max_epochs=1", callbacks=[Preempt()])["epochs"] == 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert len(passed) == 10


def test_a_resumed_run_keeps_its_precision(monkeypatch):
    def precision(*overrides):
        return run("data.batch_size=256", *overrides)["hardware"]["precision"]

    monkeypatch.setattr(devices, "has_native_bfloat16", lambda: False)
    assert precision("trainer.max_epochs=1") == "32-true"
    monkeypatch.setattr(devices, "has_native_bfloat16", lambda: True)
    assert precision("trainer.max_epochs=2") == "32-true"
    assert precision("trainer.max_epochs=1", "output_dir=new") == "bf16-mixed"
    assert precision("trainer.max_epochs=2", "output_dir=new", "accelerate=false") == "32-true"
    assert precision("trainer.max_epochs=1", "output_dir=small", "data.batch_size=32") == "32-true"
