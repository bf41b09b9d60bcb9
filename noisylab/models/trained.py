"""The saved model that users deploy."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import rgb_to_grayscale

from datamodules.decoding import Decoding, decode
from datamodules.loaders import frame_for
from lightning_modules.networks import Classifier
from noisylab.config.schema import Model
from noisylab.errors import UserError
from noisylab.models.networks import create_body
from noisylab.output.formats import MODEL
from noisylab.output.tensors import load_tensors, save_tensors
from noisylab.plugins import refuse_untrusted


class TrainedModel(nn.Module):
    """Takes NCHW images, as uint8 or as floats from 0 to 1, and gives logits for `classes`.

    Files are decoded to `size`, a height and a width, and then brought to the side `window`.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        model: Model,
        classes: Sequence[str],
        channels: int,
        size: Sequence[int],
        window: int | None,
        decoding: Decoding,
    ) -> None:
        super().__init__()
        self.networks, self.model, self.classes = nn.ModuleList(networks), model, list(classes)
        self.channels, self.size, self.window = channels, (size[0], size[1]), window
        self.decoding, self.frame = decoding, frame_for(window, decoding)

    def forward(self, images: Tensor) -> Tensor:
        pixels = images * 255 if images.is_floating_point() else images
        return torch.stack([network(pixels) for network in self.networks]).mean(0)

    def fitted(self, images: Tensor) -> Tensor:
        """Decoded RGB images as the network takes them."""
        return self.frame(rgb_to_grayscale(images) if self.channels == 1 else images)

    def read(self, path: Path | str) -> Tensor:
        """An image file as a batch of one, prepared as the run prepared its own."""
        return self.fitted(
            torch.tensor(decode(Path(path), *self.size, self.decoding)).permute(2, 0, 1)[None]
        )

    def save(self, path: Path) -> None:
        content = {key: getattr(self, key) for key in ("classes", "channels", "size", "window")}
        weights = [{k: v.cpu() for k, v in net.state_dict().items()} for net in self.networks]
        save_tensors(
            path,
            content
            | {
                "decoding": asdict(self.decoding),
                "model": self.model.model_dump(),
                "weights": weights,
            },
        )


def load_model(run: Path | str, trust_code: bool = False) -> TrainedModel:
    """The model of a run or audit folder, or of a `model.pt`, on the CPU and in eval mode.

    A network of a user's own code is imported only with `trust_code`.
    """
    path = Path(run) / MODEL if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise UserError(f"{path} does not exist; a run writes its model when it finishes.")
    saved = load_tensors(path)
    if "weights" not in saved:
        raise UserError(f"{path} is a checkpoint to resume from; name the run's folder instead.")
    model, channels, window = Model(**saved["model"]), saved["channels"], saved["window"]
    refuse_untrusted([model.name], path, trust_code)
    shape = (channels, *((window, window) if window else saved["size"]))
    networks = []
    for weights in saved["weights"]:
        body = create_body(model, shape, len(saved["classes"]), download=False)
        networks.append(Classifier(body, [0.0] * channels, [1.0] * channels, model.input_size))
        networks[-1].load_state_dict(weights)
    decoding = Decoding(**saved.get("decoding", {}))  # Version 1 had none, and cropped.
    return TrainedModel(
        networks, model, saved["classes"], channels, saved["size"], window, decoding
    ).eval()
