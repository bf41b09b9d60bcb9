"""Writes version2.zip. Run it with commit 083880e and this folder's parent on PYTHONPATH.

The archive holds the inputs too, and under `expected/` what that commit itself made of them.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from pytorch_lightning import Callback
from sklearn.datasets import load_digits

from lightning_modules.registry import NETWORKS
from noisylab.cli import app
from noisylab.config.loading import load
from noisylab.run.training import train
from noisylab.study.cells import expand

SHARED = "trainer.accelerator=cpu wandb.mode=disabled trainer.max_epochs=4 model.name=tiny"
DIGITS = f"{SHARED} data.name=digits data.subset=200 data.test_subset=100 data.batch_size=32"
FILES = f"{SHARED} data.name=folder data.size=8 data.batch_size=16"
PHOTOS = f"{FILES} data.root=photos"
OLD_LIST = f"{FILES} data.root=list.csv version=1 output_dir=version1_list"
OLD_PHOTOS = f"{PHOTOS} version=1 output_dir=version1_labels"
# Each is a config, its overrides, and whether it is stopped in its third epoch.
RUNS = {
    "squeezed": ("sieve.yaml", f"{PHOTOS} data.fit=squeeze data.holdout=0.2", True),
    "listed": ("dividemix.yaml", f"{FILES} data.root=list.csv noise.rate=0.2", True),
    "finished_photos": ("standard.yaml", PHOTOS, False),
    "other_rate": ("standard.yaml", f"{PHOTOS} optimizer.lr=0.05", False),
    "probe": ("probe.yaml", PHOTOS, True),
    "finished_probe": ("probe.yaml", f"{DIGITS} data.validation=0.2", False),
    "as_version1": ("dividemix_cutmix.yaml", f"{PHOTOS} version=1 output_dir=as_version1", True),
    # Version 1 took the map's 0 for a class number and its 2 for a name.
    "version1_list": ("standard.yaml", f'{OLD_LIST} noise.kind=matrix noise.map={{"0":2}}', True),
    "version1_labels": (
        "standard.yaml",
        f"{OLD_PHOTOS} noise.kind=file noise.path=given.csv",
        True,
    ),
    "coteaching": ("coteaching.yaml", DIGITS, True),
    "demo": ("demo.yaml", f"{DIGITS} method.name=dividemix output_dir=demo", True),
    "plugin": ("standard.yaml", f"{DIGITS} method.name=mine.py:Mine output_dir=plugin", True),
}
LENGTHENED = f"-c dividemix.yaml {DIGITS} output_dir=lengthened"
AUDIT = "audit photos model.name=tiny data.size=8 trainer.accelerator=cpu"
SEARCH = f"search -c standard.yaml {PHOTOS} --candidate [crop]"
PLUGIN = """from lightning_modules.methods.gce import GCE


class Mine(GCE):
    pass
"""
STUDY = """base: {data: {name: digits, subset: 200, test_subset: 100}, model.name: tiny,
  trainer: {max_epochs: 4, accelerator: cpu}, wandb.mode: disabled}
seeds: [0, 1]
rows: {plain: {}, sieve: {method.name: sieve}}
"""


class Stop(Callback):
    def __init__(self, epoch=2):
        self.epoch = epoch

    def on_train_epoch_start(self, trainer, method):
        if trainer.current_epoch == self.epoch:
            raise ZeroDivisionError


def write_inputs():
    """Wide pictures in numbered classes, with a copy and with two wrong labels in each class."""
    digits = load_digits()
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    lines = ["path,label,group,note"]
    for digit, name in enumerate(("1", "2", "10")):
        Path("photos", name).mkdir(parents=True)
        wrong = images[labels == (digit + 1) % 3][-2:]
        for number, image in enumerate([*images[labels == digit][:28], *wrong]):
            wide = np.hstack([image[:, :4], image, np.zeros_like(image)])
            Image.fromarray(wide).save(f"photos/{name}/{number}.png")
            lines.append(f"photos/{name}/{number}.png,{name},patient {number // 2},note {number}")
    shutil.copy("photos/1/0.png", "photos/1/copy.png")
    Path("list.csv").write_text("\n".join(lines))
    given = (f"{index},{(0, 2, 10)[index % 3]}" for index in range(91))
    Path("given.csv").write_text("\n".join(["index,label", *given]))
    Path("mine.py").write_text(PLUGIN)
    Path("study.yaml").write_text(STUDY)


def command(line):
    app(line.split(), standalone_mode=False)


def train_and_record(name, settings, stopped):
    folder = Path(train(settings)["output_dir"])
    command(f"predict {folder} photos/10 --output expected/{name}/predictions.csv")
    shutil.copy(folder / "metrics.csv", f"expected/{name}")
    if stopped:
        shutil.rmtree(folder)
        with contextlib.suppress(ZeroDivisionError):
            train(settings, [Stop()])
    return folder.as_posix()


def write_grid():
    """Seed 0 is finished. Of seed 1, one cell is stopped and one has not begun."""
    cells = expand(Path("study.yaml"), {})[1]
    for cell in cells:
        train(cell.settings)
    command("grid study.yaml")
    command("report runs/study --output expected/grid --no-figures")
    for cell in cells[2:]:
        shutil.rmtree(cell.folder.path)
    with contextlib.suppress(ZeroDivisionError):
        train(cells[3].settings, [Stop()])


def write_review(audit):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((audit / "review.html").resolve().as_uri())
        for key in "dkr":
            page.keyboard.press(key)
        for button, name in (("#save", "choices.json"), ("#export", "expected/corrected.csv")):
            with page.expect_download() as download:
                page.click(button)
            download.value.save_as(name)


def main():
    NETWORKS["tiny"] = "tiny:create"
    write_inputs()
    index = {"audit": AUDIT, "search": SEARCH, "lengthened": LENGTHENED, "runs": {}}
    for name, (config, overrides, stopped) in RUNS.items():
        folder = train_and_record(name, load(config, overrides.split()), stopped)
        index["runs"][name] = {"command": f"-c {config} {overrides}", "folder": folder}
    command("report runs --output expected/report --no-figures")
    _, config, *overrides = LENGTHENED.split()
    train(load(config, overrides))
    with contextlib.suppress(ZeroDivisionError):
        train(load(config, [*overrides, "trainer.max_epochs=20"]), [Stop(5)])
    write_grid()
    command(SEARCH)
    command(AUDIT)
    (audit,) = Path("runs").glob("audit-*")
    command(f"predict {audit} photos/10 --output expected/audit/predictions.csv")
    write_review(audit)
    for file in [*Path().rglob("*.html"), *Path().rglob("*.pdf"), *Path("runs").rglob("*.png")]:
        file.unlink()  # They are large, and are made again.
    shutil.rmtree("__pycache__", ignore_errors=True)
    Path("expected/index.json").write_text(json.dumps(index, indent=2))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("version2")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
        shutil.make_archive(str(archive), "zip")
