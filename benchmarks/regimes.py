"""Labelled sets of many kinds, cut from real ones, on which verdicts can be scored."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Source(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    human: dict[str, np.ndarray]  # CIFAR-10N's label sets, by name


class Regime(NamedTuple):
    title: str
    features: np.ndarray
    given: np.ndarray
    true: np.ndarray


Sources = Callable[[str], Source]
CLASSES = {"flowers": 5, "mnist": 10, "cifar10": 10, "cifar100": 100}
HUMAN = ("worse_label", "aggre_label", "random_label1")
DAISY, CAT, SHIP = 0, 3, 8
WEAK_COLUMNS = 32


def noisy(true, kind, rate, draws):
    classes = true.max() + 1
    wrong = {
        "symmetric": (true + draws.integers(1, classes, len(true))) % classes,
        "by shares": draws.permutation(true),
        "paired": (true + 1) % classes,
    }[kind]
    return np.where(draws.random(len(true)) < rate, wrong, true)


def cut(title, source, true, sizes, draws, noise=None, rate=0.0):
    """`sizes` images of each class of `true`. `noise` is a kind, or a set of human labels."""
    rows = [draws.permutation(np.flatnonzero(true == n))[:size] for n, size in enumerate(sizes)]
    rows = draws.permutation(np.concatenate(rows))
    given = true = true[rows]
    if noise:
        given = source.human[noise][rows] if noise in HUMAN else noisy(true, noise, rate, draws)
    return Regime(title, source.features[rows], given, true)


def tail(largest, smallest, classes):
    return np.geomspace(largest, smallest, classes).round().astype(int)


def named_regimes(sources: Sources, seed: int) -> Iterator[Regime]:
    """Imbalance, long tails, small sets, heavy noise and human noise."""
    draws = np.random.default_rng([seed, 0])

    def regime(title, name, sizes, noise=None, rate=0.0, rare=None):
        source = sources(name)
        true = source.labels if rare is None else (source.labels == rare).astype(int)
        return cut(title, source, true, sizes, draws, noise, rate)

    yield regime("Flowers, the rest : daisies, 600 : 6", "flowers", (600, 6), rare=DAISY)
    yield regime("The same, 600 : 26", "flowers", (600, 26), rare=DAISY)
    yield regime("CIFAR-10, the rest : ships, 5,000 : 100", "cifar10", (5000, 100), rare=SHIP)
    yield regime("The rest : cats, 5,000 : 500", "cifar10", (5000, 500), rare=CAT)
    title = "The rest : ships, 5,000 : 500, by shares"
    yield regime(title, "cifar10", (5000, 500), "by shares", 0.2, rare=SHIP)
    yield regime("CIFAR-10, a tail from 1,500 to 15", "cifar10", tail(1500, 15, 10))
    yield regime("The same, by shares", "cifar10", tail(1500, 15, 10), "by shares", 0.3)
    yield regime("CIFAR-100, a tail from 90 to 9", "cifar100", tail(90, 9, 100))
    yield regime("The same, symmetric", "cifar100", tail(90, 9, 100), "symmetric", 0.2)
    yield regime("CIFAR-10, 5,000", "cifar10", [500] * 10)
    yield regime("The same, symmetric", "cifar10", [500] * 10, "symmetric", 0.023)
    yield regime("CIFAR-100, 10,000, symmetric", "cifar100", [100] * 100, "symmetric", 0.6)
    yield regime("The same, to the next class", "cifar100", [100] * 100, "paired", 0.4)
    yield regime("CIFAR-10N worst, 2,000", "cifar10", [200] * 10, "worse_label")
    yield regime("CIFAR-10N worst, 20,000", "cifar10", [2000] * 10, "worse_label")
    yield regime("CIFAR-10N aggregate, 20,000", "cifar10", [2000] * 10, "aggre_label")
    yield regime("CIFAR-10N random 1, 20,000", "cifar10", [2000] * 10, "random_label1")
    yield regime("Flowers, 100", "flowers", [20] * 5)
    yield regime("The same, symmetric", "flowers", [20] * 5, "symmetric", 0.25)
    flowers = sources("flowers")
    halved = np.where(
        (flowers.labels == DAISY) & (draws.random(len(flowers.labels)) < 0.5), 5, flowers.labels
    )
    yield Regime("Flowers, one class halved at random", flowers.features, halved, halved)
    yield regime("MNIST, 3,000", "mnist", [300] * 10)
    yield regime("The same, symmetric", "mnist", [300] * 10, "symmetric", 0.092)


def log_uniform(low, high, draws):
    return round(np.exp(draws.uniform(np.log(low), np.log(high))))


def random_regime(sources: Sources, seed: int, number: int) -> Regime:
    """2 to 100 classes, 100 to 50,000 images, and imbalance of up to 100 to 1.

    Half of them keep classes that resemble each other. A quarter keep only a few of the features'
    columns, to stand for images that the network knows poorly.
    """
    draws = np.random.default_rng([seed, 1, number])
    kind = ("absent", "slight", "heavy", "paired", "human")[number % 5]
    name = "cifar10" if kind == "human" else draws.choice([*CLASSES, "cifar100"])
    source, order = sources(name), draws.permutation(CLASSES[name])
    count = CLASSES[name] if kind == "human" else log_uniform(2, CLASSES[name], draws)
    alike = count < len(order) and draws.random() < 0.5
    if alike:
        means = np.array([source.features[source.labels == n].mean(0) for n in range(len(order))])
        order = draws.permutation(np.argsort(((means - means[order[0]]) ** 2).sum(1))[:count])
    numbers = np.full(CLASSES[name], -1)
    numbers[order[:count]] = np.arange(count)
    human = {key: numbers[labels] for key, labels in source.human.items()}

    ratio = log_uniform(2, 100, draws) if draws.random() < 0.5 else 1
    shares, available = np.geomspace(1, 1 / ratio, count), np.bincount(source.labels).min()
    largest = min(available, log_uniform(100, 50_000, draws) / shares.sum())
    sizes = (shares * max(largest, 10)).round().astype(int).clip(5)
    spread = draws.choice(["symmetric", "by shares"])
    noise, rate = {
        "absent": (None, 0),
        "slight": (spread, draws.uniform(0.02, 0.1)),
        # Beyond this, a class's own label would not be its commonest.
        "heavy": (spread, draws.uniform(0.4, 0.7) * (1 - 1 / count)),
        "paired": ("paired", draws.uniform(0.1, 0.35)),
        "human": (draws.choice(HUMAN), 0),
    }[kind]
    weak = draws.random() < 0.25
    title = f"{name}, {count}{' alike' * alike} classes, {sizes[0]} to {sizes[-1]} each"
    title += f", {noise or 'clean'}{', weak features' * weak}"
    source = source._replace(human=human)
    regime = cut(title, source, numbers[source.labels], sizes, draws, noise, rate)
    columns = draws.permutation(regime.features.shape[1])[:WEAK_COLUMNS]
    return regime._replace(features=regime.features[:, columns]) if weak else regime
