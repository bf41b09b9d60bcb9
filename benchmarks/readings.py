"""Other ways to read the study's "ResNet-18", which benchmarks/readings.yaml compares."""

from torch import nn

from lightning_modules.networks.resnets import resnet18


def default_initialisation(channels, classes):
    """Torch's own initialisation of convolutions, where torchvision uses Kaiming by fan-out."""
    network = resnet18(channels, classes)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()
    return network


def zero_residual(channels, classes):
    """Each block starts as the identity (Goyal et al., 2017)."""
    network = resnet18(channels, classes)
    for name, module in network.named_modules():
        if name.endswith("bn2"):
            nn.init.zeros_(module.weight)
    return network


def small_kernel_pooled(channels, classes):
    """A 3 × 3 first convolution with no stride, and the max-pool kept."""
    network = resnet18(channels, classes, stem="cifar")
    network.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
    return network


def large_kernel_unpooled(channels, classes):
    """The 7 × 7 first convolution, without the max-pool."""
    network = resnet18(channels, classes)
    network.maxpool = nn.Identity()
    return network
