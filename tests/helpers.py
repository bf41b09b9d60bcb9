"""Small data and short runs that the tests share."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

from datamodules.dataset import Dataset, Split
from lightning_modules.method import Method
from lightning_modules.networks import Classifier
from lightning_modules.networks.plain import small_cnn
from lightning_modules.registry import METHODS
from noisylab.config.loading import load
from noisylab.run.training import train

ROOT = Path(__file__).parents[1]
QUICK = ["data.name=digits", "data.subset=301", "data.batch_size=32", "trainer.max_epochs=4"]
QUICK += ["trainer.accelerator=cpu", "wandb.mode=disabled", "output_dir=run"]
# Methods that between them use everything that the step offers. `check_method` runs on all.
VARIED = "standard", "dividemix", "sieve"
# An audit by a tiny network with random weights, which tells `COLOURS` apart with no download.
LOCAL = "model.name=test_resnet", "data.size=32", "trainer.accelerator=cpu", "output_dir=audit"
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def run(*overrides, config=None, callbacks=()):
    return train(load(config, [*QUICK, *overrides]), callbacks)


def method_settings(method):
    """Overrides that take any method through its phases in a few epochs, mixing if it can."""
    kind = resolve_name(METHODS[method])
    if kind.frozen:
        return [f"method.name={method}", "model.name=small_cnn"]
    warms_up = "warmup_epochs" in kind.Options.model_fields
    mixes = kind.mixing.__func__ is not Method.mixing.__func__
    augment = "augment=[crop,cutmix,mixup]" if mixes else "augment=[crop]"
    return [f"method.name={method}", augment, *["method.warmup_epochs=2"] * warms_up]


def start(*arguments, **options):
    """A Python process of its own, in its own session, so that a signal reaches only it."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise
    assert process.returncode == status, output
    return output


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def json_of(path):
    return json.loads(Path(path).read_text())


def state_of(folder):
    return torch.load(Path(folder, "checkpoints/last.ckpt"), weights_only=True)["state_dict"]


def assert_same_run(first, second):
    torch.testing.assert_close(state_of(first), state_of(second), rtol=0, atol=0, equal_nan=True)
    assert Path(first, "metrics.csv").read_text() == Path(second, "metrics.csv").read_text()
    results = [json_of(Path(folder, "result.json")) for folder in (first, second)]
    for key in ("best_acc", "last_acc", "last10_acc", "selected_acc", "epochs"):
        assert results[0][key] == results[1][key]


def random_dataset(count=50, classes=4, side=8, channels=1, seed=0):
    draws = np.random.default_rng(seed)
    images = draws.integers(0, 256, (count, side, side, channels), np.uint8)
    split = Split.of(images, np.arange(count) % classes)
    return Dataset([f"c{number}" for number in range(classes)], split, split)


def classifier(classes=4, seed=0, batch_norm=True):
    torch.manual_seed(seed)
    linear = nn.Sequential(nn.Flatten(), nn.Linear(64, classes))
    return Classifier(small_cnn(1, classes) if batch_norm else linear, [0.4], [0.3])


def photo(colour, seed, size=(40, 30)):
    grain = np.random.default_rng(seed).integers(-35, 35, (size[1], size[0], 3))
    return Image.fromarray((np.array(COLOURS[colour]) + grain).astype(np.uint8))


def scene(colour, seed):
    """Shapes in shades of one colour, with corners enough to find it again after an edit."""
    draws, image = np.random.default_rng(seed), Image.new("RGB", (160, 120), COLOURS[colour])
    for _ in range(70):
        corners = draws.uniform(0, 1, 2) * image.size + draws.normal(0, 14, (4, 2))
        shade = np.array(COLOURS[colour]) * draws.uniform(0.1, 1.1) + draws.uniform(0, 30, 3)
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), tuple(shade.astype(int)))
    return image


def scene_folder(root, **options):
    return photo_folder(root, draw=scene, **options)


def issues_of(kind):
    rows = rows_of("audit/issues.csv")
    return sorted(row["path"] for row in rows if kind in row["issue"].split(";"))


def photo_folder(root, each=10, seed=0, wrong=0, draw=photo):
    """Class folders of coloured images; the first `wrong` of each class have the next colour."""
    names = list(COLOURS)
    for number, name in enumerate(names):
        Path(root, name).mkdir(parents=True)
        for index in range(each):
            colour = names[(number + (index < wrong)) % 3]
            draw(colour, [seed, number, index]).save(Path(root, name, f"{seed}-{index:03}.png"))
    return Path(root)


def clothing_layout(root, each=12):
    """Coloured images laid out as Clothing1M is."""
    Path(root, "images/0").mkdir(parents=True)
    Path(root, "category_names_eng.txt").write_text("\n".join(COLOURS))
    labels = {"noisy": "", "clean": ""}
    for part, name in enumerate(("noisy_train", "clean_val", "clean_test")):
        keys = []
        for index in range(3 * each):
            keys.append(f"images/0/{part}{index},77.jpg")
            photo(list(COLOURS)[index % 3], [part, index]).save(Path(root, keys[-1]))
            labels[name[:5]] += f"{keys[-1]} {index % 3}\n"
        Path(root, f"{name}_key_list.txt").write_text("\n".join(keys))
    for kind, text in labels.items():
        Path(root, f"{kind}_label_kv.txt").write_text(text)
    return Path(root)
