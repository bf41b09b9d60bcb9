"""Who starts a run's processes (srun, torchrun or Lightning), and whether they fit its settings."""

import os
import re
from pathlib import Path

from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from noisylab.errors import UserError


def has_terminal() -> bool:
    try:
        Path("/dev/tty").open("rb").close()
    except OSError:
        return False
    return True


def in_interactive_shell() -> bool:
    """A command typed into `salloc` or `srun --pty` has a task's variables, but runs only once."""
    if "SLURM_PTY_PORT" in os.environ and has_terminal():
        return True
    # These names are Lightning's rule, but srun can also start several tasks in such a job.
    named = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return named and sum(srun_tasks()) <= 1


def srun_tasks() -> list[int]:
    """How many tasks srun has started on each node. SLURM writes [4, 4, 1] as `4(x2),1`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def check_launch(devices: int, nodes: int) -> None:
    """Processes that do not match the settings would wait for each other, or train apart."""
    if "SLURM_JOB_ID" not in os.environ or TorchElasticEnvironment.detect():
        return
    if in_interactive_shell():
        return
    srun = f"srun --nodes {nodes} --ntasks-per-node {devices}"
    if not (tasks := srun_tasks()):
        allotted = int(os.environ.get("SLURM_NTASKS", 1))
        # With NODE_RANK, the user starts the command on each node by some other means.
        if (allotted > 1 and devices * nodes > 1) or (nodes > 1 and "NODE_RANK" not in os.environ):
            raise UserError(
                f"This run needs {devices * nodes} processes, but a batch script starts a command "
                f"only once. Put `{srun}` before the command."
            )
    elif tasks != [devices] * nodes:
        settings = f"set trainer.devices={tasks[0]} trainer.num_nodes={len(tasks)}, or "
        raise UserError(
            f"srun started {sum(tasks)} task(s) on {len(tasks)} node(s), which does not match "
            f"trainer.devices={devices} and trainer.num_nodes={nodes}: "
            f"{settings if len(set(tasks)) == 1 else ''}use `{srun}`."
        )


def cluster_environment(devices: int, nodes: int) -> ClusterEnvironment | None:
    """For settings that `check_launch` accepts. None leaves the choice to Lightning."""
    if devices * nodes == 1:
        return LightningEnvironment()  # One process has no use for a scheduler's task counts.
    if "SLURM_JOB_ID" not in os.environ or TorchElasticEnvironment.detect():
        return None
    if in_interactive_shell() or not srun_tasks():
        return LightningEnvironment()
    # Lightning insists on this variable, which `srun --ntasks` does not set.
    os.environ["SLURM_NTASKS_PER_NODE"] = str(devices)
    # A requeued job starts the command again, which resumes from the run's checkpoint.
    return SLURMEnvironment(auto_requeue=False)
