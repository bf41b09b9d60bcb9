"""Real jobs, on a one-node SLURM that these tests start on the loopback. They reach no other."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from helpers import QUICK, ROOT, finish, free_port, json_of, rows_of, start, wait_for

from noisylab.output.tensors import load_tensors

pytest.importorskip("submitit")
pytestmark = pytest.mark.slurm
TRAIN = sys.executable, "-m", "train", *QUICK
GRID = "-c", "from noisylab.cli import main; main()", "grid", "mine.yaml", "--cluster", "slurm"
SLURM_VARIABLES = ("SLURM", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SCANCEL_", "SCONTROL_")


@pytest.fixture(scope="module")
def cluster():
    path = os.environ["PATH"] + ":/usr/sbin"
    if not all(shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "munged")):
        pytest.skip("needs SLURM and MUNGE")
    if os.getuid() != 0 or socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("needs root, and a host name that resolves to the loopback")
    script = "sh", ROOT / "tests/one_node_slurm.sh"
    # pytest's folders have names that are too long for a socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(SLURM_VARIABLES)]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("MASTER_ADDR", "127.0.0.1")
        try:
            ports = {"PORT": str(free_port()), "NODE_PORT": str(free_port())}
            subprocess.run([*script, "start", folder], env=os.environ | ports, check=True)
            yield
        finally:
            subprocess.run([*script, "stop", folder], check=True)


@pytest.fixture(autouse=True)
def empty_queue(cluster, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    yield
    slurm("scancel", "--user=root")
    wait_for(lambda: not queue())


def slurm(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def queue():
    lines = slurm("squeue", "--noheader", "--array", "--format=%i %T").splitlines()
    return dict(map(str.split, lines))


def write_study(*rows):
    """No epoch is written in passing, so a checkpoint can only come from being stopped."""
    base = {"extends": "demo.yaml", "trainer.max_epochs": 9999, "checkpoint_seconds": 9999}
    base |= {"wandb.mode": "disabled", "trainer.accelerator": "cpu"}
    Path("mine.yaml").write_text(yaml.safe_dump({"base": base, "rows": dict.fromkeys(rows)}))


def epochs_trained():
    return [len(rows_of(file)) for file in sorted(Path("runs").rglob("metrics.csv"))]


def epochs_saved():
    files = sorted(Path("runs").rglob("last.ckpt"))
    return [load_tensors(file)["epoch"] + 1 for file in files]


def logs():
    files = [*Path("runs").rglob("grid.log"), *Path("runs").rglob("*_log.*")]
    return "".join(file.read_text() for file in files)


def test_sbatch_with_two_tasks_needs_srun():
    sbatch = "sbatch", "--wait", "--ntasks=2", "--output=log", "--wrap"
    command = shlex.join([*TRAIN, "trainer.devices=2"])
    slurm(*sbatch, command, status=1)
    (line,) = Path("log").read_text().splitlines()
    assert "Put `srun --nodes 1 --ntasks-per-node 2` before the command" in line
    slurm(*sbatch, f"srun {command}")
    assert json_of("run/result.json")["hardware"]["processes"] == 2


@pytest.mark.parametrize(("tasks", "settings"), [(2, ()), (1, ("trainer.devices=2",))])
def test_srun_with_other_tasks_says_what_to_change(tasks, settings):
    output = slurm("srun", f"--ntasks={tasks}", *TRAIN, *settings, status=1)
    (line,) = {line for line in output.splitlines() if not line.startswith("srun: ")}
    assert f"set trainer.devices={tasks} trainer.num_nodes=1" in line and not Path("run").exists()


def test_a_grid_follows_its_jobs_again_and_notices_a_cancelled_one():
    write_study("first", "second")
    grid = start(*GRID)
    wait_for(lambda: len(epochs_trained()) == 2)
    grid.send_signal(signal.SIGHUP)
    finish(grid, -signal.SIGHUP)
    first, second = sorted(queue())

    grid = start(*GRID)
    assert "2 runs" in grid.stdout.readline() and "Following 2 job(s)" in grid.stdout.readline()
    assert queue() == {first: "RUNNING", second: "RUNNING"}
    slurm("scancel", first)
    assert "failed: first" in grid.stdout.readline()
    assert "(CANCELLED)" in next(Path("runs").rglob("failure.txt")).read_text()
    grid.terminate()
    finish(grid, 143)
    wait_for(lambda: not queue())
    assert_saved()


def assert_saved():
    # The signal may fall between an epoch's checkpoint and its row of metrics.
    pairs = zip(epochs_saved(), epochs_trained(), strict=True)
    assert all(0 <= saved - trained <= 1 for saved, trained in pairs) and "Traceback" not in logs()


@pytest.mark.parametrize("event", ["pre-empted", "warned", "requeued", "out of time"])
def test_an_interrupted_job_saves_its_last_epoch_and_resumes(event):
    write_study("only")
    partition = "warned" if event == "warned" else "main"
    grid = start(*GRID, "--cluster-option", f"slurm_partition={partition}")
    wait_for(epochs_trained)
    (job,) = queue()
    if event == "requeued":
        slurm("scontrol", "requeue", job)
    elif event == "out of time":
        slurm("scancel", "--signal=USR2", job)  # SLURM sends this shortly before the time limit.
    else:
        slurm("sbatch", "--partition=urgent", "--ntasks=8", "--wrap=true")
    wait_for(lambda: queue().get(job) == "PENDING")
    assert_saved()
    (saved,) = epochs_saved()
    wait_for(lambda: f"Resuming after {saved} finished" in logs())
    grid.terminate()
    assert "failed" not in finish(grid, 143)


def test_a_cluster_without_gpus_gives_a_hint_that_works(cli):
    base = {"extends": "demo.yaml", "trainer.max_epochs": 1, "trainer.accelerator": "auto"}
    Path("mine.yaml").write_text(yaml.safe_dump({"base": base | {"wandb.mode": "disabled"}}))
    status, output = cli(*GRID[2:])
    assert status == 1 and "lists no GPUs" in output and "trainer.accelerator=cpu" in output
    status, output = cli(*GRID[2:], "trainer.accelerator=cpu")
    assert status == 0 and "1 done" in output
