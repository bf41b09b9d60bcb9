"""The saved model that users deploy."""

import io
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, overload

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.transforms.v2.functional import rgb_to_grayscale

from datamodules.decoding import Decoding, decode
from datamodules.loaders import frame_for
from lightning_modules.networks import Classifier
from noisylab.config.schema import Model
from noisylab.errors import UserError
from noisylab.migrations.tensors import upgraded_model
from noisylab.models.networks import create_body
from noisylab.models.typicality import ClassMeans
from noisylab.output.model_file import model_file
from noisylab.output.tensors import load_tensors, save_tensors
from noisylab.plugins import refuse_untrusted

log = logging.getLogger(__name__)
BATCH = 16
Picture = str | os.PathLike[str] | bytes | bytearray | Image.Image


class Prediction(NamedTuple):
    label: str
    probability: float
    probabilities: dict[str, float]
    off_topic: bool | None  # None if the model cannot tell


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
        self.means: ClassMeans | None = None  # of the first network's features

    def forward(self, images: Tensor) -> Tensor:
        pixels = images * 255 if images.is_floating_point() else images
        return torch.stack([network(pixels) for network in self.networks]).mean(0)

    def fitted(self, images: Tensor) -> Tensor:
        """Decoded RGB images as the network takes them."""
        return self.frame(rgb_to_grayscale(images) if self.channels == 1 else images)

    def read(self, path: Picture) -> Tensor:
        """An image as a batch of one, prepared as the run prepared its own."""
        if isinstance(path, bytes | bytearray):
            source: Any = io.BytesIO(path)
        else:
            source = path if isinstance(path, Image.Image) else Path(path)
        pixels = decode(source, *self.size, self.decoding)
        return self.fitted(torch.tensor(pixels).permute(2, 0, 1)[None])

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the first network's features."""
        pixels = images * 255 if images.is_floating_point() else images
        first, *others = self.networks
        logits, features = first.logits_and_features(pixels)  # type: ignore[operator]
        return torch.stack([logits, *(network(pixels) for network in others)]).mean(0), features

    def scores(self, images: Tensor) -> Tensor:
        """The logits, with each image's typicality in a last column: NaN if that is unknown."""
        if self.means is None:
            return self.with_typicality(self(images), None)
        return self.with_typicality(*self.with_features(images))

    def with_typicality(self, logits: Tensor, features: Tensor | None) -> Tensor:
        if self.means is None or features is None:
            return nn.functional.pad(logits, (0, 1), value=torch.nan)
        return torch.column_stack([logits, self.means.typicality(features)])

    def predictions(self, scores: Tensor) -> Iterator[Prediction]:
        for row in scores:
            shares = dict(zip(self.classes, row[:-1].softmax(0).tolist(), strict=True))
            label = max(shares, key=shares.__getitem__)
            off_topic = None if self.means is None else bool(row[-1] < self.means.threshold)
            yield Prediction(label, shares[label], shares, off_topic)

    @overload
    def predict(self, images: Picture) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[Picture]) -> list[Prediction]: ...
    @torch.no_grad()
    def predict(self, images: Any) -> Prediction | list[Prediction]:
        """For a path, a file's bytes or a PIL image; or for each in a list of them."""
        if isinstance(images, str | os.PathLike | bytes | bytearray | Image.Image):
            return self.predict([images])[0]
        pictures, device = list(images), next(self.parameters()).device
        found: list[Prediction] = []
        for start in range(0, len(pictures), BATCH):
            batch = []
            for number, picture in enumerate(pictures[start : start + BATCH], start):
                try:
                    batch.append(self.read(picture))
                except Exception as error:  # Pillow's plugins raise all kinds on damaged files.
                    name = picture if isinstance(picture, str | os.PathLike) else f"Image {number}"
                    raise UserError(f"{name} cannot be read: {error}") from error
            found += self.predictions(self.scores(torch.cat(batch).to(device)))
        return found

    def content(self, weights: Sequence[dict[str, Tensor]] = ()) -> dict[str, Any]:
        """What is stored. `weights` are each network's, for a caller that has them already."""
        return {key: getattr(self, key) for key in ("classes", "channels", "size", "window")} | {
            "decoding": asdict(self.decoding),
            "model": self.model.model_dump(),
            "weights": list(weights) or [dict(network.state_dict()) for network in self.networks],
            "means": self.means and tuple(self.means),
        }

    def save(self, path: Path) -> None:
        save_tensors(path, tree_map_only(Tensor, Tensor.cpu, self.content()))


def stored_model(run: Path) -> tuple[Path, dict[str, Any]]:
    path = model_file(run)
    if "weights" in (saved := load_tensors(path)):
        return path, upgraded_model(saved)
    if "model" not in saved:
        raise UserError(f"{path} holds no model. Resume the run, and its next epoch stores one.")
    log.warning("This model is a checkpoint's, after %d epoch(s).", saved["finished_epochs"])
    return path, saved["model"]


def load_model(run: Path | str, trust_code: bool = False) -> TrainedModel:
    """The model of a run or audit folder, or of a `model.pt`, on the CPU and in eval mode.

    A run that was stopped gives that of its last checkpoint. A network of a user's own code is
    imported only with `trust_code`.
    """
    path, saved = stored_model(Path(run))
    model, channels, window = Model(**saved["model"]), saved["channels"], saved["window"]
    refuse_untrusted([model.name], path, trust_code)
    shape = (channels, *((window, window) if window else saved["size"]))
    networks = []
    for weights in saved["weights"]:
        body = create_body(model, shape, len(saved["classes"]), with_weights=False)
        networks.append(
            Classifier(
                body, [0.0] * channels, [1.0] * channels, model.input_size, model.interpolation
            )
        )
        networks[-1].load_state_dict(weights)
    decoding = Decoding(**saved["decoding"])
    trained = TrainedModel(
        networks, model, saved["classes"], channels, saved["size"], window, decoding
    )
    trained.means = ClassMeans(*saved["means"]) if saved["means"] else None
    return trained.eval()
