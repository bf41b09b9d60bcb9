import os
import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT, finish, json_of, start

from benchmarks.common import write_arrays
from benchmarks.gpu_check import named, work_through
from benchmarks.gpu_jobs import Job, all_jobs
from noisylab.config.loading import load
from noisylab.config.resolving import resolve
from noisylab.errors import UserError

# It hangs until it has been started twice, as a long run needs two stages.
SLOW = "import pathlib, time; p = pathlib.Path('begun'); p.exists() or (p.touch(), time.sleep(99))"
# It ends only once another job has started too.
MEET = "import os, time; os.mkdir('{}')\nwhile not os.path.exists('{}'): time.sleep(0.01)"
NOT_FOR_TRAINING = (
    *("charset_normalizer", "cv2", "huggingface_hub", "matplotlib", "onnx", "onnxruntime"),
    *("onnxscript", "openpyxl", "optuna", "pandas", "pi_heif", "pillow_heif", "playwright"),
    *("submitit", "tensorboardX", "timm", "usearch", "wandb", "wandb_workspaces"),
)
# Python runs this as it starts. It hides those libraries, and that noisylab is installed.
BARE_MACHINE = f"""
import sys
from importlib import metadata

def from_name(name, find=metadata.Distribution.from_name):
    return find("not-installed" if name in {("noisylab", *NOT_FOR_TRAINING)} else name)

sys.modules.update(dict.fromkeys({NOT_FOR_TRAINING}))
metadata.Distribution.from_name = staticmethod(from_name)
"""


def job(name, program="", **fields):
    return Job(name, (sys.executable, "-c", program), **fields)


def results():
    return Path("out/results.md").read_text()


def on_a_bare_machine(*arguments):
    Path("bare").mkdir()
    Path("bare/sitecustomize.py").write_text(BARE_MACHINE)
    path = os.pathsep.join(map(str, [Path("bare").resolve(), ROOT]))
    # Some of the hidden libraries are also plug-ins of pytest.
    environment = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return finish(start(*arguments, env=environment))


def test_stages_resume_and_a_failure_holds_up_nothing():
    jobs = [
        job("bad", "raise SystemExit('broken')"),
        job("long", SLOW, resumes=True),
        job("table", "print('| 1 |')"),
    ]
    assert not work_through(jobs, Path("out"), stages=1, seconds=5)
    assert "bad: FAILED" in results() and "long: not finished" in results()
    work_through(jobs, Path("out"), stages=1, seconds=60)
    assert "| 1 |" in results() and "not finished" not in results()


def test_a_job_is_out_of_time_only_after_a_whole_stage():
    jobs = [job("quick"), job("hangs", "import time; time.sleep(99)")]
    assert work_through(jobs, Path("out"), stages=1, seconds=3)
    assert not work_through(jobs, Path("out"), stages=1, seconds=1)
    assert "ran out of time" in Path("out/hangs.failed").read_text()


def test_a_group_runs_side_by_side():
    jobs = [job(name, MEET.format(name, other), group="both") for name, other in ("ab", "ba")]
    assert work_through(jobs, Path("out"), stages=None, seconds=60)
    assert Path("out/a.done").exists() and Path("out/b.done").exists()


def test_jobs_come_by_worth_or_as_named():
    jobs = all_jobs(Path(), [])
    assert [job.name for job in jobs[:2]] == ["tests-main", "speed-epochs"]
    assert {job.group for job in jobs[2:6]} == {"cifar"}
    chosen = [job.name for job in named(jobs, ["mnist-9*", "tests-main", "mnist-90"])]
    assert chosen == ["mnist-90", "tests-main"]
    with pytest.raises(UserError, match="Did you mean mnist-90"):
        named(jobs, ["mnist90"])


def test_its_runs_resolve():
    commands = [job.command for job in all_jobs(Path(), []) if job.resumes]
    runs = [command[command.index("--config") + 1 :] for command in commands]
    epochs = [resolve(load(config, overrides)).trainer.max_epochs for config, *overrides in runs]
    assert epochs == [200] * 4 + [100] * 3 + [120]


def test_it_trains_uninstalled_and_names_what_it_skips():
    Path("data").mkdir()
    write_arrays(Path("data/cifar10.npz"), 600, 200)
    jobs = "--job=cifar10-20", "--job=mnist-90", "--job=speed-own_images"
    short = "model.name=small_cnn", "trainer.max_epochs=1"
    on_a_bare_machine("-m", "benchmarks.gpu_check", "--stand-in", "--folder=out", *jobs, *short)
    assert json_of("out/cifar10-20/result.json")["hardware"]["device"] == "Stand-in GPU"
    assert "W&B" not in Path("out/cifar10-20.done").read_text()
    assert "mnist-90: skipped, since it needs mnist in data" in results()
    assert re.search("speed-own_images: skipped, .* cv2, .*DINOv2's weights", results())


def test_the_tests_are_collected_without_the_optional_libraries():
    options = "--collect-only", "-q", "-m", "gpu", "-p", "no:cacheprovider"
    output = on_a_bare_machine("-m", "pytest", ROOT / "tests", *options)
    assert "test_cuda_graphs_equal_eager_steps[dividemix]" in output
    assert "test_features.py" in output
