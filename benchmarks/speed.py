"""`make bench`: each feature timed through the command line, on generated data.

Sizes are CIFAR's on a GPU, and small enough for a few minutes on a CPU.
"""

import json
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from typing import Annotated

import torch
import typer

from benchmarks import augmentation
from benchmarks.common import (
    NOISYLAB,
    STAND_IN,
    header,
    line,
    module_command,
    timed,
    write_arrays,
    write_photos,
)
from noisylab.config.loading import read_yaml
from noisylab.config.yaml_text import to_yaml
from noisylab.run.hardware import cores

GPU = torch.cuda.is_available()
HEADLINE = "--config dividemix_cutmix_autoaug.yaml method.warmup_epochs=1"
HALF_SPLIT = module_command("benchmarks.half_split")


def train(scratch, *overrides, command=NOISYLAB, env=None):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if STAND_IN in os.environ:  # Its times mean nothing, and a large network takes minutes on it.
        overrides = *overrides, "model.name=small_cnn"
    timing = timed(*command, "train", f"output_dir={folder}", *overrides, env=env)
    return timing, json.loads((folder / "result.json").read_text())


@cache
def plain_epoch(data, epochs, method, *options):
    command = (
        sys.executable,
        "-m",
        "benchmarks.plain",
        method,
        data,
        "--epochs",
        3 if GPU else epochs,
    )
    return median(json.loads(timed(*command, *options).output.splitlines()[-1])[1:])


def epoch_row(scratch, title, data, overrides, plain=None, warmup=0, on_cpu=2):
    """The median epoch after the first of its phase. A run's start and ending are not in it."""
    epochs = warmup + (6 if GPU else on_cpu)
    source = ("data.name=folder", "data.holdout=0") if data.is_dir() else ("data.name=arrays",)
    source += "data.validation=0", "data.mirror=true"
    overrides = *source, f"data.root={data}", f"trainer.max_epochs={epochs}", *overrides.split()
    timing, result = train(scratch, *overrides, command=HALF_SPLIT)
    ours, beside = median(result["epoch_seconds"][warmup + 1 :]), ("", "")
    if plain:
        theirs = plain_epoch(data, on_cpu, *plain)
        beside = f"{theirs:.2f}", f"{theirs / ours:.1f}×"
    line(
        title,
        f"{ours:.2f}",
        *beside,
        f"{timing.peak_gib:.1f}",
        result["hardware"]["peak_gpu_gib"] or "",
    )


