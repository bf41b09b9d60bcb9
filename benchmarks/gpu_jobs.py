"""The jobs of the GPU check, the most valuable first, and what each of them needs."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT, module_command
from noisylab.config.frozen import BACKBONE
from noisylab.config.loading import load
from noisylab.config.resolving import resolve

AUDIT_MODULES = ("cv2", "huggingface_hub", "jinja2", "pandas", "timm", "usearch")
# A data set is present if `data.root` holds any of its files.
DATA_FILES = {
    "cifar10": ("cifar10.npz", "cifar-10-batches-py"),
    "cifar100": ("cifar100.npz", "cifar-100-python"),
    "mnist": ("MNIST/raw",),
}


class Job(NamedTuple):
    name: str
    command: tuple[str, ...]
    missing: tuple[str, ...] = ()  # The job is skipped unless this is empty.
    group: str = ""  # Consecutive jobs of one group run side by side.
    reference: str = ""  # The Best / Last to compare a training run with.
    resumes: bool = False  # If so, running out of time is no failure.


def missing_modules(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"the module {name}" for name in names if find_spec(name) is None)


def missing_data(config: str, overrides: Sequence[str]) -> tuple[str, ...]:
    data = resolve(load(config, overrides)).data
    root, files = Path(data.root).expanduser(), DATA_FILES.get(data.name, ("",))
    return () if any((root / file).exists() for file in files) else (f"{data.name} in {root}",)


def missing_weights() -> tuple[str, ...]:
    if not missing_modules(("timm", "huggingface_hub")):
        from huggingface_hub import try_to_load_from_cache

        if isinstance(try_to_load_from_cache(f"timm/{BACKBONE}", "model.safetensors"), str):
            return ()
    return ("DINOv2's weights",)


def all_jobs(folder: Path, overrides: Sequence[str], download: bool = False) -> list[Job]:
    """`overrides` reach the training runs. With `download`, data and weights count as present."""

    def tests(name: str, keywords: str) -> Job:
        command = sys.executable, "-m", "pytest", str(ROOT / "tests"), "-q", "-m", "gpu"
        return Job(f"tests-{name}", (*command, "-k", keywords), missing_modules(["pytest"]))

    def benchmark(part: str, *modules: str, missing: tuple[str, ...] = ()) -> Job:
        command = sys.executable, "-m", "benchmarks.speed", part
        return Job(f"speed-{part}", command, missing_modules(modules) + missing)

    def run(name: str, group: str, reference: str, settings: str, config: str = "standard") -> Job:
        file = f"{config}.yaml"
        keys = [*settings.split(), *overrides, f"output_dir={folder / name}"]
        command = *module_command("noisylab.cli"), "train", "--config", file, *keys
        missing = () if download else missing_data(file, keys)
        return Job(name, command, missing, group, reference, resumes=True)

    # The tests come in parts, since each compiles its steps and has to fit into one stage.
    main, baselines = "(standard or dividemix)", "(sop or elr or teaching or jocor)"
    cifar100 = "data.name=cifar100 noise.rate=0.8"
    return [
        tests("main", main),
        benchmark("epochs"),
        run("cifar10-20", "cifar", "72.60 / 62.31 (the study)", "noise.rate=0.2"),
        run("cifar10-20-rc", "cifar", "82.00 / 75.73 (the study)", "noise.rate=0.2 augment=[crop]"),
        run("cifar100-80", "cifar", "8.27 / 4.92 (the study)", cifar100),
        run(
            "cifar100-80-cutmix-rc-autoaug",
            "cifar",
            "22.96 / 20.43 (the study)",
            f"{cifar100} augment=[crop,autoaugment,cutmix]",
        ),
        tests("general", f"not (waits or {main})"),
        tests("methods1", f"waits and not ({baselines} or {main})"),
        tests("methods2", f"waits and {baselines} and not {main}"),
        benchmark("standard"),
        benchmark("robust"),
        run("mnist-50", "mnist", "97.16 / 79.21 (the study)", "data.name=mnist"),
        run("mnist-50-rc", "mnist", "99.09 / 98.41 (the study)", "data.name=mnist augment=[crop]"),
        run("mnist-90", "mnist", "72.96 / 22.04 (the study)", "data.name=mnist noise.rate=0.9"),
        run(
            "sieve-cifar100-asymmetric",
            "",
            "Last 78.2 (a prototype of its recipe)",
            "data.name=cifar100 noise.kind=asymmetric trainer.max_epochs=120",
            config="sieve",
        ),
        benchmark("photos"),
        benchmark("starts", "cv2", "usearch"),  # Its run looks for copies to choose a hold-out.
        benchmark("augmentation"),
        benchmark("own_images", *AUDIT_MODULES, missing=() if download else missing_weights()),
        benchmark("studies", "matplotlib", "wandb"),
    ]
