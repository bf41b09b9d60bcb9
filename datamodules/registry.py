"""Data sets and kinds of noise by name. They are imported on use, so listing them is quick."""

from typing import NamedTuple

# Each is `load(root, **options) -> Dataset`.
SOURCES = {
    "digits": "datamodules.sources.digits:load",
    "mnist": "datamodules.sources.mnist:load",
    "cifar10": "datamodules.sources.cifar:load_cifar10",
    "cifar100": "datamodules.sources.cifar:load_cifar100",
    "clothing1m": "datamodules.sources.clothing1m:load",
    "arrays": "datamodules.sources.arrays:load",
    "folder": "datamodules.sources.folder:load",
}


class NoiseKind(NamedTuple):
    """`function(data, generator, **options) -> labels`, and the data it is defined for."""

    function: str
    options: tuple[str, ...] = ("rate",)
    only_for: tuple[str, ...] | None = None


CIFAR = ("cifar10", "cifar100")
NOISES = {
    "none": NoiseKind("datamodules.noise:none", ()),
    "symmetric": NoiseKind("datamodules.noise:symmetric", ("rate", "include_true_class")),
    "asymmetric": NoiseKind("datamodules.noise:asymmetric", only_for=CIFAR),
    "asymmetric_blocks": NoiseKind("datamodules.noise:asymmetric_blocks", only_for=CIFAR[1:]),
    "asymmetric_siblings": NoiseKind("datamodules.noise:asymmetric_siblings", only_for=CIFAR[1:]),
    "instance": NoiseKind("datamodules.noise:instance"),
    "matrix": NoiseKind("datamodules.noise:matrix", ("matrix", "map", "rate", "numbering")),
    "human": NoiseKind("datamodules.label_files:human", ("path", "variant"), CIFAR),
    "file": NoiseKind("datamodules.label_files:file", ("path", "numbering")),
}