def epochs(scratch):
    """The two epochs that have a target on a GPU, without the slow plain baselines."""
    header("An epoch", "Seconds", "Plain PyTorch", "Speed-up", "GiB", "GPU GiB")
    count = 50_000 if GPU else 256
    data = write_arrays(scratch / "epochs10.npz", count, count // 5)
    title = f"Standard, crop + AutoAugment, {count:,} images"
    epoch_row(scratch, title, data, "augment=[crop,autoaugment]")
    data = write_arrays(scratch / "epochs100.npz", count, max(100, count // 5), classes=100)
    title = f"DivideMix + CutMix + AutoAugment, {count:,} images"
    epoch_row(scratch, title, data, HEADLINE, warmup=1)


def standard(scratch):
    header("An epoch", "Seconds", "Plain PyTorch", "Speed-up", "GiB", "GPU GiB")
    count = 50_000 if GPU else 2048
    data = write_arrays(scratch / "standard.npz", count, count // 5)
    epoch_row(
        scratch,
        f"Standard, crop + AutoAugment, {count:,} images",
        data,
        "augment=[crop,autoaugment]",
        ["standard"],
        on_cpu=6,
    )
    if not GPU:
        # This is what a processor without bfloat16 gets. The plain baseline is float32 anyway.
        overrides = "augment=[crop,autoaugment] trainer.precision=32-true"
        epoch_row(scratch, "The same in float32", data, overrides, ["standard"], on_cpu=6)
    epoch_row(scratch, "Standard, crop + AugMix", data, "augment=[crop,augmix]", on_cpu=6)


def robust(scratch):
    header("An epoch", "Seconds", "Plain PyTorch", "Speed-up", "GiB", "GPU GiB")
    count = 50_000 if GPU else 256
    data = write_arrays(scratch / "robust.npz", count, max(100, count // 5), classes=100)
    epoch_row(
        scratch,
        f"DivideMix + CutMix + AutoAugment, {count:,} images",
        data,
        HEADLINE,
        ["dividemix"],
        warmup=1,
    )
    epoch_row(
        scratch,
        f"Sieve, {count:,} images",
        data,
        "--config sieve.yaml method.warmup_epochs=1",
        warmup=1,
    )


def photos(scratch):
    header(
        "An epoch of JPEG photos at 224 px",
        "Seconds",
        "Plain PyTorch",
        "Speed-up",
        "GiB",
        "GPU GiB",
    )
    count, batch, root = (8000, 32, scratch / "photos") if GPU else (16, 4, scratch / "photos")
    write_photos(root / "train", count)
    write_photos(root / "test", max(5, count // 10), size=(300, 400))
    common = f"{HEADLINE} model.name=resnet50 data.batch_size={batch} optimizer.lr=0.002"
    epoch_row(
        scratch,
        f"DivideMix, ResNet-50, {count:,} streamed",
        root,
        f"{common} data.resident_gib=0",
        ["dividemix", "--batch", batch],
        warmup=1,
    )
    epoch_row(scratch, "The same, resident", root, f"{common} data.resident_gib=8", warmup=1)


def command_row(title, timing):
    line(title, f"{timing.seconds:.1f}", f"{timing.peak_gib:.2f}")


def starts(scratch):
    header("Command", "Seconds", "GiB")
    command_row("--help", timed(*NOISYLAB, "--help"))
    command_row("A config error", timed(*NOISYLAB, "train", "noise.rate=2", status=1))
    command_row(
        "Dry run of Table III",
        timed(*NOISYLAB, "grid", "studies/table3.yaml", f"output_dir={scratch}/none", "--dry-run"),
    )
    data, cache = (
        write_arrays(scratch / "start.npz", 50_000, 10),
        {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "compiled")},
    )
    one_step = (
        "data.name=arrays",
        f"data.root={data}",
        "trainer.max_epochs=1",
        "trainer.limit_train_batches=1",
    )
    for state in ("cold", "warm") if GPU else ("no",):
        command_row(
            f"A whole run of one step, 50,000 images, {state} compile cache",
            train(scratch, *one_step, env=cache)[0],
        )


def studies(scratch):
    header("Command", "Seconds", "GiB")
    study, seconds = scratch / "study.yaml", []
    for count in (4, 24):
        base = {"extends": "demo.yaml", "trainer.max_epochs": 1, "data.subset": 64}
        study.write_text(to_yaml({"base": base, "seeds": list(range(count))}))
        timing = timed(
            *NOISYLAB, "grid", study, f"output_dir={scratch}/grid{count}", "--per-device", 1
        )
        seconds.append(timing.seconds)
    line(
        "Grid: one more cell of one step, with offline W&B",
        f"{(seconds[1] - seconds[0]) / 20:.2f}",
        f"{timing.peak_gib:.2f}",
    )

    # Every run of these reports is a copy of one real run, extended to 200 epochs.
    sample = next((scratch / "grid4").rglob("result.json")).parent
    settings, result = (
        read_yaml(sample / "config.yaml"),
        json.loads((sample / "result.json").read_text()),
    )
    names, row = (sample / "metrics.csv").read_text().splitlines()
    for count in (10, 1000):
        for number in range(count):
            folder = scratch / f"report{count}/{number}"
            folder.mkdir(parents=True)
            for name in ("run.json", "losses.csv"):
                shutil.copy(sample / name, folder)
            settings["seed"], settings["trainer"]["max_epochs"] = number, 200
            settings["study"] |= {"row": f"row {number % 35}", "column": f"column {number % 8}"}
            (folder / "config.yaml").write_text(json.dumps(settings))
            (folder / "result.json").write_text(json.dumps(result | {"epochs": 200}))
            (folder / "metrics.csv").write_text("\n".join([names, *[row] * 200]))
        report = *NOISYLAB, "report", scratch / f"report{count}"
        command_row(f"Report over {count:,} runs, tables alone", timed(*report, "--no-figures"))
        command_row("The same with figures", timed(*report))


def own_images(scratch):
    header("Command", "Seconds", "GiB")
    for count in (50, 1000, 10_000):
        root, output = write_photos(scratch / f"folder{count}", count), scratch / f"audit{count}"
        command_row(
            f"Audit of {count:,} photos", timed(*NOISYLAB, "audit", root, f"output_dir={output}")
        )
        command_row("The same again", timed(*NOISYLAB, "audit", root, f"output_dir={output}"))
        if count <= 1000:
            command_row(f"Predict {count:,} photos", timed(*NOISYLAB, "predict", output, root))


def scaling(scratch):
    """At the images' native size, so that the network hides none of the audit's growth."""
    header("Command", "Seconds", "GiB")
    for count in (10_000, 100_000):
        data = write_arrays(scratch / "many.npz", count, 0)
        options = (
            "model.name=resnet18.a1_in1k",
            "model.input_size=32",
            "noise.rate=0.2",
            f"output_dir={scratch}/many{count}",
        )
        command_row(f"Audit of {count:,} 32-px images", timed(*NOISYLAB, "audit", data, *options))


PARTS = {
    part.__name__: part for part in (starts, standard, robust, photos, studies, own_images, scaling)
}
# `standard` and `robust` repeat its rows, so it runs only when it is named.
PARTS["epochs"] = epochs
PARTS["host"] = lambda scratch: print(timed(sys.executable, "-m", "benchmarks.host").output)
PARTS["augmentation"] = lambda scratch: augmentation.main()


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(PARTS)}.")] = None,
):
    gpu = torch.cuda.get_device_name() if GPU else "No GPU"
    if STAND_IN in os.environ:
        gpu = "A rehearsal on the stand-in GPU, whose times mean nothing"
    print(f"{gpu}, {cores()} cores, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NOISYLAB_CACHE"] = f"{scratch}/cache"
        for part in parts or [name for name in PARTS if name != "epochs"]:
            PARTS[part](Path(scratch))


if __name__ == "__main__":
    typer.run(main)
