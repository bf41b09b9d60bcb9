"""The baseline: the same work in plain eager PyTorch, with Pillow transforms in DataLoader workers.

It prints the seconds of each epoch as JSON. DivideMix's split is fixed at half of the samples, as
it is for noisylab in `benchmarks.speed`, so that both take the same number of steps.
"""

import json
import time
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from sklearn.mixture import GaussianMixture
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, Dataset
from torchvision import models
from torchvision import transforms as T

from lightning_modules.networks.resnets import preact_resnet18
from noisylab.run.hardware import cores

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Views(Dataset):
    def __init__(self, images, labels, transform, views=1):
        self.images, self.labels, self.transform, self.views = images, labels, transform, views

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        source = self.images[row]
        image = (
            Image.open(source).convert("RGB")
            if isinstance(source, str)
            else Image.fromarray(source)
        )
        return *(self.transform(image) for _ in range(self.views)), self.labels[row]


def loader(data, batch, shuffle):
    workers = min(12, max(1, cores() - 1))
    return DataLoader(
        data,
        batch,
        shuffle,
        num_workers=workers,
        persistent_workers=True,
        pin_memory=DEVICE.type == "cuda",
    )


def on_device(batches):
    for batch in batches:
        yield [tensor.to(DEVICE, non_blocking=True) for tensor in batch]


def optimizer_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def sharpened(p):
    return p**2 / (p**2).sum(1, keepdim=True)


def dividemix_pass(net, peer, optimizer, labelled, unlabelled, classes):
    net.train()
    peer.eval()
    cycled = on_device(chain.from_iterable(repeat(unlabelled)))
    for (x1, x2, y), (u1, u2, _) in zip(on_device(labelled), cycled, strict=False):
        with torch.no_grad():
            guessed = sharpened(sum(f(u).softmax(1) for f in (net, peer) for u in (u1, u2)))
            refined = sharpened(one_hot(y, classes) + (net(x1).softmax(1) + net(x2).softmax(1)) / 2)
        images, targets = (
            torch.cat([x1, x2, u1, u2]),
            torch.cat([refined, refined, guessed, guessed]),
        )
        partner, side = torch.randperm(len(images), device=DEVICE), images.shape[2] * 5 // 8
        images[..., :side, :side] = images[partner, :, :side, :side]
        targets = targets.lerp(targets[partner], (5 / 8) ** 2)
        logits, rows = net(images), 2 * len(y)
        p = logits.softmax(1)
        penalty = -p.mean(0).log().mean()
        optimizer_step(
            optimizer,
            cross_entropy(logits[:rows], targets[:rows])
            + (p - targets)[rows:].square().mean()
            + penalty,
        )


def read(data):
    """Training and test images and labels, and the transforms that suit them."""
    if data.is_dir():
        files = [sorted(map(str, (data / split).glob("*/*.jpg"))) for split in ("train", "test")]
        parts = [
            (np.array(paths, object), np.array([int(Path(p).parent.name[-1]) for p in paths]))
            for paths in files
        ]
        return parts, [T.Resize(256), T.RandomCrop(224)], [T.Resize(256), T.CenterCrop(224)]
    arrays = np.load(data)
    return (
        [(arrays[f"{s}_images"], arrays[f"{s}_labels"]) for s in ("train", "test")],
        [T.RandomCrop(32, 4)],
        [],
    )


def main(method: str, data: Path, epochs: int = 3, batch: int = 64):
    torch.backends.cudnn.benchmark = True
    ((images, labels), test), crop, fit = read(data)
    classes, half = int(labels.max()) + 1, len(labels) // 2
    tensor = [T.ToTensor(), T.Normalize([0.5] * 3, [0.25] * 3)]
    policy = T.AutoAugment(T.AutoAugmentPolicy.CIFAR10)
    strong = T.Compose(
        [*crop, *[T.RandomHorizontalFlip()] * (method == "dividemix"), policy, *tensor]
    )
    plain = T.Compose([*fit, *tensor])
    if method == "standard":
        nets = [models.resnet18(num_classes=classes)]
    else:
        nets = [
            models.resnet50(num_classes=classes) if data.is_dir() else preact_resnet18(3, classes)
            for _ in "ab"
        ]
    optimizers = [
        torch.optim.SGD(net.to(DEVICE).parameters(), 0.002, 0.9, weight_decay=5e-4) for net in nets
    ]
    everything, scoring = (
        loader(Views(images, labels, strong), batch, True),
        loader(Views(images, labels, plain), 4 * batch, False),
    )
    halves = [
        loader(Views(images[part], labels[part], strong, 2), batch, True)
        for part in (slice(half), slice(half, None))
    ]
    testing, seconds = loader(Views(*test, plain), 4 * batch, False), []
    for _ in range(epochs):
        start = time.perf_counter()
        if method == "standard":
            nets[0].train()
            for x, y in on_device(everything):
                optimizer_step(optimizers[0], cross_entropy(nets[0](x), y))
        else:
            for net in nets:
                with torch.no_grad():
                    net.eval()
                    losses = torch.cat(
                        [cross_entropy(net(x), y, reduction="none") for x, y in on_device(scoring)]
                    )
                GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4).fit_predict(
                    losses.cpu()[:, None]
                )
            for active in (0, 1):
                dividemix_pass(nets[active], nets[1 - active], optimizers[active], *halves, classes)
        with torch.no_grad():
            for net in nets:
                net.eval()
            int(
                sum(
                    (sum(net(x) for net in nets).argmax(1) == y).sum()
                    for x, y in on_device(testing)
                )
            )
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    typer.run(main)
