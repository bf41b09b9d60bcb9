"""Building networks by name, and the saved model that users deploy."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import rgb_to_grayscale

from datamodules.images import decode
from datamodules.loaders import to_window
from lightning_modules.networks import Classifier
from lightning_modules.registry import NETWORKS
from noisylab.config.schema import Model
from noisylab.errors import UserError, did_you_mean
from noisylab.files import atomic
from noisylab.folder import FORMAT_VERSION, MODEL, check_version


def timm_config(name: str) -> Any:
    import timm

    if not timm.is_model(name):
        hint = did_you_mean(name, [*NETWORKS, *timm.list_models()])
        raise UserError(f"model.name: {name!r} is unknown. {hint}")
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"model.name: {error}") from error


def pretrained_statistics(name: str, channels: int) -> tuple[np.ndarray, np.ndarray]:
    if (config := timm_config(name)) is None:
        raise UserError(f"timm has no pretrained weights for {name}.")
    mean, std = np.array(config.mean), np.array(config.std)
    return (mean, std) if channels == len(mean) else (mean.mean()[None], std.mean()[None])


def create_body(
    model: Model, shape: Sequence[int], classes: int, download: bool = True
) -> nn.Module:
    """A network for images of `shape` (channels, height, width); `download` allows its weights."""
    if model.name in NETWORKS and not model.pretrained:
        options = model.model_dump(exclude={"name", "pretrained", "input_size"}, exclude_none=True)
        return resolve_name(NETWORKS[model.name])(shape[0], classes, **options)
    import timm

    fixed_size = getattr(timm_config(model.name), "fixed_input_size", False)
    try:
        return timm.create_model(
            model.name,
            pretrained=model.pretrained and download,
            num_classes=classes,
            in_chans=shape[0],
            img_size=(model.input_size or tuple(shape[1:])) if fixed_size else None,
        )
    except Exception as error:  # The hub's client passes on whatever the network raises.
        raise UserError(
            f"timm could not build {model.name} or fetch its weights: {error}\n"
            "Without internet, copy a filled Hugging Face cache and set HF_HUB_OFFLINE=1."
        ) from error


class WriteErrors:
    """torch.save hides why a write failed, such as a full disk or a signal; this keeps it."""

    def __init__(self, file: Any) -> None:
        self.file, self.flush = file, file.flush
        self.error: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            return self.file.write(data)
        except BaseException as error:
            self.error = error
            raise


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as file:
        watched: Any = WriteErrors(file)
        try:
            torch.save(content | {"format_version": FORMAT_VERSION}, watched)
        except RuntimeError as error:
            raise watched.error or error from None


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler raises all kinds on a damaged file.
        raise UserError(f"{path} is damaged, or is not a noisylab checkpoint.") from error
    check_version(content, path)
    return content


class TrainedModel(nn.Module):
    """Takes NCHW images, as uint8 or as floats from 0 to 1, and gives logits for `classes`.

    `size` is the height and width that images are brought to, before a central `window` is cut.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        model: Model,
        classes: Sequence[str],
        channels: int,
        size: Sequence[int],
        window: int | None,
    ) -> None:
        super().__init__()
        self.networks, self.model, self.classes = nn.ModuleList(networks), model, list(classes)
        self.channels, self.size, self.window = channels, (size[0], size[1]), window

    def forward(self, images: Tensor) -> Tensor:
        pixels = images * 255 if images.is_floating_point() else images
        return torch.stack([network(pixels) for network in self.networks]).mean(0)

    def fitted(self, images: Tensor) -> Tensor:
        """Decoded RGB images as the network takes them."""
        return to_window(rgb_to_grayscale(images) if self.channels == 1 else images, self.window)

    def read(self, path: Path | str) -> Tensor:
        """An image file as a batch of one, prepared as the run prepared its own."""
        return self.fitted(torch.tensor(decode(Path(path), *self.size)).permute(2, 0, 1)[None])

    def save(self, path: Path) -> None:
        content = {key: getattr(self, key) for key in ("classes", "channels", "size", "window")}
        weights = [{k: v.cpu() for k, v in net.state_dict().items()} for net in self.networks]
        save_tensors(path, content | {"model": self.model.model_dump(), "weights": weights})


def load_model(run: Path | str) -> TrainedModel:
    """The model of a run or audit folder, or of a `model.pt`, on the CPU and in eval mode."""
    path = Path(run) / MODEL if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise UserError(f"{path} does not exist; a run writes its model when it finishes.")
    saved = load_tensors(path)
    if "weights" not in saved:
        raise UserError(f"{path} is a checkpoint to resume from; name the run's folder instead.")
    model, channels, window = Model(**saved["model"]), saved["channels"], saved["window"]
    shape = (channels, *((window, window) if window else saved["size"]))
    networks = []
    for weights in saved["weights"]:
        body = create_body(model, shape, len(saved["classes"]), download=False)
        networks.append(Classifier(body, [0.0] * channels, [1.0] * channels, model.input_size))
        networks[-1].load_state_dict(weights)
    return TrainedModel(networks, model, saved["classes"], channels, saved["size"], window).eval()
