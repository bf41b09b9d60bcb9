"""Images a second for each augmentation, beside torchvision's per-image transforms on Pillow."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as T

from augment.registry import TRANSFORMS, create
from benchmarks.common import header, line, patterned
from noisylab.models.gpus import best_device
from noisylab.run.hardware import cores

PILLOW = {
    "crop": T.RandomCrop(32, 4),
    "flip": T.RandomHorizontalFlip(),
    "rotate": T.RandomRotation(30),
    "autoaugment": T.AutoAugment(T.AutoAugmentPolicy.CIFAR10),
    "randaugment": T.RandAugment(),
    "trivialaugment": T.TrivialAugmentWide(),
    "augmix": T.AugMix(all_ops=False),
}


def pillow_rate(name):
    """Includes converting from and to an array, which a DataLoader worker must also do."""
    torch.set_num_threads(1)
    images, start = patterned(np.arange(2000) % 10, 32, 0), time.perf_counter()
    for image in images:
        np.asarray(PILLOW[name](Image.fromarray(image)))
    return len(images) / (time.perf_counter() - start)


def rate(name, images):
    transform, draws, seconds = create(name), np.random.default_rng(0), []
    for _ in range(4):
        start = time.perf_counter()
        transform(images, draws)[0].cpu()  # Reading a result waits for the device.
        seconds.append(time.perf_counter() - start)
    return len(images) / np.median(seconds[1:])


def main():
    device = best_device()
    small, large = (
        torch.from_numpy(patterned(np.arange(count) % 10, side, 0))
        .permute(0, 3, 1, 2)
        .contiguous()
        .to(device)
        for count, side in ((8192, 32), (128, 256))
    )
    header(
        "Images a second",
        f"32 px on {device.type}",
        f"Pillow in {cores()} processes",
        "Ratio",
        "256 px",
    )
    with ProcessPoolExecutor(cores(), get_context("spawn")) as pool:
        pillow = {name: sum(pool.map(pillow_rate, [name] * cores())) for name in PILLOW}
    for name in TRANSFORMS:
        ours = rate(name, small)
        beside = (
            (f"{pillow[name]:,.0f}", f"{ours / pillow[name]:.1f}×") if name in pillow else ("", "")
        )
        line(name, f"{ours:,.0f}", *beside, f"{rate(name, large):,.0f}")


if __name__ == "__main__":
    main()
