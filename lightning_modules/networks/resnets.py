"""The residual networks of the study and of the baselines."""

from itertools import pairwise

import torchvision
from torch import Tensor, nn
from torch.nn.functional import relu
from torchvision.models.resnet import BasicBlock, Bottleneck

from lightning_modules.networks.layers import conv3x3, conv_bn_relu, pooled_head


class ResNet(torchvision.models.ResNet):
    """torchvision's ResNet, with timm's methods for reading features."""

    def forward_features(self, images: Tensor) -> Tensor:
        maps = self.maxpool(self.relu(self.bn1(self.conv1(images))))
        return self.layer4(self.layer3(self.layer2(self.layer1(maps))))

    def forward_head(self, maps: Tensor, pre_logits: bool = False) -> Tensor:
        features = self.avgpool(maps).flatten(1)
        return features if pre_logits else self.fc(features)

    def get_classifier(self) -> nn.Module:
        return self.fc


def with_stem(network: nn.Module, channels: int, stem: str) -> nn.Module:
    """The `cifar` stem is 3 × 3 and keeps the resolution."""
    if stem == "cifar":
        conv, network.maxpool = conv3x3(channels, 64), nn.Identity()
    else:
        conv = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    network.conv1 = conv
    return network


def resnet18(channels: int, classes: int, stem: str = "imagenet") -> nn.Module:
    """He et al., 2016."""
    return with_stem(ResNet(BasicBlock, [2, 2, 2, 2], classes), channels, stem)


def cifar_resnet34(channels: int, classes: int) -> nn.Module:
    """Liu et al., 2020 and 2022, who keep torch's default initialisation."""
    network = with_stem(ResNet(BasicBlock, [3, 4, 6, 3], classes), channels, "cifar")
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()
    return network


def cifar_resnet50(channels: int, classes: int) -> nn.Module:
    return with_stem(ResNet(Bottleneck, [3, 4, 6, 3], classes), channels, "cifar")


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv3x3(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv3x3(outputs, outputs)
        same = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Unlike He et al., DivideMix feeds even the identity shortcut with the activated input.
        activated = relu(self.bn1(x))
        return self.conv2(relu(self.bn2(self.conv1(activated)))) + self.shortcut(activated)


def preact_resnet18(channels: int, classes: int, final_norm: bool = False) -> nn.Module:
    """DivideMix's network, which has no BatchNorm or ReLU before its head unless `final_norm`."""
    layers = conv_bn_relu(channels, 64)
    for inputs, outputs in pairwise((64, 64, 128, 256, 512)):
        stride = outputs // inputs
        layers += [PreActBlock(inputs, outputs, stride), PreActBlock(outputs, outputs, 1)]
    if final_norm:
        layers += [nn.BatchNorm2d(512), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *pooled_head(512, classes))
