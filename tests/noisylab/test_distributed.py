"""Real processes on the CPU, over gloo on the loopback interface."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    ROOT,
    assert_same_run,
    finish,
    free_port,
    json_of,
    photo_folder,
    run,
    start,
    state_of,
    wait_for,
)

from lightning_modules.registry import NETWORKS

RANKS = ROOT / "tests/ranks.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs Linux")


def torchrun(*arguments, port):
    address = "--master-addr=127.0.0.1", f"--master-port={port}"
    return start("-m", "torch.distributed.run", *address, *arguments, env=LOOPBACK)


def test_two_nodes_under_torchrun(monkeypatch):
    """`ranks.py` also checks at every epoch that both ranks hold the same weights and split."""
    plain = "model.name=no_batch_norm augment=[crop,autoaugment]"
    whole = (
        "method.name=dividemix augment=[] data.subset=null data.batch_size=64 trainer.max_epochs=20"
    )
    photo_folder("set", each=13, wrong=2)
    streamed = "data.name=folder data.root=set data.size=16 data.resident_gib=0"
    streamed += " data.workers=0 data.batch_size=8 model.name=small_cnn"
    jobs = (
        f"{plain} output_dir=plain",
        f"{whole} output_dir=dividemix",
        f"{streamed} method.name=sieve output_dir=streamed",
    )
    port = free_port()
    nodes = [
        torchrun("--nnodes=2", f"--node-rank={rank}", RANKS, *jobs, port=port) for rank in (0, 1)
    ]
    for node in nodes:
        finish(node)
    assert json_of("streamed/result.json")["hardware"]["processes"] == 2

    monkeypatch.setitem(NETWORKS, "no_batch_norm", "ranks:without_batch_norm")
    run(*plain.split())
    torch.testing.assert_close(state_of("plain"), state_of("run"), rtol=1e-4, atol=1e-5)
    alone = run(*whole.split(), "output_dir=alone")
    assert json_of("dividemix/result.json")["last_acc"] == pytest.approx(alone["last_acc"], abs=2.5)


def test_three_ranks_with_collapsing_splits_and_the_same_accuracy():
    run("data.batch_size=30", "data.test_subset=401", "method.name=sieve")
    shutil.copytree("run", "shared")
    # Without its result, the run only ends again, which tests the same weights on three ranks.
    Path("shared/result.json").unlink()
    jobs = (
        "name=collapse data.batch_size=30 method.name=dividemix output_dir=collapse",
        "data.batch_size=30 data.test_subset=401 method.name=sieve output_dir=shared",
    )
    finish(torchrun("--nproc-per-node=3", RANKS, *jobs, port=free_port()))
    assert "all given labels" in Path("collapse/train.log").read_text()
    assert "labelled ones alone" in Path("collapse/train.log").read_text()
    assert float(Path("score2").read_text()) == pytest.approx(
        json_of("run/result.json")["last_acc"], abs=1e-4
    )


def test_devices_survive_a_dead_rank_with_one_wandb_run():
    command = (
        "-m",
        "train",
        *QUICK,
        "method.name=dividemix",
        "trainer.devices=2",
        "trainer.max_epochs=12",
    )
    process = start(*command, "checkpoint_seconds=0", env=LOOPBACK)
    wait_for(Path("run/metrics.csv").exists)
    (child,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(child), signal.SIGKILL)
    output = process.communicate(timeout=120)[0]
    assert process.returncode != 0
    assert "Another process of this run died" in output or "terminated with code -9" in output

    resumed = start(*command, env=LOOPBACK)
    output = finish(start(*command, "output_dir=unbroken", "wandb.mode=offline", env=LOOPBACK))
    assert "Resuming" in finish(resumed)
    assert_same_run("run", "unbroken")
    assert output.count("Best ") == len(list(Path("unbroken/wandb").glob("offline-run-*"))) == 1
