"""Writes version1.zip. Run it with commit 8b0ec64 and this folder's parent on PYTHONPATH.

The archive holds the inputs too, and under `expected/` what that commit itself made of them.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from pytorch_lightning import Callback
from sklearn.datasets import load_digits

from lightning_modules.registry import NETWORKS
from noisylab.cli import app
from noisylab.config.loading import load
from noisylab.run.training import train

SHARED = "trainer.accelerator=cpu wandb.mode=disabled trainer.max_epochs=4 model.name=tiny"
DIGITS = f"{SHARED} data.name=digits data.subset=200 data.test_subset=100 data.batch_size=32"
PHOTOS = f"{SHARED} data.name=folder data.root=photos data.size=8 data.batch_size=16"
# Each is a config, its overrides, and whether it is stopped in its third epoch.
RUNS = {
    "standard": ("standard.yaml", DIGITS, False),
    "dividemix": ("dividemix.yaml", DIGITS, True),
    "sieve": ("sieve.yaml", DIGITS, True),
    "photos": ("sieve.yaml", PHOTOS, True),
    "finished_photos": ("dividemix_weak_strong.yaml", PHOTOS, False),
    "short_cifar": ("dividemix_cutmix.yaml", f"{SHARED} data.batch_size=16", True),
    "named": ("dividemix.yaml", f"{PHOTOS} output_dir=named", True),
}
AUDIT = "audit photos model.name=tiny trainer.accelerator=cpu --method features"
SEARCH = f"search -c dividemix.yaml {DIGITS} --candidate [crop]"


class Stop(Callback):
    def on_train_epoch_start(self, trainer, method):
        if trainer.current_epoch == 2:
            raise ZeroDivisionError


def write_inputs():
    """Wide pictures in numbered classes, so that a change of crop or of class order shows."""
    digits = load_digits()
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    for digit, name in enumerate(("1", "2", "10")):
        Path("photos", name).mkdir(parents=True)
        for number, image in enumerate(images[labels == digit][:20]):
            wide = np.hstack([image[:, :4], image, 255 - image[:, 4:]])
            Image.fromarray(wide).save(f"photos/{name}/{number}.png")
    colour = images[:130, ..., None].repeat(3, 3)
    Path("data").mkdir()
    np.savez_compressed(
        "data/cifar10.npz",
        **{"train_images": colour[:100], "train_labels": labels[:100]},
        **{"test_images": colour[100:], "test_labels": labels[100:130]},
    )


def command(line):
    app(line.split(), standalone_mode=False)


def main():
    NETWORKS["tiny"] = "tiny:create"
    write_inputs()
    index = {"audit": AUDIT, "search": SEARCH, "runs": {}}
    for name, (config, overrides, stopped) in RUNS.items():
        settings = load(config, overrides.split())
        folder = Path(train(settings)["output_dir"])
        command(f"predict {folder} photos/10 --output expected/{name}/predictions.csv")
        shutil.copy(folder / "metrics.csv", f"expected/{name}")
        if stopped:
            shutil.rmtree(folder)
            with contextlib.suppress(ZeroDivisionError):
                train(settings, [Stop()])
        index["runs"][name] = {"command": f"-c {config} {overrides}", "folder": folder.as_posix()}
    command("report runs --output expected/report")
    command(AUDIT)
    command(SEARCH)
    (audit,) = Path("runs").glob("audit-*")
    command(f"predict {audit} photos/10 --output expected/audit/predictions.csv")
    (audit / "review.html").unlink()  # It holds the absolute path of the photos.
    Path("expected/index.json").write_text(json.dumps(index, indent=2))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("version1")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
        shutil.make_archive(str(archive), "zip")
