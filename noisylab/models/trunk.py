"""A network without its head, and the name under which its features are cached."""

from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batch import generator
from datamodules.cache import cached
from datamodules.dataset import fingerprint
from lightning_modules.networks import Classifier
from lightning_modules.networks.classifier import logits_and_features
from noisylab import plugins
from noisylab.config.schema import Model
from noisylab.models.weights import state_fingerprint


class WithoutHead(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, images: Tensor) -> Tensor:
        return logits_and_features(self.body, images)[1].flatten(1)


def trunk_of(network: Classifier) -> Classifier:
    """A network that shares the layers of `network`, and gives its features in place of logits."""
    trunk = Classifier(WithoutHead(network.body), [], [], network.input_size, network.interpolation)
    trunk.mean, trunk.std = network.mean, network.std
    return trunk.eval()


@torch.no_grad()
def ends_in_linear_layer(network: Classifier, images: Tensor) -> bool:
    if (head := network.head) is None or head.bias is None:
        return False
    features, logits = network.features(images), network(images)
    fits = features.shape[1] == head.in_features and head.out_features == logits.shape[1]
    return fits and head(features).allclose(logits, atol=1e-4)


@torch.no_grad()
def identity_of(model: Model, network: Classifier, images: Tensor, *decoding: Any) -> str:
    """A name for all that an image's features depend on, besides the image."""
    code = ""
    if plugins.is_plugin(model.name):
        code = plugins.fingerprint(plugins.family_of(plugins.load(model.name, {})))
    head = [f"{name}." for name, part in network.named_modules() if part is network.head]
    state = {k: tensor for k, tensor in network.state_dict().items() if not k.startswith(head[0])}
    settings = model.model_dump(exclude={"weights", "frozen"})
    name = fingerprint(repr((settings, decoding, code, state_fingerprint(state))).encode())
    # A network also runs code that no fingerprint covers, such as a module that a plug-in imports.
    # So the features of one fixed image are cached too, and a name is used only if they still hold.
    pixels = generator(0, 0, "reference image").integers(0, 256, images[:1].shape, np.uint8)
    reference = network.features(torch.from_numpy(pixels))[0].numpy()
    for variant in (f"{name} {number}" for number in count()):
        (stored,) = cached("reference features", [variant], lambda _: [reference.tobytes()])
        known = np.frombuffer(stored or b"", np.float32)
        tolerance = 1e-4 * np.abs(np.nan_to_num(reference)).max()
        if known.shape == reference.shape and np.allclose(known, reference, 0, tolerance, True):
            break
    return variant
