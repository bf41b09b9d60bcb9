import sys
from pathlib import Path

from benchmarks.gpu_check import Job, jobs_of, work_through
from noisylab.config.loading import load
from noisylab.config.resolving import resolve

# It hangs until it has been started twice, as a long run needs two stages.
SLOW = "import pathlib, time; p = pathlib.Path('begun'); p.exists() or (p.touch(), time.sleep(99))"


def test_stages_resume_and_a_failure_holds_up_nothing():
    programs = {"bad": "raise SystemExit('broken')", "long": SLOW, "table": "print('| 1 |')"}
    jobs = [
        Job(name, (sys.executable, "-c", own), name == "long") for name, own in programs.items()
    ]
    assert not work_through(jobs, Path("out"), stages=2, seconds=3)
    assert (
        "bad: FAILED" in (text := Path("out/results.md").read_text())
        and "long: not finished" in text
    )
    work_through(jobs, Path("out"), stages=2, seconds=60)
    assert "| 1 |" in (text := Path("out/results.md").read_text()) and "not finished" not in text


def test_its_runs_resolve():
    runs = [
        job.command[job.command.index("train") + 2 :] for job in jobs_of(Path(), []) if job.resumes
    ]
    assert [resolve(load(config, own)).trainer.max_epochs for config, *own in runs] == [100] * 3 + [
        200
    ] * 2 + [120]
