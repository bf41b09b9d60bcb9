"""`check_method`: short runs on the digits, which must agree with each other."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.sources import digits
from noisylab.api import settings_of
from noisylab.config.loading import Settings, merged, nested
from noisylab.config.resolving import method_class, resolve
from noisylab.errors import UserError, did_you_mean
from noisylab.output.console import silenced
from noisylab.output.formats import CHECKPOINT
from noisylab.output.tensors import load_tensors
from noisylab.run.training import train
from noisylab.testing.ranks import first_difference

SAMPLES, EPOCHS, NOISE_RATE = 140, 4, 0.3
State = dict[str, torch.Tensor]


class CheckFailed(AssertionError):
    """The message names the check, and what differed."""


class Interrupted(Exception):
    pass


class Interrupt(Callback):
    """Breaks a run in the middle of the first epoch that it has not broken yet."""

    def __init__(self) -> None:
        self.broken = {0}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.current_epoch not in self.broken:
            self.broken.add(trainer.current_epoch)
            raise Interrupted


class RequireEndOfWarmup(Callback):
    """Runs that end within the warm-up would pass every check without trying the method."""

    def on_fit_start(self, trainer: Trainer, method: Any) -> None:
        if method.warmup_epochs >= (trainer.max_epochs or 0):
            raise CheckFailed(
                f"The warm-up of {method.warmup_epochs} epochs fills the check's "
                f"{trainer.max_epochs}. Pass an override that shortens it."
            )


class Checks:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self.folder = folder
        draws, source = np.random.default_rng(0), digits.load(folder).train
        images, true = np.asarray(source.images)[: 2 * SAMPLES], source.labels[: 2 * SAMPLES]
        given = np.where(draws.random(len(true)) < NOISE_RATE, draws.permutation(true), true)
        (folder / "given.json").write_text(json.dumps(given[:SAMPLES].tolist()))
        for name, labels in (("true", true), ("scrambled", draws.permutation(true))):
            np.savez(
                folder / name,
                train_images=images[:SAMPLES],
                train_labels=labels[:SAMPLES],
                test_images=images[SAMPLES:],
                test_labels=labels[SAMPLES:],
            )
        method = method_class(settings["method"]["name"])
        usual = {
            "data": {"name": "arrays", "root": str(folder / "true.npz"), "batch_size": 32},
            "noise": {"kind": "file", "path": str(folder / "given.json")},
            "model": {"name": "small_cnn"},
            "method": {method.noise_rate_option: NOISE_RATE} if method.noise_rate_option else {},
            "trainer": {"max_epochs": EPOCHS, "accelerator": "cpu", "precision": "32-true"},
            "wandb": {"mode": "disabled"},
        }
        self.settings = merged(usual, settings)
        options = method.Options(**resolve(self.settings).method.options)
        frozen = method.frozen or self.settings["model"].get("frozen")
        if "augment" not in settings and not method.frozen:
            transforms, mixer = ([], "mixup") if frozen else (["crop"], "cutmix")
            self.settings["augment"] = transforms + [mixer] * (method.mixing(options) is not None)

    def changed(self, name: str, changes: Settings) -> Settings:
        return merged(self.settings, nested(changes | {"output_dir": str(self.folder / name)}))

    def run(
        self, name: str, changes: Settings, callbacks: Sequence[Callback] = ()
    ) -> tuple[State, Any]:
        result = train(self.changed(name, changes), [RequireEndOfWarmup(), *callbacks])
        return load_tensors(self.folder / name / CHECKPOINT)["state_dict"], result

    def graph(self) -> str | None:
        real = torch.cuda.is_available()
        from noisylab.testing.stand_in_gpu import stand_in_gpu

        on_gpu = {"trainer.accelerator": "gpu", "trainer.deterministic": real}
        was_deterministic = torch.are_deterministic_algorithms_enabled()
        # Compiled kernels round differently, which a few epochs magnify. Each run checks its own.
        with torch.compiler.set_stance("force_eager") if real else stand_in_gpu():
            eager, _ = self.run("eager", on_gpu | {"accelerate": False})
            replayed, result = self.run("graph", on_gpu)
        torch.use_deterministic_algorithms(was_deterministic)
        if "CUDA graph" not in (step := result["hardware"]["step"]).partition("(")[0]:
            return f"The step is {step}."
        name = first_difference(eager, replayed, tolerance=1e-3 if real else 0)
        return name and f"Graph replay and the eager step end with different {name}."

    def resume(self) -> str | None:
        interrupt, state = Interrupt(), None
        while state is None:
            with suppress(Interrupted):
                state, _ = self.run("resumed", {}, [interrupt])
        name = first_difference(self.run("unbroken", {})[0], state)
        return name and (
            f"A resumed run ends with different {name} than an unbroken one. Keep state in "
            "buffers, and draw from `datamodules.batch.generator` or from torch."
        )

    def ranks(self) -> str | None:
        if self.settings["method"]["name"].startswith("__main__:") or "<locals>" in str(
            self.settings
        ):
            return "Other processes cannot import this class. Put it in a file, or skip this check."
        (file := self.folder / "ranks.json").write_text(json.dumps(self.changed("ranks", {})))
        command = sys.executable, "-m", "noisylab.testing.ranks", file
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            done = subprocess.run(command, capture_output=True, env=environment, timeout=600)
        except subprocess.TimeoutExpired:
            return "Two ranks did not finish. Does only one of them call `predict` or a collective?"
        said = done.stderr.decode(errors="replace").splitlines()
        if not done.returncode:
            return None
        # When one rank fails, the other stops because it has lost its peer, which explains nothing.
        causes = [line for line in said if line.startswith("The ranks") and "died" not in line]
        return "\n".join(causes[:1] or said[-15:] or ["A rank died."])

    def labels(self) -> str | None:
        scrambled, _ = self.run("scrambled", {"data.root": str(self.folder / "scrambled.npz")})
        name = first_difference(self.run("unbroken", {})[0], scrambled)
        return name and f"With other true and test labels, training ends with different {name}."


CHECKS: dict[str, Callable[[Checks], str | None]] = {
    "graph": Checks.graph,
    "resume": Checks.resume,
    "ranks": Checks.ranks,
    "labels": Checks.labels,
}


def check_method(
    method: str | type, *overrides: str | Mapping[str, Any], skip: Collection[str] = ()
) -> list[str]:
    """Raise `CheckFailed` unless the method passes every check. Returns the names of those run.

    `graph`: replay as a CUDA graph equals the eager step, on a GPU or else on a stand-in for one.
    `resume`: a run that is broken in every epoch equals an unbroken one.
    `ranks`: two processes hold the same state after every epoch.
    `labels`: true labels and test labels have no effect on training.
    """
    for name in set(skip) - CHECKS.keys():
        raise UserError(f"There is no check {name!r}. {did_you_mean(name, CHECKS)}")
    settings, wanted = (
        settings_of({"method.name": method}, overrides),
        [n for n in CHECKS if n not in skip],
    )
    with tempfile.TemporaryDirectory() as folder, silenced():
        checks = Checks(settings, Path(folder))
        failures = [f"{name}: {why}" for name in wanted if (why := CHECKS[name](checks))]
    if failures:
        raise CheckFailed("\n".join(failures))
    return wanted
