"""What a cluster needs, as far as it can be tested without SLURM. test_slurm.py uses a real one."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("submitit")

import submitit
from helpers import QUICK, finish, free_port, rows_of, start, wait_for
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment

from noisylab.errors import UserError
from noisylab.run import launchers
from noisylab.study import cluster, executors, slurm
from noisylab.study.cells import expand


@pytest.fixture
def job_variables(monkeypatch):
    def set_variables(**variables):
        outside = {k: v for k, v in os.environ.items() if not k.startswith("SLURM")}
        inside = {f"SLURM_{k}": str(v) for k, v in ({"JOB_ID": 7} | variables).items()}
        monkeypatch.setattr(os, "environ", outside | inside)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "devices", "nodes", "expected"),
    [
        ({"NTASKS": 2}, 1, 1, LightningEnvironment),
        ({"NTASKS": 1}, 2, 1, LightningEnvironment),
        ({}, 2, 1, LightningEnvironment),
        ({"NTASKS": 2, "JOB_NAME": "interactive"}, 2, 1, LightningEnvironment),
        ({"STEP_TASKS_PER_NODE": 1, "JOB_NAME": "bash"}, 2, 1, LightningEnvironment),
        ({"STEP_TASKS_PER_NODE": 2, "JOB_NAME": "interactive"}, 2, 1, SLURMEnvironment),
        ({"STEP_TASKS_PER_NODE": "4(x2)", "NTASKS": 8}, 4, 2, SLURMEnvironment),
        ({"NTASKS": 2}, 2, 1, "Put `srun --nodes 1 --ntasks-per-node 2`"),
        ({}, 1, 2, "Put `srun --nodes 2 --ntasks-per-node 1`"),
        ({"STEP_TASKS_PER_NODE": "4(x2)"}, 4, 1, "set trainer.devices=4 trainer.num_nodes=2"),
        ({"STEP_TASKS_PER_NODE": "3,1"}, 2, 2, ": use `srun --nodes 2 --ntasks-per-node 2`"),
    ],
)
def test_tasks_must_match_the_settings(job_variables, variables, devices, nodes, expected):
    job_variables(**variables)
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            launchers.check_launch(devices, nodes)
    else:
        launchers.check_launch(devices, nodes)
        assert type(launchers.cluster_environment(devices, nodes)) is expected


def test_a_process_that_waits_for_a_missing_peer_can_be_stopped():
    port = free_port()
    first_of_two = {"LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    process = start("-m", "train", *QUICK, "trainer.devices=2", env=first_of_two)
    tables = [table for table in map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]) if table.exists()]
    try:
        if not tables:
            pytest.skip("needs Linux")
        wait_for(lambda: any(f":{port:04X} " in table.read_text() for table in tables))
        process.terminate()
        finish(process, -signal.SIGTERM)
    finally:
        process.kill()


def cells_of(*rows, **overrides):
    base = "{extends: demo.yaml, trainer.accelerator: cpu, wandb.mode: disabled}"
    Path("mine.yaml").write_text(f"base: {base}\nrows: {{{': , '.join(rows)}: }}")
    return expand(Path("mine.yaml"), {"output_dir": "runs"} | overrides)[1]


@pytest.mark.parametrize(
    ("variable", "count", "workers", "threads"),
    [("1", 1, 1, "1"), ("4,2", 4, 2, "4"), ("16", 4, 1, "16"), ("", 1, 1, "8"), ("", 4, 4, "2")],
)
def test_a_local_grid_respects_omp_num_threads(monkeypatch, variable, count, workers, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(executors, "cores", lambda: 8)
    monkeypatch.setattr(executors.LocalQueue, "run", lambda *_: None)
    queue = executors.LocalQueue(cells_of(*"abcd"[:count]), None)
    found = [queue.idle.get().environment["OMP_NUM_THREADS"] for _ in range(queue.idle.qsize())]
    queue.close()
    assert found == [threads] * workers


def test_stopping_a_grid_of_local_jobs_saves_them():
    cells_of("only")
    endless = "trainer.max_epochs=9999", "checkpoint_seconds=9999", "output_dir=runs"
    grid = start("-m", "noisylab.cli", "grid", "mine.yaml", *endless, "--cluster", "local")
    wait_for(lambda: any(map(rows_of, Path("runs").rglob("metrics.csv"))))
    grid.terminate()
    assert "Traceback" not in finish(grid, 143) and any(Path("runs").rglob("last.ckpt"))


@pytest.fixture
def scheduler(monkeypatch):
    """Stands in for SLURM's commands. `states` is what squeue answers, or None if it fails."""

    def submit(cells, folder, *_):
        ids = [f"{len(fake.submitted) + number}" for number in range(len(cells))]
        fake.submitted += [cell.row for cell in cells]
        fake.states |= dict.fromkeys(ids, "PENDING")
        return [submitit.SlurmJob(folder, job) for job in ids]

    def squeue(program, *_):
        assert program == "squeue"
        if fake.states is None:
            raise slurm.SlurmError("Unable to contact slurm controller")
        return "".join(f"{job}|{state}|{fake.script}\n" for job, state in fake.states.items())

    fake = SimpleNamespace(submitted=[], states={}, script=Path("runs/submitit/a.sh").resolve())
    monkeypatch.setattr(cluster, "submit", submit)
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0)
    monkeypatch.setattr(slurm, "output_of", squeue)
    return fake


def slurm_jobs(*rows, **overrides):
    return cluster.SlurmJobs(cells_of(*rows, **overrides), Path("runs"), {})


def test_only_cells_without_a_live_job_are_submitted(scheduler):
    slurm_jobs("a", "b", "c")
    scheduler.states = {"0": "RUNNING", "1": "CANCELLED"}
    assert len(slurm_jobs("a", "b", "c", "d").jobs) == 4
    assert scheduler.submitted == [*"abc", *"bcd"]
    with pytest.raises(UserError, match=r"other settings.*scancel 0"):
        slurm_jobs("a", accelerate=False)


def test_another_job_with_a_stored_id_is_not_followed(scheduler):
    slurm_jobs("a")
    scheduler.script = "/elsewhere/a.sh"
    slurm_jobs("a")
    assert scheduler.submitted == ["a", "a"]


def test_a_silent_controller_neither_fails_a_job_nor_doubles_it(scheduler):
    jobs = slurm_jobs("a")
    scheduler.states = None
    assert jobs.wait() == jobs.wait() == jobs.wait() == []
    with pytest.raises(UserError, match="may still run"):
        slurm_jobs("a")
    scheduler.states = {"0": "OUT_OF_MEMORY"}
    ((_, failure),) = jobs.wait() + jobs.wait()
    assert failure == "its job 0 ended early (OUT_OF_MEMORY)"


def test_the_hint_names_the_partitions_that_have_gpus(monkeypatch):
    listed = "cpu|(null)\nempty|gpu:0\nsmall|gpu:2\nbig|fpga:1,gpu:a100:4(S:0-1)\nnone|gpu:a100:0\n"
    monkeypatch.setattr(slurm, "output_of", lambda *_: listed)
    assert "have some: big, small." in cluster.gpu_hint()
